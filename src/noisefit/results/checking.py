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
        """Return `row, fitted, residual, leverage, cooks_distance, studentized` for each used row.

        The measures are those of least squares. Another fit gets the same formulas on its own residuals and
        row scales: Pearson residuals for counts, as in R's `glm`, and score residuals for a positive noise.

        Args:
            data: The training rows, for a fit that was loaded.

        Raises:
            NoisefitError: The noise is dependent, or `data` holds other rows than the training ones.
        """
        from noisefit.inference.influence import influence

        prepared = self._training(data)
        columns, index = influence(prepared.design, self._fitted.solution), prepared.dataset.source.index
        return make_table(columns, index is not None, None if index is None else index[columns["row"]])

    def check(self, data: Any = None, order: str | None = None, group: str | None = None) -> Check:
        """Test whether the model is believable, and say how much a fault matters and what to try.

        Args:
            data: Other rows to judge the predictions on. By default the training rows are judged.
            order: A column of numbers or dates along which the noise should be independent.
            group: A column of labels whose rows should be no more alike than others. With `order`, each
                group is a series. Both default to the fit's own. Without either, independence is tested
                along the model's dates and among neighbouring rows.

        Returns:
            The findings by name. It prints as a page, and its `ok` says whether nothing fails.

        Raises:
            NoisefitError: A column is unknown, or a loaded fit was given no `data`.

        Example:
            >>> import noisefit as nf
            >>> rows = {"x": list(range(40)), "y": [(x - 20) ** 2 + x % 3 for x in range(40)]}
            >>> finding = nf.fit("y ~ x", rows).check()["linearity"]
            >>> finding.verdict, finding.suggestion
            ('fail', 'Try ns(x, 4) in place of x.')
        """
        from noisefit.results.check import Check

        return Check(self._examined(data, order, group)[0], self._pandas)

    def plot(self, data: Any = None) -> Figure:
        """Return a matplotlib figure of the fit and its bands, residuals, coverage, influence and loss.

        A loaded fit without `data` shows its coefficients, its noise and its loss.
        """
        from noisefit.render.plots.gallery import fit_figure

        return fit_figure(self._fitted, self._profiled, self._evidence(data))

    def report(
        self, path: Path, data: Any = None, *, order: str | None = None, group: str | None = None
    ) -> None:
        """Write one self-contained HTML page: the verdict of `check`, the estimates and the pictures.

        `data`, `order` and `group` are as in `check`.
        """
        from noisefit.render.report.fit import fit_report

        fit_report(self._fitted, self._profiled, self._evidence(data, order, group)).write(path)

    def _evidence(self, data: Any, order: str | None = None, group: str | None = None) -> Evidence | None:
        from noisefit.checks.pictures import Evidence

        if data is None and self._prepared is None:
            return None
        return Evidence.of(*self._examined(data, order, group))

    def _examined(self, data: Any, order: str | None, group: str | None) -> tuple[Examination, Prepared]:
        from noisefit.checks.examine import examine

        prepared = self._rows(data)
        training = data is None or self._is_training(prepared.design)
        return examine(self._fitted, prepared, training, order, group), prepared
