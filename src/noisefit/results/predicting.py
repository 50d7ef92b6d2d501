"""The methods of a fit that take new rows."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from noisefit.design.dataset import Dataset
from noisefit.design.spec import TERMS_ONLY, Needs
from noisefit.errors import NoisefitError, quoted, unknown
from noisefit.inference.fitted import Fitted
from noisefit.inference.prediction import Predictor, per_row
from noisefit.inference.tails import checked_probs
from noisefit.numerics import Floats
from noisefit.sources.tables import make_table

KINDS = ("prediction", "confidence")
INTERVAL_COLUMNS = ("estimate", "se", "lower", "upper")


class Predicting:
    """Every method gives one value for each row of `data`, and NaN where an input is missing.

    For a response such as log(y), `original_scale=True` speaks of y itself. For a censored fit,
    `observed=True` speaks of the response as it is recorded, clipped at the bounds.
    """

    _fitted: Fitted

    def predict(self, data: Any, *, original_scale: bool = False, observed: bool = False) -> Floats:
        """The mean of the response; its quantile for `quantile` noise."""
        predictor = self._predictor(original_scale, observed)
        dataset = self._new_rows(data, self._needs(predictor, predictor.mean_needs_scale))
        return np.asarray(
            per_row(dataset.design(self._fitted.model), predictor.mean, predictor.shows_gaps)[0]
        )

    def predict_interval(
        self,
        data: Any,
        level: float = 0.95,
        kind: str = "prediction",
        *,
        original_scale: bool = False,
        observed: bool = False,
    ) -> Any:
        """`estimate`, its `se`, and bounds for a new response or, with "confidence", for the mean."""
        predictor = self._predictor(original_scale, observed)
        needs, compute = self._interval_job(predictor, level, kind)
        dataset = self._new_rows(data, needs)
        columns = per_row(dataset.design(self._fitted.model), compute, predictor.shows_gaps)
        index = dataset.source.index
        return make_table(dict(zip(INTERVAL_COLUMNS, columns, strict=True)), index is not None, index)

    def predict_quantiles(
        self, data: Any, probs: ArrayLike, *, original_scale: bool = False, observed: bool = False
    ) -> Floats:
        """Rows by `probs`: the quantiles of the fitted distribution, without parameter uncertainty."""
        predictor, wanted = self._predictor(original_scale, observed), checked_probs(probs)
        if (wanted != self._fitted.solution.noise.pinball).any():
            self._require_distribution()
        design = self._new_rows(data, self._needs(predictor)).design(self._fitted.model)
        return per_row(design, predictor.quantiles(wanted)).T

    def log_density(self, data: Any, *, original_scale: bool = False) -> Floats:
        """The log density of each row's response; for a censored row, its log probability."""
        predictor = self._predictor(original_scale, False)
        if self._fitted.solution.scale == 0:
            raise NoisefitError("The fit passes through every row, so it has no density.")
        dataset = self._new_rows(data, Needs(counts=False, labels=False))
        extras = [predictor.response.column] if predictor.response else []
        return np.asarray(per_row(dataset.design(self._fitted.model, extras), predictor.log_density)[0])

    def simulate(
        self, data: Any, seed: Any = None, *, original_scale: bool = False, observed: bool = False
    ) -> Floats:
        """A draw of the response for each row. `seed` is a whole number or a NumPy generator."""
        try:
            rng = np.random.default_rng(seed)
        except (TypeError, ValueError):
            raise NoisefitError(
                f"seed must be a whole number from 0 or a NumPy generator, not {quoted(seed)}."
            ) from None
        predictor = self._predictor(original_scale, observed)
        return predictor.draws(self._new_rows(data, self._needs(predictor)).design(self._fitted.model), rng)

    def _interval_job(self, predictor: Predictor, level: float, kind: str) -> tuple[Needs, Any]:
        if kind not in KINDS:
            raise NoisefitError(unknown("kind", kind, KINDS))
        if kind == "confidence":
            return self._needs(predictor, predictor.mean_needs_scale), predictor.confidence(level)
        self._require_distribution()
        return self._needs(predictor), predictor.prediction(level)

    def _predictor(self, original_scale: bool, observed: bool) -> Predictor:
        model, response = self._fitted.model, None
        if observed and model.spec.censor is None:
            raise NoisefitError("observed=True is for a fit with `censor`, and this one has no bounds.")
        if original_scale:
            response = model.transformation
            if response is None or not response.invertible:
                raise NoisefitError(
                    f"The response {quoted(model.response.text)} cannot be undone, so there is no original "
                    "scale. It must be one column under log, exp, sqrt, a rising power, or a change of units."
                )
        undone = response if response and response.steps else None
        return Predictor(self._fitted.solution, self._fitted.tally.nobs, undone, observed)

    def _needs(self, predictor: Predictor, scale: bool = True) -> Needs:
        return TERMS_ONLY._replace(scale=scale, weights=scale, bounds=predictor.observed)

    def _new_rows(self, data: Any, needs: Needs) -> Dataset:
        return Dataset.for_model(self._fitted.model, data, needs)

    def _require_distribution(self) -> None:
        noise = self._fitted.solution.noise
        if noise.working:
            raise NoisefitError(
                f"{noise} noise estimates one quantile and says nothing of the others. For prediction "
                "intervals use nf.fit_quantiles; kind='confidence' gives the interval of this quantile."
            )
