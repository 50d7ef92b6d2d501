"""What `compare` returns."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from noisefit.checks.coverage import group_name
from noisefit.checks.examine import examine
from noisefit.checks.residuals import LEVELS
from noisefit.design.dataset import Prepared
from noisefit.render.comparison import comparison_page, noise_text, scale_text
from noisefit.render.page import Page, Printable
from noisefit.results.check import Check
from noisefit.results.fit import Fit
from noisefit.results.storage import Path
from noisefit.selection.ranking import Entry, Failure, Ranking
from noisefit.sources.tables import table_of_rows

if TYPE_CHECKING:
    import pandas as pd
    import polars as pl
    from matplotlib.figure import Figure

    from noisefit.checks.pictures import Evidence


class Comparison(Printable):
    """Fits to the same rows, ranked by an information criterion."""

    def __init__(
        self,
        ranking: Ranking,
        fits: Iterable[Fit],
        baseline_rows: Prepared | None,
        order: str | None,
        group: str | None,
    ) -> None:
        self._ranking = ranking
        self._fits = tuple(fits)
        self._baseline_rows = baseline_rows
        self._series = order, group
        self._check = self._checked(order, group)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_baseline_rows": None}

    @property
    def best(self) -> Fit:
        """The winner."""
        return self._fits[0]

    @property
    def fits(self) -> tuple[Fit, ...]:
        """The winner, and then the fits that are behind it in the criterion, in order."""
        return self._fits

    @property
    def criterion(self) -> str:
        """The criterion of the ranking, "bic" or "aic"."""
        return self._ranking.criterion

    @property
    def failures(self) -> tuple[Failure, ...]:
        """The candidates that were set aside or could not be fitted: `formula, noise, scale, reason`."""
        return tuple(self._ranking.failures)

    def check(self, order: str | None = None, group: str | None = None) -> Check:
        """Return the winner's check, whose advice leaves out the noises that were tried.

        `order` and `group` are as in `Fit.check`. By default they are those given to `compare`.
        """
        series = order or self._series[0], group or self._series[1]
        return self._check if series == self._series else self._checked(*series)

    def _checked(self, order: str | None, group: str | None) -> Check:
        best = self.best
        examination = examine(best._fitted, best._rows(), True, order, group)
        return Check(replace(examination, rivals=self._ranking.noises), best._pandas)

    def table(self) -> pd.DataFrame | pl.DataFrame:
        """Return a row for each of `fits`, then one for each of `failures`, with its reason as `status`.

        Unlike those of the fits, `loglik`, `aic` and `bic` include the Jacobian where responses differ, and
        a density is integrated over the rounding interval where counts are ranked beside it.
        """
        return table_of_rows(self._rows(), self.best._pandas)

    def plot(self) -> Figure:
        """Return a matplotlib figure of the ranking, and of the Gaussian fit beside the winner."""
        from noisefit.render.plots.comparison import comparison_figure

        return comparison_figure(self._ranking, *self._evidence())

    def report(self, path: Path) -> None:
        """Write one self-contained HTML page: the ranking, what the winner changes, and its own report."""
        from noisefit.render.report.comparison import comparison_report

        examination = self._check._examination
        comparison_report(self._ranking, examination, self.best._profiled, *self._evidence()).write(path)

    def _evidence(self) -> tuple[Evidence | None, Evidence | None]:
        """Return the winner's, and the Gaussian fit's if that is another. After pickling there is none."""
        from noisefit.checks.pictures import Evidence
        from noisefit.inference.bands import scene

        if self.best._prepared is None:
            return None, None
        best = Evidence.of(self._check._examination, self.best._rows())
        baseline, rows = self._ranking.baseline, self._baseline_rows
        if baseline is None or rows is None or baseline is self.best._fitted:
            return best, None
        return best, Evidence(examine(baseline, rows, True), scene(baseline, rows), None)

    def to_dict(self) -> dict[str, Any]:
        """Return the table, the winner, its check and the notes as plain numbers, text and lists."""
        return {
            "criterion": self.criterion,
            "table": self._rows(),
            "best": self.best.to_dict(),
            "check": self._check.to_dict(),
            "notes": list(self._ranking.notes),
        }

    def _rows(self) -> list[dict[str, Any]]:
        ranking = self._ranking
        weights = ranking.weights.tolist()
        rows = [
            self._row(entry, weight, "ok") for entry, weight in zip(ranking.entries, weights, strict=True)
        ]
        rows += [self._row(entry, None, reason) for entry, reason in ranking.set_aside]
        blank = dict.fromkeys(rows[0])
        return rows + [
            {**blank, "formula": formula, "noise": noise, "scale": scale_text(scale), "status": reason}
            for formula, noise, scale, reason in ranking.unfitted
        ]

    def _row(self, entry: Entry, weight: float | None, status: str) -> dict[str, Any]:
        fitted, worst = entry.fitted, entry.worst_group
        return {
            "formula": fitted.model.spec.formula,
            "noise": noise_text(fitted),
            "scale": scale_text(fitted.model.spec.scale),
            "link": fitted.solution.family.link.name,
            "parameters": fitted.solution.parameter_count,
            "loglik": entry.loglik,
            "aic": entry.score("aic"),
            "bic": entry.score("bic"),
            "difference": self._ranking.behind(entry),
            "weight": weight,
            **{f"coverage_{100 * level:.0f}": entry.coverage(level) for level in LEVELS},
            "worst_group": worst and group_name(worst),
            "worst_coverage_95": worst and worst.inside,
            "status": status,
        }

    def _page(self) -> Page:
        return comparison_page(self._ranking, self._check._examination, self._check)
