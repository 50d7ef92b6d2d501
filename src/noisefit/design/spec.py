"""What was asked for, before any row is read: the formulas, and the columns with a special part."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from numbers import Real
from typing import Any, NamedTuple, TypeAlias

from noisefit.errors import DataError, FormulaError, NoisefitError, quoted, unknown
from noisefit.formula.functions import column_uses
from noisefit.formula.syntax import Node
from noisefit.formula.terms import Formula, read_formula
from noisefit.sources.base import Role

Bound: TypeAlias = float | str | None

# Where a column has several uses, the later role serves the earlier ones too.
_PRECEDENCE = (Role.FACTOR, Role.NUMBER, Role.EITHER)


class Needs(NamedTuple):
    """Which parts of a model a job reads, beside its terms. A fit reads all."""

    response: bool = True
    scale: bool = True
    weights: bool = True
    counts: bool = True
    bounds: bool = True
    labels: bool = True


EVERYTHING = Needs()
TERMS_ONLY = Needs(False, False, False, False, False, False)


class Spec(NamedTuple):
    formula: str
    scale: str | float | None = None
    weights: str | None = None
    counts: str | None = None
    censor: tuple[Bound, Bound] | None = None
    labels: tuple[str, ...] = ()  # clusters and groups; they reach `Block.columns`
    label_response: bool = False  # the response is a class
    dot: tuple[str, ...] = ()  # the columns that `.` stands for
    packed: bool = False  # those columns came as one matrix
    weight_exponent: float = 1.0  # a row's weight is this power of the column
    relative_counts: bool = False  # the counts average 1 over the used rows, and need not be whole

    @property
    def mean(self) -> Formula:
        return read_formula(self.formula, self.dot)

    @property
    def log_scale(self) -> Formula | None:
        return read_formula(self.scale, self.dot) if isinstance(self.scale, str) else None

    @property
    def response(self) -> Node:
        response = self.mean.response
        assert response is not None
        return response

    @property
    def formulas(self) -> list[Formula]:
        return [formula for formula in (self.mean, self.log_scale) if formula is not None]

    @property
    def bound_columns(self) -> list[str]:
        return [bound for bound in self.censor or () if isinstance(bound, str)]

    @property
    def special_columns(self) -> list[str]:
        return [
            name
            for name in (self.weights, self.counts, *self.bound_columns, *self.labels)
            if name is not None
        ]

    def mentioned(self) -> list[str]:
        return [*(name for formula in self.formulas for name in formula.mentioned), *self.special_columns]

    def among(self, names: Sequence[str]) -> Spec:
        """This spec for a table with these columns."""
        known = set(names)
        for name in self.mentioned():
            if name not in known:
                in_formula = name not in self.special_columns
                raise (FormulaError if in_formula else DataError)(unknown("column", name, names))
        if self.packed or not any(formula.has_dot for formula in self.formulas):
            return self
        taken = {*self.response.columns(), *self.special_columns}
        return self._replace(dot=tuple(name for name in names if name and name not in taken))

    def roles(self, needs: Needs = EVERYTHING) -> dict[str, Role]:
        uses: list[tuple[str, Role]] = []
        if needs.response:
            uses += column_uses(self.response, Role.FACTOR if self.label_response else Role.NUMBER)
        for formula in self.formulas if needs.scale else [self.mean]:
            uses += [use for variable in formula.variables for use in column_uses(variable)]
            uses += [use for offset in formula.offsets for use in column_uses(offset, Role.NUMBER)]
        numbers = [self.weights] * needs.weights + [self.counts] * needs.counts
        uses += [
            (name, Role.NUMBER) for name in numbers + self.bound_columns * needs.bounds if name is not None
        ]
        return merged_roles(uses + [(name, Role.FACTOR) for name in self.labels * needs.labels])


def merged_roles(uses: Iterable[tuple[str, Role]]) -> dict[str, Role]:
    roles: dict[str, Role] = {}
    for name, role in uses:
        roles[name] = max(role, roles[name], key=_PRECEDENCE.index) if name in roles else role
    return roles


def make_spec(
    formula: Any,
    scale: Any = None,
    weights: Any = None,
    counts: Any = None,
    censor: Any = None,
    labels: Sequence[str] = (),
    label_response: bool = False,
) -> Spec:
    """From the arguments as users give them."""
    if not isinstance(formula, str):
        raise FormulaError(
            f"The formula comes first, as text such as 'y ~ x + z', not a {type(formula).__name__}."
        )
    for option, column in ("weights", weights), ("counts", counts):
        if not isinstance(column, str | None):
            raise NoisefitError(
                f"{option} must name a column, and is of type {type(column).__name__}. Add it to the table."
            )
    spec = Spec(formula, _scale(scale), weights, counts, _censor(censor), tuple(labels), label_response)
    if spec.mean.response is None:
        raise FormulaError(f"The formula {quoted(formula)} has no response. Write it like 'y ~ x + z'.")
    if (log_scale := spec.log_scale) is not None:
        if (
            log_scale.response
            or log_scale.offsets
            or not (log_scale.intercept or log_scale.terms or log_scale.has_dot)
        ):
            raise FormulaError(
                f"The scale formula {quoted(scale)} must have terms, and no response or offset. Write it "
                "like '~ x'."
            )
        if (columns := spec.response.columns())[1:] == [] and set(columns) & set(log_scale.mentioned):
            raise FormulaError(
                f"The scale cannot depend on the response. Remove {quoted(columns[0])} from it."
            )
    return spec


def _is_number(value: object) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and value == value


def _scale(scale: Any) -> str | float | None:
    if scale is None or (isinstance(scale, str) and "~" in scale):
        return scale
    if not (_is_number(scale) and 0 < scale < math.inf):
        raise NoisefitError(
            f"scale must be a number above 0 or a formula such as '~ x', not {quoted(scale)}."
        )
    return float(scale)


def _censor(censor: Any) -> tuple[Bound, Bound] | None:
    if censor is None:
        return None
    paired = isinstance(censor, tuple | list) and len(censor) == 2
    if not paired or not all(isinstance(bound, str | None) or _is_number(bound) for bound in censor):
        raise NoisefitError(
            f"censor must be (lower, upper), each a number, a column's name or None, not {quoted(censor)}."
        )
    lower, upper = (float(bound) if _is_number(bound) else bound for bound in censor)
    least, most = (lower if _is_number(lower) else -math.inf), (upper if _is_number(upper) else math.inf)
    if not least < most:
        raise NoisefitError(f"In censor={quoted(censor)}, the lower bound must be below the upper one.")
    bounds = None if lower == -math.inf else lower, None if upper == math.inf else upper
    return None if bounds == (None, None) else bounds
