"""What `compare` returns."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from noisefit.checks.groups import LEVELS
from noisefit.checks.ranking import Failure, Ranking
from noisefit.render.comparison import comparison_page, noise_text, scale_text
from noisefit.render.findings import group_name
from noisefit.render.page import Page, Printable
from noisefit.results.check import Check
from noisefit.results.fit import Fit
from noisefit.results.storage import Path
from noisefit.sources.tables import make_table

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from noisefit.checks.pictures import Evidence


class Comparison(Printable):
    """Fits to the same rows, ranked by an information criterion."""

    def __init__(self, ranking: Ranking, fits: Iterable[Fit], check: Check) -> None:
        self._ranking = ranking
        self._fits = tuple(fits)
        self._check = check

    @property
    def best(self) -> Fit:
        return self._fits[0]

    @property
    def fits(self) -> tuple[Fit, ...]:
        """Best first."""
        return self._fits

    @property
    def criterion(self) -> str:
        return self._ranking.criterion

    @property
    def failures(self) -> tuple[Failure, ...]:
        """The candidates that could not be fitted or ranked: `formula`, `noise`, `scale` and `reason`."""
        return tuple(self._ranking.failures)

    def check(self) -> Check:
        """The winner's."""
        return self._check

    def table(self) -> Any:
        """A row for each of `fits`, then one for each failure, with its reason as `status`.

        Where responses differ, `loglik`, `aic` and `bic` include the Jacobian, unlike those of the fits.
        """
        rows = self._rows()
        return make_table({name: [row.get(name) for row in rows] for name in rows[0]}, self.best._pandas)

    def plot(self) -> Figure:
        """A matplotlib figure of the ranking, and of the Gaussian fit beside the winner."""
        from noisefit.render.plots.comparison import comparison_figure

        return comparison_figure(self._ranking, self.best._profiled, *self._evidence())

    def report(self, path: Path) -> None:
        """Write one self-contained HTML page: the ranking, what the winner changes, and its own report."""
        from noisefit.render.report.comparison import comparison_report

        examination = self._check._examination
        comparison_report(self._ranking, examination, self.best._profiled, *self._evidence()).write(path)

    def _evidence(self) -> tuple[Evidence | None, Evidence | None]:
        """Of the winner, and of the Gaussian fit if that is another. An unpickled comparison has none."""
        from noisefit.checks.examine import examine
        from noisefit.checks.pictures import Evidence
        from noisefit.inference.bands import scene

        if self.best._prepared is None:
            return None, None
        prepared, baseline = self.best._rows(), self._ranking.baseline
        best = Evidence.of(self._check._examination, prepared)
        if baseline is None or baseline is self.best._fitted:
            return best, None
        return best, Evidence(examine(baseline, prepared, True), scene(baseline, prepared), None)

    def to_dict(self) -> dict[str, Any]:
        return {
            "criterion": self.criterion,
            "table": self._rows(),
            "best": self.best.to_dict(),
            "check": self._check.to_dict(),
            "notes": list(self._ranking.notes),
        }

    def _rows(self) -> list[dict[str, Any]]:
        ranking, rows = self._ranking, []
        for entry, difference, weight in zip(
            ranking.entries, ranking.differences, ranking.weights, strict=True
        ):
            fitted, worst = entry.fitted, entry.worst_group
            rows.append(
                {
                    "formula": fitted.model.spec.formula,
                    "noise": noise_text(fitted),
                    "scale": scale_text(fitted.model.spec.scale),
                    "parameters": fitted.solution.parameter_count,
                    "loglik": entry.loglik,
                    "aic": entry.score("aic"),
                    "bic": entry.score("bic"),
                    "difference": float(difference),
                    "weight": float(weight),
                    **{f"coverage_{100 * level:.0f}": entry.coverage(level) for level in LEVELS},
                    "worst_group": worst and group_name(worst),
                    "worst_coverage_95": worst and worst.inside,
                    "status": "ok",
                }
            )
        blank = dict.fromkeys(rows[0])
        return rows + [
            {**blank, "formula": formula, "noise": noise, "scale": scale_text(scale), "status": reason}
            for formula, noise, scale, reason in ranking.failures
        ]

    def _page(self) -> Page:
        return comparison_page(self._ranking, self._check._examination, self._check)
