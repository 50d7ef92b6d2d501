"""What `side_by_side` returns."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from noisefit.errors import NoisefitError, quoted, unknown
from noisefit.formula.terms import term_label
from noisefit.inference.fitted import EstimateTable, Fitted
from noisefit.inference.tails import LEVEL
from noisefit.render.page import Page, Printable
from noisefit.render.side_by_side import ModelTable, model_table
from noisefit.results.base import Immutable
from noisefit.results.fit import Fit
from noisefit.results.tables import Table, records
from noisefit.sources.tables import make_table


class SideBySide(Immutable, Printable):
    """A table of several fits, with a column for each. It prints, and converts for a paper or a page."""

    _cells: ModelTable
    _columns: Mapping[str, Any]
    _pandas: bool

    def __init__(self, fits: Mapping[str, Fit], keep: Sequence[str] | None, digits: int, stars: bool) -> None:
        fitted = {name: fit._fitted for name, fit in fits.items()}
        tables = [
            fit._fitted.table(LEVEL, fit._profiled, include_noise=fit.sigma is None) for fit in fits.values()
        ]
        terms = _shown_terms(list(fitted.values()), tables, keep)
        columns = {
            "model": np.repeat(list(fits), [len(table.term) for table in tables]),
            **dict(zip(EstimateTable._fields, map(np.concatenate, zip(*tables, strict=True)), strict=True)),
        }
        shown = np.isin(columns["term"], terms)
        vars(self).update(
            _cells=model_table(fitted, tables, terms, digits, stars),
            _columns={name: column[shown].tolist() for name, column in columns.items()},
            _pandas=next(iter(fits.values()))._pandas,
        )

    def table(self) -> Table:
        """Return the unrounded figures: `model`, and then the columns of `Fit.table`."""
        return make_table(self._columns, self._pandas)

    def to_markdown(self) -> str:
        """Return a Markdown pipe table. Names are escaped, so that they stay text."""
        return self._cells.markdown()

    def to_latex(self) -> str:
        """Return a LaTeX `tabular` that needs no package. Names are escaped, so that they stay text."""
        return self._cells.latex()

    def to_html(self) -> str:
        """Return an HTML `table`. Names are escaped, so that they stay text."""
        return self._cells.html()

    def to_dict(self) -> dict[str, Any]:
        """Return the rows of `table`, as plain numbers and text."""
        return {"table": records(self._columns)}

    def _page(self) -> Page:
        return self._cells.page()


def _shown_terms(
    fits: Sequence[Fitted], tables: Sequence[EstimateTable], keep: Sequence[str] | None
) -> list[str]:
    """Return the coefficients and then the noises' parameters, or those that `keep` names, in its order."""
    coefficients = [term for fitted in fits for term in fitted.terms]
    every = list(dict.fromkeys([*coefficients, *(term for table in tables for term in table.term)]))
    if keep is None:
        return every
    of_term: dict[str, list[str]] = {name: [name] for name in every}
    for coding in (fitted.model.mean for fitted in fits):
        for term, span in coding.spans.items():
            own = (coding.names[at] for at in span if coding.names[at] in of_term)
            of_term.setdefault(term_label(term), []).extend(own)
    for name in keep:
        if not isinstance(name, str):
            raise NoisefitError(f"keep must list the names of terms, not {quoted(name)}.")
        if name not in of_term:
            raise NoisefitError(unknown("term", name, of_term))
    return list(dict.fromkeys(coefficient for name in keep for coefficient in of_term[name]))
