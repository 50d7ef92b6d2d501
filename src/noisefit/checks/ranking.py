"""A comparison as records."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from noisefit.checks.context import is_cut_off
from noisefit.checks.coverage import Cell
from noisefit.inference.criteria import criterion_value
from noisefit.inference.fitted import Fitted
from noisefit.numerics import Floats

ANY_NOISE = "any"  # of a failure that is not due to the noise
_VERY_STRONG = 10.0  # a difference in a criterion (Kass and Raftery, 1995)


class Entry(NamedTuple):
    fitted: Fitted
    log_jacobian: float = 0.0  # takes the likelihood to the column that differing responses share
    cells: Sequence[Cell] = ()

    @property
    def loglik(self) -> float:
        return float(self.fitted.solution.loglik + self.log_jacobian)

    def score(self, criterion: str) -> float:
        fitted = self.fitted
        return criterion_value(criterion, self.loglik, fitted.solution.parameter_count, fitted.tally.nobs)

    @property
    def luck(self) -> float:
        """The lead in a criterion that chance alone can give this fit over a regular one.

        A noise that is cut off at zero rests on the extreme rows, where the criteria's theory fails: on 30
        rows of Gaussian noise it comes first about half the time. Each coefficient gains twice the usual.
        """
        fitted = self.fitted
        if not is_cut_off(fitted.solution):
            return 0.0
        return _VERY_STRONG + 2 * fitted.solution.rank * fitted.tally.nobs / fitted.df_resid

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
    def several_formulas(self) -> bool:
        formulas = {entry.fitted.model.spec.formula for entry in self.entries}
        return len(formulas | {failure.formula for failure in self.failures}) > 1

    @property
    def rival_baseline(self) -> Fitted | None:
        """The baseline, if it is not the winner and has the winner's terms."""
        best, baseline = self.entries[0].fitted, self.baseline
        return None if baseline is None or baseline is best or baseline.terms != best.terms else baseline

    @property
    def differences(self) -> Floats:
        scores = [entry.score(self.criterion) for entry in self.entries]
        return np.array([0.0 if score == scores[0] else score - scores[0] for score in scores])

    @property
    def weights(self) -> Floats:
        """Akaike's or Schwarz's: the share of the evidence among these candidates."""
        odds = np.exp(-self.differences / 2)
        return np.asarray(odds / odds.sum())
