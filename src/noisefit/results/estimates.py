"""The numbers of a fit, by their public names."""

from __future__ import annotations

from functools import cached_property
from typing import Any

import numpy as np

from noisefit.inference import standard_errors
from noisefit.inference.fitted import EstimateTable, Fitted
from noisefit.inference.tails import LEVEL, TestResult
from noisefit.model.family import Family
from noisefit.noise import Noise
from noisefit.numerics import Floats
from noisefit.results.base import properties_of
from noisefit.results.named import Named


class Estimates:
    """A member that does not apply to a fit is None."""

    _fitted: Fitted

    @property
    def formula(self) -> str:
        return self._fitted.model.spec.formula

    @property
    def cov(self) -> str:
        """The kind of covariance behind errors, tests and intervals."""
        return str(self._fitted.covariance)

    @property
    def coef(self) -> Named:
        return Named(self._fitted.terms, self._fitted.solution.location.coef)

    @property
    def se(self) -> Named:
        return Named(self._fitted.terms, self._fitted.se)

    @cached_property
    def _tests(self) -> EstimateTable:
        return self._fitted.coefficients(LEVEL, {})

    @property
    def statistic(self) -> Named:
        return Named(self._fitted.terms, self._tests.statistic)

    @property
    def p_value(self) -> Named:
        return Named(self._fitted.terms, self._tests.p_value)

    @property
    def vcov(self) -> Floats:
        """The covariance matrix of `coef`."""
        units, matrix = standard_errors.coef_covariance(self._fitted.solution)
        with np.errstate(over="ignore"):
            return matrix * units * units[:, None]

    @property
    def scale(self) -> float | None:
        """The maximum-likelihood scale, or the known one. Counts and a changing scale have none."""
        solution = self._fitted.solution
        return solution.scale.constant if solution.family.support.continuous else None

    @property
    def scale_se(self) -> float | None:
        errors = standard_errors.scale_errors(self._fitted.solution)
        return float(errors[0]) if self.scale is not None and len(errors) else None

    @property
    def scale_coef(self) -> Named | None:
        """The coefficients of the formula for log(scale), or of a scale that follows the mean."""
        scale = self._fitted.solution.scale
        return Named(self._fitted.scale_terms, scale.estimates) if scale.constant is None else None

    @property
    def scale_coef_se(self) -> Named | None:
        if self._fitted.solution.scale.constant is not None:
            return None
        return Named(self._fitted.scale_terms, standard_errors.scale_errors(self._fitted.solution))

    @property
    def noise(self) -> Noise | Family:
        """With its estimated shape filled in."""
        return self._fitted.solution.family.option

    @property
    def link(self) -> str:
        """The scale on which the terms add up: "identity", "log", "logit" or "probit"."""
        return self._fitted.solution.family.link.name

    @property
    def dependence(self) -> Named:
        """The autoregressive coefficients, or the standard deviations and correlations of random effects."""
        dependence = self._fitted.solution.dependence
        estimates = dependence.estimates if dependence else {}
        return Named(list(estimates), list(estimates.values()))

    @property
    def df_by_term(self) -> Named:
        """The degrees of freedom of each coefficient's t distribution; inf for a normal one."""
        return Named(self._fitted.terms, self._fitted.df_by_term)

    @property
    def shape(self) -> Named:
        return Named(list(self.noise.shape), [self.noise.stated(name) for name in self.noise.shape])

    @property
    def shape_se(self) -> Named:
        """Of the shape parameters that were estimated."""
        return Named(self._fitted.solution.free_shape, standard_errors.shape_errors(self._fitted.solution))

    @property
    def loglik(self) -> float:
        return float(self._fitted.solution.loglik)

    @property
    def aic(self) -> float:
        return float(self._fitted.aic)

    @property
    def bic(self) -> float:
        return float(self._fitted.bic)

    @property
    def nobs(self) -> int:
        return self._fitted.tally.nobs

    @property
    def n_dropped(self) -> int:
        """Rows left out for a missing value."""
        return self._fitted.tally.dropped

    @property
    def n_censored(self) -> tuple[int, int]:
        """Observations at the lower and at the upper bound."""
        return self._fitted.solution.censored[:2]

    @property
    def df_resid(self) -> int:
        return self._fitted.df_resid

    @property
    def sigma(self) -> float | None:
        """The root of the residual sum of squares over `df_resid`."""
        return self._fitted.sigma

    @property
    def r2(self) -> float | None:
        return self._fitted.r2

    @property
    def r2_within(self) -> float | None:
        """The share of the variation left by absorbed effects that the terms explain."""
        return self._fitted.r2_within

    @property
    def adj_r2(self) -> float | None:
        return self._fitted.adj_r2

    @property
    def f_test(self) -> TestResult | None:
        """That every coefficient but the intercept is zero."""
        return self._fitted.f_test

    @property
    def aliased(self) -> tuple[str, ...]:
        """The terms that earlier ones determine. They are left out of `coef`."""
        return self._fitted.aliased

    @property
    def at_boundary(self) -> tuple[str, ...]:
        return self._fitted.solution.at_boundary

    @property
    def notes(self) -> tuple[str, ...]:
        return self._fitted.notes

    def to_dict(self) -> dict[str, Any]:
        """Every member above, as plain numbers, text, lists and dicts."""
        return properties_of(self, Estimates)
