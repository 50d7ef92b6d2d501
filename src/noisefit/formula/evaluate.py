"""The values of a formula's variables in one block of rows."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from noisefit.errors import DataError, listed, quoted, row_label, unknown
from noisefit.formula.functions import (
    ELEMENTWISE,
    FLAGS,
    OPERATORS,
    is_call,
    is_condition,
    label_test,
    transform_of,
)
from noisefit.formula.levels import as_factor
from noisefit.formula.syntax import Node
from noisefit.numerics import Array, Floats, Ints
from noisefit.sources.base import Column, Factor, Level
from noisefit.sources.codes import looked_up
from noisefit.sources.columns import level_text


@dataclass(slots=True)
class Learnt:
    """What the data taught, by the key of the variable or the call."""

    levels: dict[str, list[Level]] = field(default_factory=dict)
    states: dict[str, list[float]] = field(default_factory=dict)


def all_finite(values: Array) -> bool:
    """Quick, and wrong only on the safe side: where the sum overflows."""
    return values.dtype.kind != "f" or math.isfinite(np.add.reduce(values, None))


class Values:
    """Floating-point warnings must be off. A missing input gives a missing value; any other is an error."""

    def __init__(
        self, columns: Mapping[str, Column], size: int, position: Callable[[int], int], learnt: Learnt
    ) -> None:
        self.columns = columns
        self.size = size
        self.position = position  # of a row in the whole data
        self.learnt = learnt
        self._computed: dict[str, Any] = {}

    def numbers(self, node: Node) -> Array:
        """A value for each row, or a row of them. A bare column comes as it is stored."""
        if node.kind == "name":
            return self.column(node.value)
        values = self._value(node)
        return values if np.ndim(values) else np.full(self.size, values)

    def floats(self, node: Node) -> Floats:
        return np.asarray(self.numbers(node), dtype=float)

    def column(self, name: str) -> Array:
        column = self.columns[name]
        if not isinstance(column, Factor):
            return column
        is_text = looked_up(
            np.array([isinstance(level, str) for level in column.levels], bool), column.codes, 0
        )
        if is_text.any():
            row = int(is_text.argmax())
            raise DataError(
                f"Column {quoted(name)} holds {quoted(column.levels[column.codes[row]])} in "
                f"{row_label(self.position(row))}, but the model needs it as a number."
            )
        numbers = np.array([np.nan if isinstance(level, str) else level for level in column.levels], float)
        return looked_up(numbers, column.codes, np.nan)

    def factor(self, variable: Node) -> Factor:
        node = variable.parts[0] if is_call(variable, "C") else variable
        if node.kind == "name":
            return as_factor(self.columns[node.value])
        values = self.numbers(node)
        if is_condition(node):
            return Factor(np.nan_to_num(values, nan=-1).astype(np.int8), (False, True))
        return as_factor(values)

    def numbered(self, variable: Node, numbering: Numbering) -> tuple[Ints, Ints]:
        """Codes, and for each code the place of its level among the learnt ones."""
        key = f"#{variable.key}"
        if key not in self._computed:
            factor = self.factor(variable)
            places = numbering.places(factor.levels)
            if places.min(initial=0) < 0 and (unseen := looked_up(places < 0, factor.codes, False)).any():
                row = int(unseen.argmax())
                level = level_text(factor.levels[factor.codes[row]])
                raise DataError(
                    f"{quoted(variable.label)} has a level in {row_label(self.position(row))} that the model "
                    f"was not fitted to. {unknown('level', level, numbering.labels)}"
                )
            self._computed[key] = factor.codes, places
        codes, places = self._computed[key]
        return codes, places

    def checked(self, values: Any, text: str, *inputs: Node) -> Any:
        if all_finite(np.asarray(values)):
            return values
        wrong = ~np.isfinite(values)
        wrong = wrong.any(axis=1) if wrong.ndim == 2 else np.broadcast_to(wrong, self.size)
        names = list(dict.fromkeys(name for node in inputs for name in self._names(node)))
        for name in names:
            column = self.columns[name]
            wrong = wrong & (column.codes >= 0 if isinstance(column, Factor) else ~np.isnan(column))
        if not wrong.any():
            return values
        row = int(wrong.argmax())
        cells = [self.columns[name][row : row + 1] for name in names]
        shown = listed(
            cell.levels[cell.codes[0]] if isinstance(cell, Factor) else cell.item() for cell in cells
        )
        cause = f", where column {listed(names)} holds {shown}" if names else ""
        raise DataError(
            f"{quoted(text)} is undefined or infinite in {row_label(self.position(row))}{cause}. "
            "Remove such rows, or change the formula."
        )

    def _names(self, node: Node) -> list[str]:
        return [name for name in node.columns() if name in self.columns or name not in FLAGS]

    def _value(self, node: Node) -> Any:
        if node.kind == "number":
            return np.float64(node.value)
        if node.kind == "name":
            return self.floats(node)
        if node.kind == "group" or is_call(node, "I"):
            return self._value(node.parts[0])
        if node.key not in self._computed:
            self._computed[node.key] = self.checked(self._compute(node), node.text, node)
        return self._computed[node.key]

    def _compute(self, node: Node) -> Any:
        if test := label_test(node):
            name, label = test
            factor = as_factor(self.columns[name])
            equal = np.array([level == label or level_text(level) == label for level in factor.levels], float)
            return looked_up(equal if node.value == ("==",) else 1 - equal, factor.codes, np.nan)
        if transform := transform_of(node):
            return transform.apply(self.floats(node.parts[0]), self.learnt.states.get(node.key, ()))
        value = self._value(node.parts[0])
        if node.kind == "call":
            return ELEMENTWISE[node.value](value)
        if node.kind == "sign":
            return -value if node.value == "-" else value
        for operator, part in zip(node.value, node.parts[1:], strict=True):
            other = self._value(part)
            result = value**other if operator == "^" else OPERATORS[operator](value, other)
            value = result + 0.0 * value + 0.0 * other if result.dtype.kind == "b" else result  # keeps NaN
        return value


class Numbering:
    """The learnt levels of one factor."""

    def __init__(self, levels: Sequence[Level]) -> None:
        self.labels = [level_text(level) for level in levels]
        self._places = {label: place for place, label in enumerate(self.labels)}
        for flag, digit in ("False", "0"), ("True", "1"):
            if flag in self._places and len(self.labels) <= 2:
                self._places.setdefault(digit, self._places[flag])
        self._last: tuple[Sequence[Level], Ints] = ((), np.empty(0, np.intp))

    def places(self, levels: Sequence[Level]) -> Ints:
        """The place of each of these levels, or -1. Blocks of one table mostly ask the same."""
        last = self._last
        if last[0] is not levels and (type(levels) is not range or last[0] != levels):
            last = levels, np.array([self._places.get(level_text(level), -1) for level in levels], np.intp)
            self._last = last
        return last[1]

    def __reduce__(self) -> tuple[Any, ...]:
        return Numbering, (self.labels,)  # without the labels of other data
