"""The profile interval of a correlation.

A correlation jumps where a variance is 0, so a penalty cannot hold it. It is built into the factor instead.
"""

from __future__ import annotations

import math
from itertools import combinations

import numpy as np

from noisefit.numerics import Floats
from noisefit.solvers.dependent.gls import GeneralisedLeastSquares, Whitened
from noisefit.solvers.dependent.gls_profile import profile_bound
from noisefit.solvers.dependent.gls_search import differences
from noisefit.solvers.dependent.random_effects.likelihood import Maxima, MixedLikelihood
from noisefit.solvers.dependent.random_effects.parameters import VarianceParameters, estimate_name

_STEP = 1e-5
_ERROR = 0.2  # a typical standard error of a correlation, which sets the first step along its profile
_NO_VARIANCE = 1e-5  # as a cell of the factor


def correlation_interval(
    likelihood: MixedLikelihood, maxima: Maxima, name: str, rise: float
) -> tuple[float, float]:
    """Return the correlations at which the deviance is `rise` above its least."""
    place, pair = _find(maxima.parameters, name)
    terms, triangles = list(maxima.parameters.terms), maxima.parameters.triangles(maxima.plain.theta)

    # The first coordinate is turned onto the first effect. The second effect is then `along` times the
    # first coordinate and `across` times the second.
    turn, mix = np.linalg.qr(maxima.parameters.stated_axes(terms[place])[pair].T, mode="complete")
    turn[:, :2] *= np.sign(mix.diagonal())
    along, across = mix[:2, 1] * np.sign(mix.diagonal()) / math.hypot(*mix[:2, 1])
    triangle = np.linalg.qr(triangles[place].T @ turn).R.T.astype(float)
    triangle *= np.where(triangle.diagonal() < 0, -1, 1)
    triangles[place] = triangle
    terms[place] = terms[place]._replace(axes=terms[place].axes @ turn, sizes=np.ones(len(turn)))
    parameters = VarianceParameters(maxima.parameters.groupings, terms)
    problem, first = likelihood.problem(parameters), parameters.parts[place].start

    second_effect = along * triangle[0, :2] + across * triangle[1, :2]
    sds = np.array([triangle[0, 0], math.hypot(*second_effect)])
    if sds.min() < _NO_VARIANCE:
        return -1.0, 1.0
    # The term's first three cells give way to the roots of the two sds, which then cannot change sign.
    start = np.append(np.sqrt(sds), np.delete(parameters.theta_of(triangles), range(first, first + 3)))

    def held_at(correlation: float, start: Floats) -> tuple[float, float, Floats]:
        def theta_of(free: Floats) -> Floats:
            first_sd, second_sd = np.square(free[:2])
            shared = second_sd * correlation - along * first_sd
            own = second_sd * math.sqrt(1 - correlation**2)
            return np.insert(free[2:], first, np.arcsinh([first_sd, shared / across, own / across]))

        def whiten(free: Floats) -> Whitened:
            theta = theta_of(free)
            gram, log_det, gram_slopes, log_det_slopes, *_ = problem.whiten(theta)
            assert gram_slopes is not None and log_det_slopes is not None
            jacobian = differences(theta_of, free, theta, _STEP)[0]
            return Whitened(gram, log_det, np.tensordot(jacobian, gram_slopes, 1), jacobian @ log_det_slopes)

        held = GeneralisedLeastSquares(whiten, problem.nobs, problem.known_sigma).maximise(start, reml=False)
        return held.deviance - maxima.plain.deviance, correlation, held.theta

    estimate = float(second_effect[0] / sds[1])
    lower, upper = (
        profile_bound(held_at, start, estimate, side * _ERROR, side, rise) for side in (-1.0, 1.0)
    )
    return lower, upper


def _find(parameters: VarianceParameters, name: str) -> tuple[int, list[int]]:
    """Return the place of a correlation's term, and those of its two effects."""
    for place, term in enumerate(parameters.terms):
        effects = parameters.names_of(term)
        for i, j in combinations(range(len(effects.names)), 2):
            if estimate_name("cor", effects, effects.names[i], effects.names[j]) == name:
                return place, [i, j]
    raise KeyError(name)
