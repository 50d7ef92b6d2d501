"""Categorical and multinomial distributions: shares of counts within each class."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from noisefit.classify.densities import ClassShares
from noisefit.classify.features import Features, labels_of, row_name
from noisefit.classify.indicators import Indicators
from noisefit.classify.sparse import SparseRows
from noisefit.design.blocks import Block, Design
from noisefit.errors import DataError, FitError, quoted
from noisefit.numerics import Floats
from noisefit.numerics.matrix import Matrix
from noisefit.numerics.passes import total
from noisefit.numerics.threads import add
from noisefit.sources.base import Level

_LARGEST_TOTAL = 1e40  # Larger counts could bring a possible row's score near that of an impossible one.
# The share of rows that are alone in their level estimates how often a new row has an unknown level (Good,
# 1953). A factor is an identifier if that is most rows, and they are too many to be a toy example.
_IDENTIFIER_SHARE = 0.5
_IDENTIFIER_ROWS = 5


class DiscreteFit(NamedTuple):
    density: ClassShares
    loglik: float
    parameters: int
    sizes: Floats  # of the classes


def fit_categories(design: Design, features: Features, smoothing: float) -> DiscreteFit:
    """Return each class's probabilities of the levels of every factor."""
    classes, lengths = len(features.classes), features.level_counts
    sizes, totals = design.fold(
        lambda block: _class_sums(features.indicators(block), block, classes),
        add,
        block_rows=features.block_rows(),
    )
    _refuse_identifiers(list(features.factors), lengths, totals.sum(axis=0))
    subjects = [f"value of {quoted(name)}" for name in features.factors]
    return _shares(sizes, totals, lengths, smoothing, features.classes, subjects)


def fit_multinomial(design: Design, features: Features, smoothing: float, whole_loglik: bool) -> DiscreteFit:
    """Return each class's shares of the counted columns.

    The multinomial coefficients, on which no estimate depends, are computed only for `whole_loglik`.
    """
    names, classes = features.names, features.classes

    def summarise(block: Block) -> tuple[Floats, Floats, float]:
        x = features.numeric(block)
        coefficients = total(_log_coefficients(x), block.counts) if whole_loglik else 0.0
        # The compiled coefficients are NaN where a count is negative, which saves the search for one.
        if not (whole_loglik and x.of_large_data and math.isfinite(coefficients)):
            refuse_negative(x, block, names)
        return *_class_sums(x, block, len(classes)), coefficients

    sizes, totals, coefficients = design.fold(
        summarise, add, finite=lambda sums: bool(np.isfinite(sums[1]).all()), block_rows=features.block_rows()
    )
    if not totals.max() < _LARGEST_TOTAL:
        largest = names[int(totals.max(axis=0).argmax())]
        raise DataError(f"Column {quoted(largest)} is too large to hold counts.")
    fit = _shares(sizes, totals, [len(names)], smoothing, classes, ["count above zero"])
    return fit._replace(loglik=fit.loglik + coefficients)


def refuse_negative(x: Matrix, block: Block, names: Sequence[str]) -> None:
    """Refuse a negative count among `x`, the numeric columns of this block."""
    parts = [x.cells] if isinstance(x, SparseRows) else [part.values for part in x.dense]
    if not any(cells is not None and cells.min(initial=0) < 0 for cells in parts):
        return
    if isinstance(x, SparseRows):
        row, column = x.position(int(x.cells.argmin()))
        value = x.cells.min()
    else:
        row, column = np.argwhere(x.table().T < 0)[0]
        value = x.table()[column, row]
    raise DataError(
        f"Negative values in data cannot be counts, and column {quoted(names[column])} holds {value:g} in "
        f"{row_name(block, row)}. Correct it, or use a Gaussian model."
    )


def _class_sums(x: Matrix | Indicators, block: Block, classes: int) -> tuple[Floats, Floats]:
    """Return each class's size, and its sum of every column."""
    labels = labels_of(block)
    sizes = np.bincount(labels, block.counts, classes).astype(float)
    return sizes, x.group_sums(labels, classes, block.counts)


def _starts(lengths: list[int]) -> list[int]:
    return [0, *accumulate(lengths[:-1])]


def _refuse_identifiers(names: list[str], lengths: list[int], level_rows: Floats) -> None:
    alone = level_rows == 1
    if np.count_nonzero(alone) < _IDENTIFIER_ROWS:
        return
    for name, start, length in zip(names, _starts(lengths), lengths, strict=True):
        own = slice(start, start + length)
        singles, rows = np.count_nonzero(alone[own]), level_rows[own].sum()
        if singles >= _IDENTIFIER_ROWS and singles > _IDENTIFIER_SHARE * rows:
            raise DataError(
                f"In {singles:,} of its {rows:,.0f} rows, {quoted(name)} has a value that no other row has, "
                "as an identifier or free text does. Naive Bayes would learn those rows by heart and could "
                "not classify new ones. Leave the column out, merge its rare values, or count its words in "
                "columns and use model='multinomial'."
            )


def _shares(
    sizes: Floats,
    totals: Floats,
    lengths: list[int],
    smoothing: float,
    classes: Sequence[Level],
    subjects: list[str],
) -> DiscreteFit:
    """Turn totals into probabilities. Each run of columns of these lengths is one distribution."""
    smoothed = totals + smoothing
    sums = np.add.reduceat(smoothed, _starts(lengths), axis=1)
    if not sums.all():
        unknown = np.argwhere((sums == 0) & (sizes[:, None] > 0))
        if len(unknown):
            k, at = unknown[0]
            raise FitError(
                f"Class {quoted(classes[k])} has no {subjects[at]}, so its shares are unknown. "
                "Use a smoothing above 0."
            )
        sums[sums == 0] = 1.0  # A class without rows is refused by the caller.
    density = ClassShares(smoothed / sums.repeat(lengths, axis=1))
    parameters = len(sizes) * (sum(lengths) - len(lengths))
    return DiscreteFit(density, float(np.einsum("kj,kj->", totals, density.logs)), parameters, sizes)


def _log_coefficients(x: Matrix) -> Floats:
    """Return the log of each row's multinomial coefficient."""
    if x.of_large_data:
        from noisefit.classify import kernels

        return kernels.log_coefficients(x)
    from scipy.special import gammaln

    table = x.table()
    return np.asarray(gammaln(table.sum(axis=0) + 1) - gammaln(table + 1).sum(axis=0))
