"""The methods of a fit that ask whether its model holds."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from noisefit.design.dataset import Prepared
from noisefit.results.storage import Path
from noisefit.results.training import FitAndRows
from noisefit.sources.tables import make_table

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from noisefit.checks.examine import Examination
    from noisefit.checks.pictures import Evidence
    from noisefit.results.check import Check


class Checking(FitAndRows):
    def influence(self, data: Any = None) -> Any:
        """For each used row: `row, fitted, residual, leverage, cooks_distance, studentized`."""
        from noisefit.inference.influence import influence

        prepared = self._training(data)
        columns, index = influence(prepared.design, self._fitted.solution), prepared.dataset.source.index
        return make_table(columns, index is not None, None if index is None else index[columns["row"]])

    def check(self, data: Any = None, order: str | None = None) -> Check:
        """Is the model believable on the training rows, or on other ones given as `data`?

        `order` names a column of numbers or dates along which the noise should be independent.
        """
        from noisefit.results.check import Check

        return Check(self._examined(data, order)[0], self._pandas)

    def plot(self, data: Any = None) -> Figure:
        """A matplotlib figure of the fit with its bands, the residuals, coverage, influence and the loss.

        A loaded fit without `data` shows its coefficients, its noise and its loss.
        """
        from noisefit.render.plots.gallery import fit_figure

        return fit_figure(self._fitted, self._profiled, self._evidence(data))

    def report(self, path: Path, data: Any = None, *, order: str | None = None) -> None:
        """Write one self-contained HTML page: the verdict of `check`, the estimates and the pictures."""
        from noisefit.render.report.fit import fit_report

        fit_report(self._fitted, self._profiled, self._evidence(data, order)).write(path)

    def _evidence(self, data: Any, order: str | None = None) -> Evidence | None:
        from noisefit.checks.pictures import Evidence

        return None if data is None and self._prepared is None else Evidence.of(*self._examined(data, order))

    def _examined(self, data: Any, order: str | None) -> tuple[Examination, Prepared]:
        from noisefit.checks.examine import examine

        prepared = self._rows(data)
        training = data is None or self._is_training(prepared.design)
        return examine(self._fitted, prepared, training, order), prepared
