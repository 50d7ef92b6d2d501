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
from noisefit.numerics.bordered import Bordered, LowRank, compact_gram
from noisefit.numerics.matrix import Matrix
from noisefit.numerics.symmetric import VERY_WIDE, Gram, Inverse, around, scaled, selected, whitening
from noisefit.numerics.threads import add
from noisefit.solvers.newton.ascent import Objective, Point, Status, newton
from noisefit.solvers.newton.information import inverse_information, row_variances
from noisefit.solvers.newton.problem import LikelihoodProblem

# The share of the information below which its first-order effect is all that shows. For one Gaussian scale
# that effect is exact.
_SLIGHT, _SLIGHT_BY_ROWS = 0.05, 0.01
_NEGLIGIBLE = 1e-4  # at this share, a pass to look for rows of high leverage is not worth its time
_PRECISION = 1e-12  # per row
_CLOSE = 1e-4  # a decrement that leaves the noise a hundredth of a standard error off
_STEP = 1e-3  # of differences by a shape, long enough for the second one
_MOST_CELLS = 30_000_000  # of the Gram matrices, one for each parameter of the noise
_LARGEST_SHARE = 0.9  # an estimate of the share can exceed 1 under censoring
_FEWEST_DF = 1.0
_UNMOVED = 1e-6  # a share of a direction that is only rounding


class Adjustment(NamedTuple):
    theta: Floats  # the adjusted maximum
    covariance: Inverse  # of the coordinates of the unadjusted one
    df: float
    term_df: Floats | None = None


class _RowInformation(NamedTuple):
    """Each row's expected information on its location, and how its log changes with each parameter."""

    weights: Floats
    slopes: Floats
    bends: Floats  # the second derivative by each shape


def adjust(problem: LikelihoodProblem, best: Point, covariance: Inverse) -> Adjustment:
    """Return the adjusted covariance, given the inverse information at `best`."""
    likelihood = problem.likelihood
    if needs_adjusting(problem, best) and (end := _adjusted_maximum(problem, best)):
        inside = end.theta > problem.objective(problem.design, _PRECISION).lower
        matrix, flat = filled(problem, end.theta, *inverse_information(end.local.hessian, inside))
        if not flat.size:
            return covariance_at(
                problem, end.theta, matrix, (best.theta - end.theta)[: likelihood.shape_at, None]
            )
    theta, factor = _first_order(problem, best)
    factors = np.where(np.arange(likelihood.size) < likelihood.width, factor, 1.0)
    return Adjustment(theta, scaled(covariance, factors), float(problem.design.tally.nobs - likelihood.width))


def filled(
    problem: LikelihoodProblem, theta: Floats, matrix: Inverse, flat: Floats
) -> tuple[Inverse, Floats]:
    """Return the covariance with the expected information along flat directions, and those that stay flat.

    Huber's loss is straight in its tails, so a coefficient that only such rows hold has no observed
    information. Its estimate is no less precise for that.
    """
    width = problem.likelihood.width
    if not flat.size or np.abs(flat[width:]).max(initial=0.0) > _UNMOVED * np.abs(flat).max():
        return matrix, flat
    information = flat[:width].T @ (_grams(problem, theta)[0] @ flat[:width])
    return plus_square(matrix, flat @ whitening(information, 0.0)), flat[:, :0]


def _first_order(problem: LikelihoodProblem, best: Point) -> tuple[Floats, float]:
    """Return the point with its scale widened as sigma is in least squares, and the factor."""
    likelihood, theta = problem.likelihood, best.theta.copy()
    share = likelihood.width / problem.design.tally.nobs
    if not _differs_by_row(problem):
        share = min(_share_taken(problem, best), _LARGEST_SHARE)
    factor = 1 / math.sqrt(1 - share)
    scale = slice(likelihood.width, likelihood.shape_at)
    theta[scale] = problem.widened(theta[scale], factor)
    return theta, factor


def needs_adjusting(problem: LikelihoodProblem, best: Point) -> bool:
    """Return whether the coefficients took so much of the evidence that a simple factor will not do."""
    slight = _SLIGHT_BY_ROWS if _differs_by_row(problem) else _SLIGHT
    return problem.likelihood.width > 0 and _is_affordable(problem) and _share_taken(problem, best) > slight


