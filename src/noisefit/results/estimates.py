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
        """The formula, as it was given."""
        return self._fitted.model.spec.formula

    @property
    def cov(self) -> str:
        """The kind of covariance behind errors, tests and intervals."""
        return str(self._fitted.covariance)

    @property
    def coef(self) -> Named:
        """The coefficients of the location, by term. Aliased terms are left out."""
        return Named(self._fitted.terms, self._fitted.solution.location.coef)

    @property
    def se(self) -> Named:
        """The standard error of each coefficient, under `cov`."""
        return Named(self._fitted.terms, self._fitted.se)

    @cached_property
    def _tests(self) -> EstimateTable:
        return self._fitted.coefficients(LEVEL, {})

    @property
    def statistic(self) -> Named:
        """Each coefficient over its standard error: a t or z statistic."""
        return Named(self._fitted.terms, self._tests.statistic)

    @property
    def p_value(self) -> Named:
        """The two-sided p-value of each coefficient against 0."""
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
        """The standard error of `scale`, where that was estimated."""
        errors = standard_errors.scale_errors(self._fitted.solution)
        return float(errors[0]) if self.scale is not None and len(errors) else None

    @property
    def scale_coef(self) -> Named | None:
        """The coefficients of the formula for log(scale), or of a scale that follows the mean."""
        scale = self._fitted.solution.scale
        return Named(self._fitted.scale_terms, scale.estimates) if scale.constant is None else None

    @property
    def scale_coef_se(self) -> Named | None:
        """The standard error of each of `scale_coef`."""
        if self._fitted.solution.scale.constant is not None:
            return None
        return Named(self._fitted.scale_terms, standard_errors.scale_errors(self._fitted.solution))

    @property
    def noise(self) -> Noise | Family:
        """The noise with its estimated shape filled in, which `noise=` takes again."""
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
        """The noise's shape parameters, stated or estimated, by name."""
        return Named(list(self.noise.shape), [self.noise.stated(name) for name in self.noise.shape])

    @property
    def shape_se(self) -> Named:
        """The standard errors of the shape parameters that were estimated."""
        return Named(self._fitted.solution.free_shape, standard_errors.shape_errors(self._fitted.solution))

    @property
    def loglik(self) -> float:
        """The maximum of the log-likelihood, with every constant. It is never the restricted one of REML."""
        return float(self._fitted.solution.loglik)

    @property
    def aic(self) -> float:
        """Akaike's criterion, which counts every estimated parameter. Lower is better."""
        return float(self._fitted.aic)

    @property
    def bic(self) -> float:
        """The Bayesian criterion, which counts every estimated parameter. Lower is better."""
        return float(self._fitted.bic)

    @property
    def nobs(self) -> int:
        """The number of rows that were used, each as often as its count says."""
        return self._fitted.tally.nobs

    @property
    def n_dropped(self) -> int:
        """The number of rows left out for a missing value."""
        return self._fitted.tally.dropped

    @property
    def n_censored(self) -> tuple[int, int]:
        """The numbers of observations at the lower and at the upper bound."""
        return self._fitted.solution.censored[:2]

    @property
    def df_resid(self) -> int:
        """`nobs` less the coefficients of the location, absorbed ones included."""
        return self._fitted.df_resid

    @property
    def sigma(self) -> float | None:
        """The root of the residual sum of squares over `df_resid`."""
        return self._fitted.sigma

    @property
    def r2(self) -> float | None:
        """The share of the variation that least squares explains; uncentred without an intercept."""
        return self._fitted.r2

    @property
    def r2_within(self) -> float | None:
        """The share of the variation left by absorbed effects that the terms explain."""
        return self._fitted.r2_within

    @property
    def adj_r2(self) -> float | None:
        """`r2`, adjusted for the number of coefficients."""
        return self._fitted.adj_r2

    @property
    def f_test(self) -> TestResult | None:
        """For least squares, the test that every coefficient but the intercept is zero."""
        return self._fitted.f_test

    @property
    def aliased(self) -> tuple[str, ...]:
        """The terms that earlier ones determine. They are left out of `coef`."""
        return self._fitted.aliased

    @property
    def at_boundary(self) -> tuple[str, ...]:
        """The names of the parameters whose estimate lies at a limit, such as a variance of 0."""
        return self._fitted.solution.at_boundary

    @property
    def notes(self) -> tuple[str, ...]:
        """Sentences on what to know about this fit. The summary prints them."""
        return self._fitted.notes

    def to_dict(self) -> dict[str, Any]:
        """Return the fit's numbers and settings, from `formula` to `notes`, as plain values."""
        return properties_of(self, Estimates)
