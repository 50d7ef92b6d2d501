"""A fit as a record: the model, the maximum, and the numbers that follow from them without the data."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import compress
from typing import Any, NamedTuple

import numpy as np

from noisefit.design.blocks import Block, Tally
from noisefit.design.model import Model
from noisefit.errors import listed
from noisefit.inference.criteria import criterion_value
from noisefit.inference.standard_errors import coef_errors, negative_variances, standard_errors
from noisefit.inference.tails import TestResult, critical_values, two_sided_p
from noisefit.inference.wald import test_all_slopes
from noisefit.numerics import EPSILON, Floats
from noisefit.solvers.covariance.kinds import Covariance
from noisefit.solvers.least_squares.normal_equations import LeastSquares
from noisefit.solvers.solution import Solution

_FEW_CLUSTERS = 6

Intervals = Mapping[str, tuple[float, float]]


class Fingerprint(NamedTuple):
    """A few figures of the least-squares fit, by which the training data is known again."""

    explained: float
    residual: float
    first_coef: float

    @classmethod
    def of(cls, start: LeastSquares) -> Fingerprint:
        first = float(start.coef[0]) if len(start.coef) else 0.0
        return cls(start.variation.explained, start.variation.residual, first)

    @property
    def total(self) -> float:
        return math.hypot(self.explained, self.residual)

    def matches(self, other: Fingerprint) -> bool:
        return bool(np.allclose(self, other, rtol=1e-7, atol=1e-7 * self.total))


class EstimateTable(NamedTuple):
    """The columns of a table of estimates."""

    term: Sequence[str]
    estimate: Floats
    se: Floats
    statistic: Floats
    p_value: Floats
    lower: Floats
    upper: Floats


@dataclass(frozen=True)
class Fitted:
    model: Model
    solution: Solution
    covariance: Covariance
    tally: Tally
    fingerprint: Fingerprint
    mean_effects: Mapping[str, Sequence[Any]] | None = None  # the columns of `effects`, if `scale_moves_mean`

    @property
    def terms(self) -> Sequence[str]:
        return self.solution.location.names

    @property
    def scale_terms(self) -> Sequence[str]:
        scale = self.solution.scale
        return [] if scale.constant is not None else [name.removeprefix("scale:") for name in scale.names]

    @cached_property
    def aliased(self) -> tuple[str, ...]:
        layout, kept, scale_kept = self.model.layout, set(self.terms), set(self.scale_terms)
        names = layout.names[1:] if self.model.spec.mean.absorbed and layout.has_intercept else layout.names
        of_scale = (f"scale:{name}" for name in layout.scale_names or () if name not in scale_kept)
        return (*(name for name in names if name not in kept), *of_scale)

    @cached_property
    def alias_relations(self) -> Floats | None:
        """A row a for each aliased column. A row x of the terms can be predicted only if |x @ a| <= 1."""
        basis, width = self.solution.basis, len(self.model.layout.names)
        if not self.model.spec.mean.absorbed:
            return basis.aliases
        # The effects stand in for such a column only while it keeps its value within each group.
        lost = np.setdiff1d(np.arange(self.model.layout.has_intercept, width), basis.keep)
        return np.equal.outer(lost, np.arange(width)) / EPSILON**2 if len(lost) else None

    def aliasing(self, block: Block, scaled: bool) -> Floats:
        """Return each relation's value in each row of a block, with `scaled` also the scale's."""
        gaps = [np.empty((0, block.size))]
        if self.alias_relations is not None:
            gaps.append(block.x.times(self.alias_relations))
        basis = self.solution.scale.columns_basis
        if scaled and block.scale_x is not None and basis is not None and basis.aliases is not None:
            gaps.append(block.scale_x.times(basis.aliases))
        return np.concatenate(gaps)

    @property
    def scale_moves_mean(self) -> bool:
        """Whether the mean changes with a scale that differs between rows, as under skewed noise."""
        family = self.solution.family
        return (
            self.solution.scale.constant is None
            and not family.location_is_mean
            and not family.target_quantile
        )

    @cached_property
    def se(self) -> Floats:
        return coef_errors(self.solution)

    @cached_property
    def df_by_term(self) -> Floats:
        solution = self.solution
        if solution.dependence is None:
            return np.full(solution.rank, solution.df) if solution.term_df is None else solution.term_df
        return solution.degrees_of_freedom(solution.location.weights())

    @property
    def df_resid(self) -> int:
        return self.tally.nobs - self.solution.location_count

    @property
    def aic(self) -> float:
        return criterion_value("aic", self.solution.loglik, self.solution.parameter_count, self.tally.nobs)

    @property
    def bic(self) -> float:
        return criterion_value("bic", self.solution.loglik, self.solution.parameter_count, self.tally.nobs)

    @property
    def sigma(self) -> float | None:
        variation = self.solution.root_sums_of_squares
        if variation is not None:
            return variation.residual / math.sqrt(self.df_resid)
        adjusted = self.solution.adjusted
        return adjusted.scale.constant if adjusted and self.solution.dependence else None

    @property
    def has_intercept(self) -> bool:
        """Whether the first coefficient is an intercept. Absorbed effects take its place."""
        return self.model.layout.has_intercept and not self.model.spec.mean.absorbed

    @property
    def r2(self) -> float | None:
        sums, dependence = self.solution.root_sums_of_squares, self.solution.dependence
        if sums is None or dependence is None:
            return self._explained_share
        return 1 - (sums.residual / self.fingerprint.total) ** 2 if self.fingerprint.total else math.nan

    @property
    def r2_within(self) -> float | None:
        return self._explained_share if self.model.spec.mean.absorbed else None

    @property
    def _explained_share(self) -> float | None:
        sums = self.solution.root_sums_of_squares
        if sums is None:
            return None
        total = math.hypot(sums.explained, sums.residual)
        return (sums.explained / total) ** 2 if total else math.nan

    @property
    def adj_r2(self) -> float | None:
        r2, freedom = self.r2, self.tally.nobs - self.model.layout.has_intercept
        return None if r2 is None else 1 - (1 - r2) * freedom / self.df_resid

    @cached_property
    def f_test(self) -> TestResult | None:
        return test_all_slopes(self.solution, self.has_intercept, self.covariance.trusts_model)

    @cached_property
    def notes(self) -> tuple[str, ...]:
        return (*self.model.notes, *self.solution.notes, *self._own_notes())

    def _own_notes(self) -> Iterator[str]:
        if (negative := negative_variances(self.solution)).any():
            cause = "the residuals that bear on them are all zero"
            if len(self.covariance.clusters) == 2:
                cause = "two-way clustering gave a variance below zero, as it can with few clusters"
            yield (
                f"The standard errors of {listed(compress(self.terms, negative))} are undefined (NaN) under "
                f"{self.covariance}: {cause}."
            )
        if self.covariance.clusters and self.solution.df + 1 < _FEW_CLUSTERS:
            yield f"With only {self.solution.df + 1:.0f} clusters, clustered errors can be far too small."
        if self.model.spec.censor and not any(self.solution.censored):
            yield (
                "No row is censored. The bounds apply to the response as written, "
                f"{self.model.response.text}."
            )
        if self.f_test is not None and math.isnan(self.f_test.statistic) and self.solution.scale.constant:
            yield "The overall F test is undefined (NaN): the covariance of the slopes is singular."

    def table(self, level: float, profiled: Intervals, include_noise: bool = False) -> EstimateTable:
        """Return the coefficients, and with `include_noise` the other parameters after them."""
        solution, parameters = self.solution, self.solution.parameters
        errors = standard_errors(solution)
        tables = []
        for block, part in list(parameters.parts())[: None if include_noise else 1]:
            own_df = solution.dependence or solution.term_df is not None
            df = self.df_by_term if block is solution.location and own_df else solution.df
            values, se = block.estimates, errors[part]
            with np.errstate(all="ignore"):
                statistic = values / se if block.tested else np.full(len(se), np.nan)
                bounds = block.bounds(critical_values(level, df) * se)
                if block is solution.scale and solution.adjusted and solution.scale.constant:
                    # A maximum-likelihood scale is too small, so its interval lies around the adjusted one.
                    factor = solution.adjusted.scale.estimates / values
                    bounds = bounds[0] * factor, bounds[1] * factor
            tables.append((values, se, statistic, two_sided_p(statistic, df), *bounds))
        names = list(parameters.by_name()) if include_noise else list(self.terms)
        return self._with_profiles(
            EstimateTable(names, *map(np.concatenate, zip(*tables, strict=True))), profiled
        )

    def coefficients(self, level: float, profiled: Intervals) -> EstimateTable:
        return self.table(level, profiled)

    def noise_parameters(self, level: float, profiled: Intervals) -> EstimateTable:
        """Return the rows of the scale or its coefficients, and of the free shapes."""
        columns: list[Any] = [column[len(self.terms) :] for column in self.table(level, profiled, True)]
        return EstimateTable(*columns)

    def _with_profiles(self, table: EstimateTable, profiled: Intervals) -> EstimateTable:
        """A profile trusts the noise, so under a robust covariance it only ever widens an interval."""
        for at, name in enumerate(table.term if profiled else ()):
            if name in profiled:
                lower, upper = profiled[name]
                if not self.covariance.trusts_model:
                    lower, upper = np.fmin(lower, table.lower[at]), np.fmax(upper, table.upper[at])
                table.lower[at], table.upper[at] = lower, upper
        return table