def covariance_at(problem: LikelihoodProblem, theta: Floats, matrix: Inverse, gaps: Floats) -> Adjustment:
    """Return the adjustment, given the adjusted maximum and its inverse information, which is overwritten.

    The estimates stay those of maximum likelihood, so their distance from this maximum is error too.
    The squares of the columns of `gaps` add up to it.
    """
    width = problem.likelihood.width
    df, term_df = float(problem.design.tally.nobs - width), None
    # A very wide model has so many rows that the few parameters of its scale are as good as known.
    if problem.scale_varies and 0 < width < VERY_WIDE and _is_affordable(problem):
        matrix = np.asarray(matrix)
        term_df = np.clip(_allow_for_unknown_weights(problem, theta, matrix), _FEWEST_DF, df)
        df = float(term_df.min())
    if not problem.scale_varies:
        gaps = gaps[:width]  # one scale has its interval around the adjusted value
    return Adjustment(
        theta,
        plus_square(matrix, np.vstack([gaps, np.zeros((len(theta) - len(gaps), gaps.shape[1]))])),
        df,
        term_df,
    )


def plus_square(matrix: Inverse, columns: Floats) -> Inverse:
    """Return the matrix plus `columns @ columns.T`."""
    if isinstance(matrix, LowRank):
        return LowRank(matrix.base, np.hstack([matrix.columns, columns]))
    return matrix + columns @ columns.T


def _add_to_corner(hessian: Gram, corner: Floats) -> None:
    """Add a matrix to the last rows and columns of a Hessian."""
    last = slice(len(hessian) - len(corner), None)
    if isinstance(hessian, Bordered):
        hessian.squares[last] += corner.diagonal()
        hessian.rows[len(hessian.rows) - len(corner) :, last] += corner
    else:
        hessian[last, last] += corner


def _differs_by_row(problem: LikelihoodProblem) -> bool:
    """Return whether the noise's parameters change the rows' information by different factors."""
    return problem.scale_varies or not problem.likelihood.family.support.continuous


def _is_affordable(problem: LikelihoodProblem) -> bool:
    width = problem.likelihood.width
    return not _differs_by_row(problem) or (problem.likelihood.size - width) * width**2 <= _MOST_CELLS


def _share_taken(problem: LikelihoodProblem, best: Point) -> float:
    """Return about what share of the evidence on the noise the coefficients took: p / n for least squares."""
    likelihood, nobs = problem.likelihood, problem.design.tally.nobs
    width = likelihood.width
    if problem.scale_varies:
        return _share_of_changing_scale(problem, best)
    if problem.design.layout.censored and likelihood.scale_width:
        return max(width / nobs, 2 * width / abs(best.local.hessian.diagonal()[width]))
    return width / nobs


def _share_of_changing_scale(problem: LikelihoodProblem, best: Point) -> float:
    """Return (p + q) / n, enlarged as far as the same few rows decide both the location and the scale."""
    likelihood, columns = problem.likelihood, problem.sample.block.scale_x
    even = likelihood.shape_at / problem.design.tally.nobs
    if columns is not None and columns.coded:
        return 1.0  # a scale that rests on a few rows, as a rare level's does, is in doubt at any size
    if not _NEGLIGIBLE < even <= _SLIGHT_BY_ROWS:
        return even
    location, scale = (
        inverse_information(information, np.ones(len(information), bool))[0]
        for information in (
            selected(best.local.hessian, np.arange(likelihood.width)),
            selected(best.local.hessian, np.arange(likelihood.width, likelihood.shape_at)),
        )
    )

    def summarise(block: Block) -> Floats:
        columns = likelihood.scale_columns(block, best.theta)
        assert columns is not None
        of_location = row_variances(block.x, location) / likelihood.predictors(block, best.theta).scale ** 2
        of_scale, counts = row_variances(columns, scale), block.counts_or_ones()
        return np.array([counts @ (of_location * of_scale), counts @ of_location, counts @ of_scale])

    both, of_location, of_scale = problem.design.fold(summarise, add)
    return float(likelihood.shape_at * max(both / (of_location * of_scale), 1 / problem.design.tally.nobs))


