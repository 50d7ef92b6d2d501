"""The noise of a gamma response on the log scale. Unlike other noises, it changes with the row's scale."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from noisefit.noise.base import Noise, floats
from noisefit.numerics import Floats
from noisefit.numerics.special import LOG_ROOT_TWO_PI, stirling_remainder

_SMALLEST_TAIL = 1e-290  # below this, the incomplete gamma function is about to underflow


@dataclass(frozen=True, eq=False)
class LogGamma(Noise):
    """The distribution of log(y / mean) / scale, where y is gamma with the shape 1 / scale^2."""

    scale: Floats | float

    @property
    def _shape(self) -> Floats | float:
        return self.scale**-2.0

    def widest(self) -> Noise:
        return LogGamma(float(np.max(self.scale, initial=1e-3)))

    def corner(self) -> float | None:
        return None

    def log_density(self, z: Floats) -> Floats:
        log_ratio = self.scale * z
        misfit = self._shape * (np.expm1(log_ratio) - log_ratio)
        return floats(-LOG_ROOT_TWO_PI - stirling_remainder(self._shape)[0] - misfit)

    def _log_tail(self, z: Floats, side: int) -> Floats:
        from scipy.special import gammainc, gammaincc

        with np.errstate(all="ignore"):
            x = self._shape * np.exp(self.scale * z)
            tail = (gammaincc if side > 0 else gammainc)(self._shape, x)
            far = (tail < _SMALLEST_TAIL) & np.isfinite(z)
            if not far.any():
                return floats(np.log(tail))
            # So far out, the tail is the density over the rate at which that falls.
            rate = self.scale * np.abs(x - self._shape)
            return np.where(far, self.log_density(z) - np.log(rate), np.log(tail))

    def quantile(self, p: Floats) -> Floats:
        from scipy.special import gammaincinv

        return floats(np.log(gammaincinv(self._shape, p) / self._shape) / self.scale)

    def draw(self, rng: np.random.Generator, size: int | tuple[int, ...]) -> Floats:
        return floats(np.log(rng.gamma(self._shape, size=size) / self._shape) / self.scale)

    def exponential_moment(self, s: Floats) -> Floats:
        from scipy.special import poch

        power = s / self.scale
        return np.where(power > -self._shape, poch(self._shape, power) / self._shape**power, np.inf)
