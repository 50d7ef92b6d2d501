"""The predictors as users think of them, and the model's terms at other values of those."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from noisefit.design.model import Model, variables_of
from noisefit.design.screen import MATRIX
from noisefit.errors import NoisefitError, listed, quoted, unknown
from noisefit.formula.dates import CALENDAR
from noisefit.formula.evaluate import Learnt, Values
from noisefit.formula.factors import factor_argument, omitted_place
from noisefit.formula.functions import is_condition
from noisefit.formula.syntax import Node, is_call
from noisefit.numerics import Ints
from noisefit.sources.base import Chunk, Column, Factor, Level


class Variable(NamedTuple):
    """A column of numbers, a column of labels, or a factor that is computed, such as month(day)."""

    name: str
    factor: Node | None = None  # as it first stands in the formula; None for a number
    levels: Sequence[Level] = ()
    baseline: int = 0

    @property
    def is_computed(self) -> bool:
        return self.factor is not None and factor_argument(self.factor).kind != "name"

    def moves(self, node: Node) -> bool:
        """Return whether a variable of the formula changes with this one."""
        if self.factor is None:
            return self.name in _smooth_columns(node)
        return node == self.factor if self.is_computed else self.name in node.columns()


def predictor_variables(model: Model, offsets: bool = False) -> dict[str, Variable]:
    """Return them by name, in the formula's order. With `offsets`, the columns of those are among them."""

    def as_variable(name: str, factor: Node) -> Variable:
        labels = model.numberings[factor.key].labels
        return Variable(name, factor, model.learnt.levels[factor.key], omitted_place(factor, labels))

    of_columns: dict[str, Variable] = {}
    for factor in model.factors:
        if (inner := factor_argument(factor)).kind == "name":
            of_columns.setdefault(inner.value, as_variable(inner.value, factor))
    found: dict[str, Variable] = {}
    for node in [*variables_of(model.spec), *(model.offsets if offsets else ())]:
        if node.key not in model.numberings:
            found.update((name, of_columns.get(name, Variable(name))) for name in _smooth_columns(node))
        elif all(name in of_columns for name in node.columns()):
            found.update((name, of_columns[name]) for name in node.columns())
        else:
            found[node.label] = as_variable(node.label, node)
    return found


def variables_named(model: Model, names: Sequence[object], offsets: bool = True) -> list[Variable]:
    """Return the variables that users name by a column, or as the formula spells a factor."""
    known = predictor_variables(model, offsets)
    chosen: dict[str, Variable] = {}
    for name in names:
        if not isinstance(name, str):
            raise NoisefitError(f"A variable is named by text, such as 'age', not {quoted(name)}.")
        matches = [known[name]] if name in known else [v for v in known.values() if _is_called(v, name)]
        if not matches and name in model.spec.mean.grouping_columns:
            raise NoisefitError(f"{quoted(name)} names groups. Their effects are in group_effects().")
        if not matches:
            raise NoisefitError(unknown("variable", name, known))
        chosen.update((variable.name, variable) for variable in matches)
    return list(chosen.values())


def _is_called(variable: Variable, name: str) -> bool:
    factor = variable.factor
    if factor is None:
        return False
    return name in factor.columns() or "".join(name.split()) == "".join(factor.label.split())


def _is_stepwise(node: Node) -> bool:
    return is_condition(node) or is_call(node, *CALENDAR)


def _smooth_columns(node: Node) -> Iterator[str]:
    """Yield the columns that it reads other than through a condition or the calendar."""
    if node.kind == "name":
        yield node.value
    elif not _is_stepwise(node):
        for part in node.operands:
            yield from _smooth_columns(part)


class SetValues(Values):
    """Rows in which some variables are set. A value that is undefined there is NaN, and no error."""

    def __init__(self, columns: Mapping[str, Column], size: int, learnt: Learnt) -> None:
        super().__init__(columns, size, int, learnt)
        self._set_columns = dict(columns)
        self.columns = self._set_columns
        self._factors: dict[Node, Factor] = {}
        self._origin: Values | None = None

    @classmethod
    def of(cls, rows: Chunk | Values, model: Model) -> SetValues:
        """Return the same rows, with the columns of a matrix taken apart so that each can be set."""
        columns = {name: column for name, column in rows.columns.items() if name != MATRIX}
        if MATRIX in rows.columns:
            columns = dict(zip(model.spec.dot, np.asarray(rows.columns[MATRIX]).T, strict=True)) | columns
        return cls(columns, rows.size, model.learnt)

    def set_levels(self, variable: Variable, places: Ints | int) -> SetValues:
        """Give each row the level at its place, before any term is evaluated."""
        labels = Factor(np.broadcast_to(places, self.size).astype(np.intp), variable.levels)
        if variable.factor is not None and variable.is_computed:
            self._factors[variable.factor] = labels
        else:
            self._set_columns[variable.name] = labels
        return self

    def nudged(self, name: str, column: Column) -> SetValues:
        """Return the rows with one column moved a little. Factors and conditions keep their values."""
        moved = SetValues({**self.columns, name: column}, self.size, self.learnt)
        moved._origin = self
        return moved

    def require(self, nodes: Sequence[Node]) -> None:
        """Refuse variables of the formula that read a column which was not set."""
        lacking = {n for node in nodes if node not in self._factors for n in node.columns()} - set(
            self.columns
        )
        if lacking:
            raise NoisefitError(
                f"The model reads {listed(sorted(lacking))} only inside a condition or a calendar function, "
                "so there is no value to hold it at. Make that part a column of its own, or use predict()."
            )

    def factor(self, variable: Node) -> Factor:
        if self._origin is not None:
            return self._origin.factor(variable)
        return self._factors[variable] if variable in self._factors else super().factor(variable)

    def checked(self, values: Any, text: str, *inputs: Node) -> Any:
        return values

    def _value(self, node: Node) -> Any:
        if self._origin is not None and _is_stepwise(node):
            return self._origin.numbers(node)
        return super()._value(node)
