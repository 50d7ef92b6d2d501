"""The distribution of each row's response: all that prediction, checks and scoring ask of a model."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from noisefit.noise import Noise
from noisefit.numerics import Floats

_MOST_DOUBLINGS = 60  # counts end at 2^53


class RowDistribution(ABC):
    """One distribution for each row. Arguments and results have a value for each row."""

    @abstractmethod
    def log_prob(self, y: Floats) -> Floats:
        """Return the log density, or for a count the log probability."""

    @abstractmethod
    def log_cdf(self, y: Floats) -> Floats:
        """Return log P(Y <= y)."""

    @abstractmethod
    def log_sf(self, y: Floats) -> Floats:
        """Return log P(Y > y)."""

    @abstractmethod
    def quantile(self, p: Floats | float) -> Floats:
        """Return the least value whose distribution function reaches p."""

    @abstractmethod
    def mean(self) -> Floats:
        """Return the mean, which is NaN where it does not exist."""

    @abstractmethod
    def draw(self, rng: np.random.Generator) -> Floats:
        """Return one random value for each row."""


@dataclass(frozen=True)
class ShiftedNoise(RowDistribution):
    """The distribution of `location + scale * z`."""

    noise: Noise
    location: Floats
    scale: Floats | float

    def standardised(self, y: Floats) -> Floats:
        return (y - self.location) / self.scale

    def log_prob(self, y: Floats) -> Floats:
        return np.asarray(self.noise.log_density(self.standardised(y)) - np.log(self.scale))

    def log_cdf(self, y: Floats) -> Floats:
        return self.noise.log_cdf(self.standardised(y))

    def log_sf(self, y: Floats) -> Floats:
        return self.noise.log_sf(self.standardised(y))

    def quantile(self, p: Floats | float) -> Floats:
        z = self.noise.quantile(p) if isinstance(p, np.ndarray) else self.noise.remembered_quantile(p)
        return self.location + self.scale * z

    def mean(self) -> Floats:
        centre = self.noise.mean()
        return self.location + self.scale * (np.nan if centre is None else centre)

    def draw(self, rng: np.random.Generator) -> Floats:
        return self.location + self.scale * self.noise.draw(rng, len(self.location))


class CountDistribution(RowDistribution):
    """A distribution on the whole numbers from 0."""

    @abstractmethod
    def variance(self) -> Floats: ...

    @abstractmethod
    def tail(self, whole: Floats, side: int) -> Floats:
        """Return P(Y <= k) for side -1 and P(Y > k) for side 1, at whole numbers k from 0."""

    def log_cdf(self, y: Floats) -> Floats:
        return np.where(y < 0, -np.inf, self._log_tail(y, -1))

    def log_sf(self, y: Floats) -> Floats:
        return np.where(y < 0, 0.0, self._log_tail(y, 1))

    def _log_tail(self, y: Floats, side: int) -> Floats:
        whole = np.maximum(np.floor(y), 0.0)
        with np.errstate(all="ignore"):
            logs = np.log(self.tail(whole, side))
            # A tail that underflows is hardly more than its first term.
            underflow = np.isneginf(logs)
            return np.where(underflow, self.log_prob(whole + (side > 0)), logs) if underflow.any() else logs

    def quantile(self, p: Floats | float) -> Floats:
        from scipy.special import ndtri

        def reaches(whole: Floats) -> np.ndarray:
            # The slack keeps rounding from passing over a value whose distribution function is exactly p.
            return (whole >= 0) & (self.tail(np.maximum(whole, 0.0), -1) >= p * (1 - 1e-14))

        guess = np.maximum(np.rint(self.mean() + ndtri(p) * np.sqrt(self.variance())), 0.0)
        known = np.isfinite(guess)
        low, high = guess - 1, guess
        for doubling in range(_MOST_DOUBLINGS):
            too_high, too_low = reaches(low) & known, ~reaches(high) & known
            if not (too_high | too_low).any():
                break
            step = 2.0**doubling
            low, high = (
                np.select([too_high, too_low], [np.maximum(low - step, -1.0), high], low),
                np.select([too_high, too_low], [low, high + step], high),
            )
        for _ in range(_MOST_DOUBLINGS):
            if not (high - low > 1).any():
                break
            middle = np.floor((low + high) / 2)
            enough = reaches(middle)
            low, high = np.where(enough, low, middle), np.where(enough, middle, high)
        return np.asarray(high)
