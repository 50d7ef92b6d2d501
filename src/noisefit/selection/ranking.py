"""A comparison as records, which hold no rows."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from noisefit.checks.coverage import Cell
from noisefit.design.spec import Spec
from noisefit.inference.criteria import criterion_value
from noisefit.inference.fitted import Fitted
from noisefit.inference.tails import LEVEL
from noisefit.numerics import Floats
from noisefit.selection.effects import EffectChange

ANY_NOISE = "any"  # stands for the noise in a failure that is not due to it


class Entry(NamedTuple):
    """A fit in the ranking."""

    fitted: Fitted
    loglik: float  # comparable between entries: with a response's Jacobian, and integrated over its rounding
    cells: Sequence[Cell] = ()

    def score(self, criterion: str) -> float:
        """Return the value of an information criterion. Lower is better."""
        fitted = self.fitted
        return criterion_value(criterion, self.loglik, fitted.solution.parameter_count, fitted.tally.nobs)

    def coverage(self, level: float) -> float:
        """Return the share of all rows inside their interval, or NaN if that is not known."""
        overall = (cell.inside for cell in self.cells if cell.by == "all" and cell.level == level)
        return next(overall, math.nan)

    @property
    def worst_group(self) -> Cell | None:
        """The group whose 95% interval is most clearly off."""
        groups = (cell for cell in self.cells if cell.by != "all" and cell.level == LEVEL)
        return min(groups, key=lambda cell: (cell.p_value, -cell.severity), default=None)


class Failure(NamedTuple):
    """A candidate that could not be fitted, or that led the ranking and was set aside.

    Its `noise` ends with its correlation if it has one, as in "gaussian, ar(1) within firm".
    """

    formula: str
    noise: str
    scale: str | float | None
    reason: str

    @classmethod
    def of(cls, spec: Spec, noise: str, reason: str) -> Failure:
        return cls(spec.formula, noise_label(spec, noise), spec.scale, reason)


def noise_label(spec: Spec, noise: str) -> str:
    """Return the name of a noise, followed by its correlation if it has one."""
    if not spec.correlation:
        return noise
    within = "" if spec.group is None else f" within {spec.group}"
    return f"{noise}, ar({spec.correlation}){within}"


class SetAside(NamedTuple):
    """A fit that is ahead of the winner in the criterion, with the reason why it does not win."""

    entry: Entry
    reason: str

    @property
    def failure(self) -> Failure:
        fitted = self.entry.fitted
        return Failure.of(fitted.model.spec, str(fitted.solution.stated_family), self.reason)


@dataclass(frozen=True)
class Ranking:
    criterion: str
    formulas: Sequence[str]  # as they were given; an entry may add a random intercept to one
    entries: Sequence[Entry]  # best first
    set_aside: Sequence[SetAside]
    unfitted: Sequence[Failure]
    baseline: Fitted | None  # Gaussian noise of constant scale, on the winner's formula
    changes: Sequence[EffectChange]  # from the baseline to the winner, if they differ
    notes: Sequence[str]

    @property
    def failures(self) -> list[Failure]:
        return [*(each.failure for each in self.set_aside), *self.unfitted]

    @property
    def noises(self) -> tuple[str, ...]:
        """The names of the noises that were fitted."""
        entries = [*self.entries, *(each.entry for each in self.set_aside)]
        return tuple(dict.fromkeys(entry.fitted.solution.family.name for entry in entries))

    @property
    def several_formulas(self) -> bool:
        return len(self.formulas) > 1

    def addition(self, formula: str) -> str:
        """Return the random intercept that a candidate adds to the only formula, if it adds one."""
        return "" if self.several_formulas else formula.removeprefix(self.formulas[0]).removeprefix(" + ")

    def behind(self, entry: Entry) -> float:
        """Return how far an entry is behind the winner in the criterion."""
        own, best = entry.score(self.criterion), self.entries[0].score(self.criterion)
        return 0.0 if own == best else own - best  # An exact fit has an infinite likelihood.

    @property
    def differences(self) -> Floats:
        return np.array([self.behind(entry) for entry in self.entries])

    @property
    def weights(self) -> Floats:
        """Akaike's or Schwarz's weights: each entry's share of the evidence."""
        odds = np.exp(-self.differences / 2)
        return np.asarray(odds / odds.sum())
