"""What `Fit.check` returns."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from noisefit.checks.examine import Examination
from noisefit.errors import unknown
from noisefit.render.check import check_page
from noisefit.render.findings import Finding, findings
from noisefit.render.page import Page, Printable
from noisefit.sources.tables import make_table

_COVERAGE_COLUMNS = ("by", "factor", "group", "rows", "level", "inside", "below", "above")


class Check(Printable, Mapping[str, Finding]):
    """The findings by name. Each has a `verdict`, `p_value`, `effect`, `message` and `suggestion`."""

    def __init__(self, examination: Examination, pandas: bool) -> None:
        self._examination = examination
        self._findings = findings(examination)
        self._pandas = pandas

    @property
    def ok(self) -> bool:
        """Whether nothing fails."""
        return all(finding.verdict != "fail" for finding in self.values())

    def coverage_table(self) -> Any:
        """The shares of rows inside, below and above each interval: overall, by fitted value and by level."""
        cells = self._examination.cells
        return make_table(
            {name: [getattr(c, name) for c in cells] for name in _COVERAGE_COLUMNS}, self._pandas
        )

    def to_dict(self) -> dict[str, Any]:
        return {"ok": self.ok, **{name: finding._asdict() for name, finding in self.items()}}

    def __getitem__(self, name: str) -> Finding:
        if name not in self._findings:
            raise KeyError(unknown("check", name, self._findings))
        return self._findings[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._findings)

    def __len__(self) -> int:
        return len(self._findings)

    def _page(self) -> Page:
        return check_page(self._examination, self._findings)
