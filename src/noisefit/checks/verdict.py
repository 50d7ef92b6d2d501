"""What every check concludes, and the rule by which it does."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal, NamedTuple, TypeAlias

from noisefit.checks.advice import NO_ADVICE, Advice
from noisefit.checks.ties import ResponseValues
from noisefit.checks.wording import HARMLESS
from noisefit.formula.syntax import Node
from noisefit.inference.fitted import Fitted

Verdict: TypeAlias = Literal["ok", "minor", "unclear", "fail", "skipped"]

# Up to ten tests can fail, so together they raise a false alarm in at most 5% of fits.
CLEAR = 0.005
SUGGESTIVE = 0.05  # a p-value above this is no sign of a fault
FEWEST = 8  # rows, beyond one per coefficient
PREFERENCE = 1.25  # how much more the fitted value must explain to be named in place of a variable
MATERIAL_VARIANCE = 1.21  # a variance that is so many times too small leaves errors a tenth too small


class Case(NamedTuple):
    """What the words of a finding may draw on, beside its own figures."""

    fitted: Fitted
    training: bool
    response: ResponseValues
    judgements: Mapping[str, Judgement]
    rivals: tuple[str, ...]  # the noises that a comparison has tried already

    def remedy(self, *causes: str) -> Advice | None:
        """Return the advice of the first of these findings that fails. A symptom has its cause's remedy."""
        for name in causes:
            if name in self.judgements and self.judgements[name].verdict == "fail":
                return self.judgements[name].describe(self)[1]
        return None


@dataclass(frozen=True)
class Judgement(ABC):
    """The outcome of one check. It holds no rows, so it can be pickled."""

    verdict: Verdict
    p_value: float
    effect: float

    @abstractmethod
    def describe(self, case: Case) -> tuple[str, Advice]:
        """Return what was found, and what to try about it."""

    @property
    def distorts_others(self) -> bool:
        """Whether this fault shows in the other checks too, so that it is the first to repair."""
        return False

    @property
    def doubt(self) -> str:
        """Why the verdict is unclear, if it is."""
        return "That would matter, but the rows are too few to be sure."

    def _with_allowance(self, message: str, case: Case) -> str:
        """Return the message of a fault in the spread that the fit's standard errors allow for."""
        return (
            f"{message} The {case.fitted.covariance} errors allow for that, but prediction intervals do not."
        )

    def _unless_harmless(self, message: str, advice: Advice) -> tuple[str, Advice]:
        return (f"{message} {HARMLESS}", NO_ADVICE) if self.verdict == "minor" else (message, advice)


@dataclass(frozen=True)
class Skipped(Judgement):
    reason: str

    @classmethod
    def because(cls, reason: str) -> Skipped:
        return cls("skipped", math.nan, math.nan, reason)

    def describe(self, case: Case) -> tuple[str, Advice]:
        return self.reason, NO_ADVICE


EXACT_FIT = Skipped.because("The fit passes through every row, so there is no noise to judge.")
FEW_ROWS = Skipped.because("Too few rows to judge.")
ONE_QUANTILE = Skipped.because("This noise estimates one quantile and makes no claim here.")
TWO_OUTCOMES = Skipped.because("The probability of a yes-or-no outcome settles this: see calibration.")
NO_VARIABLE = Skipped.because("The model has no variable along which this could show.")
OTHER_ROWS = Skipped.because("This concerns the training rows.")


def verdict_of(p_value: float, material: bool) -> Verdict:
    """Return the verdict on the evidence for an effect, and on whether it is large enough to matter."""
    if p_value < CLEAR:
        return "fail" if material else "minor"
    return "unclear" if material and p_value < SUGGESTIVE else "ok"


def claim(strength: float, variable: Node | None) -> float:
    """Return the claim of a variable, or for None of the fitted value, to be named for an effect."""
    return strength / PREFERENCE if variable is None else strength


def sidak_adjust(p_value: float, tests: float) -> float:
    """Return the chance that the smallest of so many p-values is this small."""
    return -math.expm1(tests * math.log1p(-p_value)) if p_value < 1 else 1.0
