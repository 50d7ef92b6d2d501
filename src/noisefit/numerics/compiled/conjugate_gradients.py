"""Preconditioned conjugate gradients, for a few right-hand sides at once."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from noisefit.numerics import Flags, Floats
from noisefit.numerics.compiled.cache import kernel
from noisefit.numerics.compiled.plans import in_vectors
from noisefit.numerics.compiled.vectors import LANES, fetch, multiply_add, splat, store

# An impatient search stops once a step leaves more than this share of the squared error.
_SLOW = 0.6


def conjugate_gradients(
    times: Callable[[Floats], Floats],
    precondition: Callable[[Floats], Floats],
    targets: Floats,
    limits: Floats,
    steps: int,
    patient: bool,
) -> tuple[Floats, bool]:
    """Solve `times(x) = targets` for a semidefinite matrix. Return x, and whether it has converged.

    A column has converged when its residual r has `r @ precondition(r) <= limit ** 2`. That estimates the
    squared error of x in the matrix's own norm. Both functions get further columns of zeros, which fill
    whole vectors.
    """
    width, residuals = len(limits), in_vectors(targets)
    limits = np.pad(limits, (0, residuals.shape[1] - width))
    solved, directions = np.zeros(residuals.shape), in_vectors(precondition(residuals))
    errors = _column_products(residuals, directions)
    for _ in range(steps):
        # A column that has converged is left alone: further steps would follow rounding.
        moving = errors > limits**2
        if not moving.any():
            return solved[:, :width], bool(np.isfinite(errors).all())
        products = np.ascontiguousarray(times(directions))
        lengths = _ratios(errors, _column_products(directions, products), moving)
        _combine(solved, lengths, directions, solved)
        _combine(residuals, -lengths, products, residuals)
        improved = np.ascontiguousarray(precondition(residuals))
        previous, errors = errors, _column_products(residuals, improved)
        shares = _ratios(errors, previous, moving)
        if not patient and shares[moving].mean() > _SLOW:
            break
        _combine(directions, shares, directions, improved)
    return solved[:, :width], False


def _ratios(above: Floats, below: Floats, wanted: Flags) -> Floats:
    return np.asarray(np.divide(above, below, out=np.zeros(len(above)), where=wanted))


def _column_products(left: Floats, right: Floats) -> Floats:
    sums = np.empty(left.shape[1])
    _sum_products(left, right, sums)
    return sums


@kernel
def _sum_products(left: Floats, right: Floats, sums: Floats) -> None:
    for lane in range(0, len(sums), LANES):
        total = splat(0.0)
        for at in range(lane, left.size, len(sums)):
            total = multiply_add(fetch(left, at), fetch(right, at), total)
        store(sums, lane, total)


@kernel
def _combine(out: Floats, factors: Floats, scaled: Floats, added: Floats) -> None:
    """Set `out` to `factors * scaled + added`."""
    for lane in range(0, len(factors), LANES):
        factor = fetch(factors, lane)
        for at in range(lane, out.size, len(factors)):
            store(out, at, multiply_add(factor, fetch(scaled, at), fetch(added, at)))
