"""The likelihood with one grouping, whose levels are independent, and its exact derivatives.

Arrays have the levels on their last axis, so that NumPy works through many small matrices at once.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import reduce

import numpy as np

from noisefit.design.blocks import Block, Design
from noisefit.numerics import Floats
from noisefit.numerics.threads import add
from noisefit.solvers.dependent.gls import Whitened
from noisefit.solvers.dependent.random_effects.columns import DENSE_CELLS, GroupedColumns
from noisefit.solvers.dependent.random_effects.parameters import VarianceParameters
from noisefit.solvers.dependent.random_effects.sums import GroupSums

_LOST_PIVOT = 1e-13  # as a share of its diagonal cell; what is left of such a column is rounding
_CHUNK_CELLS = 1 << 17  # of the largest temporary array, which then stays in the cache
_FEWEST_LEVELS = 256  # in a chunk, below which products of wide matrices are slow


def eliminate(matrices: Floats) -> Floats:
    """Turn each [A B] into [R, R'^-1 B] in place, where A = R'R. Rows of R beyond its rank are zero."""
    width = len(matrices)
    floors = _LOST_PIVOT * matrices.diagonal().T
    for at, row in enumerate(matrices):
        row /= np.sqrt(np.where(row[at] > floors[at], row[at], np.inf))
        if at + 1 < width:
            matrices[at + 1 :] -= row[at + 1 : width, None] * row
            matrices[at + 1 :, at] = 0.0
    return matrices


class OneGrouping:
    """Each level's rows, reduced to as many as it has effects, and the Gram matrix of what is left."""

    def __init__(self, sums: GroupSums) -> None:
        blocks, products = sums.couplings[0].blocks, sums.products[0]
        levels, self.width, columns = products.shape
        size = max(_CHUNK_CELLS // (self.width**3 * columns), _FEWEST_LEVELS)
        self.chunks = []
        self.within = sums.gram.copy()
        for start in range(0, levels, size):
            chunk = np.concatenate((blocks[start : start + size], products[start : start + size]), axis=2)
            self.chunks.append(eliminate(chunk.transpose(1, 2, 0).copy()))
            self.within -= _gram(self.chunks[-1][:, self.width :])

    def sum_within_again(
        self, design: Design, columns: GroupedColumns, response: Callable[[Block], Floats]
    ) -> None:
        """Replace `within`, a difference that may have cancelled, by a sum over the rows themselves."""
        reduced = np.concatenate(self.chunks, axis=2)
        slopes = reduced[:, self.width :]
        for at in reversed(range(self.width)):
            slopes[at] /= np.where(reduced[at, at] > 0, reduced[at, at], np.inf)
            slopes[:at] -= reduced[:at, at, None] * slopes[at]

        def summarise(block: Block) -> Floats:
            explained = np.einsum("ar,acr->cr", columns.values(block), slopes[:, :, columns.codes(block)])
            left = block.x.with_column(response(block)).table() - explained
            return np.asarray(block.times_multipliers(left) @ left.T)

        self.within = design.fold(summarise, add, block_rows=DENSE_CELLS // slopes[..., 0].size)

    def whiten(self, parameters: VarianceParameters, theta: Floats) -> Whitened:
        """Return the whitened Gram matrix and the log-determinant, with all their derivatives."""
        # Along the terms' own axes a huge variance and a tiny one stay in different cells, and none cancels.
        axes, (factor, factor_slopes) = parameters.axes[0], parameters.along_axes(theta, 0)
        moments = (self._moments(chunk, axes, factor) for chunk in self.chunks)
        between, log_det, w, ww, uu, uwu = reduce(add, moments)
        count, width, columns = len(theta), self.width, len(between)
        cells = width * width

        # V is linear in the effects' covariance, so the chain rule goes through that.
        halves = factor_slopes @ factor.T
        slopes = (halves + halves.transpose(0, 2, 1)).reshape(count, cells)
        halves = factor_slopes[:, None] @ factor_slopes.transpose(0, 2, 1)
        curvatures = (halves + halves.transpose(0, 1, 3, 2)).reshape(count * count, cells)
        curvatures[:: count + 1] += np.tanh(theta)[:, None] * slopes
        pairs = (slopes[:, None, :, None] * slopes[:, None]).reshape(count * count, cells * cells)

        uu = uu.reshape(width, columns, width, columns).transpose(0, 2, 1, 3).reshape(cells, -1)
        uwu = uwu.reshape(width, width, width, columns, width, columns).transpose(2, 0, 1, 4, 3, 5)
        ww = ww.reshape(width, width, width, width).transpose(0, 2, 1, 3)
        second = (pairs @ uwu.reshape(cells * cells, -1)).reshape(count, count, columns, columns)
        return Whitened(
            self.within + between,
            log_det,
            -(slopes @ uu).reshape(count, columns, columns),
            slopes @ w,
            second + second.transpose(1, 0, 2, 3) - (curvatures @ uu).reshape(second.shape),
            (curvatures @ w - pairs @ ww.ravel()).reshape(count, count),
        )

    def _moments(
        self, chunk: Floats, axes: Floats, factor: Floats
    ) -> tuple[Floats, float, Floats, Floats, Floats, Floats]:
        """Return sums over some levels: the Gram matrix, log|V|, and W, WW, UU and UWU for every index.

        W is Z' V^-1 Z, and U is Z' V^-1 [X y].
        """
        width, levels = self.width, chunk.shape[2]
        z = axes.T @ chunk[:, :width]
        spread = factor.T @ z
        covariance = np.einsum("acg,bcg->abg", spread, spread)
        covariance.reshape(-1, levels)[:: width + 1] += 1.0
        solved = eliminate(np.concatenate((covariance, z, chunk[:, width:]), axis=1))
        log_det = 2 * float(np.log(solved.diagonal()).sum())
        z, rows = solved[:, width : 2 * width], solved[:, 2 * width :]
        w = np.einsum("cag,cbg->abg", z, z).reshape(-1, levels)
        u = np.einsum("cag,cbg->abg", z, rows).reshape(-1, levels)
        return (
            _gram(rows),
            log_det,
            w.sum(axis=1),
            w @ w.T,
            u @ u.T,
            (w[:, None] * u).reshape(-1, levels) @ u.T,
        )


def _gram(rows: Floats) -> Floats:
    return np.asarray((rows @ rows.transpose(0, 2, 1)).sum(axis=0))
