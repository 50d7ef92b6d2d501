"""Least squares for many groups at once, where float64 is sure to be enough."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from noisefit.design.blocks import Block, Design
from noisefit.numerics import Flags, Floats, Ints
from noisefit.numerics.threads import add
from noisefit.solvers.least_squares.normal_equations import (
    CLEAR_SHARE,
    COLUMN_ROUNDING,
    column_rounding,
    relative_noise,
)

MAX_CELLS = 1 << 23  # of all the groups' Gram matrices together
_BLOCK_CELLS = 1 << 19
# The losses accepted, in rounding errors. They leave 11 digits.
_MAX_INFLATION, _MAX_RESIDUAL_LOSS = 1e3, 1e5


class GroupSolutions(NamedTuple):
    """A row for each group. Only the `sure` ones mean anything: the rest need the ordinary solver."""

    sure: Flags
    coef: Floats
    se: Floats
    nobs: Floats
    scale: Floats


def solve_groups(
    design: Design, numbers: Callable[[Block], Ints], groups: int, rounding: Floats | None
) -> GroupSolutions:
    """Solve in two passes: for each group's means, and for its Gram matrix about them."""
    width, has_intercept = len(design.layout.names) + 1, design.layout.has_intercept
    block_rows = max(_BLOCK_CELLS // width, 4 * groups)

    def sums(block: Block) -> tuple[Floats, Floats]:
        codes, columns = numbers(block), block.x.with_column(block.y)
        nobs = np.bincount(codes, block.counts, groups).astype(float)
        return nobs, columns.with_column(None).group_sums(codes, groups, block.multipliers())

    def grams(block: Block) -> Floats:
        codes = numbers(block)
        table = block.x.with_column(block.y).table()
        if has_intercept:
            for column, mean in zip(table[1:], means[1:], strict=True):
                column -= mean.take(codes)
        return block.x.like(table.T).group_grams(codes, groups, block.multipliers())

    nobs, totals = design.fold(sums, add, block_rows=block_rows)
    with np.errstate(all="ignore"):
        total_weight = totals[:, -1]
        means = np.zeros((width, groups))  # Without an intercept, no column may be centred.
        if has_intercept:
            means[1:] = totals[:, 1:-1].T / total_weight
        gram = design.fold(grams, add, block_rows=block_rows).transpose(1, 2, 0).copy()
        norms = np.sqrt(gram.diagonal().T)
        gram /= norms * norms[:, None]
        positive = _sweep(gram)
        inverse, slopes, residual = -gram[:-1, :-1], gram[:-1, -1], gram[-1, -1]
        inflation = inverse.diagonal().T
        coef, variances = slopes * (norms[-1] / norms[:-1]), inflation.copy()
        if has_intercept:
            origin = -means[:-1] / norms[:-1] * norms[0]
            origin[0] = 1.0
            coef[0] += means[-1] - (coef * means[:-1]).sum(axis=0)
            variances[0] = np.einsum("ig,ijg,jg->g", origin, inverse, origin)
        freedom = nobs - (width - 1)
        se = np.sqrt(variances * residual / freedom) * (norms[-1] / norms[:-1])

        # What is left of a column about its mean must be more than the rounding of the values.
        given = np.append(column_rounding(width - 1, rounding), COLUMN_ROUNDING)
        noise = relative_noise(means / norms * np.sqrt(total_weight), given[:, None])
        sure = (
            positive
            & (freedom > 0)
            & ((norms > 1e-100) & (norms < 1e100)).all(axis=0)
            & (inflation < _MAX_INFLATION).all(axis=0)
            & (1 + (slopes**2).sum(axis=0) < _MAX_RESIDUAL_LOSS * residual)
            & ((inflation * noise[:-1] ** 2).sum(axis=0) + noise[-1] ** 2 < CLEAR_SHARE * residual)
        )
        return GroupSolutions(sure, coef.T, se.T, nobs, norms[-1] * np.sqrt(residual / nobs))


def _sweep(grams: Floats) -> Flags:
    """Sweep all columns but the last, in place, groups being the last axis. Returns where no pivot failed.

    That leaves minus the inverse, beside it the slopes, and in the corner the residual sum of squares.
    """
    positive = np.ones(grams.shape[2], bool)
    for k in range(len(grams) - 1):
        row = grams[k].copy()
        positive &= row[k] > 0
        shares = row / row[k]
        grams -= shares[:, None] * row
        grams[k] = grams[:, k] = shares
        grams[k, k] = -1 / row[k]
    return positive
