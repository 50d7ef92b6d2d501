"""A derivation in numbered steps: text in a terminal, typeset mathematics in a notebook."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from noisefit.render.latex import escaped, typeset
from noisefit.render.page import WIDTH, Grid, as_text, plain

_INDENT = " " * 3


@dataclass(frozen=True, slots=True)
class Math:
    """An equation in the notation of `typeset`. It holds none of the users' text."""

    text: str


@dataclass(frozen=True, slots=True)
class Verbatim:
    """A line that is shown as it is, such as an equation with the names of columns in it."""

    text: str


Item: TypeAlias = str | Math | Verbatim | Grid


@dataclass(frozen=True, slots=True)
class Step:
    title: str
    items: Sequence[Item]


@dataclass(frozen=True, slots=True, repr=False)
class Explanation:
    """A derivation in steps. It prints as text, and shows as typeset mathematics in a notebook."""

    title: str
    steps: Sequence[Step]

    def __repr__(self) -> str:
        lines = [as_text([self.title])]
        for count, step in enumerate(self.steps, 1):
            lines += ["", f"{count}. {plain(step.title)}"]
            lines += [_INDENT + line for item in step.items for line in _lines(item)]
        return "\n".join(lines)

    def latex(self) -> str:
        """Return the steps as LaTeX, for a document that uses amsmath."""
        parts = [rf"\textbf{{{_latex(self.title)}}}"]
        for count, step in enumerate(self.steps, 1):
            parts += [rf"\textbf{{{count}. {_latex(step.title)}}}", *map(_latex, step.items)]
        return "\n\n".join(parts)

    def _repr_latex_(self) -> str:
        return self.latex()

    def _repr_markdown_(self) -> str:
        parts = [f"#### {_markdown(self.title)}"]
        for count, step in enumerate(self.steps, 1):
            parts += [f"**{count}. {_markdown(step.title)}**", *map(_markdown, step.items)]
        return "\n\n".join(parts).replace("\n```\n\n```text\n", "\n")


def _lines(item: Item) -> Iterator[str]:
    if isinstance(item, str):
        yield from textwrap.wrap(plain(item), WIDTH - len(_INDENT), break_on_hyphens=False)
    elif isinstance(item, Grid):
        yield from (_INDENT + line for line in as_text([item]).splitlines())
    else:
        yield from (_INDENT + line for line in equation_lines(item.text))


def equation_lines(text: str) -> Iterator[str]:
    """Yield an equation's lines. It breaks outside brackets, before an alternative, a sign or a factor."""
    room, line = WIDTH - 2 * len(_INDENT), ""
    pieces = [plain(text)]
    for joint in " else ", " [-+] ", r" \* ":
        pieces = [part for piece in pieces for part in (_cut(piece, joint) if len(piece) > room else [piece])]
    for piece in pieces:
        if line and len(line + piece) > room:
            yield line
            line = _INDENT
        line += piece
    yield line


def _cut(text: str, joint: str) -> list[str]:
    pieces = [""]
    for piece in re.split(f"(?={joint})", text):
        if pieces[-1].count("(") == pieces[-1].count(")"):
            pieces.append("")
        pieces[-1] += piece
    return pieces


def _display(item: Item) -> str | None:
    latex = typeset(item.text) if isinstance(item, Math) else None
    return latex and f"$${latex}$$"


def _latex(item: Item) -> str:
    if isinstance(item, str):
        return escaped(plain(item))
    if isinstance(item, Grid):
        sides = "".join("l" if at in item.left else "r" for at in range(len(item.header)))
        rows = " \\\\\n".join(
            " & ".join(f"{{{_latex(cell)}}}" for cell in row) for row in (item.header, *item.rows)
        )
        return f"\\begin{{tabular}}{{{sides}}}\n{rows}\n\\end{{tabular}}"
    return _display(item) or rf"\texttt{{{_latex(item.text)}}}"


def _markdown(item: Item) -> str:
    if isinstance(item, str):
        # A notebook would take a dollar sign for mathematics even after a backslash, but never in code.
        return re.sub(r"[\\`*_\[\]<>&|#~!]", r"\\\g<0>", plain(item)).replace("$", "<code>&#36;</code>")
    if isinstance(item, Grid):
        sides = [":--" if at in item.left else "--:" for at in range(len(item.header))]
        header, *rows = ([_markdown(cell) for cell in row] for row in (item.header, *item.rows))
        return "\n".join(f"| {' | '.join(row)} |" for row in (header, sides, *rows))
    if display := _display(item):
        return display
    text = plain(item.text)
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}text\n{text}\n{fence}"
