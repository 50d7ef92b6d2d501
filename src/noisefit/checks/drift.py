"""Are the predictions for new rows off, by more than the error of the estimates explains?"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
from scipy.special import ndtri, stdtr

from noisefit.checks.context import CheckContext
from noisefit.checks.coverage import Coverage
from noisefit.checks.groups import LARGEST_SIZE
from noisefit.checks.inflation import Inflation
from noisefit.checks.scores import MASSES
from noisefit.checks.verdict import CLEAR, PREFERENCE, Judgement, among, verdict_of
from noisefit.formula.syntax import Node
from noisefit.numerics import Floats

MATERIAL_BIAS = 0.2  # standard deviations: the 95% interval then misses 2.3 points more on one side
MATERIAL_WIDTH = 1.1  # it then misses 7.5%
_CENTRES = ndtri(np.cumsum(MASSES) - MASSES / 2)
_REACH = 4.0  # from the median residual, so that a wild row is no bias


class Departure(NamedTuple):
    kind: Literal["shift", "tilt", "width"]
    variable: Node | None  # of a tilt; None for the fitted value
    p_value: float
    size: (
        float  # in standard deviations of the noise, for a tilt per one of the variable; or a ratio of scales
    )

    @property
    def material(self) -> bool:
        return self.size >= MATERIAL_WIDTH if self.kind == "width" else abs(self.size) >= MATERIAL_BIAS


@dataclass(frozen=True)
class Drift(Coverage):
    """Coverage on new rows that clearly differ from the fitted ones."""

    departure: Departure


def judge(context: CheckContext, coverage: Judgement, inflation: Inflation) -> Judgement:
    """`coverage` itself, unless a departure is clear and at least as grave."""
    departures = _departures(context, inflation)
    clear = [each for each in departures if among(each.p_value, len(departures)) < CLEAR]
    material = [each for each in clear if each.material]
    if not (isinstance(coverage, Coverage) and clear) or (coverage.verdict != "ok" and not material):
        return coverage
    worst = max(material or clear, key=_gravity)
    p_value = min(among(worst.p_value, len(departures)), coverage.p_value)
    verdict = verdict_of(p_value, worst.material)
    return Drift(verdict, p_value, coverage.effect, coverage.cells, coverage.worst, worst)


def _gravity(departure: Departure) -> float:
    """A wrong mean also widens the residuals, so it comes first."""
    if departure.kind == "width":
        return 0.0
    return abs(departure.size) / (
        PREFERENCE if departure.kind == "tilt" and departure.variable is None else 1
    )


def _departures(context: CheckContext, inflation: Inflation) -> list[Departure]:
    rows, scores = context.rows, context.scores
    shares, ones = rows.counts / rows.counts.sum(), np.ones(rows.block.size)
    middle = np.median(rows.raw)
    raw = np.clip(rows.raw, middle - _REACH, middle + _REACH)
    mean = raw @ shares
    shift = float(scores.z_at(np.array([mean]))[0] - scores.median) / scores.width()
    spread = math.sqrt(np.square(raw - mean) @ shares)
    of_level = _test(context, lambda score: np.clip(score, -LARGEST_SIZE, LARGEST_SIZE), inflation.level)
    of_size = _test(context, lambda score: np.minimum(np.abs(score), LARGEST_SIZE), inflation.size)
    return [
        Departure("shift", None, of_level(ones), shift),
        Departure("width", None, of_size(ones), scores.width(spread) / scores.width()),
        *(
            Departure("tilt", node, of_level(column), float(raw * column @ shares))
            for node, column in context.variables_and(rows.location).items()
            if column.any()
        ),
    ]


def _test(
    context: CheckContext, measure: Callable[[Floats], Floats], inflation: float
) -> Callable[[Floats], float]:
    """The p-value for the sum of a measure of the residuals times a column.

    Its variance is the rows' own, and that which the estimates pass on to them all (the delta method).
    """
    solution, rows = context.solution, context.rows
    noise, block, expected = solution.noise, rows.block, measure(_CENTRES) @ MASSES
    values = measure(rows.score) - expected
    own = np.square(measure(_CENTRES) - expected) @ MASSES
    shapes = [
        s for s in noise.parameters if s.name in solution.free_shape and np.isfinite(noise.stated(s.name))
    ]
    slopes = context.scores.cell_scores(solution.free_shape) @ (measure(_CENTRES) * MASSES)
    by_shape = {
        s.name: slope / s.slope(noise.stated(s.name)) for s, slope in zip(shapes, slopes[2:], strict=True)
    }
    covariance = np.nan_to_num(solution.covariance)

    def p_value(column: Floats) -> float:
        weights = column * rows.counts
        total = weights.sum()
        of_scale = (
            np.full(len(solution.scale.names), total)
            if block.scale_x is None
            else block.scale_x.t_times(weights)
        )
        gradient = np.concatenate(
            [
                slopes[0] * block.x.t_times(weights * (solution.location.unit / rows.scale)),
                slopes[1] * of_scale,
                [by_shape.get(name, 0.0) * total for name in solution.free_shape],
            ]
        )
        variance = own * inflation * (weights @ column) + max(gradient @ covariance @ gradient, 0.0)
        freedom = min(context.fitted.df_resid, solution.df)
        return 2 * float(stdtr(freedom, -abs(weights @ values) / math.sqrt(variance)))

    return p_value
