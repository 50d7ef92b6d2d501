"""`fit_arrays` as a scikit-learn estimator."""

from __future__ import annotations

import math
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils import assert_all_finite

from noisefit.api.fit import fit_spec
from noisefit.design.arrays import array_problem
from noisefit.errors import DataError
from noisefit.formula.coding import INTERCEPT
from noisefit.noise import Noise
from noisefit.numerics import Floats
from noisefit.results.fit import Fit
from noisefit.sklearn.inputs import as_counts, read_matrix, read_target, read_weights
from noisefit.solvers.covariance.kinds import parse_covariance


class NoiseRegressor(RegressorMixin, BaseEstimator):  # type: ignore[misc]
    """Linear regression by maximum likelihood. The options are those of `fit_arrays`.

    `fit_` is the whole fit, with the terms x0, x1, ... `coef_` holds 0 for an aliased one. Under a noise
    with a link, `coef_` and `intercept_` are on the link's scale.
    """

    fit_: Fit

    def __init__(
        self,
        noise: Any = "gaussian",
        *,
        fit_intercept: bool = True,
        scale: float | str | None = None,
        censor: tuple[float | None, float | None] | None = None,
        cov: str | None = None,
    ) -> None:
        self.noise = noise
        self.fit_intercept = fit_intercept
        self.scale = scale
        self.censor = censor
        self.cov = cov

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """A row's weight multiplies its log-likelihood.

        Whole weights are counts of repeated rows. Other ones are relative, and are scaled to average 1.
        """
        self.__dict__.pop("fit_", None)
        X = read_matrix(self, X, True)
        y, counts = np.asarray(read_target(self, X, y), dtype=float), read_weights(X, sample_weight)
        if len(y) == 1 and counts is None:
            raise DataError("There is 1 sample, which cannot show the noise. Use more rows.")
        counts, relative = as_counts(counts)
        spec, source = array_problem(X, y, self.fit_intercept, self.scale, None, counts, self.censor)
        try:
            fit = fit_spec(
                spec._replace(relative_counts=relative), source, self.noise, parse_covariance(self.cov)
            )
        except DataError:
            _refuse_gaps(X, y)
            raise
        if fit.n_dropped:
            _refuse_gaps(X, y)
        coef = dict(fit.coef)
        self.coef_ = np.array([coef.get(term, 0.0) for term in source.terms])
        self.intercept_ = coef.get(INTERCEPT, 0.0)
        self._center = "mean" if fit.has_mean else "median"
        if (
            fit.link == "identity" and fit.scale is not None
        ):  # so that X @ coef_ + intercept_ is the prediction
            self.intercept_ += fit.scale * _noise_centre(fit)
        self.fit_ = fit
        return self

    def predict(self, X: Any) -> Floats:
        """The mean of y; its quantile for `quantile` noise; its median where the noise has no mean."""
        X = read_matrix(self, X, False)
        predicted = self.fit_.predict(X, center=self._center)
        if math.isnan(predicted.sum()):
            _refuse_gaps(X)
        return predicted

    def __sklearn_is_fitted__(self) -> bool:
        return "fit_" in vars(self)


def _noise_centre(fit: Fit) -> float:
    noise = fit.noise
    if not isinstance(noise, Noise) or noise.working:
        return 0.0
    return (noise.mean() or 0.0) if fit.has_mean else noise.quantile(np.array([0.5])).item()


def _refuse_gaps(*arrays: Any) -> None:
    """noisefit drops a row with a missing value, but scikit-learn's estimators never do."""
    for name, values in zip("Xy", arrays, strict=False):
        assert_all_finite(values, input_name=name)
