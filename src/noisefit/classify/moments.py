"""Each class's count, mean and scatter, merged so that neither offsets nor distant classes cost digits."""

from __future__ import annotations

from enum import Enum
from typing import NamedTuple

import numpy as np

from noisefit.classify.examples import Batch, Examples
from noisefit.numerics import Floats, Ints
from noisefit.numerics.matrix import Matrix

_SAFE_MAGNITUDE = 1e80  # within this factor of 1, squares of deviations neither overflow nor vanish


class Scatter(Enum):
    DIAGONAL = "diagonal"  # classes x columns; a missing value is left out of its column alone
    POOLED = "pooled"  # 1 x columns x columns
    SEPARATE = "separate"  # classes x columns x columns


class Moments(NamedTuple):
    """A mean is an anchor, which is one of the class's own values, plus a delta.

    So a column that is constant in a class has a scatter of exactly zero.
    """

    kind: Scatter
    sizes: Floats  # of the classes
    counts: Floats  # classes x columns, or classes x 1 where no value can be missing
    anchors: Floats
    deltas: Floats
    scatter: Floats  # about the means

    def finite(self) -> bool:
        return bool(np.isfinite(self.scatter).all())

    def squares(self) -> Floats:
        """The diagonal of each scatter."""
        return self.scatter if self.kind is Scatter.DIAGONAL else self.scatter.diagonal(0, 1, 2)

    def reduced(self, kind: Scatter) -> Moments:
        """Separate scatters as a simpler kind."""
        if kind is self.kind:
            return self
        scatter = self.squares() if kind is Scatter.DIAGONAL else self.scatter.sum(axis=0, keepdims=True)
        return self._replace(kind=kind, scatter=scatter)


def gather(examples: Examples, kind: Scatter) -> tuple[Moments, Floats | None]:
    """The moments of the columns times a unit, which is None unless their magnitudes call for one."""
    classes = len(examples.features.classes)

    def in_unit(unit: Floats | None) -> Moments:
        return examples.fold(
            lambda b: moments_of(b.x.standardised(None, unit), b.labels, b.counts, classes, kind),
            merge,
            Moments.finite,
        )

    found = in_unit(None)
    sizes = (np.abs(found.anchors) + np.abs(found.deltas)).max(axis=0) + np.sqrt(
        np.abs(found.squares()).max(axis=0)
    )
    if ((sizes < _SAFE_MAGNITUDE) & ((sizes > 1 / _SAFE_MAGNITUDE) | (sizes == 0))).all():
        return found, None
    largest = examples.fold(
        _largest, lambda left, right: np.maximum(left, right), cells_per_row=4 * len(sizes)
    )
    unit = np.ldexp(1.0, -np.frexp(largest)[1].clip(-1000, 1000))
    return in_unit(unit), unit


def _largest(batch: Batch) -> Floats:
    return np.asarray(np.fmax.reduce(np.abs(batch.x.table()), axis=1, initial=0.0))


def moments_of(x: Matrix, labels: Ints, weights: Floats | None, classes: int, kind: Scatter) -> Moments:
    if x.compiled:
        from noisefit.classify import moment_kernels

        sums = moment_kernels.anchored_sums(x, labels, weights, classes, kind.value)
    else:
        sums = _anchored_sums(x.table(), labels, weights, classes, kind)
    sizes, counts, anchors, totals, products = sums
    deltas = totals / np.where(counts > 0, counts, 1.0)
    return Moments(kind, sizes, counts, anchors, deltas, products - _outer(totals, deltas, kind))


def _anchored_sums(
    table: Floats, labels: Ints, weights: Floats | None, classes: int, kind: Scatter
) -> tuple[Floats, ...]:
    width = len(table)
    sizes = np.bincount(labels, weights, classes).astype(float)
    gaps = kind is Scatter.DIAGONAL and bool(np.isnan(table).any())
    counts = np.zeros((classes, width)) if gaps else sizes[:, None]
    anchors, totals = np.zeros((2, classes, width))
    shape = (width,) if kind is Scatter.DIAGONAL else (width, width)
    products = np.zeros((1 if kind is Scatter.POOLED else classes, *shape))
    for k in sizes.nonzero()[0].tolist():
        (rows,) = (labels == k).nonzero()
        cells, own = table.take(rows, axis=1), np.ones(len(rows)) if weights is None else weights[rows]
        if gaps:
            present = ~np.isnan(cells)
            counts[k] = present @ own
            anchors[k] = np.where(counts[k] > 0, cells[np.arange(width), present.argmax(axis=1)], 0.0)
            cells = np.where(present, cells, anchors[k, :, None])
        else:
            anchors[k] = cells[:, 0]
        cells -= anchors[k, :, None]
        totals[k] = cells @ own
        if kind is Scatter.DIAGONAL:
            products[k] = np.square(cells, out=cells) @ own
        else:
            products[k % len(products)] += (cells if weights is None else cells * own) @ cells.T
    return sizes, counts, anchors, totals, products


def merge(left: Moments, right: Moments) -> Moments:
    """Chan, Golub and LeVeque's update."""
    counts = left.counts + right.counts
    anchors = np.where(left.counts > 0, left.anchors, right.anchors)
    share = right.counts / np.where(counts > 0, counts, 1.0)
    gap = (right.anchors - anchors) + (right.deltas - left.deltas)
    scatter = left.scatter + right.scatter + _outer(gap * (left.counts * share), gap, left.kind)
    return Moments(left.kind, left.sizes + right.sizes, counts, anchors, left.deltas + share * gap, scatter)


def _outer(left: Floats, right: Floats, kind: Scatter) -> Floats:
    if kind is Scatter.DIAGONAL:
        return left * right
    return (left.T @ right)[None] if kind is Scatter.POOLED else left[:, :, None] * right[:, None, :]
