"""The families that are not noise added to the response, and the reading of `noise=`."""

from __future__ import annotations

from collections.abc import Mapping

from noisefit.errors import NoisefitError, unknown
from noisefit.model.families.binomial import Binomial
from noisefit.model.families.gamma import Gamma
from noisefit.model.families.loglogistic import LogLogistic
from noisefit.model.families.lognormal import LogNormal
from noisefit.model.families.negative_binomial import NegativeBinomial
from noisefit.model.families.poisson import Poisson
from noisefit.model.families.weibull import Weibull
from noisefit.model.family import Family
from noisefit.model.location_scale import Additive
from noisefit.noise import NOISES, Gaussian, parse_noise
from noisefit.noise.parse import split_call
from noisefit.noise.scipy_stats import PREFIX

FAMILIES: Mapping[str, type[Family]] = {
    kind.label: kind for kind in (Binomial, Poisson, NegativeBinomial, Gamma, LogNormal, Weibull, LogLogistic)
}
GAUSSIAN = Additive(Gaussian())


def parse_family(value: object) -> Family:
    """Return the family that `noise=value` means. Text is matched, never evaluated."""
    if isinstance(value, Family):
        return value
    if isinstance(value, str):
        if value == GAUSSIAN.name:
            return GAUSSIAN
        name, inside = split_call(value)
        if name in FAMILIES:
            return FAMILIES[name].from_arguments(value, inside)
        if name not in NOISES and not name.startswith(PREFIX):
            raise NoisefitError(unknown("noise", name, [*NOISES, *FAMILIES], all_listed=True))
    return Additive(parse_noise(value))
