"""Yes-or-no responses, and successes among trials."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from noisefit.design.support import Support
from noisefit.errors import NoisefitError, unknown
from noisefit.model.distribution import CountDistribution
from noisefit.model.family import LOCATION, CountFamily, Predictors
from noisefit.model.links import LOGIT, PROBIT, Link
from noisefit.noise import Formulas, Gaussian, Logistic
from noisefit.noise.derivatives import Derivatives, Z
from noisefit.numerics import Floats
from noisefit.numerics.special import log_factorial

_LINKS = {"logit": LOGIT, "probit": PROBIT}
_LATENT = {"logit": Logistic(), "probit": Gaussian()}  # a success is this noise falling below the location


@dataclass(frozen=True, repr=False)
class Binomial(CountFamily):
    """Each trial succeeds with the probability that the link gives."""

    link: Link = LOGIT

    label = "binomial"
    support = Support.BINARY
    ratio = "odds ratio"

    @classmethod
    def from_arguments(cls, text: str, inside: str) -> Self:
        name = re.sub(r"^\s*link\s*=", "", inside).strip(" '\"") or LOGIT.name
        if name not in _LINKS:
            raise NoisefitError(unknown("link", name, _LINKS))
        return cls(_LINKS[name])

    @property
    def meaning(self) -> str:  # type: ignore[override]
        return "the log odds" if self.link.name == LOGIT.name else "the probit"

    def spec(self) -> str:
        return self.label if self.link.name == LOGIT.name else f"{self.label}(link={self.link.name})"

    __str__ = __repr__ = spec

    def formulas(self) -> Formulas:
        return Formulas(
            "choose(t, y) * mu^y * (1 - mu)^(t - y)",
            "-y * log(mu) - (t - y) * log(1 - mu)",
            "-log(choose(t, y))",
            "the log loss",
            "A row costs little where its outcome was given a high probability, and without limit where it "
            "was all but ruled out.",
            "t is the number of trials, which is 1 for a yes-or-no response.",
        )

    def distribution(self, predictors: Predictors) -> CountDistribution:
        return Successes(self, predictors.location, predictors.trials)

    def derivatives(self, y: Floats, predictors: Predictors, free: Sequence[str] = ()) -> Derivatives:
        latent, (location, _, trials) = _LATENT[self.link.name], predictors
        if trials is None:  # the latent noise is symmetric, so one tail serves both outcomes
            sign = 2 * y - 1
            tail = latent.tail_derivatives(sign * location, -1)
            value, slope, bend = tail.value, sign * tail.first[Z], tail.second[Z, Z]
        else:
            yes, no, failures = *(latent.tail_derivatives(location, side) for side in (-1, 1)), trials - y
            ways = log_factorial(trials) - log_factorial(y) - log_factorial(failures)
            value = ways + y * yes.value + failures * no.value
            slope = y * yes.first[Z] + failures * no.first[Z]
            bend = y * yes.second[Z, Z] + failures * no.second[Z, Z]
        return Derivatives(value, {LOCATION: slope}, {(LOCATION, LOCATION): bend})

    def empirical_location(self, y: Floats, trials: Floats | None) -> Floats:
        return _LATENT[self.link.name].quantile((y + 0.5) / (2.0 if trials is None else trials + 1))


@dataclass(frozen=True)
class Successes(CountDistribution):
    family: Binomial
    location: Floats
    trials: Floats | None

    @property
    def _trials(self) -> Floats | float:
        return 1.0 if self.trials is None else self.trials

    def log_prob(self, y: Floats) -> Floats:
        logs = self.family.derivatives(y, Predictors(self.location, trials=self.trials)).value
        return np.where(y > self._trials, -np.inf, logs)

    def tail(self, whole: Floats, side: int) -> Floats:
        from scipy.special import betainc

        chance, left = self.family.link.inverse(side * self.location), self._trials - whole
        if self.trials is not None:
            chance = betainc(whole + 1, left, chance) if side > 0 else betainc(left, whole + 1, chance)
        return np.where(left > 0, chance, float(side < 0))

    def mean(self) -> Floats:
        return self._trials * self.family.link.inverse(self.location)

    def variance(self) -> Floats:
        return self.mean() * self.family.link.inverse(-self.location)

    def draw(self, rng: np.random.Generator) -> Floats:
        return rng.binomial(np.int64(self._trials), self.family.link.inverse(self.location)).astype(float)
