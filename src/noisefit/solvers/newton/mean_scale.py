"""The fit of a scale that follows the mean: the point at which holding the means changes nothing."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from noisefit.design.blocks import Block, Design
from noisefit.errors import FitError
from noisefit.model.mean_scale import MEAN_SCALE_KINDS, HeldMeanLikelihood
from noisefit.model.parameters import Coefficients
from noisefit.numerics import Floats
from noisefit.solvers.newton.ascent import Point, Status, newton
from noisefit.solvers.newton.problem import ROUGH, SAMPLED, LikelihoodProblem
from noisefit.solvers.newton.slant import MODERATE
from noisefit.solvers.newton.starts import typical_size

_SETTLED = 1e-16  # per row, on few rows; this iteration gains a digit or so in each pass
_VANISHED = 1e-6  # a part of the scale whose loss costs the likelihood less than this is 0
_REMEMBERED = 5
_LONGEST_MOVE = 2.0  # of an extrapolation, in standard errors
_MOST_ROUNDS = 100
_FLOORS = (0.3, 0.05)  # of the typical mean; a start's line often crosses zero where the final one does not
_SHORTEST_SHARE = 0.05  # of a step, where whole steps swing back and forth


def follow_the_mean(constant: LikelihoodProblem, start: Point) -> tuple[LikelihoodProblem, Point]:
    """Return the problem with the means held at their fit, and its maximum. `start` is for one scale."""
    problem, theta = _first_guess(constant, start.theta)
    likelihood = _likelihood(problem)
    if likelihood.scale.needs_one_sign and not _has_one_sign(likelihood, problem.sample):
        for share in _FLOORS:
            floored = replace(likelihood, floor=share * likelihood.scale.typical_mean)
            theta = _iterate(replace(problem, likelihood=floored), problem.sample, theta, SAMPLED)[1].theta
    if problem.design is not problem.sample:
        theta = _iterate(problem, problem.sample, theta, SAMPLED)[1].theta
    precision = _SETTLED if problem.design is problem.sample else ROUGH
    problem, end = _iterate(problem, problem.design, theta, precision)
    name, family = likelihood.scale.label, likelihood.family
    if likelihood.scale.needs_one_sign and not _has_one_sign(_likelihood(problem), problem.design):
        raise FitError(
            f"scale={name!r} needs a fitted mean of one sign, and this one reaches or crosses zero. "
            "Use scale='relative', or a scale formula such as '~ x'."
        )
    if end.status is not Status.MAXIMUM:
        raise FitError(
            f"The fit of {family} noise with scale={name!r} did not settle at a regular maximum. The mean "
            "may vary too little, or come too close to zero. Use a scale formula such as '~ x', or one scale."
        )
    theta, scale = end.theta.copy(), slice(likelihood.width, likelihood.shape_at)
    if likelihood.scale.may_vanish:
        theta[scale] *= theta[scale] ** 2 * np.abs(end.local.hessian.diagonal()[scale]) > _VANISHED
    return problem, end._replace(theta=theta)


def _likelihood(problem: LikelihoodProblem) -> HeldMeanLikelihood:
    assert isinstance(problem.likelihood, HeldMeanLikelihood)
    return problem.likelihood


def _first_guess(constant: LikelihoodProblem, theta: Floats) -> tuple[LikelihoodProblem, Floats]:
    """Try the scale's few shapes on the sample, each as wide on average as the constant scale."""
    old, layout, block = constant.likelihood, constant.design.layout, constant.sample.block
    assert layout.mean_scale is not None
    location, shapes = theta[: old.width], theta[old.shape_at :]
    held = Coefficients.of(layout.names, constant.basis, location * old.spread, old.spread)
    scale = MEAN_SCALE_KINDS[layout.mean_scale](np.zeros(2), math.exp(theta[old.width]), 1.0)
    likelihood = HeldMeanLikelihood(
        old.family, old.spread, old.width, 2, None, old.log_resolution, scale=scale, held=held
    )
    means = likelihood.means(block)
    if not np.ptp(means) > 1e-9 * np.abs(means).max():
        raise FitError(
            f"scale={layout.mean_scale!r} needs a mean that varies between rows. Add a term to the model."
        )
    scale = replace(scale, typical_mean=typical_size(means))
    likelihood, trials = replace(likelihood, scale=scale), []
    with np.errstate(all="ignore"):
        for shaped in map(scale.moved, scale.trial_points()):
            sizes = np.log(shaped.rows(block, means) / scale.unit)
            point = shaped.widened(math.exp(-np.mean(sizes[np.isfinite(sizes)]))).point
            trials.append(np.concatenate([location, point, shapes]))
    best = max(trials, key=lambda trial: np.nan_to_num(likelihood.value(constant.sample, trial), nan=-np.inf))
    return replace(constant, likelihood=likelihood), best


@np.errstate(all="ignore")  # A search that fails may pass through infinities on its way.
def _iterate(
    problem: LikelihoodProblem, design: Design, theta: Floats, precision: float
) -> tuple[LikelihoodProblem, Point]:
    likelihood, share, previous = _likelihood(problem), 1.0, math.inf
    history: deque[tuple[Floats, Floats]] = deque(maxlen=_REMEMBERED)
    scale_part = slice(likelihood.width, likelihood.shape_at)
    for _ in range(_MOST_ROUNDS):
        theta = theta.copy()
        theta[scale_part] = likelihood.scale.canonical(theta[scale_part])
        held = replace(likelihood.held, working=theta[: likelihood.width] * likelihood.spread)
        problem = replace(problem, likelihood=replace(likelihood, held=held))
        objective = problem.objective(design, precision)
        if problem.slant_at is not None:
            objective = objective.bounded(problem.slant_at, -MODERATE, MODERATE)
        steps = newton(objective, theta)
        point = next(steps)
        if point.status is not Status.RUNNING:
            steep = problem.slant_at is not None and abs(theta[problem.slant_at]) >= MODERATE
            return problem, point._replace(status=Status.STUCK) if steep or problem.runaway(point) else point
        share = max(share / 2, _SHORTEST_SHARE) if point.decrement > previous else min(1.2 * share, 1.0)
        step, previous = point.step, point.decrement
        if point.concave and point.decrement < 1:
            history.append((theta, step))
            theta, step = _extrapolated(history, np.sqrt(np.abs(point.local.hessian.diagonal())))
        else:
            history.clear()
            *_, end = steps
            if end.status is not Status.MAXIMUM:
                return problem, end
            step = end.theta - theta
        theta = np.clip(theta + share * step, objective.lower, objective.upper)
    return problem, point._replace(status=Status.STUCK)


def _extrapolated(history: Sequence[tuple[Floats, Floats]], units: Floats) -> tuple[Floats, Floats]:
    """Return the mixture of recent points whose mixed step is shortest, and that step (Anderson, 1965)."""
    points, steps = map(np.array, zip(*history, strict=True))
    shares = np.linalg.lstsq(((steps[-1] - steps[:-1]) * units).T, steps[-1] * units, rcond=1e-8)[0]
    move = shares @ (points[:-1] - points[-1])
    if np.abs(move * units).max(initial=0.0) > _LONGEST_MOVE:
        return points[-1], steps[-1]
    return points[-1] + move, steps[-1] + shares @ (steps[:-1] - steps[-1])


def _has_one_sign(likelihood: HeldMeanLikelihood, design: Design) -> bool:
    def signs(block: Block) -> set[float]:
        means = likelihood.means(block)
        return {np.sign(means.min()), np.sign(means.max())} if block.size else set()

    return design.fold(signs, lambda left, right: left | right) in ({1.0}, {-1.0})
