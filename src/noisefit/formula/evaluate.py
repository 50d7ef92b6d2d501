"""The values of a formula's variables in one block of rows."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import reduce
from typing import Any

import numpy as np

from noisefit.errors import DataError, FormulaError, listed, quoted, row_label, unknown
from noisefit.formula.arguments import is_number
from noisefit.formula.dates import CALENDAR, WEEKDAYS, calendar_part, days_of, milliseconds_of
from noisefit.formula.factors import factor_argument
from noisefit.formula.functions import LabelTest, is_condition, label_test, log_base, transform_of, unwrapped
from noisefit.formula.levels import Numbering, as_factor
from noisefit.formula.operators import ELEMENTWISE, EXTREMES, OPERATORS
from noisefit.formula.precision import as_decimals, is_float32, tied_to
from noisefit.formula.syntax import COMPARISONS, REMAINDERS, Node, columns_of, has_operator, is_call
from noisefit.numerics import Array, Flags, Floats, Ints
from noisefit.sources.base import Column, Factor, Level
from noisefit.sources.codes import looked_up
from noisefit.sources.raw import FLAG_LEVELS, level_text


@dataclass(slots=True)
class Learnt:
    """What the data taught, by the key of the variable or the call."""

    levels: dict[str, list[Level]] = field(default_factory=dict)
    states: dict[str, list[float]] = field(default_factory=dict)


def all_finite(values: Array) -> bool:
    """Return whether no value is NaN or infinite. It errs only on the safe side, where the sum overflows."""
    return values.dtype.kind != "f" or math.isfinite(np.add.reduce(values, None))


class Values:
    """Evaluates variables on some columns, each once. Floating-point warnings must be off.

    A missing input gives a missing value. Any other value that is not finite is an error.
    """

    def __init__(
        self, columns: Mapping[str, Column], size: int, position: Callable[[int], int], learnt: Learnt
    ) -> None:
        self.columns = columns
        self.size = size
        self.position = position  # of a row in the whole data
        self.learnt = learnt
        self._computed: dict[str, Any] = {}
        self._numbered: dict[str, tuple[Factor, Ints]] = {}

    def numbers(self, node: Node) -> Array:
        """Return a value for each row, or a row of them. A bare column comes as it is stored."""
        if node.kind == "name":
            return self.column(node.value)
        values = self._value(node)
        return values if np.ndim(values) else np.full(self.size, values)

    def floats(self, node: Node) -> Floats:
        return np.asarray(self.numbers(node), dtype=float)

    def column(self, name: str) -> Array:
        """Return a column as numbers, even if it was read as labels."""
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
        """Return a variable's values as labels."""
        node = factor_argument(variable)
        if node.kind == "name":
            return as_factor(self.columns[node.value])
        if is_condition(node):
            return Factor(_codes(self.numbers(node)), FLAG_LEVELS)
        if is_call(node, "weekday"):
            return Factor(_codes(self.numbers(node)), WEEKDAYS, declared=True)
        return as_factor(self._with_decimals(node).numbers(node))

    def unseen(self, variable: Node, numbering: Numbering) -> Flags:
        """Return which rows hold a level that is not among the learnt ones. A missing value is not such."""
        factor, places = self._placed(variable, numbering)
        return looked_up(places < 0, factor.codes, False)

    def numbered(self, variable: Node, numbering: Numbering) -> tuple[Ints, Ints]:
        """Return codes, and for each code the place of its level among the learnt ones.

        A row with any other level is an error.
        """
        factor, places = self._placed(variable, numbering)
        if places.min(initial=0) < 0:
            unseen = self.unseen(variable, numbering)
            if unseen.any():
                row = int(unseen.argmax())
                level = level_text(factor.levels[factor.codes[row]])
                raise DataError(
                    f"{quoted(variable.label)} has a level in {row_label(self.position(row))} that the model "
                    f"was not fitted to. {unknown('level', level, numbering.labels)}"
                )
        return factor.codes, places

    def checked(self, values: Any, text: str, *inputs: Node) -> Any:
        """Return the values of `text`, after refusing any that is undefined though no input is missing."""
        if all_finite(np.asarray(values)):
            return values
        wrong = ~np.isfinite(values)
        wrong = wrong.any(axis=1) if wrong.ndim == 2 else np.broadcast_to(wrong, self.size)
        names = columns_of(inputs)
        for name in names:
            column = self.columns[name]
            wrong = wrong & (column.codes >= 0 if isinstance(column, Factor) else ~np.isnan(column))
        if not wrong.any():
            return values
        row = int(wrong.argmax())
        cells = [as_factor(self.columns[name][row : row + 1]) for name in names]
        shown = listed(cell.levels[cell.codes[0]] for cell in cells)
        cause = f", where column {listed(names)} holds {shown}" if names else ""
        raise DataError(
            f"{quoted(text)} is undefined or infinite in {row_label(self.position(row))}{cause}. "
            "Remove such rows, or change the formula."
        )

    def _placed(self, variable: Node, numbering: Numbering) -> tuple[Factor, Ints]:
        if variable.key not in self._numbered:
            factor = self.factor(variable)
            self._numbered[variable.key] = factor, numbering.places(factor.levels)
        return self._numbered[variable.key]

    def _with_decimals(self, node: Node) -> Values:
        """Return values in which the node's float32 columns hold the decimals that they stand for."""
        columns = {name: self.columns[name] for name in node.columns()}
        decimals = {name: as_decimals(self.column(name)) for name in columns if is_float32(columns[name])}
        return Values(columns | decimals, self.size, self.position, self.learnt) if decimals else self

    def _value(self, node: Node) -> Any:
        if node.kind in ("number", "flag"):
            return np.float64(node.value)
        if node.kind == "text":
            return np.float64(days_of(node.value))
        if node.kind == "name":
            return self.floats(node)
        if node.kind == "group" or is_call(node, "I"):
            return self._value(node.parts[0])
        if node.key not in self._computed:
            self._computed[node.key] = self.checked(self._compute(node), node.text, node)
        return self._computed[node.key]

    def _compute(self, node: Node) -> Any:
        if node.kind == "call":
            return self._call(node)
        if node.kind == "sign":
            value = self._value(node.parts[0])
            if node.value == "!":
                return _apply("==", value, np.float64(0))
            return -value if node.value == "-" else value
        test = label_test(node)
        if test is not None:
            matches = self._matches(test)
            return 1 - matches if test.negated else matches
        value, *others = self._operands(node)
        for operator, other in zip(node.value, others, strict=True):
            value = _apply(operator, value, other)
        return value

    def _operands(self, chain: Node) -> list[Any]:
        """Return the values of a chain's parts, such that a float32 of 0.2 is not above 0.2."""
        compares = has_operator(chain, *COMPARISONS)
        if compares and any(part.kind == "text" for part in chain.parts):
            return [milliseconds_of(self._value(part)) for part in chain.parts]
        if compares or chain.value == ("-",):
            for place, part in enumerate(map(unwrapped, chain.parts)):
                other = chain.parts[1 - place]
                is_stored_short = part.kind == "name" and is_float32(self.columns[part.value])
                if is_stored_short and (compares or not other.columns()):
                    pair = [self._value(part), tied_to(self.column(part.value), self._value(other))]
                    return pair[::-1] if place else pair
        values = self._with_decimals(chain) if compares or has_operator(chain, *REMAINDERS) else self
        return [values._value(part) for part in chain.parts]

    def _call(self, call: Node) -> Any:
        if call.value == "interval":
            raise FormulaError(f"{quoted(call.text)} is a range, and this needs one value for each row.")
        transform = transform_of(call)
        if transform is not None:
            return transform.apply(self.floats(call.parts[0]), self.learnt.states.get(call.key, ()))
        if call.value in EXTREMES:
            return reduce(EXTREMES[call.value], map(self._value, call.parts))
        value = self._value(call.parts[0])
        if call.value in CALENDAR:
            return calendar_part(call.value, value)
        base = log_base(call) if call.value == "log" else None
        if base is None:
            return ELEMENTWISE[call.value](value)
        # The functions for the usual bases are exact at their powers.
        return ELEMENTWISE[f"log{base}"](value) if base in (2, 10) else np.log(value) / math.log(base)

    def _matches(self, test: LabelTest) -> Floats:
        """Return 1 where the subject has one of the labels, 0 where it has none, and NaN if it is missing."""
        subject, days = test.subject, [days_of(label) for label in test.labels]
        if subject.kind == "name" and not isinstance(self.columns[subject.value], Factor):
            column = self.column(subject.value)
            if all(map(is_number, test.labels)):
                return _among(column, np.array(test.labels, np.float32 if is_float32(column) else float))
            if None not in days:
                return _among(milliseconds_of(column), milliseconds_of(np.array(days)))
        factor, labels = self.factor(subject), set(test.labels)
        found = [level in labels or level_text(level) in labels for level in factor.levels]
        return looked_up(np.array(found, float), factor.codes, np.nan)


def _apply(operator: str, left: Any, right: Any) -> Any:
    result = OPERATORS[operator](left, right)
    # Adding zero times each side turns true and false into numbers, and keeps a missing value missing.
    return result + 0.0 * left + 0.0 * right if result.dtype.kind == "b" else result


def _among(values: Array, wanted: Array) -> Floats:
    return np.where(np.isnan(values), np.nan, np.isin(values, wanted))


def _codes(places: Array) -> Ints:
    return np.nan_to_num(places, nan=-1).astype(np.int8)
