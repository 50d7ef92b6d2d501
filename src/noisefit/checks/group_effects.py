"""Do the effects of the groups look like draws from one Gaussian, as a random term assumes?"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.special import log_ndtr, stdtr

from noisefit.checks.advice import NO_ADVICE, Advice, advise, robust_errors
from noisefit.checks.context import CheckContext
from noisefit.checks.contract import Assumption
from noisefit.checks.inflation import Allowance
from noisefit.checks.outliers import MATERIAL_WIDENING
from noisefit.checks.verdict import FEWEST, OTHER_ROWS, Case, Judgement, Skipped, sidak_adjust, verdict_of
from noisefit.model.dependence import Dependence
from noisefit.numerics import Floats
from noisefit.sources.base import Level
from noisefit.sources.raw import level_text

MATERIAL = 0.05  # a gap between distribution functions: the 50% interval of a new group may be as far off
_INFORMED = 0.05  # the share of an effect's variance that its estimate must have, to say anything of it
_FEW_GROUPS = Skipped.because(f"No random term has {FEWEST} groups whose effects can be told from 0.")


class _Effects(NamedTuple):
    """The estimated effects of one term, each over its own standard deviation, in standard units."""

    grouping: str
    term: str
    levels: list[Level]
    values: Floats

    @property
    def label(self) -> str:
        return f"{self.term} by {self.grouping}"


@dataclass(frozen=True)
class GroupEffectsShape(Judgement):
    """The effect is the largest gap between the effects' distribution function and the Gaussian one."""

    grouping: str
    label: str
    farthest: str | None  # a group that lies far from the others
    answered: bool  # the standard errors allow for it
    standardised: Mapping[str, Floats]  # the effects of each term that was judged

    def describe(self, case: Case) -> tuple[str, Advice]:
        if self.verdict == "ok":
            return "The effects of the groups are consistent with a Gaussian distribution.", NO_ADVICE
        message = f"The effects of {self.label} are not Gaussian"
        if self.farthest is not None:
            message += f": {self.grouping} = {self.farthest} lies far from the others"
        message += ". Intervals for new groups rest on that shape."
        if self.answered:
            return f"{message} The {case.fitted.covariance} errors do not.", NO_ADVICE
        look = (
            "Look at that group for a mistake"
            if self.farthest
            else "Look for a predictor that sets groups apart"
        )
        advice = advise(f"{look}.")
        if robust := robust_errors(case.fitted.model.spec):
            advice = advice.followed_by(" For the standard errors alone, ", robust, " will do.")
        return self._unless_harmless(message, advice)


class GroupEffectsCheck(Assumption):
    """Tests each term's shape as Anderson and Darling do, and its farthest group as Grubbs does."""

    name = "group_effects"

    @classmethod
    def applies(cls, context: CheckContext) -> bool:
        return bool(context.fitted.model.spec.mean.random)

    @classmethod
    def obstacle(cls, context: CheckContext) -> Skipped | None:
        return super().obstacle(context) if context.training else OTHER_ROWS

    def judge(self, context: CheckContext, summary: object, allowance: Allowance) -> Judgement:
        assert context.solution.dependence is not None
        terms = list(_standardised_effects(context.solution.dependence))
        if not terms:
            return _FEW_GROUPS
        found = [_judge_term(context, effects, 2 * len(terms)) for effects in terms]
        worst = min(found, key=lambda each: (each.verdict != "fail", each.p_value))
        return replace(worst, standardised={effects.label: effects.values for effects in terms})


def _standardised_effects(dependence: Dependence) -> Iterator[_Effects]:
    for grouping in dependence.groupings:
        table = dependence.group_effects(grouping)
        terms = np.array(table.term)
        for term in dict.fromkeys(table.term):
            variance = dependence.estimates.get(f"sd({term}|{grouping})", 0.0) ** 2
            # An estimate is shrunk toward 0, so it varies by the effects' variance less that of its error.
            own = variance - np.square(table.se)
            rows = np.flatnonzero((terms == term) & (own > _INFORMED * variance))
            values = table.estimate[rows] / np.sqrt(own[rows])
            if len(rows) >= FEWEST and np.ptp(values) > 0:
                levels = [table.level[row] for row in rows.tolist()]
                yield _Effects(grouping, term, levels, (values - values.mean()) / values.std(ddof=1))


def _judge_term(context: CheckContext, effects: _Effects, tests: int) -> GroupEffectsShape:
    values, size = np.sort(effects.values), len(effects.values)
    shares = (np.arange(size) + 0.5) / size
    gap = float(np.abs(np.exp(log_ndtr(values)) - shares).max())
    statistic = -size - 2 * float(shares @ (log_ndtr(values) + log_ndtr(-values[::-1])))
    of_shape = _anderson_darling_tail(statistic * (1 + 0.75 / size + 2.25 / size**2))

    farthest = int(np.abs(effects.values).argmax())
    rest = np.delete(effects.values, farthest)
    spread = max(float(rest.std(ddof=1)), np.finfo(float).eps)
    distance = abs(effects.values[farthest] - rest.mean()) / spread / math.sqrt(size / (size - 1))
    of_farthest = sidak_adjust(2 * float(stdtr(size - 2, -distance)), size)

    widens = 1 / spread - 1 >= MATERIAL_WIDENING
    apart = verdict_of(sidak_adjust(of_farthest, tests), widens) in ("fail", "unclear")
    p_value = sidak_adjust(min(of_shape, of_farthest), tests)
    answered = bool(context.fitted.covariance.clusters)
    verdict = verdict_of(p_value, (apart or gap >= MATERIAL) and not answered)
    level = level_text(effects.levels[farthest]) if apart else None
    return GroupEffectsShape(verdict, p_value, gap, effects.grouping, effects.label, level, answered, {})


def _anderson_darling_tail(statistic: float) -> float:
    """Return the p-value where mean and variance are estimated, by D'Agostino and Stephens' (1986) curves."""
    if statistic >= 0.6:
        statistic = min(statistic, 100.0)  # The curve turns up again far beyond this.
        return math.exp(1.2937 - 5.709 * statistic + 0.0186 * statistic**2)
    return min(math.exp(0.9177 - 4.279 * statistic - 1.38 * statistic**2), 1.0)
