"""First and second derivatives, row by row, by the residual and by the coordinates of shape parameters."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from itertools import combinations, combinations_with_replacement
from typing import NamedTuple

import numpy as np

from noisefit.numerics import Floats

Z = "z"  # the standardised residual, as a variable
STEP = 5e-5  # balances truncation in a first difference against rounding in a second


class Derivatives(NamedTuple):
    """`second` has each pair of variables once, in the order of `first`, which starts with Z."""

    value: Floats
    first: dict[str, Floats]
    second: dict[tuple[str, str], Floats]


def pairs(variables: Sequence[str]) -> list[tuple[str, str]]:
    """Return the keys of `Derivatives.second`."""
    return list(combinations_with_replacement(variables, 2))


def differences(
    moved: Callable[[Mapping[str, int]], Floats], steps: Mapping[str, Floats | float]
) -> Derivatives:
    """Return central differences of a function, which `moved` evaluates some steps along each variable."""
    value = moved({})
    first, second, bend = {}, {}, {}
    for name, step in steps.items():
        above, below = moved({name: 1}), moved({name: -1})
        bend[name] = above + below - 2 * value
        first[name] = (above - below) / (2 * step)
        second[name, name] = bend[name] / step / step
    for one, other in combinations(steps, 2):
        diagonal = moved({one: 1, other: 1}) + moved({one: -1, other: -1}) - 2 * value
        second[one, other] = (diagonal - bend[one] - bend[other]) / (2 * steps[one] * steps[other])
    return Derivatives(value, first, second)


def tail_from_density(density: Derivatives, tail: Derivatives, sign: int, moved: str) -> Derivatives:
    """Complete a log tail's derivatives with those by `moved`, along which it grows by `sign` densities."""
    hazard = sign * np.exp(density.value - tail.value)
    first = {moved: hazard, **tail.first}
    second = {(moved, name): hazard * (density.first[name] - slope) for name, slope in first.items()}
    return Derivatives(tail.value, first, second | tail.second)
