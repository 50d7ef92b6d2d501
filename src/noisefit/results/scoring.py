"""How well a model predicts rows: what `Fit.score` and `cross_validate` return."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import reduce
from typing import TYPE_CHECKING, Any

from noisefit.design.dataset import Dataset
from noisefit.design.spec import Needs
from noisefit.errors import DataError
from noisefit.inference.tails import LEVELS
from noisefit.render.page import Page, Printable
from noisefit.results.base import Immutable, properties_of
from noisefit.results.training import FitAndRows
from noisefit.selection.scores import ScoredPart, ScoreSums, score_rows
from noisefit.sources.tables import table_of_rows

if TYPE_CHECKING:
    import pandas as pd
    import polars as pl


class Score(Immutable, Printable):
    """How well a model predicts some rows, pooled over the folds if there are any. It prints as a summary.

    A transformed response such as log(y) is scored in the units of y. A figure that the model does not
    define is NaN: the errors where it has no mean, and the intervals under `quantile` noise.
    """

    _parts: Sequence[ScoredPart]
    _total: ScoreSums
    _scheme: str | None
    _pandas: bool

    def __init__(self, parts: Sequence[ScoredPart], pandas: bool, scheme: str | None = None) -> None:
        total = reduce(ScoreSums.__add__, (part.sums for part in parts))
        if not total.nobs:
            raise DataError(
                "No row is left to score: each has a missing value, a weight of zero or a level that is new."
            )
        vars(self).update(_parts=parts, _total=total, _scheme=scheme, _pandas=pandas)

    @property
    def nobs(self) -> int:
        """The number of rows scored, each as often as its count says."""
        return round(self._total.nobs)

    @property
    def n_dropped(self) -> int:
        """The number of rows without a score: for a missing value, or in a fold for a level that is new."""
        return sum(part.left_out for part in self._parts)

    @property
    def log_score(self) -> float:
        """The mean log density or probability of a row. Higher is better."""
        return self._total.mean_log_score

    @property
    def rmse(self) -> float:
        """The root mean square of the response less its predicted mean."""
        return self._total.rmse

    @property
    def mae(self) -> float:
        """The mean size of the response less its predicted mean."""
        return self._total.mae

    @property
    def coverage(self) -> Mapping[float, float]:
        """The share of rows inside their prediction interval, at the levels 0.5, 0.95 and 0.99."""
        return dict(zip(LEVELS, self._total.coverage, strict=True))

    @property
    def interval_score(self) -> Mapping[float, float]:
        """For each level, the mean width plus 2 / (1 - level) times the distance outside. Lower is better."""
        return dict(zip(LEVELS, self._total.mean_interval_score, strict=True))

    def table(self) -> pd.DataFrame | pl.DataFrame:
        """Return a row for each fold, or the one row of a fit's score.

        The columns are `fold` (from 1), `noise`, `scale`, `rows`, `log_score`, `rmse`, `mae`, and
        `coverage_50` to `interval_score_99`.
        """
        return table_of_rows(self._rows(), self._pandas)

    def to_dict(self) -> dict[str, Any]:
        """Return the properties and the table as plain numbers, text, lists and dicts."""
        return {**properties_of(self, Score), "table": self._rows()}

    def _rows(self) -> list[dict[str, Any]]:
        from noisefit.render.comparison import noise_text, scale_text

        percents = [f"{100 * level:.0f}" for level in LEVELS]
        return [
            {
                "fold": fold,
                "noise": noise_text(fitted),
                "scale": scale_text(fitted.model.spec.scale),
                "rows": round(sums.nobs),
                "log_score": sums.mean_log_score,
                "rmse": sums.rmse,
                "mae": sums.mae,
                **{f"coverage_{at}": each for at, each in zip(percents, sums.coverage, strict=True)},
                **{
                    f"interval_score_{at}": each
                    for at, each in zip(percents, sums.mean_interval_score, strict=True)
                },
            }
            for fold, (sums, fitted, _, _) in enumerate(self._parts, 1)
        ]

    def _page(self) -> Page:
        from noisefit.render.score import score_page

        return score_page(self._total, self._parts, self._scheme)


class Scoring(FitAndRows):
    def score(self, data: Any) -> Score:
        """Return how well the fit predicts the rows of `data`, which must hold the response.

        The result has `log_score`, `rmse`, `mae`, `coverage`, `interval_score` and `table()`. Rows with a
        missing value are left out, and a level that the fit has not seen is a DataError.

        >>> import noisefit as nf
        >>> fit = nf.fit("y ~ x", {"x": [1, 2, 3, 4], "y": [2.1, 3.9, 5.9, 8.1]})
        >>> round(fit.score({"x": [5, 6], "y": [10.5, 11.5]}).rmse, 3)
        0.5
        """
        fitted = self._fitted
        return Score(
            [score_rows(fitted, Dataset.for_model(fitted.model, data, Needs(labels=False)))], self._pandas
        )
