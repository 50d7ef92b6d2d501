"""Preconditioned conjugate gradients, for a few right-hand sides at once."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from noisefit.numerics import Flags, Floats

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
        # With so few columns, products of whole matrices are several times faster than broadcasting.
        lengths = np.diag(_ratios(errors, (directions.T @ products).diagonal(), moving))
        solved += directions @ lengths
        residuals -= products @ lengths
        improved = precondition(residuals)
        previous, errors = errors, (residuals.T @ improved).diagonal()
        shares = _ratios(errors, previous, moving)
        if not patient and shares[moving].mean() > _SLOW:
            break
        directions = directions @ np.diag(shares)
        directions += improved
    return solved, False


def _ratios(above: Floats, below: Floats, wanted: Flags) -> Floats:
    return np.asarray(np.divide(above, below, out=np.zeros(len(above)), where=wanted))
