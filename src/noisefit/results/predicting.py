"""The methods of a fit that take new rows."""

from __future__ import annotations

from collections.abc import Callable, Collection
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from noisefit.design.blocks import Block, Design
from noisefit.design.dataset import Dataset, model_roles, source_for
from noisefit.design.per_row import per_row
from noisefit.design.spec import TERMS_ONLY, Needs
from noisefit.design.support import Support
from noisefit.errors import DataError, NoisefitError, quoted, unknown
from noisefit.inference.prediction import Predictor, has_mean
from noisefit.inference.row_status import RowJudge, scorable
from noisefit.inference.tails import checked_level, checked_probs
from noisefit.numerics import Array, Floats
from noisefit.results.tables import Data, Table
from noisefit.results.training import FitAndRows
from noisefit.sources.tables import make_table

KINDS = ("prediction", "confidence")
CENTERS = ("mean", "median")
UNKNOWNS = ("error", "missing")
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

    @property
    def fitted(self) -> Floats:
        """The mean of each used training row, with its groups' effects but without past residuals.

        It is the quantile for `quantile` noise, the median where there is no mean, and with `trials` the
        probability. A loaded fit holds no rows, and raises NoisefitError.
        """
        self._require_rows("fitted values. Use predict(data)")
        return self.predict(center="mean" if self.has_mean else "median")

    @property
    def residuals(self) -> Floats:
        """The response of each used training row, less `fitted`.

        With `trials` the response is the share of successes. A censored one counts as its bound, or as the
        middle of its interval.
        """
        self._require_rows("residuals. Subtract predict(data) from the response")
        predictor = self._predictor(False, False, "mean" if self.has_mean else "median")
        support = self._fitted.model.spec.support
        design = self._rows().design
        return np.asarray(
            _stacked(design, lambda block: [_response(block, support) - predictor.centre(block)])[0]
        )

    def predict(
        self,
        data: Data = None,
        *,
        center: str = "mean",
        original_scale: bool = False,
        observed: bool = False,
        population: bool = False,
        unknown: str = "error",
    ) -> Floats:
        """Predict the mean of the response, or for `quantile` noise that quantile.

        Args:
            data: New rows, in any form that `fit` takes. By default they are the used training rows.
            center: "mean" or "median".
            original_scale: For a response such as log(y), predict y itself.
            observed: For a fit with `censor`, predict the response as it is recorded, clipped at the bounds.
            population: Treat every row as one of a new group, without random effects or a series' past.
            unknown: "error" refuses a row that cannot be predicted, such as one with an unseen level or the
                log of a negative number. "missing" gives it NaN, and `row_status` says why.

        Returns:
            A value for each row, which is NaN where an input is missing. With `trials` it is a probability.

        Raises:
            DataError: A column is absent, or a row cannot be predicted.
            NoisefitError: The mean does not exist, as under very heavy tails.

        Example:
            >>> import noisefit as nf
            >>> fit = nf.fit("y ~ g", {"g": list("aabb"), "y": [1.0, 2.0, 4.0, 5.0]})
            >>> fit.predict({"g": ["b", "z"]}, unknown="missing")
            array([4.5, nan])
        """
        predictor = self._predictor(original_scale, observed, center, population)
        needs = self._needs(predictor, predictor.needs_scale)
        return np.asarray(self._per_row(data, needs, unknown, predictor.centre, predictor.shows_gaps)[0][0])

    def predict_interval(
        self,
        data: Data = None,
        level: float = 0.95,
        kind: str = "prediction",
        *,
        center: str = "mean",
        original_scale: bool = False,
        observed: bool = False,
        population: bool = False,
        unknown: str = "error",
    ) -> Table:
        """Predict with intervals that allow for the error of the estimates.

        Args:
            data, center, original_scale, observed, population, unknown: As in `predict`.
            level: The coverage of the intervals.
            kind: "prediction" for a new response, or "confidence" for the estimate itself.

        Returns:
            A table of `estimate, se, lower, upper`, with the index of a pandas frame. `se` is that of the
            estimate. With `trials`, a prediction interval and its estimate count successes.

        Raises:
            NoisefitError: As in `predict`. `quantile` noise has confidence intervals only.

        Example:
            >>> import noisefit as nf
            >>> fit = nf.fit("y ~ x", {"x": [1, 2, 3, 4, 5], "y": [2.1, 3.9, 6.2, 7.8, 10.1]})
            >>> [round(value, 1) for value in fit.predict_interval({"x": [6]}).row(0)]
            [12.0, 0.2, 11.1, 12.9]
        """
        predictor = self._predictor(original_scale, observed, center, population)
        needs, compute = self._interval_job(predictor, level, kind)
        columns, index = self._per_row(data, needs, unknown, compute, predictor.shows_gaps)
        return make_table(dict(zip(INTERVAL_COLUMNS, columns, strict=True)), index is not None, index)

    def predict_quantiles(
        self,
        data: Data,
        probs: ArrayLike,
        *,
        original_scale: bool = False,
        observed: bool = False,
        population: bool = False,
        unknown: str = "error",
    ) -> Floats:
        """Return the quantiles of each row's fitted distribution, as rows by `probs`.

        They take the estimates as exact. The other arguments and the errors are those of `predict`.
        """
        predictor = self._predictor(original_scale, observed, population=population)
        wanted = checked_probs(probs)
        if (wanted != self._fitted.solution.family.target_quantile).any():
            self._require_distribution()
        return self._per_row(data, self._needs(predictor), unknown, predictor.quantiles(wanted))[0].T

    def row_status(self, data: Data, *, population: bool = False) -> Array:
        """Say of each row whether it can be predicted, and whether it lies within the training data.

        Args:
            data: New rows, as in `predict`.
            population: As in `predict`. No group is then unseen.

        Returns:
            A text for each row, which names its first fault: "ok"; "missing: x"; "unseen: g" for a level or a
            group that the fit never saw; or "outside: x" for a number beyond the training range. A row that
            is outside, or of a new group with random effects, is still predicted if its terms are defined.

        Example:
            >>> import noisefit as nf
            >>> fit = nf.fit("y ~ x + g", {"x": [1, 2, 3, 5], "g": list("abab"), "y": [2.1, 3.9, 6.2, 9.8]})
            >>> fit.row_status({"x": [2, 9, None, 2], "g": ["a", "a", "b", "z"]}).tolist()
            ['ok', 'outside: x', 'missing: x', 'unseen: g']
        """
        model = self._fitted.model
        source = source_for(model, data, list(model.spec.roles(TERMS_ONLY)))
        judge = self._judge(source.names, population)
        return judge.statuses(self._new_rows(source, judge.needs))

    def log_density(self, data: Data, *, original_scale: bool = False, population: bool = False) -> Floats:
        """Return the log density of each row's response, or its log probability if it is a count or censored.

        Each value is that of one observation. For a fit with `counts`, it is their sum weighted by the
        counts that gives `loglik`. With `original_scale` the density is of y, not of a response like log(y).

        Raises:
            NoisefitError: `data` lacks the response, or the fit passes through every row.
        """
        predictor = self._predictor(original_scale, False, population=population)
        if self._fitted.solution.passes_through_every_row:
            raise NoisefitError("The fit passes through every row, so it has no density.")
        dataset = self._new_rows(data, Needs(counts=False, labels=False, known_groups=not population))
        columns = [predictor.response.column] if predictor.response else []
        return np.asarray(per_row(dataset.design(self._fitted.model, columns), predictor.log_density)[0])

    def simulate(
        self,
        data: Data,
        seed: int | np.random.Generator | None = None,
        *,
        original_scale: bool = False,
        observed: bool = False,
        population: bool = False,
    ) -> Floats:
        """Return a random response for each row, from the fitted distribution.

        `seed` is a whole number or a NumPy generator. The other arguments and the errors are those of
        `predict`. Dependent rows are drawn together.
        """
        try:
            rng = np.random.default_rng(seed)
        except (TypeError, ValueError):
            raise NoisefitError(
                f"seed must be a whole number from 0 or a NumPy generator, not {quoted(seed)}."
            ) from None
        predictor = self._predictor(original_scale, observed, population=population)
        return predictor.draws(self._new_rows(data, self._needs(predictor)).design(self._fitted.model), rng)

    def _per_row(
        self, data: Data, needs: Needs, on_unknown: str, compute: Callable[[Block], Any], linear: bool = False
    ) -> tuple[Floats, Any]:
        """Return quantities by rows, and the rows' index if they came in a pandas frame."""
        require_known_policy(on_unknown)
        model = self._fitted.model
        if data is None:
            training = self._rows().dataset
            design = training.reading(needs).design(model)
            figures = _stacked(design, lambda block: [*np.atleast_2d(compute(block)), block.positions()])
            index = training.source.index
            return figures[:-1], None if index is None else index[figures[-1].astype(np.intp)]
        dataset = self._new_rows(data, needs)
        if on_unknown == "missing":
            dataset = scorable(self._fitted, dataset, population=not needs.known_groups)
        try:
            return per_row(dataset.design(model), compute, linear), dataset.source.index
        except np.linalg.LinAlgError as error:
            # Random effects are worked out on first use, since that is too costly for `load` to try.
            raise DataError(
                "The groups' effects cannot be worked out. If the model was loaded, its file is damaged."
            ) from error

    def _judge(self, columns: Collection[str], population: bool) -> RowJudge:
        model, needs = self._fitted.model, TERMS_ONLY._replace(dependence=True, known_groups=not population)
        # Only some predictions need these parts, so they are judged where the data has their columns.
        for part in "scale", "weights", "bounds":
            wider = needs._replace(**{part: True})
            if model_roles(model, wider).keys() - model_roles(model, needs).keys() <= set(columns):
                needs = wider
        return RowJudge(model, needs, (), self._fitted.solution, population, self._extents)

    def _require_rows(self, lacking: str) -> None:
        if self._prepared is None:
            raise NoisefitError(f"A loaded or unpickled fit holds no rows, so it has no {lacking}.")

    def _interval_job(
        self, predictor: Predictor, level: float, kind: str
    ) -> tuple[Needs, Callable[[Block], list[Floats]]]:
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

    def _new_rows(self, data: Data, needs: Needs) -> Dataset:
        return Dataset.for_model(self._fitted.model, data, needs)

    def _require_distribution(self) -> None:
        family = self._fitted.solution.family
        if family.target_quantile is not None:
            raise NoisefitError(
                f"{family} noise estimates one quantile and says nothing of the others. For prediction "
                "intervals use nf.fit_quantiles; kind='confidence' gives the interval of this quantile."
            )


def require_known_policy(on_unknown: object) -> None:
    """Refuse a value of `unknown=` that means nothing."""
    if on_unknown not in UNKNOWNS:
        raise NoisefitError(f"unknown must be 'error' or 'missing', not {quoted(on_unknown)}.")


def _stacked(design: Design, compute: Callable[[Block], list[Any]]) -> Floats:
    """Return quantities by used rows."""
    return np.concatenate(design.fold(lambda block: [np.array(compute(block), float)], list.__iadd__), axis=1)


def _response(block: Block, support: Support) -> Floats:
    """Return the responses of a block in the units of their predictions."""
    if not support.continuous:
        return block.y_per_trial()
    lower = block.y if block.offset is None else block.y + block.offset
    ends = [lower] if block.width is None else [lower, lower + block.width]
    return np.asarray(np.mean(np.exp(ends) if support is Support.POSITIVE else ends, axis=0))
