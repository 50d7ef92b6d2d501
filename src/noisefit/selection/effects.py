"""How the effects on the mean response differ between least squares and the winner."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from noisefit.design.dataset import Dataset
from noisefit.errors import NoisefitError
from noisefit.inference.effects import average_effects
from noisefit.inference.fitted import Fitted
from noisefit.inference.prediction import Predictor
from noisefit.inference.tails import LEVEL
from noisefit.model.links import IDENTITY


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


def effect_changes(before: Fitted, after: Fitted, dataset: Dataset) -> list[EffectChange]:
    """Return a change for each effect that both fits have: their coefficients, if those are such effects."""
    family, solution = after.solution.family, after.solution
    if family.link is IDENTITY and (family.location_is_mean or solution.scale.constant is not None):
        old, new = _coefficients(before), _coefficients(after)
        if not family.location_is_mean and after.model.layout.has_intercept:
            del new[after.terms[0]]  # Under a skew noise the intercept is not that of the mean.
    else:
        try:
            old, new = _average_effects(before, dataset), _average_effects(after, dataset)
        except NoisefitError:  # There are too many effects, and the ranking stands without them.
            return []
    return [EffectChange(term, old[term], new[term]) for term in old if term in new]


def _coefficients(fitted: Fitted) -> dict[str, Effect]:
    table = fitted.coefficients(LEVEL, {})
    return _by_label(table.term, table._asdict())


def _average_effects(fitted: Fitted, dataset: Dataset) -> dict[str, Effect]:
    columns = average_effects(fitted, dataset, Predictor(fitted.solution, fitted.tally.nobs))
    pairs = zip(columns["variable"], columns["contrast"], strict=True)
    return _by_label(
        [name if contrast == "slope" else f"{name}: {contrast}" for name, contrast in pairs], columns
    )


def _by_label(labels: Sequence[str], columns: Mapping[str, Any]) -> dict[str, Effect]:
    rows = np.column_stack([columns[name] for name in Effect._fields]).tolist()
    return {label: Effect(*row) for label, row in zip(labels, rows, strict=True)}


def largest_first(changes: Sequence[EffectChange]) -> list[EffectChange]:
    """Return the changes whose shift is known, by its size."""
    return sorted((each for each in changes if np.isfinite(each.shift)), key=lambda each: -abs(each.shift))
