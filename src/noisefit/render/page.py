"""A page of headings, sentences and grids, shown alike in a terminal and in a notebook."""

from __future__ import annotations

import math
import textwrap
import unicodedata
from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from html import escape
from typing import TypeAlias

WIDTH = 100
GAP = "   "  # between figures on one line


@dataclass(frozen=True, slots=True)
class Heading:
    text: str


@dataclass(frozen=True, slots=True)
class Grid:
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    left: Collection[int] = (0,)  # the columns of words; the others hold numbers and align right


Page: TypeAlias = Sequence[Heading | Grid | str]


class Printable(ABC):
    """A result that shows itself as a page."""

    @abstractmethod
    def _page(self) -> Page: ...

    def __repr__(self) -> str:
        return as_text(self._page())

    def _repr_html_(self) -> str:
        return as_html(self._page())


def number(value: float, digits: int = 4) -> str:
    """Return a number with so many significant digits, and all those before the point unless very many."""
    if not math.isfinite(value):
        return "NaN" if math.isnan(value) else str(float(value))
    if 10 ** (digits - 1) - 0.05 <= abs(value) < 1e10:
        return f"{value:.0f}"
    return f"{value:#.{digits}g}" if value else "0"


def probability(value: float) -> str:
    """Return a p-value as text."""
    if value < 1e-4:
        return "<1e-16" if value < 1e-16 else f"{value:.0e}"
    return "NaN" if math.isnan(value) else f"{value:.4f}"


def plain(text: str) -> str:
    """Return users' text with its control characters spelt out, so that it cannot steer a terminal."""
    if text.isprintable():
        return text
    return "".join(ascii(c)[1:-1] if unicodedata.category(c) in ("Cc", "Cf", "Cs") else c for c in text)


def shortened(text: str, most: int) -> str:
    """Return at most so many characters. The middle goes, because long names tend to differ at their ends."""
    return text if len(text) <= most else f"{text[: most // 2]}…{text[-((most - 1) // 2) :]}"


def without_headings(page: Page) -> list[Grid | str]:
    """Return the sentences and grids of a page, for a place that has a heading of its own."""
    return [item for item in page if not isinstance(item, Heading)]


def as_text(page: Page) -> str:
    """Return the page with its sentences wrapped, and a blank line around each grid and before a heading."""
    lines: list[str] = []
    for item in page:
        if lines and lines[-1] and not isinstance(item, str):
            lines.append("")
        if isinstance(item, Grid):
            lines += [*_grid_lines(item), ""]
        else:
            text = plain(item if isinstance(item, str) else item.text)
            lines += textwrap.wrap(text, WIDTH, subsequent_indent="  ", break_on_hyphens=False) or [""]
    return "\n".join(lines).rstrip()


def as_html(page: Page) -> str:
    # The classes stop a notebook from reading dollar signs in users' text as mathematics.
    return f'<div class="noisefit tex2jax_ignore mathjax_ignore">{"".join(map(_html_item, page))}</div>'


def _grid_lines(grid: Grid) -> list[str]:
    rows = [[plain(cell) for cell in row] for row in (grid.header, *grid.rows) if row]
    widths = [max(map(_columns_taken, column)) for column in zip(*rows, strict=True)]

    def padded(at: int, cell: str) -> str:
        padding = " " * (widths[at] - _columns_taken(cell))
        return cell + padding if at in grid.left else padding + cell

    return ["  ".join(padded(at, cell) for at, cell in enumerate(row)).rstrip() for row in rows]


def _columns_taken(text: str) -> int:
    if text.isascii():
        return len(text)
    spacing = (character for character in text if not unicodedata.combining(character))
    return sum(2 if unicodedata.east_asian_width(character) in "WF" else 1 for character in spacing)


def _html_item(item: Heading | Grid | str) -> str:
    if isinstance(item, Heading):
        return f"<p><strong>{escape(plain(item.text))}</strong></p>"
    if isinstance(item, str):
        # A browser would shrink the gap between two figures to one space.
        return f"<p>{escape(plain(item)).replace(GAP, ' &emsp; ')}</p>" if item else ""

    def row(cells: Sequence[str], tag: str) -> str:
        sides = ["left" if at in item.left else "right" for at in range(len(cells))]
        shown = (
            f'<{tag} style="text-align:{side}">{escape(plain(cell))}</{tag}>'
            for side, cell in zip(sides, cells, strict=True)
        )
        return f"<tr>{''.join(shown)}</tr>"

    body = "".join(row(cells, "td") for cells in item.rows)
    return f"<table><thead>{row(item.header, 'th')}</thead><tbody>{body}</tbody></table>"
