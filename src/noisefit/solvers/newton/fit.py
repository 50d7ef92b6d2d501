"""The fit of any smooth noise: the best regular maximum, with its covariance."""

from __future__ import annotations

import math
from collections.abc import Sequence
from contextlib import nullcontext, suppress
from dataclasses import replace

import numpy as np

from noisefit.design.basis import Basis
from noisefit.design.blocks import ABOVE, BELOW, INSIDE, Block, Design, OneBlock
from noisefit.errors import FitError
from noisefit.model.family import Family
from noisefit.model.mean_scale import MeanScale
from noisefit.noise.free_shapes import starting_shapes
from noisefit.noise.shape import Slant
from noisefit.numerics import Floats
from noisefit.numerics.symmetric import VERY_WIDE
from noisefit.numerics.threads import add, serial_blas
from noisefit.solvers.covariance.kinds import Covariance
from noisefit.solvers.least_squares import solve as least_squares
from noisefit.solvers.least_squares.normal_equations import LeastSquares
from noisefit.solvers.newton.ascent import Point, Status, best_value, direction, maxima
from noisefit.solvers.newton.exchange.search import best_exchange
from noisefit.solvers.newton.heavy_tails import (
    ADJUSTED_NOTE,
    HELD_NOTE,
    adjusted_df,
    annealed,
    rescue,
    sorted_if_rugged,
    with_doubt,
)
from noisefit.solvers.newton.information import (
    information_on,
    spectrum,
    wide_inverse,
)
from noisefit.solvers.newton.mean_scale import follow_the_mean
from noisefit.solvers.newton.problem import ROUGH, LikelihoodProblem
from noisefit.solvers.newton.refusals import failure, require_finite, require_smooth
from noisefit.solvers.newton.result import solution_at
from noisefit.solvers.solution import CensoredCounts, Solution

ILL_CONDITIONED = 1e-7
POLISH = 1e-4  # the longest step that is trusted without a look at where it ends
REWEIGHTINGS = 3
_THREADED_WIDTH = 20  # below it, BLAS starts no threads for an eigendecomposition
TIED_NOTE = (
    "Levels whose rows fall into two clusters that fit equally well: {:,}. The fit takes the one nearer the "
    "bulk of the response, and its standard error does not allow for the other."
)


def fit_smooth(
    design: Design, family: Family, covariance: Covariance, start: LeastSquares, warm: Sequence[Solution] = ()
) -> Solution:
    """Return the best regular maximum.

    `warm` holds fits to the same rows and terms. The result is never below one that this model contains.
    """
    # On matrices of moderate width, BLAS's threads wait for each other longer than they work.
    with serial_blas() if _THREADED_WIDTH <= len(start.location) < VERY_WIDE else nullcontext():
        return _fit(design, family, covariance, start, warm)


def _fit(
    design: Design, family: Family, covariance: Covariance, start: LeastSquares, warm: Sequence[Solution]
) -> Solution:
    layout = design.layout
    censored = CensoredCounts(*design.fold(_censored_rows, add) if layout.censored else ())
    _refuse_impossible(design, family, covariance, len(start.location), censored)
    scale_basis = None if layout.scale_names is None else least_squares.scale_basis(design)
    problem = LikelihoodProblem.of(design, family, start.basis, scale_basis)
    problem = replace(problem, inverse_gram=start.inverse)
    location = _rebased(start.location, start.basis, problem.basis)
    known = _constant_scale_maxima(problem, family, warm) if layout.mean_scale else []
    ends = problem.refine(known) if known else problem.search(location)
    # A sandwich may depend on the order of the rows.
    if covariance.trusts_model and (ordered := sorted_if_rugged(design, problem, ends)):
        return _fit(ordered, family, covariance, least_squares.solve(ordered, start.rounding), warm)
    if not known and problem.forgives_outliers and start.variation.residual:
        found, held = rescue(problem, ends, location, _gaussian_loglik(start, design.tally.nobs))
        if held is not None:
            solution = fit_smooth(design, held, covariance, start)
            return replace(solution, notes=(HELD_NOTE, *solution.notes))
        ends += found
    reached = best_value(ends)
    higher = [
        theta for other in warm if other.loglik > reached and (theta := _nested(problem, other)) is not None
    ]
    if higher:
        ends += problem.refine(higher)
    for _ in range(REWEIGHTINGS):
        if not (again := _reweighted(design, problem, ends)):
            break
        problem, ends = again
    if problem.forgives_outliers and (adjusted := adjusted_df(problem, ends, location)) is not None:
        with suppress(FitError):  # the refusal below names the noise as the user stated it
            solution = fit_smooth(design, family.with_shape({"df": adjusted.df}), covariance, start)
            if covariance.kind == "adjusted":
                solution = with_doubt(solution, problem, adjusted)
            return replace(solution, notes=(ADJUSTED_NOTE.format(adjusted.df), *solution.notes))
    if not maxima(ends):
        raise failure(problem, ends)
    best, tied = maxima(ends)[0], 0
    if problem.forgives_outliers and problem.likelihood.width:
        best, tied, _ = best_exchange(problem, annealed(problem, best))
    require_finite(problem, best)
    if layout.mean_scale:
        problem, best = follow_the_mean(problem, best)
    else:
        best = _polished(problem, best)
    solution = solution_at(problem, best, covariance)
    notes = (*solution.notes, TIED_NOTE.format(tied)) if tied else solution.notes
    return replace(solution, covariance=solution.compact_covariance, censored=censored, notes=notes)


