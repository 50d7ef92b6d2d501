"""A stationary autoregression whose innovations have variance 1.

Its parameters, theta, are the inverse hyperbolic tangents of the partial autocorrelations, so that every
value of them is stationary. A state is the last p values of a series, the newest first.
"""

from __future__ import annotations

from functools import cache, cached_property

import numpy as np

from noisefit.numerics import Floats, Ints


def filters(theta: Floats, derivatives: bool = False) -> Floats:
    """Return the lower triangular matrix that whitens p + 1 consecutive values, as a stack of one.

    Row j is the error of the best prediction of value j from those before it, over its standard deviation.
    With `derivatives`, the stack goes on with the p first and the p * p second derivatives by theta.

    Step m of Levinson's recursion is the only one to involve theta[m], so a derivative of the whole is the
    same recursion with that step differentiated.
    """
    order = len(theta)
    tanh, sech = np.tanh(theta), 1 / np.cosh(theta)
    slope = sech * sech
    steps = np.arange(order)
    times = _times_differentiated(order)[: None if derivatives else 1]
    partials = np.array([tanh, slope, -2 * tanh * slope])[times, steps]
    shrinkage = np.array([sech, -tanh * sech, sech * (1 - 2 * slope)])[times, steps]
    kept = times == 0
    stack = np.zeros((len(times), order + 1, order + 1))
    stack[:, 0, 0] = 1.0
    for step in range(order):
        previous, row = stack[:, step, : step + 1], stack[:, step + 1]
        row[:, 1 : step + 2] = kept[:, step, None] * previous
        row[:, : step + 1] -= partials[:, step, None] * previous[:, ::-1]
        stack[:, : step + 1, : step + 1] *= shrinkage[:, step, None, None]
    return stack


@cache
def _times_differentiated(order: int) -> Ints:
    """Return how often each entry of the stack of `filters` is differentiated by each parameter."""
    first = np.eye(order, dtype=int)
    return np.vstack([np.zeros(order, int), first, (first[:, None] + first).reshape(-1, order)])


def log_variances(theta: Floats) -> Floats:
    """Return -log(1 - r^2) for each partial autocorrelation r, without the loss of digits near 1."""
    return np.asarray(2 * np.log(np.cosh(theta)))


class Process:
    """The autoregression at one value of theta."""

    def __init__(self, theta: Floats) -> None:
        self.theta = theta
        self.order = len(theta)
        self._filters = filters(theta)[0]
        self.coef: Floats = -self._filters[-1, -2::-1]

    @property
    def variance(self) -> float:
        """The variance of one value."""
        return float(self._filters[0, 0] ** -2)

    @cached_property
    def state_covariance(self) -> Floats:
        """The covariance of a state about which nothing is known."""
        root = np.linalg.inv(self._filters[:-1, :-1])
        return np.asarray(root @ root.T)

    def leaps(self, longest: int) -> tuple[Floats, Floats]:
        """Return the transitions of a state over 1, 2, 4, ... steps, and the covariance that each adds."""
        shape = (max(longest.bit_length(), 1), self.order, self.order)
        transitions, noises = np.zeros(shape), np.zeros(shape)
        transitions[0] = np.eye(self.order, k=-1)
        transitions[0, 0], noises[0, 0, 0] = self.coef, 1.0
        for bit in range(1, len(transitions)):
            half, noise = transitions[bit - 1], noises[bit - 1]
            transitions[bit], noises[bit] = half @ half, half @ noise @ half.T + noise
        return transitions, noises

    def forecast(self, steps: Ints) -> tuple[Floats, Floats]:
        """Return the weights on a state that forecast so many steps ahead, and the error's variance."""
        weights, variances = np.zeros((len(steps), self.order)), np.zeros(len(steps))
        weights[:, 0] = 1.0
        for bit, (transition, noise) in enumerate(zip(*self.leaps(int(steps.max(initial=1))), strict=True)):
            leaping = np.flatnonzero(steps >> bit & 1)
            own = weights[leaping]
            variances[leaping] += np.einsum("ij,ij->i", own @ noise, own)
            weights[leaping] = own @ transition
        return weights, variances
