"""Azzalini and Capitanio's skew-t noise: 2 t(z; df) T(alpha z sqrt((df + 1) / (df + z^2)); df + 1)."""

from __future__ import annotations

from dataclasses import dataclass

from noisefit.noise.slanted import ALPHA, Slanted
from noisefit.noise.student_t import DF, StudentT


@dataclass(frozen=True)
class SkewT(Slanted):
    """Skew-t noise, or `noise="skew_t"`: two heavy tails, one longer than the other.

    `x'coef` is a location and not the mean, which `predict` gives.

    Args:
        alpha: The slant. Above 0 it lengthens the right tail, and below 0 the left. None estimates it.
        df: The degrees of freedom, above 0. At inf the noise is skew-normal. None estimates them.
    """

    alpha: float | None = None
    df: float | None = None

    label = "skew_t"
    parameters = (ALPHA, DF)

    @property
    def symmetric(self) -> StudentT:
        return StudentT(self.stated("df"))
