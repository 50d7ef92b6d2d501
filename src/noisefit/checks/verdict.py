"""What every check concludes, and the rule by which it does."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Literal, TypeAlias

Verdict: TypeAlias = Literal["ok", "minor", "fail", "skipped"]
Reason: TypeAlias = Literal[
    "exact", "few rows", "working", "tied", "no variable", "one term", "no order", "other rows"
]

# Six checks can fail, so together they raise a false alarm in at most 3% of fits.
CLEAR = 0.005
FEWEST = 8  # rows, beyond one per coefficient
PREFERENCE = 1.25  # how much more the fitted value must explain to be named in place of a variable


@dataclass(frozen=True)
class Judgement:
    verdict: Verdict
    p_value: float
    effect: float


@dataclass(frozen=True)
class Skipped(Judgement):
    reason: Reason

    @classmethod
    def because(cls, reason: Reason) -> Skipped:
        return cls("skipped", math.nan, math.nan, reason)


def verdict_of(p_value: float, material: bool) -> Verdict:
    return "ok" if not p_value < CLEAR else "fail" if material else "minor"


def among(p_value: float, tests: float) -> float:
    """The chance that the smallest of so many p-values is this small (Sidak)."""
    return -math.expm1(tests * math.log1p(-p_value)) if p_value < 1 else 1.0
