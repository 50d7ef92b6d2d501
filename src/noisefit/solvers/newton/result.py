"""From the maximum of a smooth likelihood to its solution: the covariance, the limits and the notes."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from noisefit.model.mean_scale import HeldMeanLikelihood
from noisefit.model.parameters import Coefficients, ConstantScale, KnownScale, ScaleFormula, ScaleModel
from noisefit.numerics import Floats
from noisefit.numerics.symmetric import Inverse, scaled
from noisefit.solvers.covariance.evidence import Unidentified
from noisefit.solvers.covariance.kinds import Covariance
from noisefit.solvers.covariance.sandwich import sandwich
from noisefit.solvers.newton.adjusted import adjust, adjusted_objective, filled, needs_adjusting, plus_square
from noisefit.solvers.newton.along_slant import SlantPath, is_steep, is_weak
from noisefit.solvers.newton.ascent import Point
from noisefit.solvers.newton.information import SINGULAR, inverse_information
from noisefit.solvers.newton.problem import ROUGH, LikelihoodProblem
from noisefit.solvers.newton.refusals import failure, require_smooth
from noisefit.solvers.solution import Adjusted, Solution

FLAT_NOTE = (
    "The likelihood is flat in some direction at its maximum, so the standard errors of the parameters "
    "that move along it are undefined (NaN). profile_interval still works."
)
NOT_UNIQUE_NOTE = (
    "Some coefficients rest only on rows in the tails of the noise, where a range of values fits equally "
    "well. Their standard errors come from the expected information."
)


def solution_at(problem: LikelihoodProblem, best: Point, covariance: Covariance) -> Solution:
    """Return the solution at a maximum, with the covariance that was asked for."""
    likelihood, theta, design = problem.likelihood, best.theta, problem.design
    width, shape_at = likelihood.width, likelihood.shape_at
    family = likelihood.family_at(theta)
    require_smooth(family)
    at_boundary = {
        each.name: each.limit_note for each in likelihood.shapes if math.isinf(family.stated(each.name))
    }
    cut_off = problem.slant_at is not None and math.isinf(theta[problem.slant_at])
    loglik = best.value
    if cut_off:
        loglik = likelihood.value(design, theta)
        if not loglik > -np.inf:
            raise failure(problem, [])

    regular = np.array([True] * shape_at + [name not in at_boundary for name in likelihood.free], dtype=bool)
    matrix, flat = inverse_information(best.local.hessian, regular, 0.0 if cut_off else SINGULAR)
    not_unique = bool(flat.size)
    if covariance.kind == "adjusted" and problem.slant_at is None:
        matrix, flat = filled(problem, theta, matrix, flat)
    path = _slant_path(problem, best, covariance, matrix, bool(flat.size))
    steep = path.adjustment(np.asarray(matrix)) if path and is_steep(problem, theta) else None
    df, lone, lags = math.inf, Unidentified(), None
    if not covariance.trusts_model:
        robust = sandwich(design, matrix, lambda block: likelihood.scores(block, theta), covariance, width)
        matrix, df, lone, lags = robust.matrix, robust.df, robust.unidentified, robust.lags
    adjusted, term_df = None, None
    if covariance.kind == "adjusted" and (steep or not cut_off):
        unadjusted = matrix.diagonal()
        point, matrix, df, term_df = steep or adjust(problem, best, matrix)
        # A shape that the adjustment takes to its limit keeps the error that it had.
        (held,) = np.nonzero(matrix.diagonal() == 0)
        for at in held.tolist():
            matrix = plus_square(matrix, np.eye(likelihood.size, 1, -at) * math.sqrt(unadjusted[at]))
        adjusted = Adjusted(likelihood.family_at(point), _scale_model(problem, point[width:shape_at]))
    at_boundary |= _scale_model(problem, theta[width:shape_at]).limit_notes
    notes = list(at_boundary.values())
    unidentified = np.eye(width) / width if cut_off and width else None
    if not cut_off and flat.size:
        flat /= np.linalg.norm(flat, axis=0)
        flat[np.abs(flat) < 1e-4] = 0.0
        regular[width:] &= ~flat[width:].any(axis=1)
        unidentified = flat[:width] @ flat[:width].T
        notes.append(FLAT_NOTE)
    elif not cut_off and not_unique:
        notes.append(NOT_UNIQUE_NOTE)
    undefined, all_notes = lone.joined(unidentified, notes)
    slopes = np.ones(likelihood.size)
    slopes[shape_at:] = [each.slope(family.stated(each.name)) for each in likelihood.shapes]
    slopes[~regular] = np.nan
    solution = Solution(
        family=family,
        location=Coefficients.of(
            design.layout.names, problem.basis, theta[:width] * likelihood.spread, likelihood.spread
        ),
        scale=_scale_model(problem, theta[width:shape_at]),
        covariance=scaled(matrix, slopes),
        loglik=loglik,
        free_shape=likelihood.free,
        df=df,
        term_df=term_df,
        adjusted=adjusted,
        at_boundary=tuple(at_boundary),
        notes=tuple(all_notes),
        unidentified_directions=undefined,
        hac_lags=lags,
    )
    if path is None:
        return solution
    profile = path.profile(solution.parameters)
    if steep and (cut_off or adjusted is None):
        profile = profile._replace(
            coef_errors=solution.location.errors(np.asarray(steep.covariance)[:width, :width]),
            coef_df=np.full(width, steep.df) if steep.term_df is None else steep.term_df,
        )
    return replace(solution, slant_profile=profile)


def _slant_path(
    problem: LikelihoodProblem, best: Point, covariance: Covariance, inverse: Inverse, singular: bool
) -> SlantPath | None:
    """Return the maxima along a slant that is weak or steep, given the inverse information at `best`."""
    if problem.slant_at is None:
        return None
    steep = is_steep(problem, best.theta)
    if not (steep or singular or is_weak(problem, best.theta, inverse)):
        return None
    if steep or (covariance.kind == "adjusted" and needs_adjusting(problem, best)):
        objective = adjusted_objective(problem, best.theta)
    else:
        objective = problem.objective(problem.design, ROUGH)
    path = SlantPath(problem, objective, problem.slant_at, best.theta)
    return path if path.points else None


def _scale_model(problem: LikelihoodProblem, log_scale: Floats) -> ScaleModel:
    if isinstance(problem.likelihood, HeldMeanLikelihood):
        return problem.likelihood.scale.moved(problem.likelihood.scale.canonical(log_scale))
    if problem.scale_basis is not None:
        return ScaleFormula.of(problem.design.layout.scale_names or (), problem.scale_basis, log_scale)
    if len(log_scale):
        return ConstantScale(math.exp(log_scale[0]))
    return KnownScale(problem.likelihood.known_scale or 1.0)
