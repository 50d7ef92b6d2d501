"""A positive response whose log is logistic."""

from __future__ import annotations

from dataclasses import dataclass

from noisefit.model.location_scale import LogLocationScale
from noisefit.noise import Logistic


@dataclass(frozen=True)
class LogLogistic(LogLocationScale):
    """The median is exp(location). From a scale of 1 on there is no mean."""

    label = "loglogistic"
    noise = Logistic()
