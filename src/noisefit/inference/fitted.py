"""A fit as a record: the model, the maximum, and the numbers that follow from them without the data."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import compress
from typing import NamedTuple

import numpy as np

from noisefit.design.blocks import Tally
from noisefit.design.model import Model
from noisefit.errors import listed
from noisefit.inference import standard_errors
from noisefit.inference.criteria import criterion_value
from noisefit.inference.tails import TestResult, critical_value, two_sided_p
from noisefit.inference.wald import test_all_slopes
from noisefit.numerics import Floats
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


class Parameters(NamedTuple):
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

    @cached_property
    def terms(self) -> Sequence[str]:
        names, keep = self.model.layout.names, self.solution.basis.keep
        return names if len(keep) == len(names) else [names[at] for at in keep]

    @cached_property
    def scale_terms(self) -> Sequence[str]:
        names, basis = self.model.layout.scale_names, self.solution.scale_basis
        return [] if names is None or basis is None else [names[at] for at in basis.keep]

    @cached_property
    def aliased(self) -> tuple[str, ...]:
        layout, kept, scale_kept = self.model.layout, set(self.terms), set(self.scale_terms)
        of_scale = (f"scale:{name}" for name in layout.scale_names or () if name not in scale_kept)
        return (*(name for name in layout.names if name not in kept), *of_scale)

    @cached_property
    def se(self) -> Floats:
        return standard_errors.coef_errors(self.solution)

    @property
    def scale_coef(self) -> Floats:
        basis = self.solution.scale_basis
        return np.empty(0) if basis is None else basis.to_terms(self.solution.log_scale)

    @property
    def df_resid(self) -> int:
        return self.tally.nobs - len(self.solution.location)

    @property
    def aic(self) -> float:
        return criterion_value("aic", self.solution.loglik, self.solution.parameter_count, self.tally.nobs)

    @property
    def bic(self) -> float:
        return criterion_value("bic", self.solution.loglik, self.solution.parameter_count, self.tally.nobs)

    @property
    def sigma(self) -> float | None:
        variation = self.solution.variation
        return None if variation is None else variation.residual / math.sqrt(self.df_resid)

    @property
    def r2(self) -> float | None:
        variation = self.solution.variation
        if variation is None:
            return None
        total = math.hypot(variation.explained, variation.residual)
        return (variation.explained / total) ** 2 if total else math.nan

    @property
    def adj_r2(self) -> float | None:
        r2, freedom = self.r2, self.tally.nobs - self.model.layout.has_intercept
        return None if r2 is None else 1 - (1 - r2) * freedom / self.df_resid

    @cached_property
    def f_test(self) -> TestResult | None:
        return test_all_slopes(
            self.solution, self.model.layout.has_intercept, self.covariance.kind == "model"
        )

    @cached_property
    def notes(self) -> tuple[str, ...]:
        return (*self.model.notes, *self.solution.notes, *self._own_notes())

    def _own_notes(self) -> Iterator[str]:
        if (negative := standard_errors.negative_variances(self.solution)).any():
            causes = [
                "a single row decides them",
                "they compare single clusters",
                "two-way clustering gave a variance below zero, as it can with few clusters",
            ]
            yield (
                f"The standard errors of {listed(compress(self.terms, negative))} are undefined (NaN) under "
                f"{self.covariance}: {causes[len(self.covariance.clusters)]}."
            )
        if self.covariance.clusters and self.solution.df + 1 < _FEW_CLUSTERS:
            yield f"With only {self.solution.df + 1:.0f} clusters, clustered errors can be far too small."
        if self.model.layout.censored and not any(self.solution.censored):
            yield (
                "No row is censored. The bounds apply to the response as written, "
                f"{self.model.response.text}."
            )
        if self.f_test is not None and math.isnan(self.f_test.statistic) and self.solution.scale:
            yield "The overall F test is undefined (NaN): the covariance of the slopes is singular."

    def coefficients(self, level: float, profiled: Intervals) -> Parameters:
        return self._wald(self.terms, self.solution.coef, self.se, level, profiled)

    def noise_parameters(self, level: float, profiled: Intervals) -> Parameters:
        """The scale or its coefficients, then the free shapes. Only the coefficients are tested against 0."""
        solution, reach = self.solution, critical_value(level, self.solution.df)
        rows = []
        if solution.scale is not None and (error := standard_errors.scale_error(solution)) is not None:
            factor = math.exp(min(reach * error / solution.scale, 700)) if error else 1.0
            rows.append(("scale", solution.scale, error, solution.scale / factor, solution.scale * factor))
        shapes = {shape.name: shape for shape in solution.noise.parameters}
        for name, error in zip(
            solution.free_shape, standard_errors.shape_errors(solution).tolist(), strict=True
        ):
            shape, value = shapes[name], solution.noise.stated(name)
            ends = [math.nan, math.nan]
            if math.isfinite(error):
                centre, step = shape.coordinate(value), min(reach * error / abs(shape.slope(value)), 600)
                ends = sorted(shape.value(max(centre + side * step, shape.floor)) for side in (-1, 1))
            rows.append((name, value, error, ends[0], ends[1]))
        terms = [f"scale:{name}" for name in self.scale_terms]
        scale_se = standard_errors.scale_coef_errors(solution) if terms else np.empty(0)
        tested = self._wald(terms, self.scale_coef, scale_se, level, {})
        value, se, lower, upper = np.array([row[1:] for row in rows]).reshape(-1, 4).T
        blank = np.full(len(rows), np.nan)
        columns = map(np.append, tested[1:], (value, se, blank, blank, lower, upper))
        names = [
            f"noise:{name}" if name in self.terms else name for name in (*terms, *(row[0] for row in rows))
        ]
        return self._with_profiles(Parameters(names, *columns), profiled)

    def _wald(
        self, names: Sequence[str], values: Floats, se: Floats, level: float, profiled: Intervals
    ) -> Parameters:
        reach = critical_value(level, self.solution.df) * se
        with np.errstate(all="ignore"):
            statistic = values / se
        p_value = two_sided_p(statistic, self.solution.df)
        table = Parameters(
            names, values.copy(), se.copy(), statistic, p_value, values - reach, values + reach
        )
        return self._with_profiles(table, profiled)

    def _with_profiles(self, table: Parameters, profiled: Intervals) -> Parameters:
        """A profile trusts the noise, so under a robust covariance it only ever widens an interval."""
        for at, name in enumerate(table.term if profiled else ()):
            if name in profiled:
                lower, upper = profiled[name]
                if self.covariance.kind != "model":
                    lower, upper = np.fmin(lower, table.lower[at]), np.fmax(upper, table.upper[at])
                table.lower[at], table.upper[at] = lower, upper
        return table
