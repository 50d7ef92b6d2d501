"""Do the residuals follow the noise? Neyman's smooth test, less what the fitted parameters can absorb."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.special import chdtrc, eval_legendre

from noisefit.checks.advice import (
    FREE_SCALE,
    NO_ADVICE,
    NO_SHAPE,
    Advice,
    Change,
    advise,
    change,
    logged_response,
)
from noisefit.checks.context import CheckContext
from noisefit.checks.contract import Assumption
from noisefit.checks.coverage import severity
from noisefit.checks.inflation import Allowance
from noisefit.checks.residuals import BANDS, LEVELS, ResidualRows, misses
from noisefit.checks.scores import MASS_BELOW, MASSES, histogram
from noisefit.checks.support import few_values_advice
from noisefit.checks.ties import FEW_VALUES
from noisefit.checks.verdict import Case, Judgement, verdict_of
from noisefit.checks.wording import percent
from noisefit.design.blocks import ABOVE, BELOW
from noisefit.design.support import Support
from noisefit.numerics import Floats

_DEGREES = np.arange(1, 7)[:, None]
_LEFT_OVER = 0.1  # the variance that a direction must keep; in the others second-order effects would show
_LOPSIDED = 0.025  # a material gap between the shares that the 95% interval misses on its two sides


@dataclass(frozen=True)
class ResidualShape(Judgement):
    """The effect is the largest gap between the residuals' distribution function and the noise's."""

    below: tuple[float, ...]  # the shares of rows beyond the intervals at `LEVELS`
    above: tuple[float, ...]
    skew: int  # 1 if the upper tail is the longer, -1 if the lower, else 0
    tails: int  # 1 if they are heavier than the noise's, -1 if lighter, else 0
    histogram: Floats  # of all quantile residuals, between `scores.EDGES`

    def describe(self, case: Case) -> tuple[str, Advice]:
        noise = case.fitted.solution.family
        if self.verdict == "ok":
            return f"The residuals are consistent with {noise} noise.", NO_ADVICE
        faults, effects = [], []
        if self.skew:
            faults.append(f"lean further to the {'right' if self.skew > 0 else 'left'}")
            effects.append(
                f"{percent(self.below[1])} of rows fall below the 95% interval and {percent(self.above[1])} "
                "above it, not 2.5% each"
            )
        if self.tails:
            faults.append(f"have {'heavier' if self.tails > 0 else 'lighter'} tails")
        if self.tails or not self.skew:
            half, usual, wide = (
                percent(1 - low - high) for low, high in zip(self.below, self.above, strict=True)
            )
            effects.append(f"the 50%, 95% and 99% intervals hold {half}, {usual} and {wide} of rows")
        fault = f"{' and '.join(faults)} than" if faults else "differ in shape from"
        message = f"The residuals {fault} {noise} noise: {'; '.join(effects)}."
        if noise.support.continuous and 0 < case.response.distinct <= FEW_VALUES:
            response = "uncensored response" if case.fitted.model.spec.censored else "response"
            message += f" The {response} takes only {case.response.distinct} values."
            return self._unless_harmless(message, few_values_advice(case))
        return self._unless_harmless(message, self._advice(case))

    def _advice(self, case: Case) -> Advice:
        fitted, solution, spec = case.fitted, case.fitted.solution, case.fitted.model.spec
        family = solution.family
        if remedy := case.remedy("dispersion", "zeros", "support"):
            return remedy
        if fitted.model.layout.known_scale is not None and not spec.dependent:
            return FREE_SCALE
        if spec.dependent:
            if self.skew > 0 and case.response.positive and spec.response.kind == "name":
                return advise("Try ", logged_response(spec), " as the response.")
            return advise(
                "Dependent noise can only be Gaussian. The coefficients hardly rest on that, but prediction "
                "intervals do: try a transformed response."
            )
        if family.support is Support.COUNT and not family.parameters and self.tails > 0:
            return advise("Try ", change(noise="negative_binomial"), ".")
        if not family.support.continuous:
            return advise(
                "The coefficients do not rest on the shape, and ",
                Change({"cov": "HC1"}, remedy=False),
                " keeps their errors sound. Prediction intervals stay off.",
            )
        if family.support is Support.POSITIVE and not case.rivals:
            return advise("Try ", change(noise="auto"), ", which ranks the other noises.")
        if self.skew:
            other = "skew_t" if self.tails > 0 or "df" in solution.free_shape else "skew_normal"
        else:
            other = "student_t" if self.tails > 0 else "gaussian"
        tried = other == family.name and len(solution.free_shape) == len(family.parameters)
        if tried or case.rivals or not (self.skew or self.tails):
            return NO_SHAPE
        return advise("Try ", change(noise=other), ", or let compare rank the noises.")


class ShapeCheck(Assumption):
    name = "shape"
    needs_spread = True

    def summarise(self, rows: ResidualRows) -> tuple[Floats, Floats]:
        return histogram(rows.score, rows.usable), np.bincount(rows.bands, rows.usable, BANDS).astype(float)

    def judge(
        self, context: CheckContext, summary: tuple[Floats, Floats], allowance: Allowance
    ) -> ResidualShape:
        cells, bands = summary
        count, roots = cells.sum(), np.sqrt(MASSES)
        contrasts = np.sqrt(2 * _DEGREES + 1) * eval_legendre(_DEGREES, 2 * MASS_BELOW - 1) * roots
        # A location and a scale are taken out even where they are known: other checks judge those.
        absorbed = np.vstack([roots, context.scores.cell_scores(context.solution.free_shape) * roots])
        absorbed /= np.linalg.norm(absorbed, axis=1, keepdims=True) + np.finfo(float).tiny
        contrasts -= contrasts @ np.linalg.pinv(absorbed, 1e-4) @ absorbed
        _, lengths, directions = np.linalg.svd(contrasts, full_matrices=False)
        along = directions[lengths**2 > _LEFT_OVER] @ (cells / roots)
        p_value = (
            float(chdtrc(len(along), along @ along / count / allowance.whole.size)) if len(along) else 1.0
        )

        below, above = misses(bands) / count
        severities, lean = severity(below + above), (above[1] - below[1]) / _LOPSIDED
        # Heavy tails miss the 50% interval too seldom, and the 99% one too often.
        errors = (below + above - (1 - np.array(LEVELS))) * [-1, 0, 1]
        weight = float(np.sign(errors) @ severities)
        largest = max(abs(lean), severities.max())
        return ResidualShape(
            verdict_of(p_value, largest >= _observed_share(context)),
            p_value,
            float(np.abs(np.cumsum(cells / count - MASSES)).max()),
            tuple(below.tolist()),
            tuple(above.tolist()),
            int(np.sign(lean)) if abs(lean) >= min(largest / 2, 1) else 0,
            int(np.sign(weight)) if abs(weight) >= min(largest / 2, 1) else 0,
            cells,
        )


def _observed_share(context: CheckContext) -> float:
    """Return the share of a fault that shows, since a row beyond a bound gets a residual without it."""
    kinds = context.rows.block.censored
    if kinds is None:
        return 1.0
    return float(np.average((kinds != BELOW) & (kinds != ABOVE), weights=context.rows.counts))
