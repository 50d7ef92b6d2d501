"""Several fits in one table, for a terminal, Markdown, LaTeX or HTML. Names stay text in each."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from html import escape
from typing import NamedTuple

from noisefit.inference.fitted import EstimateTable, Fitted
from noisefit.render.latex import escaped
from noisefit.render.page import Grid, Page, number, plain

_STARS = ((0.001, "***"), (0.01, "**"), (0.05, "*"))
_MARKDOWN_SIGNS = re.compile(r"([\\`*_\[\]|~$^@#!:{}])")
# A bracket or a star at the start of a row would be read as an argument of the line break before it.
_LATEX_SIGNS = str.maketrans(
    {"[": "{[}", "]": "{]}", "*": "{*}", "|": r"\textbar{}", '"': r"\texttt{\char34}", "`": r"\`{}"}
)
_FIGURE = re.compile(r"(\(?)(-?[0-9.]+)(?:e([-+][0-9]+))?(\)?)(\**)")


class ModelTable(NamedTuple):
    """The cells as text. Each row starts with its label, and has a cell for each fit."""

    header: Sequence[str]
    estimates: Sequence[Sequence[str]]
    facts: Sequence[Sequence[str]]
    note: str

    def page(self) -> Page:
        """Return it for a terminal or a notebook."""
        blank = [""] * len(self.header)
        return [Grid(self.header, [*self.estimates, blank, *self.facts]), self.note]

    def markdown(self) -> str:
        """Return it as a pipe table."""

        def line(cells: Sequence[str]) -> str:
            return f"| {' | '.join(map(_markdown_text, cells))} |"

        rule = "| :-- |" + " --: |" * (len(self.header) - 1)
        rows = map(line, (*self.estimates, *self.facts))
        return "\n".join([line(self.header), rule, *rows, "", _markdown_text(self.note), ""])

    def latex(self) -> str:
        """Return it as a `tabular` that needs no package."""

        def lines(rows: Sequence[Sequence[str]], figure: Callable[[str], str]) -> Iterator[str]:
            return (" & ".join([_latex_text(label), *map(figure, cells)]) + r" \\" for label, *cells in rows)

        width = len(self.header)
        sentences = re.split(r"(?<=\.) ", self.note)
        notes = (
            rf"\multicolumn{{{width}}}{{l}}{{\footnotesize {_latex_text(text)}}} \\" for text in sentences
        )
        return "\n".join(
            [
                rf"\begin{{tabular}}{{l{'c' * (width - 1)}}}",
                *(r"\hline", *lines([self.header], _latex_text)),
                *(r"\hline", *lines(self.estimates, _latex_figure)),
                *(r"\hline", *lines(self.facts, _latex_figure)),
                *(r"\hline", *notes),
                "\\end{tabular}\n",
            ]
        )

    def html(self) -> str:
        """Return it as a `table` without script or style sheet."""

        def rows(lines: Sequence[Sequence[str]], tag: str) -> str:
            cells = (
                f'<th style="text-align:left">{escape(plain(label))}</th>'
                + "".join(f'<{tag} style="text-align:right">{escape(plain(cell))}</{tag}>' for cell in rest)
                for label, *rest in lines
            )
            return "".join(f"<tr>{row}</tr>\n" for row in cells)

        return (
            '<table class="noisefit tex2jax_ignore mathjax_ignore">\n'
            f"<thead>\n{rows([self.header], 'th')}</thead>\n"
            f"<tbody>\n{rows(self.estimates, 'td')}</tbody>\n<tbody>\n{rows(self.facts, 'td')}</tbody>\n"
            f'<tfoot><tr><td colspan="{len(self.header)}">{escape(self.note)}</td></tr></tfoot>\n</table>\n'
        )


def model_table(
    fits: Mapping[str, Fitted],
    tables: Sequence[EstimateTable],
    terms: Sequence[str],
    digits: int,
    stars: bool,
) -> ModelTable:
    """Return the cells for these terms, given each fit's table of estimates."""
    places = [{term: at for at, term in enumerate(table.term)} for table in tables]
    estimates = []
    for term in terms:
        cells = [
            _cells(table, own[term], digits, stars) if term in own else ("", "")
            for table, own in zip(tables, places, strict=True)
        ]
        estimates += [[term, *(cell[0] for cell in cells)], ["", *(cell[1] for cell in cells)]]
    known = [dict(_facts(fitted, digits)) for fitted in fits.values()]
    labels = sorted(dict.fromkeys(label for facts in known for label in facts), key=_place_of_fact)
    facts = [[label, *(own.get(label, "") for own in known)] for label in labels]
    note = "Standard errors in brackets."
    if stars:
        note += " " + ", ".join(f"{marks} p < {p:g}" for p, marks in reversed(_STARS)) + "."
    return ModelTable(["", *fits], estimates, facts, note)


def _cells(table: EstimateTable, at: int, digits: int, stars: bool) -> tuple[str, str]:
    marks = next((marks for p, marks in _STARS if stars and table.p_value[at] < p), "")
    return number(table.estimate[at], digits) + marks, f"({number(table.se[at], digits)})"


_FIRST_FACTS = ("response", "noise", "scale", "weights", "dependence", "errors")
_LAST_FACTS = ("sigma", "rows", "R2", "within R2", "log-likelihood", "AIC")


def _place_of_fact(label: str) -> int:
    order = (*_FIRST_FACTS, "", *_LAST_FACTS)
    return order.index(label if label in order else "")


def _facts(fitted: Fitted, digits: int) -> Iterator[tuple[str, str]]:
    spec, solution = fitted.model.spec, fitted.solution
    yield "response", fitted.model.response.label
    yield "noise", str(solution.stated_family)
    yield from (
        (name, str(value)) for name, value in [("scale", spec.scale), ("weights", spec.weights)] if value
    )
    yield "errors", str(fitted.covariance)
    yield from ((f"absorbed {':'.join(grouping)}", "yes") for grouping in spec.mean.absorbed)
    if solution.dependence is not None:
        yield from ((name, number(value, digits)) for name, value in solution.dependence.estimates.items())
    if fitted.sigma is not None:
        yield "sigma", number(fitted.sigma, digits)
    yield "rows", f"{fitted.tally.nobs:,}"
    for label, share in ("R2", fitted.r2), ("within R2", fitted.r2_within):
        if share is not None and not math.isnan(share):
            yield label, f"{share:.3f}"
    yield "log-likelihood", f"{solution.loglik:.1f}"
    yield "AIC", f"{fitted.aic:.1f}"


def _markdown_text(text: str) -> str:
    return escape(_MARKDOWN_SIGNS.sub(r"\\\1", plain(text)), quote=False)


def _latex_text(text: str) -> str:
    return escaped(plain(text)).translate(_LATEX_SIGNS)


def _latex_figure(cell: str) -> str:
    match = _FIGURE.fullmatch(cell)
    if match is None:
        return _latex_text(cell)
    opening, digits, power, closing, marks = match.groups()
    times = rf" \times 10^{{{int(power)}}}" if power else ""
    return f"${opening}{digits}{times}{closing}{f'{{}}^{{{marks}}}' if marks else ''}$"
