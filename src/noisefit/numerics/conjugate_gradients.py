"""Preconditioned conjugate gradients, for several right-hand sides at once."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from noisefit.numerics import Floats

# An impatient search stops once a step leaves more than this share of the squared error.
_SLOW = 0.6


def column_products(left: Floats, right: Floats) -> Floats:
    """Return the inner product of each column of one matrix with the same column of the other."""
    return np.asarray(np.einsum("ij,ij->j", left, right))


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
    squared error of x in the matrix's own norm.
    """
    residuals, solved = targets.copy(), np.zeros(targets.shape)
    directions = precondition(residuals)
    errors = column_products(residuals, directions)
    for _ in range(steps):
        # A column that has converged is left alone: further steps would follow rounding.
        moving = errors > limits**2
        if not moving.any():
            return solved, bool(np.isfinite(errors).all())
        products = times(directions)
        lengths = _ratios(errors, column_products(directions, products), moving)
        solved += lengths * directions
        products *= lengths
        residuals -= products
        improved = precondition(residuals)
        previous, errors = errors, column_products(residuals, improved)
        shares = _ratios(errors, previous, moving)
        if not patient and np.median(shares[moving]) > _SLOW:
            break
        directions *= shares
        directions += improved
    return solved, False


def _ratios(above: Floats, below: Floats, wanted: np.ndarray) -> Floats:
    return np.asarray(np.divide(above, below, out=np.zeros(len(above)), where=wanted))
