"""Do the residuals follow the noise? Neyman's smooth test, less what the fitted parameters can absorb."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy.special import chdtrc, eval_legendre

from noisefit.checks.context import CheckContext, Ties
from noisefit.checks.coverage import severity
from noisefit.checks.groups import LEVELS, GroupSums
from noisefit.checks.scores import MASSES
from noisefit.checks.verdict import Judgement, verdict_of
from noisefit.numerics import Floats

_DEGREES = np.arange(1, 7)[:, None]
_LEFT_OVER = 0.1  # the variance that a direction must keep; in the others second-order effects would show
_LOPSIDED = 0.025  # a material gap between the shares that the 95% interval misses on its two sides
_MASS_BELOW = np.cumsum(MASSES) - MASSES / 2


@dataclass(frozen=True)
class Shape(Judgement):
    """The effect is the largest gap between the residuals' distribution function and the noise's."""

    below: tuple[float, ...]  # the shares of rows beyond the intervals at `LEVELS`
    above: tuple[float, ...]
    skew: int  # 1 if the upper tail is the longer, -1 if the lower, else 0
    tails: int  # 1 if they are heavier than the noise's, -1 if lighter, else 0
    ties: Ties


def judge(context: CheckContext, histogram: Floats, overall: GroupSums, inflation: float) -> Shape:
    count, roots = histogram.sum(), np.sqrt(MASSES)
    contrasts = np.sqrt(2 * _DEGREES + 1) * eval_legendre(_DEGREES, 2 * _MASS_BELOW - 1) * roots
    absorbed = np.vstack([roots, context.scores.cell_scores(context.solution.free_shape) * roots])
    absorbed /= np.linalg.norm(absorbed, axis=1, keepdims=True) + np.finfo(float).tiny
    contrasts -= contrasts @ np.linalg.pinv(absorbed, 1e-4) @ absorbed
    _, lengths, directions = np.linalg.svd(contrasts, full_matrices=False)
    along = directions[lengths**2 > _LEFT_OVER] @ (histogram / roots)
    p_value = float(chdtrc(len(along), along @ along / count / inflation)) if len(along) else 1.0

    below, above = overall.misses()[0] / count
    severities, lean = severity(below + above), (above[1] - below[1]) / _LOPSIDED
    errors = (below + above - (1 - np.array(LEVELS))) * [-1, 0, 1]
    weight = float(np.sign(errors) @ severities)
    largest = max(abs(lean), severities.max())
    return Shape(
        verdict_of(p_value, largest >= 1),
        p_value,
        float(np.abs(np.cumsum(histogram / count - MASSES)).max()),
        tuple(below.tolist()),
        tuple(above.tolist()),
        int(np.sign(lean)) if abs(lean) >= min(largest / 2, 1) else 0,
        int(np.sign(weight)) if abs(weight) >= min(largest / 2, 1) else 0,
        context.ties,
    )
