"""What was asked for, before any row is read: the formulas, and the columns with a special part."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from numbers import Real
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from noisefit.design.support import Support
from noisefit.errors import DataError, FormulaError, NoisefitError, quoted, unknown
from noisefit.formula.functions import column_uses
from noisefit.formula.misreadings import refuse_misreadings
from noisefit.formula.syntax import Node, constants_among, name_node
from noisefit.formula.terms import Formula, parse_expression, read_formula
from noisefit.sources.base import Role

Bound: TypeAlias = float | str | None

# Where a column has several uses, the later role serves the earlier ones too.
_PRECEDENCE = (Role.FACTOR, Role.NUMBER, Role.EITHER, Role.DATE, Role.CALENDAR)


class Needs(NamedTuple):
    """Which parts of a model a job reads, beside its terms. A fit reads all."""

    response: bool = True
    scale: bool = True
    weights: bool = True  # and trials
    counts: bool = True
    bounds: bool = True
    labels: bool = True  # the columns that only a covariance reads
    dependence: bool = True  # the groups and the order that the noise depends on
    known_groups: bool = True  # a row must say which groups it is of


EVERYTHING = Needs()
TERMS_ONLY = Needs(False, False, False, False, False, False, False)
MEAN_SCALES = ("power", "relative")  # the scales that follow the mean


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
    support: Support = Support.REAL
    trials: str | None = None
    event: str | None = None
    expressions: tuple[str, ...] = ()  # those of weights, counts, trials and event that name no column
    correlation: int = 0  # the order of the noise's autoregression
    order: str | None = None
    group: str | None = None  # tells the series apart
    reml: bool = True
    constants: tuple[str, ...] = ()  # those of pi, T and F that are no column

    @property
    def mean(self) -> Formula:
        return read_formula(self.formula, self.dot, self.constants)

    @property
    def log_scale(self) -> Formula | None:
        scale = self.scale
        return (
            read_formula(scale, self.dot, self.constants)
            if isinstance(scale, str) and scale not in MEAN_SCALES
            else None
        )

    @property
    def response(self) -> Node:
        response = self.mean.response
        assert response is not None
        return response

    @property
    def formulas(self) -> list[Formula]:
        """The location's, the scale's if it has one, and that of each random term."""
        own = [formula for formula in (self.mean, self.log_scale) if formula is not None]
        return own + [term.effects for term in self.mean.random]

    @property
    def censored(self) -> bool:
        """Whether a row's response may be known only to lie in a range."""
        return bool(self.censor or self.event or self.mean.interval)

    @property
    def dependent(self) -> bool:
        return bool(self.correlation or self.mean.random or self.mean.absorbed)

    @property
    def bound_columns(self) -> list[str]:
        return [bound for bound in self.censor or () if isinstance(bound, str)]

    @property
    def row_options(self) -> list[str]:
        """The options that give a number for each row, as they were typed."""
        return [text for text in (self.weights, self.counts, self.trials, self.event) if text is not None]

    def node(self, text: str) -> Node:
        """Return one of `row_options` as a column or an expression."""
        return parse_expression(text, self.constants) if text in self.expressions else name_node(text)

    @property
    def series_columns(self) -> list[str]:
        return [name for name in (self.order, self.group) if name is not None]

    @property
    def special_columns(self) -> list[str]:
        of_options = [name for text in self.row_options for name in self.node(text).columns()]
        return [*of_options, *self.bound_columns, *self.labels, *self.series_columns]

    def carried_columns(self, needs: Needs) -> list[str]:
        """Return the columns that reach `Block.columns` as they are."""
        names = list(self.labels) if needs.labels else []
        if needs.dependence if self.correlation else needs.labels:
            names += self.series_columns
        return names + list(self.mean.grouping_columns) if needs.dependence else names

    def mentioned(self) -> list[str]:
        """Return the names that a table's header is expected to hold."""
        spec = self._replace(expressions=tuple(filter(self._is_expression, self.row_options)))
        return [*(name for formula in self.formulas for name in formula.mentioned), *spec.special_columns]

    def among(self, names: Sequence[str]) -> Spec:
        """Return this spec for a table with these columns."""
        known = set(names)
        spec = self._replace(
            expressions=tuple(
                text for text in self.row_options if text not in known and self._is_expression(text)
            ),
            constants=constants_among(known),
        )
        if not spec.packed:
            scale = [str(spec.scale)] if spec.log_scale else []
            for text in spec.formula, *scale, *spec.expressions:
                refuse_misreadings(text, known)
        for name in (name for formula in spec.formulas for name in formula.mentioned):
            if name not in known:
                raise FormulaError(unknown("column", name, names))
        for name in spec.special_columns:
            if name not in known:
                raise DataError(unknown("column", name, names))
        if spec.packed or not any(formula.has_dot for formula in spec.formulas):
            return spec
        taken = {*spec.response.columns(), *spec.special_columns, *spec.mean.grouping_columns}
        return spec._replace(dot=tuple(name for name in names if name and name not in taken))

    def roles(self, needs: Needs = EVERYTHING) -> dict[str, Role]:
        """Return how to read each column that a job needs."""
        uses: list[tuple[str, Role]] = []
        options = [self.weights, self.trials] if needs.weights else []
        if needs.response:
            uses += column_uses(self.response, self._response_role)
            options.append(self.event)
        if needs.counts:
            options.append(self.counts)
        formulas = [self.mean, self.log_scale if needs.scale else None]
        if needs.dependence:
            formulas += [term.effects for term in self.mean.random]
        for formula in filter(None, formulas):
            uses += [use for variable in formula.variables for use in column_uses(variable)]
            uses += [use for offset in formula.offsets for use in column_uses(offset, Role.NUMBER)]
        nodes = [self.node(text) for text in options if text is not None]
        uses += [use for node in nodes for use in column_uses(node, Role.NUMBER)]
        if needs.bounds:
            uses += [(name, Role.NUMBER) for name in self.bound_columns]
        carried = self.carried_columns(needs)
        uses += [(name, Role.NUMBER if name == self.order else Role.FACTOR) for name in carried]
        return merged_roles(uses)

    @property
    def _response_role(self) -> Role:
        if self.label_response:
            return Role.FACTOR
        return Role.EITHER if self.support is Support.BINARY and self.trials is None else Role.NUMBER

    def _is_expression(self, text: str) -> bool:
        """Return whether an option computes on columns, or is one number of trials for all rows."""
        with suppress(FormulaError):
            return bool(parse_expression(text).columns()) or (text == self.trials and text.isdecimal())
        return False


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
    **options: Any,
) -> Spec:
    """Return the spec for arguments as users give them. `options` are those of `with_options`."""
    if not isinstance(formula, str):
        raise FormulaError(
            f"The formula comes first, as text such as 'y ~ x + z', not a {type(formula).__name__}."
        )
    _require_names({"weights": weights, "counts": counts})
    spec = Spec(formula, _scale(scale), weights, counts, _censor(censor), tuple(labels), label_response)
    if spec.mean.response is None:
        raise FormulaError(f"The formula {quoted(formula)} has no response. Write it like 'y ~ x + z'.")
    if (log_scale := spec.log_scale) is not None:
        if (
            log_scale.response
            or log_scale.offsets
            or log_scale.grouping_columns
            or not (log_scale.intercept or log_scale.terms or log_scale.has_dot)
        ):
            raise FormulaError(
                f"The scale formula {quoted(scale)} must have terms, and no response, offset or bar. "
                "Write it like '~ x'."
            )
        if (columns := spec.response.columns())[1:] == [] and set(columns) & set(log_scale.mentioned):
            raise FormulaError(
                f"The scale cannot depend on the response. Remove {quoted(columns[0])} from it."
            )
    return with_options(spec, **options)


