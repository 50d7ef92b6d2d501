"""cov="adjusted": the covariance at the scale and shape that allow for the estimated coefficients.

Those maximise the log-likelihood less half the log-determinant of the information on the coefficients (Cox
and Reid, 1987), which for Gaussian noise is REML. A changing scale also gets the variance of Kenward and
Roger (1997), on Satterthwaite's degrees of freedom.
"""

from __future__ import annotations

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from noisefit.design.blocks import Block
from noisefit.model.family import Predictors
from noisefit.model.likelihood import Likelihood, ValueGradientHessian
from noisefit.numerics import Floats
from noisefit.numerics.symmetric import around
from noisefit.numerics.threads import add
from noisefit.solvers.newton.ascent import Point, Status, newton
from noisefit.solvers.newton.information import inverse_information
from noisefit.solvers.newton.problem import LikelihoodProblem

_SLIGHT = 0.01  # a share of the information below which its first-order effect is all that shows
_PRECISION = 1e-12  # per row
_STEP = 1e-4
_MOST_CELLS = 30_000_000  # of the Gram matrices, one for each parameter of the noise
_FEWEST_DF = 1.0


class Adjustment(NamedTuple):
    theta: Floats  # the adjusted maximum
    covariance: Floats  # of the coordinates of the unadjusted one
    df: float
    term_df: Floats | None = None


class _Information(NamedTuple):
    """The expected information on the location, G = X'WX, and how it changes with the noise's parameters."""

    gram: Floats
    slopes: Floats  # for each parameter, X'WX with each row's weight times the slope of its log
    penalty: ValueGradientHessian  # of -log(det(G)) / 2


def adjust(problem: LikelihoodProblem, best: Point, covariance: Floats) -> Adjustment:
    """`covariance` is the inverse information at `best`."""
    likelihood, nobs = problem.likelihood, problem.design.tally.nobs
    width, df = likelihood.width, float(nobs - likelihood.width)
    by_rows = problem.scale_varies or not likelihood.family.support.continuous
    share = _share_taken(problem, best)
    affordable = not by_rows or (likelihood.size - width) * width**2 <= _MOST_CELLS
    if width and share > _SLIGHT and affordable and (end := _adjusted_maximum(problem, best, by_rows)):
        inside = end.theta > problem.objective(problem.design, _PRECISION).lower
        matrix, flat = inverse_information(end.local.hessian, inside)
        if not flat.size:
            # The estimates stay those of maximum likelihood, so their distance from these is error too.
            gap = best.theta - end.theta
            gap[likelihood.shape_at if problem.scale_varies else width :] = 0.0
            term_df = _allow_for_unknown_weights(problem, end.theta, matrix) if problem.scale_varies else None
            if term_df is not None:
                term_df = np.clip(term_df, _FEWEST_DF, df)
                df = float(term_df.min())
            return Adjustment(end.theta, matrix + np.outer(gap, gap), df, term_df)
    factors, theta = np.ones(likelihood.size), best.theta.copy()
    factors[:width] = factor = 1 / math.sqrt(1 - min(share, width / nobs) if by_rows else 1 - min(share, 0.9))
    theta[width : likelihood.shape_at] = problem.widened(theta[width : likelihood.shape_at], factor)
    return Adjustment(theta, covariance * factors * factors[:, None], df)


def _share_taken(problem: LikelihoodProblem, best: Point) -> float:
    """Return about what share of the evidence on the noise the coefficients took: p / n for least squares."""
    likelihood, nobs = problem.likelihood, problem.design.tally.nobs
    width = likelihood.width
    if problem.scale_varies:
        # A scale that rests on a few rows, as a rare level's does, needs the adjustment at any size.
        columns = problem.sample.block.scale_x
        return 1.0 if columns is not None and columns.coded else width * likelihood.scale_width / nobs
    if problem.design.layout.censored and likelihood.scale_width:
        return max(width / nobs, 2 * width / abs(best.local.hessian[width, width]))
    return width / nobs


def _adjusted_maximum(problem: LikelihoodProblem, best: Point, by_rows: bool) -> Point | None:
    likelihood, plain = problem.likelihood, problem.objective(problem.design, _PRECISION)
    rest = slice(likelihood.width, None)

    def evaluate(theta: Floats) -> ValueGradientHessian:
        local = plain.evaluate(theta)
        if not np.isfinite(local.value):
            return local
        # The information is taken at the fitted location, so the penalty does not pull the coefficients.
        at = np.append(best.theta[: likelihood.width], theta[rest])
        penalty = _row_information(problem, at).penalty if by_rows else _shared_penalty(likelihood, at)
        local.gradient[rest] += penalty.gradient
        local.hessian[rest, rest] += penalty.hessian
        return local._replace(value=local.value + penalty.value)

    objective = replace(plain, evaluate=evaluate)
    # Gaussian tails stay Gaussian, so that the result meets least squares. A slant has its own intervals.
    for at in range(likelihood.shape_at, likelihood.size):
        if likelihood.family_at(best.theta).quadratic or at == problem.slant_at:
            objective = objective.bounded(at, best.theta[at], best.theta[at])
    *_, end = newton(objective, best.theta)
    return end if end.status is Status.MAXIMUM and not problem.runaway(end) else None


