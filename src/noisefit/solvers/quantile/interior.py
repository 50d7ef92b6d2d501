"""An interior point method that gets close to the minimum of a programme with a wide factor.

The simplex method takes a pivot or more for each level. Here an iteration costs a few sweeps over the rows,
however many levels there are, and a few dozen iterations are enough (Portnoy and Koenker, 1997).
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from noisefit.numerics import Floats
from noisefit.numerics.bordered import Bordered, compact_gram
from noisefit.numerics.symmetric import Gram, Inverse, invert
from noisefit.solvers.quantile.programme import Programme, pinball_loss, smallest

_MAX_ITERATIONS = 60
_GAP = 1e-7  # At this duality gap per row, in typical residuals, the simplex method has little left to do.
_TO_BOUNDARY = 0.9995  # A step stays this far inside the bounds.
_RIDGE = 1e-12  # A level whose optimum is not unique has almost no curvature at the end.


class _InteriorPoint(NamedTuple):
    """A row's residual is `above - below`. Its dual variable lies between (tau - 1) w and tau w."""

    above: Floats
    below: Floats
    to_upper: Floats  # the dual variable's distance from its upper bound, which vanishes where above > 0
    to_lower: Floats

    def gap(self) -> float:
        return float(self.above @ self.to_upper + self.below @ self.to_lower)


class _Direction(NamedTuple):
    step: Floats
    above: Floats
    below: Floats
    dual: Floats


def interior_step(programme: Programme) -> Floats:
    """Return a step to near the minimum, by Mehrotra's predictor and corrector, or zeros if that fails."""
    x, residuals, weights, tau = programme.x, programme.residuals, programme.weights, programme.tau
    distances = np.abs(residuals)
    typical = smallest(distances, x.size // 2) or float(distances.mean())
    above, below = np.maximum(residuals, 0.0) + typical, np.maximum(-residuals, 0.0) + typical
    point, step = _InteriorPoint(above, below, tau * weights, (1 - tau) * weights), np.zeros(x.width)
    enough = _GAP * typical * float(weights.sum()) * tau * (1 - tau)
    for _ in range(_MAX_ITERATIONS):
        if not point.gap() > enough:
            break
        try:
            point, change = _iterate(programme, point)
        except np.linalg.LinAlgError:
            break
        step += change
    # The rows of a reduced problem may not bound the loss, and then the iterates run away.
    fall = pinball_loss(residuals, weights, tau) - pinball_loss(residuals - x.times(step), weights, tau)
    converging = point.gap() < enough / np.sqrt(_GAP)
    return step if converging and fall + programme.rest @ step > 0 else np.zeros(x.width)


def _iterate(programme: Programme, point: _InteriorPoint) -> tuple[_InteriorPoint, Floats]:
    """Return the next point, and the step in the coefficients that leads to it."""
    x = programme.x
    above_rate, below_rate = point.above / point.to_upper, point.below / point.to_lower
    curvatures = 1 / (above_rate + below_rate)
    inverse = _ridged_inverse(compact_gram(x, curvatures))
    dual = programme.tau * programme.weights - point.to_upper

    def direction(above_target: Floats, below_target: Floats) -> _Direction:
        """The targets are the changes in `above` and `below` that are wanted at a fixed dual variable."""
        wanted = curvatures * (below_target - above_target)
        step = inverse @ (x.t_times(wanted + dual) + programme.rest)
        change = wanted - curvatures * x.times(step)
        return _Direction(
            step, above_target + above_rate * change, below_target - below_rate * change, change
        )

    predictor = direction(-point.above, -point.below)
    gap = point.gap()
    centring = (_advanced(point, predictor)[0].gap() / gap) ** 3 * gap / (2 * x.size)
    corrector = direction(
        (centring + predictor.above * predictor.dual) / point.to_upper - point.above,
        (centring - predictor.below * predictor.dual) / point.to_lower - point.below,
    )
    return _advanced(point, corrector)


def _advanced(point: _InteriorPoint, direction: _Direction) -> tuple[_InteriorPoint, Floats]:
    """Go as far along a direction as the bounds allow, and at most all the way."""
    primal_use = -min((direction.above / point.above).min(), (direction.below / point.below).min())
    dual_use = max((direction.dual / point.to_upper).max(), -(direction.dual / point.to_lower).min())
    primal, dual = (_TO_BOUNDARY / max(use, _TO_BOUNDARY) for use in (primal_use, dual_use))
    change = dual * direction.dual
    above, below = point.above + primal * direction.above, point.below + primal * direction.below
    return _InteriorPoint(
        above, below, point.to_upper - change, point.to_lower + change
    ), primal * direction.step


def _ridged_inverse(gram: Gram) -> Inverse:
    squares = gram.diagonal() * (1 + _RIDGE) + _RIDGE**2 * gram.trace()
    if isinstance(gram, Bordered):
        return gram.with_diagonal(squares).inverse()
    np.fill_diagonal(gram, squares)
    return invert(gram)
