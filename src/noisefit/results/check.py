"""What `Fit.check` returns."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from noisefit.checks.calibration import Miscalibration
from noisefit.checks.examine import Examination
from noisefit.checks.independence import Independence
from noisefit.errors import NoisefitError, unknown
from noisefit.render.check import check_page
from noisefit.render.findings import Finding, findings
from noisefit.render.page import Page, Printable
from noisefit.sources.tables import make_table

_COVERAGE_COLUMNS = ("by", "factor", "group", "rows", "level", "inside", "below", "above")


class Check(Printable, Mapping[str, Finding]):
    """The findings on a fit, by name. Printing it shows them with a verdict and the next step.

    Each finding has a `verdict`, `p_value`, `effect`, `message`, `suggestion` and `options`. Every check has
    linearity, support, constant_scale, shape, outliers, independence, coverage and collinearity. Dispersion,
    zeros, calibration and group_effects are there for the models that they concern.
    """

    def __init__(self, examination: Examination, pandas: bool) -> None:
        self._examination = examination
        self._pandas = pandas

    @property
    def ok(self) -> bool:
        """Whether nothing fails. A finding that is unclear or skipped does not make it false."""
        return all(finding.verdict != "fail" for finding in self._findings.values())

    def coverage_table(self) -> Any:
        """Return the shares of rows inside, below and above the 50%, 95% and 99% intervals.

        The table has rows for all the data, for bins of the fitted value and for the levels of each factor.
        It is empty where coverage was skipped.
        """
        cells = self._examination.cells
        return make_table(
            {name: [getattr(c, name) for c in cells] for name in _COVERAGE_COLUMNS}, self._pandas
        )

    def calibration_table(self) -> Any:
        """Return `trials, predicted, observed, lower, upper` for up to ten bins of the fitted probability.

        Raises:
            NoisefitError: The fit is not binomial, or has too few rows.
        """
        found = self._examination.judgements.get("calibration")
        if found is None:
            raise NoisefitError("Calibration is for binomial noise. For this fit, use coverage_table().")
        if not isinstance(found, Miscalibration):
            raise NoisefitError(f"Calibration was skipped. {self['calibration'].message}")
        return make_table(found.table._asdict(), self._pandas)

    def autocorrelation_table(self) -> Any:
        """Return `lag, correlation, pairs` of the residuals, for up to 12 lags along the tested order.

        Raises:
            NoisefitError: Independence was not tested along any order.
        """
        found = self._examination.judgements["independence"]
        if not isinstance(found, Independence) or found.autocorrelations is None:
            raise NoisefitError(
                "Independence was not tested along any order. Name one, as in check(order='day')."
            )
        _, values, pairs = found.autocorrelations
        columns = {"lag": list(range(1, len(values) + 1)), "correlation": values, "pairs": pairs.astype(int)}
        return make_table(columns, self._pandas)

    def to_dict(self) -> dict[str, Any]:
        """Return `ok` and each finding as plain values."""
        return {"ok": self.ok, **{name: finding._asdict() for name, finding in self._findings.items()}}

    @property
    def _findings(self) -> dict[str, Finding]:
        # They are worded on each use, since the command spells advice in its own way.
        return findings(self._examination)

    def __getitem__(self, name: str) -> Finding:
        if name not in self._examination.judgements:
            raise KeyError(unknown("check", name, self._examination.judgements))
        return self._findings[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._examination.judgements)

    def __len__(self) -> int:
        return len(self._examination.judgements)

    def _page(self) -> Page:
        return check_page(self._examination, self._findings)
