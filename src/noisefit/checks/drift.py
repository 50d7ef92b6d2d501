"""Are the predictions for new rows off, by more than the error of the estimates explains?"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Literal, NamedTuple

import numpy as np
from scipy.special import ndtri, stdtr

from noisefit.checks.context import CheckContext
from noisefit.checks.inflation import Allowance, Inflation
from noisefit.checks.residuals import LARGEST_SIZE
from noisefit.checks.scores import MASS_BELOW, MASSES
from noisefit.checks.verdict import CLEAR, claim, sidak_adjust
from noisefit.checks.wording import variable_name
from noisefit.formula.syntax import Node
from noisefit.numerics import Floats

MATERIAL_BIAS = 0.2  # standard deviations: the 95% interval then misses 2.3 points more on one side
MATERIAL_WIDTH = 1.1  # it then misses 7.5%
_CENTRES = ndtri(MASS_BELOW)
_REACH = 4.0  # from the median residual, so that a wild row is no bias


class Departure(NamedTuple):
    kind: Literal["shift", "tilt", "width"]
    variable: Node | None  # of a tilt; None for the fitted value
    p_value: float
    size: float  # in standard deviations of the noise, for a tilt per one of the variable; or a ratio
    material: bool

    def describe(self) -> str:
        """Return a clause that says how the predictions are off."""
        if self.kind == "width":
            return f"the noise is {self.size:.2f} times as wide as was fitted"
        amount = f"{abs(self.size):.2f}" if abs(self.size) < 10 else "ten or more"
        fault = f"too {'low' if self.size > 0 else 'high'} by {amount} standard deviations of the noise"
        if self.kind == "shift":
            return fault
        where = "where that is one standard deviation above its mean"
        return f"they tilt along {variable_name(self.variable)}, and {where} they are {fault}"


def gravest_departure(context: CheckContext, allowance: Allowance) -> Departure | None:
    """Return the worst of the clear departures, with its p-value corrected for their number."""
    found = _departures(context, allowance.dependence(allowance.sampled_share))
    corrected = (each._replace(p_value=sidak_adjust(each.p_value, len(found))) for each in found)
    clear = [each for each in corrected if each.p_value < CLEAR]
    return max([each for each in clear if each.material] or clear, key=_gravity, default=None)


def _gravity(departure: Departure) -> float:
    """Return its rank among departures. A wrong mean also widens the residuals, so it comes first."""
    if departure.kind == "width":
        return 0.0
    size = abs(departure.size)
    return claim(size, departure.variable) if departure.kind == "tilt" else size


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
    width = scores.width(spread) / scores.width()
    least = MATERIAL_BIAS / context.sensitivity
    found = [
        Departure("shift", None, of_level(ones), shift, abs(shift) >= least),
        Departure("width", None, of_size(ones), width, width >= MATERIAL_WIDTH),
    ]
    for node, column in context.variables_and(rows.fitted).items():
        if column.any():
            tilt = float(raw * column @ shares)
            found.append(Departure("tilt", node, of_level(column), tilt, abs(tilt) >= least))
    return found


def _test(
    context: CheckContext, measure: Callable[[Floats], Floats], inflation: float
) -> Callable[[Floats], float]:
    """Return what gives the p-value for the sum of a measure of the residuals times a column.

    Its variance is the rows' own, and that which the estimates pass on to them all (the delta method).
    """
    solution, rows = context.solution, context.rows
    noise, block, expected = context.noise, rows.block, measure(_CENTRES) @ MASSES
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
    by_scale = solution.scale.log_slopes(block, rows.fitted + solution.basis.y_shift)
    # A count's shape sets its spread, and is taken to be known as well as a scale would be.
    spread_error = 0.0
    if solution.free_shape and not solution.family.support.continuous:
        spread_error = slopes[1] ** 2 / context.fitted.df_resid

    def p_value(column: Floats) -> float:
        weights = column * rows.counts
        total = weights.sum()
        gradient = np.concatenate(
            [
                slopes[0] * block.x.t_times(weights * (solution.location.unit / rows.scale)),
                slopes[1] * (by_scale * weights).sum(axis=1),
                [by_shape.get(name, 0.0) * total for name in solution.free_shape],
            ]
        )
        variance = own * inflation * (weights @ column) + max(gradient @ covariance @ gradient, 0.0)
        variance += spread_error * total**2
        freedom = min(context.fitted.df_resid, solution.df)
        return 2 * float(stdtr(freedom, -abs(weights @ values) / math.sqrt(variance)))

    return p_value
