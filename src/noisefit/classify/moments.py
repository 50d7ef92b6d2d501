"""Each class's count, mean and scatter, merged so that neither offsets nor distant classes cost digits."""

from __future__ import annotations

from enum import Enum
from typing import NamedTuple

import numpy as np

from noisefit.classify.features import Features, labels_of
from noisefit.design.blocks import Block, Design
from noisefit.numerics import Floats, Ints
from noisefit.numerics.matrix import Matrix

_SAFE_MAGNITUDE = 1e80  # Within this factor of 1, squares of deviations neither overflow nor vanish.
_MOST_EXPONENT = 1000  # A unit and its reciprocal must both be normal floats.


class Scatter(Enum):
    DIAGONAL = "diagonal"  # classes x columns; a missing value is left out of its column alone
    POOLED = "pooled"  # 1 x columns x columns
    SEPARATE = "separate"  # classes x columns x columns


class Moments(NamedTuple):
    """The classes' sizes, means and scatters.

    A mean is an anchor, which is one of the class's own values, plus a delta. So a column that is constant
    in a class has a scatter of exactly zero.
    """

    kind: Scatter
    sizes: Floats  # of the classes
    counts: Floats  # classes x columns, or classes x 1 where no value can be missing
    anchors: Floats
    deltas: Floats
    scatter: Floats  # about the means
    unit: Floats | None = None  # The moments are those of the columns times this.

    def finite(self) -> bool:
        return bool(np.isfinite(self.scatter).all())

    def squares(self) -> Floats:
        """Return the diagonal of each scatter."""
        return self.scatter if self.kind is Scatter.DIAGONAL else self.scatter.diagonal(0, 1, 2)

    def reduced(self, kind: Scatter) -> Moments:
        """Return separate scatters as a simpler kind."""
        if kind is self.kind:
            return self
        scatter = self.squares() if kind is Scatter.DIAGONAL else self.scatter.sum(axis=0, keepdims=True)
        return self._replace(kind=kind, scatter=scatter)


def class_moments(design: Design, features: Features, kind: Scatter) -> Moments:
    """Return the moments of the numeric columns, in a unit of their own if their magnitudes call for one."""
    classes = len(features.classes)

    def in_unit(unit: Floats | None) -> Moments:
        def summarise(block: Block) -> Moments:
            x = features.numeric(block).standardised(None, unit)
            return _moments_of(x, labels_of(block), block.counts, classes, kind)

        return design.fold(summarise, _merge, finite=Moments.finite, block_rows=features.block_rows())

    def largest_values(block: Block) -> Floats:
        return np.asarray(np.fmax.reduce(np.abs(features.numeric(block).table()), axis=1, initial=0.0))

    moments = in_unit(None)
    centres = (np.abs(moments.anchors) + np.abs(moments.deltas)).max(axis=0)
    magnitudes = centres + np.sqrt(np.abs(moments.squares()).max(axis=0))
    if ((magnitudes < _SAFE_MAGNITUDE) & ((magnitudes > 1 / _SAFE_MAGNITUDE) | (magnitudes == 0))).all():
        return moments
    largest = design.fold(
        largest_values, lambda a, b: np.maximum(a, b), block_rows=features.block_rows(4 * len(magnitudes))
    )
    unit = np.ldexp(1.0, -np.frexp(largest)[1].clip(-_MOST_EXPONENT, _MOST_EXPONENT))
    return in_unit(unit)._replace(unit=unit)


def _moments_of(x: Matrix, labels: Ints, weights: Floats | None, classes: int, kind: Scatter) -> Moments:
    if x.of_large_data:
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
    """Return sizes, counts, anchors, and the sums and products of the deviations from the anchors."""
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
            weighted = cells if weights is None else cells * own
            products[0 if kind is Scatter.POOLED else k] += weighted @ cells.T
    return sizes, counts, anchors, totals, products


def _merge(left: Moments, right: Moments) -> Moments:
    """Return the moments of both sets of rows, by Chan, Golub and LeVeque's update."""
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