def _refuse_impossible(
    design: Design, family: Family, covariance: Covariance, rank: int, censored: CensoredCounts
) -> None:
    """Raise where it takes no search to see that there is no fit."""
    if any(
        isinstance(each, Slant) and math.isinf(family.shape[each.name] or 0) for each in family.parameters
    ):
        raise FitError(
            f"A stated slant must be finite, unlike that of {family}. Left out, it can reach its limit."
        )
    require_smooth(family.with_shape(starting_shapes(family)[0]))
    if design.tally.nobs <= rank:
        _require_no_spread(family, covariance)
    if design.tally.nobs in (censored.below, censored.above):
        raise FitError(
            "Every row is censored from the same side, so the likelihood has no maximum. Check which rows "
            "are marked as censored."
        )


def _require_no_spread(family: Family, covariance: Covariance) -> None:
    """Refuse what needs residuals, of which a model with a coefficient for each row has none."""
    if None in family.shape.values():
        raise FitError(
            f"The model has a coefficient for each row, which leaves the shape of {family} no evidence. "
            "Use fewer terms, or noise='poisson'."
        )
    if not covariance.trusts_model:
        raise FitError(
            f"The model has a coefficient for each row, which leaves {covariance} errors no evidence."
        )


def _constant_scale_maxima(
    problem: LikelihoodProblem, family: Family, warm: Sequence[Solution]
) -> list[Floats]:
    """Return the maxima for one scale that `warm` holds. A scale that follows the mean starts from them."""
    points = (_nested(problem, other) for other in warm if other.stated_family == family)
    return [theta for theta in points if theta is not None and np.isfinite(theta).all()]


def _gaussian_loglik(start: LeastSquares, nobs: int) -> float:
    spread = start.variation.residual * math.sqrt(math.tau * math.e / nobs)
    return start.log_weights / 2 - nobs * math.log(spread)


def _polished(problem: LikelihoodProblem, best: Point) -> Point:
    """Return the point after one more Newton step, which costs no pass and doubles the correct digits."""
    if np.isinf(best.theta).any():
        return best
    objective = problem.objective(problem.design, ROUGH)
    step, concave = direction(objective, best.theta, best.local)
    theta, gain = best.theta + step, float(step @ best.local.gradient) / 2
    if not (concave and np.abs(step).max(initial=0.0) < POLISH and (theta >= objective.lower).all()):
        return best
    return best._replace(theta=theta, local=best.local._replace(value=best.value + gain))


def _censored_rows(block: Block) -> tuple[int, ...]:
    sides = (np.asarray(block.censored == side) for side in (BELOW, ABOVE, INSIDE))
    return tuple(int(rows.sum() if block.counts is None else block.counts[rows].sum()) for rows in sides)


def _rebased(location: Floats, source: Basis, target: Basis) -> Floats:
    moved = location.copy()
    moved[:1] += source.y_shift - target.y_shift
    return moved


def _reweighted(
    design: Design, problem: LikelihoodProblem, ends: Sequence[Point]
) -> tuple[LikelihoodProblem, list[Point]] | None:
    """Search on in new coordinates, if rows differ so much in weight that those of least squares fail."""
    likelihood, width = problem.likelihood, problem.likelihood.width
    unfinished = [end for end in ends if end.status is Status.STUCK and np.isfinite(end.value)]
    point = max(maxima(ends) or unfinished, key=lambda end: end.value, default=None)
    if point is None or not width or np.isinf(point.theta).any() or not design.layout.support.continuous:
        return None
    information = information_on(point.local.hessian, np.arange(likelihood.size) < width)
    if wide_inverse(information, ILL_CONDITIONED) is not None:
        return None
    if np.abs(spectrum(information)[0]).min() > ILL_CONDITIONED:
        return None
    theta, bases = point.theta, (problem.basis, problem.scale_basis)

    def weighted(block: Block) -> Block:
        working = next(OneBlock(block, layout).in_basis(*bases).blocks())
        location, scale, _ = likelihood.predictors(working, theta)
        z, pull = (working.y - location) / scale, likelihood.spread / scale
        return replace(block, weights=pull * pull / (1 + z * z))

    layout = replace(design.layout, weighted=True)
    start = least_squares.solve(design.mapped(weighted, layout))
    if not np.array_equal(start.basis.keep, problem.basis.keep):
        return None
    basis = replace(start.basis, aliases=problem.basis.aliases)
    problem = LikelihoodProblem.of(design, likelihood.family, basis, problem.scale_basis, likelihood.spread)
    return problem, problem.refine([np.concatenate([start.location / likelihood.spread, theta[width:]])])


def _nested(problem: LikelihoodProblem, other: Solution) -> Floats | None:
    """Return the point at which this model is the other fit, if there is one."""
    likelihood, log_scale = problem.likelihood, other.scale.coordinates
    family = likelihood.family.matching(other.family)
    if family is None or other.rank != likelihood.width or other.passes_through_every_row:
        return None
    if other.scale.constant and problem.design.layout.scale_has_intercept:
        log_scale = np.eye(1, likelihood.scale_width)[0] * math.log(other.scale.constant)
    if len(log_scale) != likelihood.scale_width or isinstance(other.scale, MeanScale):
        return None
    return likelihood.pack(_rebased(other.location.working, other.basis, problem.basis), log_scale, family)
