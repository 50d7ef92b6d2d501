"""What `fit_quantiles` returns."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np

from noisefit.design.per_row import per_row
from noisefit.errors import NoisefitError, quoted
from noisefit.inference.fitted import EstimateTable
from noisefit.numerics import Floats
from noisefit.render.page import Grid, Heading, Page, Printable, number
from noisefit.render.summary import aliased_lines, dropped_text, formula_text
from noisefit.results.fit import Fit
from noisefit.sources.tables import make_table


class QuantileFits(Printable):
    """Fits of several quantiles to the same rows."""

    def __init__(self, fits: Iterable[Fit]) -> None:
        self._fits = tuple(fits)

    @property
    def fits(self) -> tuple[Fit, ...]:
        """In the order of `probs`."""
        return self._fits

    @property
    def probs(self) -> Floats:
        return np.array([fit._fitted.solution.family.pinball for fit in self._fits])

    def predict(self, data: Any, *, original_scale: bool = False) -> Floats:
        """Rows by `probs`. Where the fitted lines cross, a row's values are put back in order.

        That never takes them further from the true quantiles (Chernozhukov and others, 2010).
        """
        first = self._fits[0]
        predictors = [fit._predictor(original_scale, False) for fit in self._fits]
        response = predictors[0].response
        if response is not None and not response.rising:
            raise NoisefitError(
                f"The response falls as {quoted(response.column)} rises, so its quantiles are not those of "
                f"{quoted(response.column)}. Leave out original_scale, or fit a rising transformation."
            )
        dataset = first._new_rows(data, first._needs(predictors[0], predictors[0].needs_scale))
        ranks = self.probs.argsort().argsort()
        return per_row(
            dataset.design(first._fitted.model),
            lambda block: np.sort([predictor.centre(block) for predictor in predictors], axis=0)[ranks],
        ).T

    def table(self, level: float = 0.95) -> Any:
        """The fits' tables, one below the other, after a column `quantile`."""
        tables = [fit._fitted.coefficients(level, {}) for fit in self._fits]
        names, *numbers = zip(*tables, strict=True)
        columns = [[name for part in names for name in part], *map(np.concatenate, numbers)]
        return make_table(
            {
                "quantile": self.probs.repeat(len(names[0])),
                **dict(zip(EstimateTable._fields, columns, strict=True)),
            },
            self._fits[0]._pandas,
        )

    def to_dict(self) -> dict[str, Any]:
        return {"probs": self.probs.tolist(), "fits": [fit.to_dict() for fit in self._fits]}

    def _page(self) -> Page:
        first = self._fits[0]
        rows = [
            [f"{tau:g}", *(f"{number(fit.coef[term])} ({number(fit.se[term], 2)})" for term in first.coef)]
            for tau, fit in zip(self.probs, self._fits, strict=True)
        ]
        header = ["quantile", *first.coef]
        if len(header) > len(rows) + 1:  # the longer side goes down the page
            header, *rows = map(list, zip(header, *rows, strict=True))
        dropped = dropped_text(first._fitted.tally)
        page: list[Heading | Grid | str] = [
            Heading(formula_text(first._fitted)),
            f"quantiles of {first.nobs:,} rows{dropped}; {first.cov} errors in brackets",
            Grid(header, rows),
            *aliased_lines(first._fitted),
        ]
        for note in dict.fromkeys(note for fit in self._fits for note in fit.notes):
            taus = ", ".join(
                f"{fit._fitted.solution.family.pinball:g}" for fit in self._fits if note in fit.notes
            )
            page.append(f"Note ({taus}): {note}")
        return page
