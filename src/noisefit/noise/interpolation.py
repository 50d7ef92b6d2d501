"""Evaluate a costly smooth curve at many points through a table of few."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache

import numpy as np

from noisefit.numerics import Floats

PANELS_PER_UNIT = 8
TERMS = 8  # with the panel width, gives log tails to about 1e-11


@cache
def _chebyshev() -> tuple[Floats, Floats]:
    """Return a panel's nodes, and the matrix from values there to coefficients, highest first."""
    nodes = np.cos(np.pi * (np.arange(TERMS) + 0.5) / TERMS) / 2
    return nodes, np.linalg.inv(np.vander(nodes)).astype(np.float64)


def interpolated(curves: Callable[[Floats], Floats], points: Floats, width: float = 1.0) -> Floats:
    """Return `curves(points)`, points along the last axis, for curves smooth in asinh(x / width)."""
    if points.size < 2 * TERMS * PANELS_PER_UNIT:
        return curves(points)
    position = np.arcsinh(points / width) * PANELS_PER_UNIT
    panel = np.rint(position)
    first, last = panel.min(), panel.max()
    if not 1.5 * TERMS * (last - first + 1) < points.size:  # also when a point is not finite
        return curves(points)
    nodes, to_coefficients = _chebyshev()
    grid = width * np.sinh((np.arange(first, last + 1)[:, None] + nodes) / PANELS_PER_UNIT)
    values = curves(grid.ravel())
    if not np.isfinite(values).all():
        return curves(points)
    values = values.reshape(*values.shape[:-1], *grid.shape)
    level = values[..., :1]  # taken out, so that its rounding does not reach the other coefficients
    table = np.moveaxis((values - level) @ to_coefficients.T, -1, 0).copy()
    table[-1] += level[..., 0]
    index = (panel - first).astype(np.intp)
    position -= panel
    total: Floats = table[0].take(index, axis=-1, mode="clip")
    for coefficients in table[1:]:
        total *= position
        total += coefficients.take(index, axis=-1, mode="clip")
    return total
