"""A positive response whose log is Gaussian."""

from __future__ import annotations

from dataclasses import dataclass

from noisefit.model.location_scale import LogLocationScale
from noisefit.noise import Gaussian


@dataclass(frozen=True)
class LogNormal(LogLocationScale):
    """The median is exp(location), and the mean exp(location + scale^2 / 2)."""

    label = "lognormal"
    noise = Gaussian()
    ratio = "ratio"
    quadratic = True
