"""How the effects on the mean response differ between least squares and the winner."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from noisefit.design.dataset import Prepared
from noisefit.inference.fitted import Fitted
from noisefit.inference.tails import LEVEL


class Effect(NamedTuple):
    """An effect on the mean response, with its 95% interval."""

    estimate: float
    se: float
    lower: float
    upper: float


class EffectChange(NamedTuple):
    """One effect under least squares and under the winner."""

    term: str
    before: Effect
    after: Effect

    def in_errors(self, value: float) -> float:
        """Return how many of least squares' standard errors a value lies above its estimate."""
        return (value - self.before.estimate) / self.before.se if self.before.se else np.nan

    @property
    def shift(self) -> float:
        """How far the estimate moves, in least squares' standard errors."""
        return self.in_errors(self.after.estimate)


def effect_changes(baseline: Prepared, before: Fitted, winner: Prepared, after: Fitted) -> list[EffectChange]:
    """Return a change for each effect that both fits have."""
    if after.solution.family.link.name != "identity":
        return []
    old, new = _coefficients(before), _coefficients(after)
    return [EffectChange(term, old[term], new[term]) for term in old if term in new]


def _coefficients(fitted: Fitted) -> dict[str, Effect]:
    table = fitted.coefficients(LEVEL, {})
    rows = np.column_stack([table.estimate, table.se, table.lower, table.upper]).tolist()
    return {term: Effect(*row) for term, row in zip(table.term, rows, strict=True)}


def largest_first(changes: Sequence[EffectChange]) -> list[EffectChange]:
    """Return the changes whose shift is known, by its size."""
    return sorted((each for each in changes if np.isfinite(each.shift)), key=lambda each: -abs(each.shift))
