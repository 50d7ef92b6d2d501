"""`fit_arrays` as a scikit-learn estimator."""

from __future__ import annotations

import math
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils import assert_all_finite

from noisefit.api.fit import fit_spec
from noisefit.design.arguments import make_spec
from noisefit.design.arrays import array_problem
from noisefit.design.spec import Spec
from noisefit.errors import DataError
from noisefit.formula.coding import INTERCEPT
from noisefit.formula.terms import read_formula
from noisefit.noise import Noise
from noisefit.numerics import Floats
from noisefit.results.fit import Fit
from noisefit.sklearn.inputs import as_counts, read_matrix, read_target, read_weights
from noisefit.solvers.covariance.kinds import parse_covariance


class NoiseRegressor(RegressorMixin, BaseEstimator):  # type: ignore[misc]
    """Linear regression by maximum likelihood. The options are those of `fit_arrays`.

    `fit_` is the whole fit. Its terms are a frame's column names, or x0, x1, ... for an array and where a
    `scale` formula uses those. `coef_` holds 0 for an aliased term. Under a noise with a link, `coef_` and
    `intercept_` are on the link's scale.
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
        """Fit the model, and return the estimator. A row's weight multiplies its log-likelihood.

        Whole weights are counts of repeated rows. Other ones are relative, and are scaled to average 1.
        """
        self.__dict__.pop("fit_", None)
        X = read_matrix(self, X, True)
        y, counts = np.asarray(read_target(self, X, y), dtype=float), read_weights(X, sample_weight)
        if len(y) == 1 and counts is None:
            raise DataError("There is 1 sample, which cannot show the noise. Use more rows.")
        counts, relative = as_counts(counts)
        self._names = self._usable_names()
        if self._names:
            spec, data = self._named_problem(X, y, counts)
        else:
            spec, data = array_problem(X, y, self.fit_intercept, self.scale, None, counts, self.censor)
        try:
            fit = fit_spec(
                spec._replace(relative_counts=relative), data, self.noise, parse_covariance(self.cov)
            )
        except DataError:
            _refuse_gaps(X, y)
            raise
        if fit.n_dropped:
            _refuse_gaps(X, y)
        coef = dict(fit.coef)
        self.coef_ = np.array([coef.get(term, 0.0) for term in self._names or spec.dot])
        self.intercept_ = coef.get(INTERCEPT, 0.0)
        self._center = "mean" if fit.has_mean else "median"
        if fit.link == "identity" and fit.scale is not None:
            # This makes X @ coef_ + intercept_ the prediction.
            self.intercept_ += fit.scale * _noise_centre(fit)
        self.fit_ = fit
        return self

    def predict(self, X: Any) -> Floats:
        """Return the mean of y: its quantile for `quantile` noise, and its median where there is no mean."""
        X = read_matrix(self, X, False)
        predicted = self.fit_.predict(
            dict(zip(self._names, X.T, strict=True)) if self._names else X, center=self._center
        )
        if math.isnan(predicted.sum()):
            _refuse_gaps(X)
        return predicted

    def _usable_names(self) -> list[str]:
        """Return the frame's column names, or none where they cannot name the terms."""
        names = list(getattr(self, "feature_names_in_", ()))
        if not all(names) or INTERCEPT in names or len(set(names)) < len(names):
            return []
        if not all(np.isscalar(each) or each is None for each in (self.scale, *(self.censor or ()))):
            return []
        is_formula = isinstance(self.scale, str) and "~" in self.scale
        return [] if is_formula and not set(read_formula(self.scale).mentioned) <= set(names) else names

    def _named_problem(self, X: Any, y: Floats, counts: Floats | None) -> tuple[Spec, Any]:
        data = dict(zip(self._names, X.T, strict=True))

        def added(name: str, values: Floats) -> str:
            while name in data:
                name += "_"
            data[name] = values
            return name

        formula = f"{added('y', y)} ~ {'.' if self.fit_intercept else '0 + .'}"
        counted = None if counts is None else added("counts", counts)
        return make_spec(formula, self.scale, None, counted, self.censor), data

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
