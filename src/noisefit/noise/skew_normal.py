"""Azzalini's skew-normal noise: 2 phi(z) Phi(alpha z)."""

from __future__ import annotations

import math
from dataclasses import dataclass

from noisefit.noise.slanted import ALPHA, Slanted
from noisefit.noise.student_t import StudentT


@dataclass(frozen=True)
class SkewNormal(Slanted):
    """Light tails, the right one longer when `alpha` is positive. Left out, `alpha` is estimated."""

    alpha: float | None = None

    label = "skew_normal"
    parameters = (ALPHA,)

    @property
    def symmetric(self) -> StudentT:
        return StudentT(math.inf)
