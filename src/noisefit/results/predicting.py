"""The methods of a fit that take new rows."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from noisefit.design.dataset import Dataset
from noisefit.design.per_row import per_row
from noisefit.design.spec import TERMS_ONLY, Needs
from noisefit.errors import NoisefitError, quoted, unknown
from noisefit.inference.prediction import Predictor, has_mean
from noisefit.inference.tails import checked_level, checked_probs
from noisefit.numerics import Floats
from noisefit.results.training import FitAndRows
from noisefit.sources.tables import make_table

KINDS = ("prediction", "confidence")
CENTERS = ("mean", "median")
INTERVAL_COLUMNS = ("estimate", "se", "lower", "upper")


class Predicting(FitAndRows):
    """Every method gives one value for each row of `data`, and NaN where an input is missing.

    For a response such as log(y), `original_scale=True` speaks of y itself. For a censored fit,
    `observed=True` speaks of the response as it is recorded, clipped at the bounds.
    """

    @property
    def has_mean(self) -> bool:
        """Whether the response has a mean. Under very heavy tails only center="median" can be predicted."""
        return has_mean(self._fitted.solution)

    def predict(
        self,
        data: Any,
        *,
        center: str = "mean",
        original_scale: bool = False,
        observed: bool = False,
        population: bool = False,
    ) -> Floats:
        """Return the mean of the response, or with center="median" its median; for `quantile` noise, that."""
        predictor = self._predictor(original_scale, observed, center, population)
        design = self._new_rows(data, self._needs(predictor, predictor.needs_scale)).design(
            self._fitted.model
        )
        return np.asarray(per_row(design, predictor.centre, predictor.shows_gaps)[0])

    def predict_interval(
        self,
        data: Any,
        level: float = 0.95,
        kind: str = "prediction",
        *,
        center: str = "mean",
        original_scale: bool = False,
        observed: bool = False,
        population: bool = False,
    ) -> Any:
        """Return `estimate`, its `se`, and bounds for a new response or, with "confidence", for it."""
        predictor = self._predictor(original_scale, observed, center, population)
        needs, compute = self._interval_job(predictor, level, kind)
        dataset = self._new_rows(data, needs)
        columns = per_row(dataset.design(self._fitted.model), compute, predictor.shows_gaps)
        index = dataset.source.index
        return make_table(dict(zip(INTERVAL_COLUMNS, columns, strict=True)), index is not None, index)

    def predict_quantiles(
        self,
        data: Any,
        probs: ArrayLike,
        *,
        original_scale: bool = False,
        observed: bool = False,
        population: bool = False,
    ) -> Floats:
        """Return rows by `probs`: the quantiles of the fitted distribution, without parameter uncertainty."""
        predictor, wanted = (
            self._predictor(original_scale, observed, population=population),
            checked_probs(probs),
        )
        if (wanted != self._fitted.solution.family.target_quantile).any():
            self._require_distribution()
        design = self._new_rows(data, self._needs(predictor)).design(self._fitted.model)
        return per_row(design, predictor.quantiles(wanted)).T

    def log_density(self, data: Any, *, original_scale: bool = False, population: bool = False) -> Floats:
        """Return the log density of one observation of each row; a log probability where it has one."""
        predictor = self._predictor(original_scale, False, population=population)
        if self._fitted.solution.passes_through_every_row:
            raise NoisefitError("The fit passes through every row, so it has no density.")
        dataset = self._new_rows(data, Needs(counts=False, labels=False, known_groups=not population))
        columns = [predictor.response.column] if predictor.response else []
        return np.asarray(per_row(dataset.design(self._fitted.model, columns), predictor.log_density)[0])

    def simulate(
        self,
        data: Any,
        seed: Any = None,
        *,
        original_scale: bool = False,
        observed: bool = False,
        population: bool = False,
    ) -> Floats:
        """Return a draw of the response for each row. `seed` is a whole number or a NumPy generator."""
        try:
            rng = np.random.default_rng(seed)
        except (TypeError, ValueError):
            raise NoisefitError(
                f"seed must be a whole number from 0 or a NumPy generator, not {quoted(seed)}."
            ) from None
        predictor = self._predictor(original_scale, observed, population=population)
        return predictor.draws(self._new_rows(data, self._needs(predictor)).design(self._fitted.model), rng)

    def _interval_job(self, predictor: Predictor, level: float, kind: str) -> tuple[Needs, Any]:
        if kind not in KINDS:
            raise NoisefitError(unknown("kind", kind, KINDS))
        checked_level(level)
        if kind == "confidence":
            return self._needs(predictor, predictor.needs_scale), predictor.confidence(level)
        self._require_distribution()
        return self._needs(predictor), predictor.prediction(level)

    def _predictor(
        self, original_scale: bool, observed: bool, center: str = "mean", population: bool = False
    ) -> Predictor:
        model, solution, response = self._fitted.model, self._fitted.solution, None
        if center not in CENTERS:
            raise NoisefitError(unknown("center", center, CENTERS))
        if center == "median" and solution.family.target_quantile != 0.5:
            self._require_distribution()
        if observed and model.spec.censor is None:
            raise NoisefitError("observed=True is for a fit with `censor`, and this one has no bounds.")
        if original_scale and solution.family.support.continuous and not model.spec.mean.interval:
            response = model.transformation
            if response is None or not response.invertible:
                raise NoisefitError(
                    f"The response {quoted(model.response.text)} cannot be undone, so there is no original "
                    "scale. It must be one column under log, exp, sqrt, a rising power, or a change of units."
                )
        undone = response if response and response.steps else None
        return Predictor(solution, self._fitted.tally.nobs, undone, observed, center == "median", population)

    def _needs(self, predictor: Predictor, scale: bool = True) -> Needs:
        weights = scale or self._fitted.model.spec.correlation > 0
        return TERMS_ONLY._replace(
            scale=scale,
            weights=weights,
            bounds=predictor.observed,
            dependence=True,
            known_groups=not predictor.population,
        )

    def _new_rows(self, data: Any, needs: Needs) -> Dataset:
        return Dataset.for_model(self._fitted.model, data, needs)

    def _require_distribution(self) -> None:
        family = self._fitted.solution.family
        if family.target_quantile is not None:
            raise NoisefitError(
                f"{family} noise estimates one quantile and says nothing of the others. For prediction "
                "intervals use nf.fit_quantiles; kind='confidence' gives the interval of this quantile."
            )
