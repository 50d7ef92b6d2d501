"""What was asked for, before any row is read: the formulas, and the columns with a special part."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple, TypeAlias

from noisefit.design.support import Support
from noisefit.errors import DataError, FormulaError, unknown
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

    @lru_cache(maxsize=64)  # noqa: B019  Every block asks.
    def carried_columns(self, needs: Needs) -> Sequence[str]:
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