def _log_information(likelihood: Likelihood, theta: Floats, predictors: Predictors) -> tuple[Floats, Floats]:
    """Return the log of each row's information on the location, and its slopes by the shapes."""

    def at(point: Floats) -> Floats:
        return np.log(likelihood.family_at(point).location_information(predictors))

    slopes = []
    for place, shape in enumerate(likelihood.shapes, likelihood.shape_at):
        lower, upper = theta.copy(), theta.copy()
        lower[place], upper[place] = max(theta[place] - _STEP, shape.floor), theta[place] + _STEP
        slopes.append((at(upper) - at(lower)) / (upper[place] - lower[place]))
    here = at(theta)
    return here, np.array(slopes).reshape(len(slopes), len(here))


def _shared_penalty(likelihood: Likelihood, theta: Floats) -> ValueGradientHessian:
    """With one scale the rows' information changes by a common factor, so no pass is needed."""
    width, log_scale = likelihood.width, theta[likelihood.width : likelihood.shape_at]
    information, slopes = _log_information(likelihood, theta, Predictors(np.zeros(1)))
    gradient = width * np.append(np.ones(len(log_scale)), -slopes[:, 0] / 2)
    value = width * float(log_scale.sum() - information[0] / 2)
    return ValueGradientHessian(value, gradient, np.zeros((len(gradient), len(gradient))))


def _row_weights(likelihood: Likelihood, block: Block, theta: Floats) -> tuple[Floats, Floats]:
    """Return each row's information on the location, and the slopes of its log by the noise's parameters."""
    predictors = likelihood.predictors(block, theta)
    logs, by_shapes = _log_information(likelihood, theta, predictors)
    weights = np.exp(logs) * (likelihood.spread / predictors.scale) ** 2
    slopes = np.broadcast_to(by_shapes, (len(by_shapes), block.size))
    if (columns := likelihood.scale_columns(block, theta)) is not None:
        slopes = np.vstack([-2 * columns.table(), slopes])
    return weights if block.counts is None else weights * block.counts, slopes


def _row_information(problem: LikelihoodProblem, theta: Floats) -> _Information:
    likelihood = problem.likelihood

    def grams(block: Block) -> tuple[Floats, Floats]:
        weights, slopes = _row_weights(likelihood, block, theta)
        return block.x.gram(weights), np.array([block.x.gram(weights * slope) for slope in slopes])

    def curvature(block: Block) -> Floats:
        weights, slopes = _row_weights(likelihood, block, theta)
        leverages = weights * block.x.quadratic(inverse)
        total = (slopes * leverages) @ slopes.T
        scale = slice(likelihood.scale_width)
        total[scale, scale] -= 2 * likelihood.scale_bends(block, theta, leverages)
        return np.asarray(total)

    gram, slopes = problem.design.fold(grams, add)
    sign, log_determinant = np.linalg.slogdet(gram)
    if not (sign > 0 and np.isfinite(log_determinant)):
        return _Information(
            gram, slopes, ValueGradientHessian(-np.inf, np.zeros(len(slopes)), np.eye(len(slopes)))
        )
    inverse = np.asarray(np.linalg.inv(gram), dtype=float)
    relative = inverse @ slopes
    hessian = np.tensordot(relative, relative, ([1, 2], [2, 1])) - problem.design.fold(curvature, add)
    gradient = -np.trace(relative, axis1=1, axis2=2) / 2
    return _Information(gram, slopes, ValueGradientHessian(-log_determinant / 2, gradient, hessian / 2))


def _allow_for_unknown_weights(problem: LikelihoodProblem, theta: Floats, matrix: Floats) -> Floats:
    """Enlarge the location's covariance in place, and return each term's degrees of freedom."""
    likelihood = problem.likelihood
    location, scale = slice(likelihood.width), slice(likelihood.width, likelihood.shape_at)
    gram, slopes, _ = _row_information(problem, theta)
    slopes, doubt = slopes[: likelihood.scale_width], matrix[scale, scale].copy()
    inverse = np.asarray(np.linalg.inv(gram), dtype=float)

    def summarise(block: Block) -> Floats:
        weights, logs = _row_weights(likelihood, block, theta)
        logs = logs[: likelihood.scale_width]
        return block.x.gram(weights * np.einsum("ki,ki->i", doubt @ logs, logs))

    shared = (slopes @ inverse @ np.tensordot(doubt, slopes, 1)).sum(axis=0)
    matrix[location, location] += 2 * around(inverse, problem.design.fold(summarise, add) - shared)
    terms = problem.basis.mix(np.eye(likelihood.width))
    pulled = terms @ inverse
    gradients = np.einsum("kti,ti->tk", pulled @ slopes, pulled)
    return np.asarray(2 * np.vecdot(pulled, terms) ** 2 / np.vecdot(gradients @ doubt, gradients))