def adjusted_objective(problem: LikelihoodProblem, fitted: Floats) -> Objective:
    """Return the log-likelihood less half the log-determinant of the information on the coefficients."""
    likelihood, plain = problem.likelihood, problem.objective(problem.design, _PRECISION)
    rest, by_rows = slice(likelihood.width, None), _differs_by_row(problem)
    if not (likelihood.width and _is_affordable(problem)):
        return plain

    def evaluate(theta: Floats) -> ValueGradientHessian:
        local = plain.evaluate(theta)
        if not np.isfinite(local.value):
            return local
        # The information is taken at the fitted location, so the penalty does not pull the coefficients.
        at = np.append(fitted[: likelihood.width], theta[rest])
        penalty = _row_penalty(problem, at) if by_rows else _shared_penalty(likelihood, at)
        local.gradient[rest] += penalty.gradient
        _add_to_corner(local.hessian, np.asarray(penalty.hessian))
        return local._replace(value=local.value + penalty.value)

    return replace(plain, evaluate=evaluate)


def _adjusted_maximum(problem: LikelihoodProblem, best: Point) -> Point | None:
    likelihood, objective = problem.likelihood, adjusted_objective(problem, best.theta)
    # Gaussian tails stay Gaussian, so that the result meets least squares. A slant has its own intervals.
    for at in range(likelihood.shape_at, likelihood.size):
        if likelihood.family_at(best.theta).quadratic or at == problem.slant_at:
            objective = objective.bounded(at, best.theta[at], best.theta[at])
    if not _differs_by_row(problem):
        objective = replace(objective, tolerance=_CLOSE)
    *_, end = newton(objective, _first_order(problem, best)[0])
    return end if end.status is Status.MAXIMUM and not problem.runaway(end) else None


def _log_information(likelihood: Likelihood, theta: Floats, predictors: Predictors) -> _RowInformation:
    """Return the information on the location of rows with a scale of 1, with derivatives by the shapes."""

    def at(place: int, coordinate: float) -> Floats:
        point = theta.copy()
        point[place] = coordinate
        return np.log(likelihood.family_at(point).location_information(predictors))

    here = np.log(likelihood.family_at(theta).location_information(predictors))
    slopes, bends = np.zeros((2, len(likelihood.shapes), len(here)))
    for row, shape in enumerate(likelihood.shapes):
        place = likelihood.shape_at + row
        # Next to a floor the stencil stands a little off, and the slope is carried back.
        lift = max(shape.floor + _STEP - theta[place], 0.0)
        lower, upper = (at(place, max(theta[place] + lift + step, shape.floor)) for step in (-_STEP, _STEP))
        bends[row] = (lower + upper - 2 * (at(place, theta[place] + lift) if lift else here)) / _STEP**2
        slopes[row] = (upper - lower) / (2 * _STEP) - lift * bends[row]
    return _RowInformation(np.exp(here), slopes, bends)


def _shared_penalty(likelihood: Likelihood, theta: Floats) -> ValueGradientHessian:
    """Return the penalty where the rows' information changes by a common factor, which takes no pass."""
    width, log_scale = likelihood.width, theta[likelihood.width : likelihood.shape_at]
    information, slopes, bends = _log_information(likelihood, theta, Predictors(np.zeros(1)))
    return ValueGradientHessian(
        width * float(log_scale.sum() - np.log(information[0]) / 2),
        width * np.append(np.ones(len(log_scale)), -slopes[:, 0] / 2),
        width * np.diag(np.append(np.zeros(len(log_scale)), -bends[:, 0] / 2)),
    )


def _row_weights(likelihood: Likelihood, block: Block, theta: Floats) -> _RowInformation:
    """Return each row's information on the location, with slopes by the scale's parameters too."""
    predictors = likelihood.predictors(block, theta)
    information, slopes, bends = _log_information(likelihood, theta, predictors)
    weights = information * (likelihood.spread / predictors.scale) ** 2
    slopes, bends = (np.broadcast_to(each, (len(each), block.size)) for each in (slopes, bends))
    if (columns := likelihood.scale_columns(block, theta)) is not None:
        slopes = np.vstack([-2 * columns.table(), slopes])
    return _RowInformation(weights if block.counts is None else weights * block.counts, slopes, bends)


