"""A comparison as records."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from noisefit.checks.coverage import Cell
from noisefit.inference.fitted import Fitted
from noisefit.numerics import Floats

CRITERIA = ("bic", "aic")


def penalty(criterion: str, nobs: int) -> float:
    """For each parameter."""
    return math.log(nobs) if criterion == "bic" else 2.0


class Entry(NamedTuple):
    fitted: Fitted
    log_jacobian: float = 0.0  # takes the likelihood to the column that differing responses share
    cells: Sequence[Cell] = ()

    @property
    def loglik(self) -> float:
        return float(self.fitted.estimate.loglik + self.log_jacobian)

    def score(self, criterion: str) -> float:
        return (
            penalty(criterion, self.fitted.tally.nobs) * self.fitted.estimate.parameter_count
            - 2 * self.loglik
        )

    def coverage(self, level: float) -> float:
        return next(
            (cell.inside for cell in self.cells if cell.by == "all" and cell.level == level), math.nan
        )

    @property
    def worst_group(self) -> Cell | None:
        """The group whose 95% interval is most clearly off."""
        groups = (cell for cell in self.cells if cell.by != "all" and cell.level == 0.95)
        return min(groups, key=lambda cell: (cell.p_value, -cell.severity), default=None)


class Failure(NamedTuple):
    formula: str
    noise: str
    scale: str | float | None
    reason: str


@dataclass(frozen=True)
class Ranking:
    criterion: str
    entries: Sequence[Entry]  # best first
    failures: Sequence[Failure]
    baseline: Fitted | None  # Gaussian noise of constant scale, on the winner's formula
    notes: Sequence[str]

    @property
    def differences(self) -> Floats:
        scores = [entry.score(self.criterion) for entry in self.entries]
        return np.array([0.0 if score == scores[0] else score - scores[0] for score in scores])

    @property
    def weights(self) -> Floats:
        """Akaike's or Schwarz's: the share of the evidence among these candidates."""
        odds = np.exp(-self.differences / 2)
        return np.asarray(odds / odds.sum())
