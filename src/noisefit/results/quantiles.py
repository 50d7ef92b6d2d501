"""What `fit_quantiles` returns."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from noisefit.design.blocks import Block
from noisefit.design.dataset import source_for
from noisefit.errors import NoisefitError, quoted
from noisefit.inference.fitted import EstimateTable
from noisefit.numerics import Array, Floats
from noisefit.render.page import Grid, Heading, Page, Printable, number
from noisefit.render.summary import aliased_lines, dropped_text, formula_text
from noisefit.results.base import Immutable
from noisefit.results.fit import Fit
from noisefit.results.storage import Path, write_model
from noisefit.results.tables import Data, Table
from noisefit.sources.base import Source
from noisefit.sources.tables import make_table

if TYPE_CHECKING:
    from noisefit.results.check import Check


class QuantileFits(Immutable, Printable):
    """Fits of several quantiles to the same rows. They never change."""

    _fits: tuple[Fit, ...]

    def __init__(self, fits: Iterable[Fit]) -> None:
        vars(self).update(_fits=tuple(fits))

    @property
    def fits(self) -> tuple[Fit, ...]:
        """The fit of each quantile, in the order of `probs`."""
        return self._fits

    @property
    def probs(self) -> Floats:
        """The probability of each quantile, in the order that they were asked for."""
        return np.array([fit._fitted.solution.family.pinball for fit in self._fits])

    def predict(self, data: Data = None, *, original_scale: bool = False, unknown: str = "error") -> Floats:
        """Predict every quantile of each row.

        Where the fitted lines cross, a row's values are put back in order. That never takes them further
        from the true quantiles (Chernozhukov and others, 2010).

        Args:
            data, original_scale, unknown: As in `Fit.predict`.

        Returns:
            An array of rows by `probs`, with NaN for a row that lacks an input.

        Raises:
            DataError: A column is absent, or a row cannot be predicted.
        """
        first = self._fits[0]
        predictors = [fit._predictor(original_scale, False) for fit in self._fits]
        response = predictors[0].response
        if response is not None and not response.rising:
            raise NoisefitError(
                f"The response falls as {quoted(response.column)} rises, so its quantiles are not those of "
                f"{quoted(response.column)}. Leave out original_scale, or fit a rising transformation."
            )
        needs, ranks = first._needs(predictors[0], predictors[0].needs_scale), self.probs.argsort().argsort()

        def ordered(block: Block) -> Floats:
            return np.asarray(np.sort([predictor.centre(block) for predictor in predictors], axis=0)[ranks])

        return first._per_row(data, needs, unknown, ordered)[0].T

    def row_status(self, data: Data) -> Array:
        """Return for each row "ok" or its first fault, as `Fit.row_status` does."""
        return self._fits[0].row_status(data)

    def check(self, data: Data = None, order: str | None = None, group: str | None = None) -> QuantileChecks:
        """Check each quantile's fit, as `Fit.check` does with the same arguments.

        Returns:
            A mapping from each of `probs` to its `Check`. It prints, and its `ok` says whether nothing fails.
        """
        source = self._opened(data)
        checks = (fit.check(source, order, group) for fit in self._fits)
        return QuantileChecks(dict(zip(self.probs.tolist(), checks, strict=True)))

    def report(
        self, path: Path, data: Data = None, *, order: str | None = None, group: str | None = None
    ) -> None:
        """Write one self-contained HTML page: the verdicts, the estimates and their pictures.

        `data`, `order` and `group` are as in `check`. A loaded result without `data` is not checked.
        """
        from noisefit.render.report.quantiles import quantiles_report

        source = self._opened(data)
        evidence = [fit._evidence(source, order, group) for fit in self._fits]
        quantiles_report([fit._fitted for fit in self._fits], self._page(), evidence).write(path)

    def save(self, path: Path) -> None:
        """Write the fits as one JSON file, which `nf.load` reads. It holds what `Fit.save` writes of each."""
        first, *others = self._fits
        for fit in others:  # They share their rows, so one pass finds the ranges of all.
            vars(fit)["_extents"] = first._extents
        write_model(path, "quantiles", {"fits": [fit._to_json() for fit in self._fits]})

    @classmethod
    def _from_json(cls, document: Mapping[str, Any]) -> QuantileFits:
        loaded = cls(map(Fit._from_json, document["fits"]))
        if len({tuple(fit.coef) for fit in loaded.fits}) != 1 or None in loaded.probs.tolist():
            raise ValueError("the fits are not quantiles of one model")
        return loaded

    def _opened(self, data: Data) -> Source | None:
        """Return the data in a form that every fit can read, even if it is an iterator."""
        model = self._fits[0]._fitted.model
        return None if data is None else source_for(model, data, list(model.roles), empty_rows=False)

    def table(self, level: float = 0.95) -> Table:
        """Return the fits' tables at this coverage, one below the other, after a column `quantile`."""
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
        """Return `probs` and the `to_dict` of each fit, as plain numbers, text, lists and dicts."""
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


class QuantileChecks(Immutable, Printable, Mapping[float, "Check"]):
    """The check of each quantile's fit, by its probability."""

    _checks: Mapping[float, Check]

    def __init__(self, checks: Mapping[float, Check]) -> None:
        vars(self).update(_checks=checks)

    @property
    def ok(self) -> bool:
        """Whether nothing fails at any quantile."""
        return all(check.ok for check in self.values())

    def to_dict(self) -> dict[str, Any]:
        """Return `ok`, `probs` and the `to_dict` of each check."""
        return {"ok": self.ok, "probs": list(self), "checks": [check.to_dict() for check in self.values()]}

    def __getitem__(self, probability: float) -> Check:
        return self._checks[probability]

    def __iter__(self) -> Iterator[float]:
        return iter(self._checks)

    def __len__(self) -> int:
        return len(self._checks)

    def _page(self) -> Page:
        from noisefit.render.quantile_checks import quantile_checks_page

        return quantile_checks_page({probability: dict(check) for probability, check in self.items()})
