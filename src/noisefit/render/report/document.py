"""What a report is made of, and how it is written: one file, with no script and nothing to fetch."""

from __future__ import annotations

import math
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple, TypeAlias
from urllib.parse import quote

import jinja2

from noisefit.render.explanation import Explanation, equation_lines
from noisefit.render.page import Grid, plain, shortened
from noisefit.render.plots.canvas import Panel, svg
from noisefit.sources.output import atomic_write

# These bound the size of the page, whatever the model and the names in it.
ROWS_SHOWN = 200
_COLUMNS_SHOWN = 24
_CELL_LENGTH = 80
_TEXT_LENGTH = 1500
_LARGEST_PAGE = 1_000_000  # bytes
_RESOLUTIONS = (150, 100, 60)  # of the clouds of dots: the first that keeps the page that small


class Verdict(NamedTuple):
    tone: str  # "ok", "minor", "unclear", "fail" or "skipped"
    headline: str
    details: Sequence[str] = ()


class Remark(NamedTuple):
    """One finding among several."""

    tone: str
    topic: str
    message: str
    suggestion: str = ""


class Table(NamedTuple):
    """A grid with more to show."""

    grid: Grid
    intervals: Sequence[tuple[float, float, float]] = ()  # for each row: lower, estimate, upper
    marked: int | None = None  # the row to stress
    wraps: bool = False  # on a phone each row takes several lines, so that no column leaves the screen


class Figures(NamedTuple):
    """A few numbers in large type, each with its name."""

    pairs: Sequence[tuple[str, str]]


Item: TypeAlias = str | Grid | Table | Figures | Remark | Panel | Explanation


def wrapping(item: Grid | str) -> Item:
    """Return a grid as a table whose rows wrap on a phone, and a sentence as it is."""
    return Table(item, wraps=True) if isinstance(item, Grid) else item


@dataclass(frozen=True, slots=True)
class Section:
    title: str
    items: Sequence[Item]  # neighbouring panels stand side by side


@dataclass(frozen=True, slots=True)
class Report:
    title: str
    subtitle: str
    verdict: Verdict
    sections: Sequence[Section]  # those without items are left out

    def html(self) -> str:
        """Return the page, with its clouds of dots as sharp as its size allows."""
        sections = [section for section in self.sections if section.items]
        for dpi in _RESOLUTIONS:
            page = _template().render(report=self, sections=sections, dpi=dpi)
            if len(page.encode()) < _LARGEST_PAGE:
                break
        return page

    def write(self, path: str | os.PathLike[str]) -> None:
        """Write the page whole, or not at all."""
        page = self.html().encode()
        with atomic_write(path) as file:
            file.write(page)


def _image(panel: Panel, dpi: int) -> str:
    # As an image an SVG can run nothing, and its ids cannot clash with those of another.
    compact = re.sub(r"\s+", " ", svg(panel, dpi))
    return "data:image/svg+xml," + quote(compact, safe=" /=:;,+()")


def _bar(interval: tuple[float, float, float]) -> list[float] | None:
    """Return an interval and its estimate in per cent of a scale of their own, with zero in the middle."""
    reach = max(map(abs, interval))
    if not (all(map(math.isfinite, interval)) and reach):
        return None
    return [round(50 + 47 * float(value / reach), 1) for value in interval]


def _text(value: Any) -> Any:
    return shortened(plain(value), _TEXT_LENGTH) if type(value) is str else value


@cache
def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        kind=lambda item: type(item).__name__,
        text=_text,
        cell=lambda text: shortened(plain(text), _CELL_LENGTH),
        equation=lambda item: "\n".join(equation_lines(_text(item.text))),
        image=_image,
        bar=_bar,
    )
    return environment.get_template(
        "page.html", globals={"rows_shown": ROWS_SHOWN, "columns_shown": _COLUMNS_SHOWN}
    )