def _require_names(columns: Mapping[str, Any]) -> None:
    for option, column in columns.items():
        if not isinstance(column, str | None):
            raise NoisefitError(
                f"{option} must name a column, and is of type {type(column).__name__}. Add it to the table."
            )


def with_options(
    spec: Spec,
    trials: Any = None,
    event: Any = None,
    correlation: Any = None,
    order: Any = None,
    group: Any = None,
    reml: Any = True,
) -> Spec:
    """Return the spec with the options for counts, survival and dependence."""
    if isinstance(trials, int | np.integer):
        trials = str(trials)
    columns = {"trials": trials, "event": event, "order": order, "group": group}
    _require_names(columns)
    if not isinstance(reml, bool | np.bool_):
        raise NoisefitError(f"reml must be True or False, not {quoted(reml)}.")
    spec = spec._replace(**columns, correlation=_autoregressive_order(correlation), reml=bool(reml))
    stated = {"censor": spec.censor, "event": event, "interval()": spec.mean.interval}
    if len(ways := [name for name, value in stated.items() if value]) > 1:
        raise NoisefitError(
            f"{ways[0]} and {ways[1]} cannot be combined, since each says which rows are censored. "
            "A response interval(low, high) can say it all."
        )
    return spec


def _is_number(value: object) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and value == value


def _autoregressive_order(correlation: Any) -> int:
    if correlation is None:
        return 0
    match = re.fullmatch(r"(?i)\s*ar\s*(?:\(\s*([0-9]{1,9})\s*\)|([0-9]{1,9}))\s*", str(correlation))
    if match is None or not int(match[1] or match[2]):
        raise NoisefitError(
            f"correlation must be 'ar(1)', 'ar(2)' and so on, not {quoted(correlation)}. For rows that "
            "share a group's effect, add (1 | group) to the formula."
        )
    return int(match[1] or match[2])


def _scale(scale: Any) -> str | float | None:
    if scale is None or (isinstance(scale, str) and ("~" in scale or scale in MEAN_SCALES)):
        return scale
    if not (_is_number(scale) and 0 < scale < math.inf):
        raise NoisefitError(
            "scale must be a number above 0, a formula such as '~ x', 'power' or 'relative', not "
            f"{quoted(scale)}."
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
