"""Draws that look random and depend on a whole number alone, such as a row's position."""

from __future__ import annotations

import numpy as np

from noisefit.numerics import Array, Floats


def mix_bits(keys: Array) -> Array:
    """SplitMix64's one-to-one scrambling of whole numbers into 64 bits."""
    bits = (keys.astype(np.uint64) + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    for shift, multiplier in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        bits = (bits ^ (bits >> np.uint64(shift))) * np.uint64(multiplier)
    return np.asarray(bits ^ (bits >> np.uint64(31)))


def uniform_hash(keys: Array) -> Floats:
    """A repeatable draw from (0, 1) for each whole number."""
    return np.asarray(((mix_bits(keys) >> np.uint64(12)).astype(float) + 0.5) * 2.0**-52)
