"""The fit of any smooth noise: the best regular maximum, with its covariance."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from noisefit.design.basis import Basis
from noisefit.design.blocks import Block, Design, OneBlock
from noisefit.errors import FitError
from noisefit.model.likelihood import log_likelihood
from noisefit.noise import Noise
from noisefit.noise.free_shapes import matching, starting_shapes
from noisefit.noise.shape import Slant
from noisefit.numerics import Flags, Floats
from noisefit.numerics.matrix import Matrix
from noisefit.numerics.symmetric import firm_inverse
from noisefit.numerics.threads import add
from noisefit.solvers.covariance.kinds import Covariance
from noisefit.solvers.covariance.sandwich import Scores, sandwich
from noisefit.solvers.least_squares import solve as least_squares
from noisefit.solvers.least_squares.normal_equations import LeastSquares
from noisefit.solvers.newton.ascent import FLAT, Point, Status, best_value, direction, maxima, spectrum
from noisefit.solvers.newton.problem import ROUGH, LikelihoodProblem
from noisefit.solvers.newton.refusals import failure, require_finite, require_smooth
from noisefit.solvers.solution import Solution

ILL_CONDITIONED = 1e-7
POLISH = 1e-4  # the longest step that is trusted without a look at where it ends
REWEIGHTINGS = 3
SINGULAR = 100 * FLAT
BOUNDARY_NOTES = {
    "df": (
        "The tails are no heavier than Gaussian ones, so df is at its limit, inf, and has no standard error."
    ),
    "alpha": (
        "The slant alpha is at its limit: the noise is cut off at zero and the line runs along the edge of "
        "the data. Standard errors of the coefficients are undefined there (NaN). Use profile_interval, or "
        "state a finite alpha."
    ),
}
FLAT_NOTE = (
    "The likelihood is flat in some direction at its maximum, so the standard errors of the parameters "
    "that move along it are undefined (NaN). profile_interval still works."
)


def fit_smooth(
    design: Design, noise: Noise, covariance: Covariance, start: LeastSquares, warm: Sequence[Solution] = ()
) -> Solution:
    """`warm` holds fits to the same rows and terms. The result is never below one that it contains."""
    layout = design.layout
    if any(isinstance(each, Slant) and math.isinf(noise.shape[each.name] or 0) for each in noise.parameters):
        raise FitError(
            f"A stated slant must be finite, unlike that of {noise}. Left out, it can reach its limit."
        )
    require_smooth(noise.with_shape(starting_shapes(noise)[0]))
    below, above = design.fold(_censored_rows, add) if layout.censored else (0, 0)
    if below + above == design.tally.nobs:
        raise FitError(
            "Every row is censored, so the likelihood has no maximum. Check the bounds in `censor`."
        )
    scale_basis = None if layout.scale_names is None else least_squares.scale_basis(design)
    problem = LikelihoodProblem.of(design, noise, start.basis, scale_basis)
    ends = problem.search(_rebased(start.location, start.basis, problem.basis))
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
    if not maxima(ends):
        raise failure(problem, ends)
    best = maxima(ends)[0]
    require_finite(problem, best)
    return replace(_estimate(problem, _polished(problem, best), covariance), censored=(below, above))


def _polished(problem: LikelihoodProblem, best: Point) -> Point:
    """One more Newton step, which costs no pass and doubles the correct digits of the parameters."""
    if np.isinf(best.theta).any():
        return best
    objective = problem.objective(problem.design, ROUGH)
    step, concave = direction(objective, best.theta, best.local)
    theta, gain = best.theta + step, float(step @ best.local.gradient) / 2
    if not (concave and np.abs(step).max(initial=0.0) < POLISH and (theta >= objective.lower).all()):
        return best
    return best._replace(theta=theta, local=best.local._replace(value=best.value + gain))


def _censored_rows(block: Block) -> tuple[int, ...]:
    sides = (np.asarray(block.censored == side) for side in (-1, 1))
    return tuple(int(rows.sum() if block.counts is None else block.counts[rows].sum()) for rows in sides)


def _rebased(location: Floats, source: Basis, target: Basis) -> Floats:
    moved = location.copy()
    moved[:1] += source.y_shift - target.y_shift
    return moved


def _reweighted(
    design: Design, problem: LikelihoodProblem, ends: Sequence[Point]
) -> tuple[LikelihoodProblem, list[Point]] | None:
    """Climb on in new coordinates, if rows differ so much in their say that those of least squares fail."""
    likelihood, width = problem.likelihood, problem.likelihood.width
    unfinished = [end for end in ends if end.status is Status.STUCK and np.isfinite(end.value)]
    point = max(maxima(ends) or unfinished, key=lambda end: end.value, default=None)
    if point is None or not width or np.isinf(point.theta).any():
        return None
    information = -point.local.hessian[:width, :width]
    if firm_inverse(information, ILL_CONDITIONED) is not None:
        return None
    if np.abs(spectrum(information)[0]).min() > ILL_CONDITIONED:
        return None
    theta, bases = point.theta, (problem.basis, problem.scale_basis)

    def weighted(block: Block) -> Block:
        working = next(OneBlock(block, layout).in_basis(*bases).blocks())
        z, _, pull = likelihood.standardise(working, theta)
        return replace(block, weights=pull * pull / (1 + z * z))

    layout = replace(design.layout, weighted=True)
    start = least_squares.solve(design.mapped(weighted, layout))
    if not np.array_equal(start.basis.keep, problem.basis.keep):
        return None
    basis = replace(start.basis, aliases=problem.basis.aliases)
    problem = LikelihoodProblem.of(design, likelihood.noise, basis, problem.scale_basis, likelihood.spread)
    return problem, problem.refine([np.concatenate([start.location / likelihood.spread, theta[width:]])])


def _nested(problem: LikelihoodProblem, other: Solution) -> Floats | None:
    """The point at which this model is the other fit, if there is one."""
    likelihood, log_scale = problem.likelihood, other.log_scale
    noise = matching(likelihood.noise, other.noise)
    if noise is None or len(other.location) != likelihood.width:
        return None
    if other.scale and problem.design.layout.scale_has_intercept:
        log_scale = np.eye(1, likelihood.scale_width)[0] * math.log(other.scale)
    if len(log_scale) != likelihood.scale_width or other.scale == 0:
        return None
    return likelihood.pack(_rebased(other.location, other.basis, problem.basis), log_scale, noise)


def _inverse_information(hessian: Floats, regular: Flags, least: float) -> tuple[Floats, Floats]:
    """Over the regular parameters, and as columns the directions in which there is none."""
    among = np.ix_(regular, regular)
    information = -(hessian if regular.all() else hessian[among])
    if (inverse := firm_inverse(information, least)) is not None:
        matrix = np.zeros(hessian.shape)
        matrix[among] = np.asarray(inverse)
        return matrix, hessian[:, :0]
    values, directions = spectrum(information)
    firm, axes = values > least, np.zeros((len(hessian), len(values)))
    axes[regular] = directions
    return (axes[:, firm] / values[firm]) @ axes[:, firm].T, axes[:, ~firm]


def _estimate(problem: LikelihoodProblem, best: Point, covariance: Covariance) -> Solution:
    likelihood, theta, design = problem.likelihood, best.theta, problem.design
    width, shape_at = likelihood.width, likelihood.shape_at
    noise = likelihood.noise_at(theta)
    require_smooth(noise)
    location, log_scale = theta[:width] * likelihood.spread, theta[width:shape_at]
    scale = None if problem.scale_basis is not None else likelihood.known_scale or math.exp(log_scale[0])
    at_boundary = tuple(name for name in likelihood.free if math.isinf(noise.stated(name)))
    at_wall = problem.slant_at is not None and math.isinf(theta[problem.slant_at])
    loglik = best.value
    if at_wall:
        loglik = log_likelihood(design, noise, location, log_scale if scale is None else math.log(scale))
        if not loglik > -np.inf:
            raise failure(problem, [])

    regular = np.array([True] * shape_at + [name not in at_boundary for name in likelihood.free], dtype=bool)
    matrix, flat = _inverse_information(best.local.hessian, regular, 0.0 if at_wall else SINGULAR)
    df = math.inf
    if covariance.kind != "model":

        def scores(block: Block) -> Scores:
            parts = likelihood.scores(block, theta)
            return [
                (Matrix.ones(block.size, block.x.compiled) if columns is None else columns, factor)
                for columns, factor in parts
            ]

        matrix, df = sandwich(design, matrix, scores, covariance, width)
    notes = [BOUNDARY_NOTES[name] for name in at_boundary]
    blind = np.eye(width) / width if at_wall and width else None
    if not at_wall and flat.size:
        flat /= np.linalg.norm(flat, axis=0)
        flat[np.abs(flat) < 1e-4] = 0.0
        regular[width:] &= ~flat[width:].any(axis=1)
        blind = flat[:width] @ flat[:width].T
        notes.append(FLAT_NOTE)
    slopes = np.ones(likelihood.size)
    slopes[shape_at:] = [each.slope(noise.stated(each.name)) for each in likelihood.shapes]
    slopes[~regular] = np.nan
    return Solution(
        noise=noise,
        basis=problem.basis,
        location=location,
        coef=problem.basis.to_terms(location),
        scale=scale,
        log_scale=log_scale,
        spread=likelihood.spread,
        covariance=matrix * slopes * slopes[:, None],
        loglik=loglik,
        scale_basis=problem.scale_basis,
        free_shape=likelihood.free,
        df=df,
        at_boundary=at_boundary,
        notes=tuple(notes),
        unidentified_directions=blind,
    )
