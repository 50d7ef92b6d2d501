"""The mass on the short side of a skew-t noise, as an integral over the slant.

The slant a moves mass past z at the rate K(z^2 (1 + a^2)) / (pi (1 + a^2)), with
K(q) = (1 + eta q)^(-1 / (2 eta)), and at an infinite slant none is left. For eta = 0 this is Owen's integral.
"""

from __future__ import annotations

import math

import numpy as np

from noisefit.numerics import Floats, Ints
from noisefit.numerics.special import damped_log

# The trapezoid rule in t, for the variable exp(t - exp(-t)), is good to about 1e-11.
_STEP = 0.2
_GRID = np.arange(-3.4, 27.0, _STEP)
_NODES = np.exp(_GRID - np.exp(-_GRID))
_WEIGHTS = _STEP * _NODES * (1 + np.exp(-_GRID))
_NEGLIGIBLE = 1e-15  # of a sum that is of order 1
_CHUNK = 256  # points at a time, so that their nodes stay in the cache
_FARTHEST = 1e150  # its square does not overflow


def log_short_tail(distance: Floats, slant: float, eta: float) -> Floats:
    """Return the log probability of z < -distance, for a finite slant from 0 up and eta = 1 / df."""
    stretch = math.hypot(1.0, slant)
    delta = slant / stretch
    square = np.square(np.minimum(distance.ravel(), _FARTHEST / stretch) * stretch)
    bounded = square / (1 + eta * square)
    widths = 1 / (1 + bounded * delta + np.sqrt(bounded))  # over which the rate falls, in stretches

    def terms(rows: slice | Ints, count: int | None = None) -> Floats:
        beyond = widths[rows, None] * _NODES[:count]
        growth = beyond * (2 * delta + beyond)  # of 1 + a^2, as a share of its value at the slant
        rates: Floats = np.exp(damped_log(eta, bounded[rows, None] * growth) / -2) / (1 + growth)
        rates *= _WEIGHTS[:count]
        return rates

    sums = np.empty(len(square))
    for first in range(0, len(sums), _CHUNK):
        rows = slice(first, first + _CHUNK)
        # The terms die away most slowly at the nearest point or at the farthest.
        extremes = first + np.array([square[rows].argmin(), square[rows].argmax()])
        (needed,) = np.nonzero(~(terms(extremes) < _NEGLIGIBLE).all(axis=0))
        sums[rows] = terms(rows, needed[-1] + 2).sum(axis=1)
    logs = np.log(sums * widths) - math.log(math.pi * stretch) - damped_log(eta, square) / 2
    return np.where(np.isinf(distance), -np.inf, logs.reshape(distance.shape))
