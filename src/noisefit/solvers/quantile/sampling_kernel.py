"""The loop that draws the rows of a reduced problem. Import this lazily."""

from __future__ import annotations

import numpy as np

from noisefit.numerics import Floats, Ints
from noisefit.numerics.compiled import kernel
from noisefit.numerics.compiled.cache import callee

# Multiples of these spread evenly, also along any period of the rows: the golden ratio, and a stirring one.
_GOLDEN, _STIR = np.uint64(0x9E3779B97F4A7C15), np.uint64(0xBF58476D1CE4E5B9)
_HALF = np.uint64(32)
_DRAWS = 2.0**32


@kernel
def draw_rows(
    residuals: Floats,
    start: int,
    places: Ints,
    reaches: Floats,
    importances: Floats,
    tau: float,
    jitter: float,
    floor: float,
    steep: bool,
    salt: int,
    kept: Ints,
    values: Floats,
) -> int:
    """Turn residuals into signs, and write out the rows drawn: jittered residual, odds, draw times odds.

    Row i is at position `start + places[i]`, or `start + i` without places. `reaches` and `importances`
    hold a value for each row, or one for all. A row of infinite importance is always drawn.
    """
    count, most, nearness, commonness = 0, 1 / floor, 1 / reaches[0], 1 / importances[0]
    for row in range(len(residuals)):
        position = start + (places[row] if len(places) else row)
        if len(reaches) > 1:
            nearness = 1 / reaches[row]
        if len(importances) > 1:
            commonness = 1 / importances[row]
        residual = residuals[row]
        close = abs(residual) < 64 * jitter
        if close:
            residual += _noise(position) * jitter
        residuals[row] = tau - (residual < 0)
        odds = abs(residual) * nearness
        odds = min(odds * odds if steep else odds, most) * commonness
        priority = odds * np.int64((np.uint64(position + salt) * _GOLDEN) >> _HALF)
        if priority < _DRAWS:
            kept[count] = row
            values[count, 0] = residual + 0.0 if close else residual + _noise(position) * jitter
            values[count, 1], values[count, 2] = odds, priority / _DRAWS
            count += 1
    return count


@callee
def _noise(position: int) -> float:
    """Return a random number between -1/2 and 1/2 that depends on the position alone."""
    bits = np.uint64(position + 1) * _GOLDEN
    return float(np.int64((bits ^ (bits >> _HALF)) * _STIR)) * 2.0**-64