def _grams(problem: LikelihoodProblem, theta: Floats) -> tuple[Gram, ...]:
    """Return the expected information on the location, X'WX, then its slope by each noise parameter."""
    gram = compact_gram if problem.likelihood.width >= VERY_WIDE else Matrix.gram

    def summarise(block: Block) -> tuple[Gram, ...]:
        weights, slopes, _ = _row_weights(problem.likelihood, block, theta)
        return gram(block.x, weights), *(gram(block.x, weights * slope) for slope in slopes)

    return problem.design.fold(summarise, add)


def _row_penalty(problem: LikelihoodProblem, theta: Floats) -> ValueGradientHessian:
    """Return -log(det(X'WX)) / 2, with its derivatives by the noise's parameters."""
    likelihood, (gram, *changes) = problem.likelihood, _grams(problem, theta)
    try:
        inverse, log_determinant = _inverse_and_log_determinant(gram)
    except np.linalg.LinAlgError:
        return ValueGradientHessian(-np.inf, np.zeros(len(changes)), np.eye(len(changes)))

    def summarise(block: Block) -> tuple[Floats, Floats]:
        weights, slopes, bends = _row_weights(likelihood, block, theta)
        leverages = weights * row_variances(block.x, inverse)
        curvature = (slopes * leverages) @ slopes.T
        scale, shapes = slice(likelihood.scale_width), slice(likelihood.scale_width, None)
        curvature[scale, scale] -= 2 * likelihood.scale_bends(block, theta, leverages)
        curvature[shapes, shapes] += np.diag(bends @ leverages)
        return slopes @ leverages, curvature

    traces, curvature = problem.design.fold(summarise, add)
    if isinstance(inverse, LowRank):  # beside the levels' share, that of the few other columns is slight
        relative = np.array([change.diagonal() for change in changes]) * inverse.base
        products = relative @ relative.T
    else:
        relative = inverse @ np.array(changes)
        products = np.tensordot(relative, relative, ([1, 2], [2, 1]))
    return ValueGradientHessian(-log_determinant / 2, -traces / 2, (products - curvature) / 2)


def _inverse_and_log_determinant(gram: Gram) -> tuple[Inverse, float]:
    """Return both, or raise LinAlgError unless the matrix is finite and positive definite."""
    if isinstance(gram, Bordered):
        inverse = gram.inverse()
        border = 2 * np.linalg.slogdet(inverse.columns[gram.border])[1]
        return inverse, -float(border + np.log(inverse.base[inverse.base > 0]).sum())
    sign, log_determinant = np.linalg.slogdet(gram)
    if not (sign > 0 and np.isfinite(log_determinant)):
        raise np.linalg.LinAlgError("The matrix is not positive definite.")
    return np.asarray(np.linalg.inv(gram), dtype=float), float(log_determinant)


def _allow_for_unknown_weights(problem: LikelihoodProblem, theta: Floats, matrix: Floats) -> Floats:
    """Enlarge the location's covariance in place, and return each term's degrees of freedom."""
    likelihood = problem.likelihood
    location, scale = slice(likelihood.width), slice(likelihood.width, likelihood.shape_at)
    gram, *changes = map(np.asarray, _grams(problem, theta))
    slopes, doubt = np.array(changes[: likelihood.scale_width]), matrix[scale, scale].copy()
    inverse = np.asarray(np.linalg.inv(gram), dtype=float)

    def summarise(block: Block) -> Floats:
        weights, logs, _ = _row_weights(likelihood, block, theta)
        logs = logs[: likelihood.scale_width]
        return block.x.gram(weights * np.einsum("ki,ki->i", doubt @ logs, logs))

    shared = (slopes @ inverse @ np.tensordot(doubt, slopes, 1)).sum(axis=0)
    matrix[location, location] += 2 * around(inverse, problem.design.fold(summarise, add) - shared)
    terms = problem.basis.mix(np.eye(likelihood.width))
    pulled = terms @ inverse
    gradients = np.einsum("kti,ti->tk", pulled @ slopes, pulled)
    return np.asarray(2 * np.vecdot(pulled, terms) ** 2 / np.vecdot(gradients @ doubt, gradients))
