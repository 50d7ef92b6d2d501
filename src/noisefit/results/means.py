"""What `Fit.means` returns."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from noisefit.inference.delta import NOT_ESTIMABLE
from noisefit.inference.means import AdjustedMeans
from noisefit.inference.tails import checked_level
from noisefit.render.answers import answer_grid
from noisefit.render.page import Heading, Page, Printable
from noisefit.results.base import Immutable
from noisefit.results.tables import Table, records
from noisefit.sources.tables import make_table

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Means(Immutable, Printable):
    """Adjusted means. They print as a table, with what they were averaged over."""

    _means: AdjustedMeans
    _title: str
    _conditions: Sequence[str]
    _level: float
    _pandas: bool

    def __init__(
        self, means: AdjustedMeans, title: str, conditions: Sequence[str], level: float, pandas: bool
    ) -> None:
        vars(self).update(_means=means, _title=title, _conditions=conditions, _level=level, _pandas=pandas)

    @property
    def notes(self) -> tuple[str, ...]:
        """Sentences on what is held or averaged over, and on any mean that the data cannot estimate."""
        unknown = [f"Some means are NaN. {NOT_ESTIMABLE}"] if self._means.unknown_cells.any() else []
        return (*self._conditions, *unknown)

    def table(self, level: float | None = None) -> Table:
        """Return a column for each factor, and then `estimate, se, statistic, p_value, lower, upper`.

        Intervals are made on the scale of the link, and each mean is tested against 0 there. `level` is by
        default that of `means`. If a mean cannot be estimated, a last column `note` says so.
        """
        return make_table(self._means.columns(self._chosen(level)), self._pandas)

    def pairs(self, adjust: str = "tukey", level: float | None = None) -> Table:
        """Compare every two means, within each level of `by`.

        Args:
            adjust: How p-values and bounds allow for the number of pairs: "tukey", "holm", "bonferroni" or
                "none". Holm's method has no intervals of its own, and takes Bonferroni's.
            level: The chance that all the intervals of a family cover. By default it is that of `means`.

        Returns:
            A table of `contrast`, the `by` columns, and `estimate, se, statistic, p_value, lower, upper`.
            A contrast is "a - b", or the ratio "a / b" of means under a log link and of odds under a logit.

        Raises:
            NoisefitError: There is no pair, or there are more than 20,000.
        """
        return make_table(self._means.pairs(adjust, self._chosen(level)), self._pandas)

    def plot(self) -> Figure:
        """Return a matplotlib figure of the means with their intervals, with a colour for each `by` level."""
        from noisefit.render.plots.means import means_figure

        return means_figure(self._means.columns(self._level), self._title, self._level)

    def to_dict(self) -> dict[str, Any]:
        """Return the rows of `table` and the `notes`, as plain numbers, text, lists and dicts."""
        return {"table": records(self._means.columns(self._level)), "notes": list(self.notes)}

    def _chosen(self, level: float | None) -> float:
        return self._level if level is None else checked_level(level)

    def _page(self) -> Page:
        columns = self._means.columns(self._level)
        shown = {
            name: column for name, column in columns.items() if name not in ("statistic", "p_value", "note")
        }
        return [Heading(self._title), answer_grid(shown, self._level), *self.notes]
