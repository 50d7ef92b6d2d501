"""Azzalini and Capitanio's skew-t noise: 2 t(z; df) T(alpha z sqrt((df + 1) / (df + z^2)); df + 1)."""

from __future__ import annotations

from dataclasses import dataclass

from noisefit.noise.slanted import ALPHA, Slanted
from noisefit.noise.student_t import DF, StudentT


@dataclass(frozen=True)
class SkewT(Slanted):
    """Heavy tails, one heavier than the other. Left out, `alpha` and `df` are estimated."""

    alpha: float | None = None
    df: float | None = None

    label = "skew_t"
    parameters = (ALPHA, DF)

    @property
    def symmetric(self) -> StudentT:
        return StudentT(self.stated("df"))
