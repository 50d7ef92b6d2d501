"""Kalman's filter for an autoregression with gaps, on several columns at once. Import this lazily."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from noisefit.numerics import Floats, Ints
from noisefit.numerics.compiled.cache import callee, kernel
from noisefit.solvers.dependent.autoregression.process import Process
from noisefit.solvers.dependent.autoregression.states import States


class Filtered(NamedTuple):
    values: Floats  # rows x columns
    variances: Floats  # of each row's error of prediction


def run_filter(
    process: Process,
    values: Floats,
    gaps: Ints,
    states: States | None = None,
    slots: Ints | None = None,
    inverse: bool = False,
) -> Filtered:
    """Return each row's error of prediction from the rows before it, over its standard deviation.

    A gap of 0 begins a new series. Each row reads and updates the one of `states` that its slot names, by
    default the first. With `inverse`, the values are such errors, and the rows that have them are returned.
    """
    size, width = values.shape
    if states is None:
        states = States.zeros(1, process.order, width)
    filtered = Filtered(np.empty((size, width)), np.empty(size))
    _filter(
        np.ascontiguousarray(values),
        np.ascontiguousarray(gaps, np.int64),
        np.zeros(size, np.int64) if slots is None else np.ascontiguousarray(slots, np.int64),
        inverse,
        process.state_covariance,
        *process.leaps(int(gaps.max(initial=1))),
        *states,
        *filtered,
        np.empty((process.order, max(process.order, width))),
    )
    return filtered


@kernel
def _filter(
    values: Floats,
    gaps: Ints,
    slots: Ints,
    inverse: bool,
    stationary: Floats,
    transitions: Floats,
    noises: Floats,
    means: Floats,
    covariances: Floats,
    out: Floats,
    variances: Floats,
    spare: Floats,
) -> None:
    order, width = len(stationary), values.shape[1]
    for row in range(len(values)):
        slot, gap = slots[row], gaps[row]
        if gap == 0:
            for i in range(order):
                for column in range(width):
                    means[slot, i, column] = 0.0
                for j in range(order):
                    covariances[slot, i, j] = stationary[i, j]
        # A step costs order^2 and a leap order^3, so short gaps are walked.
        for _ in range(gap if gap <= order else gap & 1):
            _step(transitions, means, covariances, slot, spare)
        for bit in range(1, len(transitions) if gap > order else 0):
            if gap >> bit & 1:
                _leap(transitions, noises, bit, means, covariances, slot, spare)

        # Only rounding can take the variance below that of an innovation.
        variance = max(covariances[slot, 0, 0], 1.0)
        variances[row], deviation = variance, np.sqrt(variance)
        for column in range(width):
            given, predicted = values[row, column], means[slot, 0, column]
            error = given * deviation if inverse else given - predicted
            means[slot, 0, column] = predicted + error if inverse else given
            out[row, column] = predicted + error if inverse else error / deviation
            spare[0, column] = error
        for i in range(1, order):
            gain = covariances[slot, i, 0] / variance
            if gain != 0.0:
                for column in range(width):
                    means[slot, i, column] += gain * spare[0, column]
                for j in range(1, order):
                    covariances[slot, i, j] -= gain * covariances[slot, 0, j]
        for i in range(order):
            covariances[slot, i, 0] = covariances[slot, 0, i] = 0.0


@callee
def _step(transitions: Floats, means: Floats, covariances: Floats, slot: int, spare: Floats) -> None:
    order, width = means.shape[1:]
    for column in range(width):
        spare[0, column] = 0.0
    for i in range(order - 1, -1, -1):
        coef = transitions[0, 0, i]
        for column in range(width):
            spare[0, column] += coef * means[slot, i, column]
            means[slot, i, column] = means[slot, i - 1, column] if i else spare[0, column]
    variance = 1.0
    for i in range(order):
        total = 0.0
        for j in range(order):
            total += covariances[slot, i, j] * transitions[0, 0, j]
        spare[0, i] = total
        variance += transitions[0, 0, i] * total
    for i in range(order - 1, 0, -1):
        for j in range(1, order):
            covariances[slot, i, j] = covariances[slot, i - 1, j - 1]
    for i in range(1, order):
        covariances[slot, i, 0] = covariances[slot, 0, i] = spare[0, i - 1]
    covariances[slot, 0, 0] = variance


@callee
def _leap(
    transitions: Floats,
    noises: Floats,
    bit: int,
    means: Floats,
    covariances: Floats,
    slot: int,
    spare: Floats,
) -> None:
    order, width = means.shape[1:]
    _multiply(transitions, bit, means, slot, spare)
    for i in range(order):
        for column in range(width):
            means[slot, i, column] = spare[i, column]
    _multiply(transitions, bit, covariances, slot, spare)
    for i in range(order):
        for j in range(i + 1):
            total = noises[bit, i, j]
            for inner in range(order):
                total += spare[i, inner] * transitions[bit, j, inner]
            covariances[slot, i, j] = covariances[slot, j, i] = total


@callee
def _multiply(lefts: Floats, left: int, rights: Floats, right: int, product: Floats) -> None:
    order, width = rights.shape[1:]
    for i in range(order):
        for column in range(width):
            product[i, column] = 0.0
        for inner in range(order):
            for column in range(width):
                product[i, column] += lefts[left, i, inner] * rights[right, inner, column]
