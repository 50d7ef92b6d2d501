"""Categorical and multinomial distributions: shares of counts within each class."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from noisefit.classify.densities import Frequencies
from noisefit.classify.examples import Batch, Examples
from noisefit.classify.indicators import Indicators
from noisefit.classify.sparse import SparseRows
from noisefit.errors import DataError, FitError, quoted
from noisefit.numerics import Floats
from noisefit.numerics.matrix import Matrix
from noisefit.numerics.passes import total
from noisefit.numerics.threads import add


class DiscreteFit(NamedTuple):
    density: Frequencies
    loglik: float
    parameters: int
    sizes: Floats  # of the classes


def fit_categories(examples: Examples, smoothing: float) -> DiscreteFit:
    _, factors, classes = examples.features
    count = len(classes)

    def summarise(batch: Batch) -> tuple[Floats, Floats]:
        assert batch.levels is not None
        return _sums(batch.levels, batch, count)

    sizes, totals = examples.fold(summarise, add)
    lengths = [len(levels) for levels in factors.values()]
    return _shares(
        sizes, totals, lengths, smoothing, classes, [f"value of {quoted(name)}" for name in factors]
    )


def fit_multinomial(examples: Examples, smoothing: float, whole_loglik: bool) -> DiscreteFit:
    names, _, classes = examples.features
    count = len(classes)

    def summarise(batch: Batch) -> tuple[Floats, Floats, float]:
        arrangements = _log_arrangements(batch) if whole_loglik else 0.0
        if not (whole_loglik and batch.x.compiled and math.isfinite(arrangements)):
            refuse_negative(batch, names)
        return *_sums(batch.x, batch, count), arrangements

    sizes, totals, arrangements = examples.fold(summarise, add, lambda sums: bool(np.isfinite(sums[1]).all()))
    if not totals.max() < 1e40:
        raise DataError(
            f"Column {quoted(names[int(totals.max(axis=0).argmax())])} is too large to hold counts."
        )
    fit = _shares(sizes, totals, [len(names)], smoothing, classes, ["count above zero"])
    return fit._replace(loglik=fit.loglik + arrangements)


def _sums(x: Matrix | Indicators, batch: Batch, classes: int) -> tuple[Floats, Floats]:
    sizes = np.bincount(batch.labels, batch.counts, classes).astype(float)
    return sizes, x.group_sums(batch.labels, classes, batch.counts)


def _shares(
    sizes: Floats,
    totals: Floats,
    lengths: list[int],
    smoothing: float,
    classes: Sequence[Any],
    subjects: list[str],
) -> DiscreteFit:
    """Each run of columns of these lengths is one distribution."""
    smoothed = totals + smoothing
    sums = np.add.reduceat(smoothed, np.cumsum([0, *lengths[:-1]]), axis=1)
    if not sums.all():
        for k, at in np.argwhere((sums == 0) & (sizes[:, None] > 0))[:1]:
            raise FitError(
                f"Class {quoted(classes[k])} has no {subjects[at]}, so its shares are unknown. "
                "Use a smoothing above 0."
            )
        sums[sums == 0] = 1.0
    density = Frequencies(smoothed / sums.repeat(lengths, axis=1))
    parameters = len(sizes) * (sum(lengths) - len(lengths))
    return DiscreteFit(density, float(np.einsum("kj,kj->", totals, density.logs)), parameters, sizes)


def refuse_negative(batch: Batch, names: Sequence[str]) -> None:
    x = batch.x
    parts = [x.cells] if isinstance(x, SparseRows) else [part.values for part in x.dense]
    if not any(cells is not None and cells.min(initial=0) < 0 for cells in parts):
        return
    if isinstance(x, SparseRows):
        row, column = x.cell(at := int(x.cells.argmin()))
        value = x.cells[at]
    else:
        row, column = np.argwhere(x.table().T < 0)[0]
        value = x.table()[column, row]
    raise DataError(
        f"Negative values in data cannot be counts, and column {quoted(names[column])} holds {value:g} in "
        f"{batch.row(row)}. Correct it, or use a Gaussian model."
    )


def _log_arrangements(batch: Batch) -> float:
    """The multinomial coefficients' share of the log-likelihood."""
    if batch.x.compiled:
        from noisefit.classify import kernels

        logs = kernels.log_arrangements(batch.x)
    else:
        from scipy.special import gammaln

        table = batch.x.table()
        logs = gammaln(table.sum(axis=0) + 1) - gammaln(table + 1).sum(axis=0)
    return total(logs, batch.counts)
