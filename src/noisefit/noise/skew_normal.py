"""Azzalini's skew-normal noise: 2 phi(z) Phi(alpha z)."""

from __future__ import annotations

import math
from dataclasses import dataclass

from noisefit.noise.slanted import ALPHA, Slanted
from noisefit.noise.student_t import StudentT


@dataclass(frozen=True)
class SkewNormal(Slanted):
    """Skew-normal noise, or `noise="skew_normal"`: two light tails, one longer than the other.

    `x'coef` is a location and not the mean, which `predict` gives.

    Args:
        alpha: The slant. Above 0 it lengthens the right tail, and below 0 the left. None estimates it.
    """

    alpha: float | None = None

    label = "skew_normal"
    parameters = (ALPHA,)

    @property
    def symmetric(self) -> StudentT:
        return StudentT(math.inf)
