"""The tables and pages that results hand out."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING, Any, Self, TypeAlias

from noisefit.render.page import Heading, Page, Printable, as_html, as_text
from noisefit.results.base import plain_data
from noisefit.sources.tables import make_table

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# A pandas frame where the data was one, and else a polars frame. Neither library is loaded to name it.
Table: TypeAlias = Any
# A pandas, polars, Arrow or Dask table, a dict of columns, a path, or an iterable of tables.
Data: TypeAlias = Any


def records(columns: Mapping[str, Any]) -> list[dict[str, Any]]:
    """Return a table as a dict of plain values for each row."""
    cells = zip(*map(plain_data, columns.values()), strict=True)
    return [dict(zip(columns, row, strict=True)) for row in cells]


def _listed_columns(table: Table) -> dict[str, list[Any]]:
    """Return the columns of a frame of either library."""
    return {name: table[name].to_list() for name in table.columns}


@dataclass(frozen=True, repr=False)
class TitledTable(Printable):
    """A table of estimates or tests, as the command prints it."""

    title: str
    table: Table

    def to_dict(self) -> dict[str, Any]:
        """Return the table's rows as plain values."""
        return {"table": records(_listed_columns(self.table))}

    def _page(self) -> Page:
        from noisefit.render.answers import answer_grid

        columns = _listed_columns(self.table)
        notes = dict.fromkeys(filter(None, columns.pop("note", ())))
        return [Heading(self.title), answer_grid(columns), *(f"Note: {note}" for note in notes)]


def effects_table(columns: Mapping[str, Any], pandas: bool) -> Table:
    """Return a frame like any other, but for a `plot()` that draws the effects with their intervals."""
    return _frame_with_plot(pandas)(make_table(columns, pandas))


@cache
def _frame_with_plot(pandas: bool) -> type:
    def plot(self: Table) -> Figure:
        """Return a matplotlib figure of each effect with its interval."""
        from noisefit.render.plots.effects import effects_figure

        return effects_figure(_listed_columns(self))

    def reduce(self: Table, protocol: int) -> tuple[Any, ...]:
        return effects_table, (_listed_columns(self), pandas)

    return type(
        "Effects",
        (type(make_table({}, pandas)),),
        {"plot": plot, "__reduce_ex__": reduce, "__module__": __name__},
    )


class Summary(str):
    """The text of a page. It shows itself without quotes, and in a notebook as a table."""

    _html: str

    def __new__(cls, page: Page) -> Self:
        text = super().__new__(cls, as_text(page))
        text._html = as_html(page)
        return text

    def __reduce__(self) -> tuple[Any, ...]:
        return str, (str(self),)

    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self) -> str:
        return self._html
