"""The likelihood of `y = x'coef + scale * z` for any noise: weights, counts, scale model and censoring."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from noisefit.design.blocks import Block, Design
from noisefit.noise import Noise, Shape
from noisefit.noise.derivatives import Derivatives, Z, pairs
from noisefit.numerics import Floats, Ints
from noisefit.numerics.bordered import compact_gram
from noisefit.numerics.matrix import Matrix
from noisefit.numerics.threads import add

BLOCK_ROWS = 32_768  # longer blocks leave the cache, and shorter ones queue for the GIL


class ValueGradientHessian(NamedTuple):
    """A log-likelihood around one point."""

    value: float
    gradient: Floats
    hessian: Floats
    collapsed: bool = False  # some row's scale is down to the rounding of the data


def log_likelihood(design: Design, noise: Noise, location: Floats, log_scale: Floats | float) -> float:
    """Of a design in working coordinates. `log_scale` is a number, or the scale formula's coefficients."""

    def summarise(block: Block) -> float:
        return _total(block, row_log_likelihoods(block, noise, location, log_scale))

    return float(design.fold(summarise, add, block_rows=BLOCK_ROWS))


def row_log_likelihoods(block: Block, noise: Noise, location: Floats, log_scale: Floats | float) -> Floats:
    """Of one observation of each row."""
    z, log_scales, _ = _standardise(block, noise, location, log_scale)
    terms = np.empty(block.size)
    for side, rows in _sides(block):
        terms[rows] = (noise.log_density, noise.log_sf, noise.log_cdf)[side](z[rows])
    terms -= _uncensored(block, log_scales)
    return terms


@dataclass(frozen=True)
class Likelihood:
    """A function of theta = (location / spread, log scale coefficients, coordinates of the free shapes)."""

    noise: Noise  # None in its shape marks a free parameter
    spread: float
    width: int
    scale_width: int  # 0 for a known scale
    known_scale: float | None = None
    log_resolution: float = -np.inf  # of the smallest scale that is more than rounding

    @cached_property
    def shapes(self) -> tuple[Shape, ...]:
        return tuple(each for each in self.noise.parameters if self.noise.shape[each.name] is None)

    @cached_property
    def free(self) -> tuple[str, ...]:
        return tuple(each.name for each in self.shapes)

    @property
    def shape_at(self) -> int:
        return self.width + self.scale_width

    @property
    def size(self) -> int:
        return self.shape_at + len(self.shapes)

    def noise_at(self, theta: Floats) -> Noise:
        moved = zip(self.shapes, theta[self.shape_at :].tolist(), strict=True)
        return self.noise.with_shape({each.name: each.value(coordinate) for each, coordinate in moved})

    def pack(self, location: Floats, log_scale: Floats, noise: Noise) -> Floats:
        coordinates = [each.coordinate(noise.stated(each.name)) for each in self.shapes]
        return np.concatenate([location / self.spread, log_scale, coordinates])

    def local(self, design: Design, theta: Floats) -> ValueGradientHessian:
        """One pass for the value and both derivatives."""
        noise = self.noise_at(theta)
        value, gradient, upper, collapsed = design.fold(
            lambda block: self._summarise(block, theta, noise),
            add,
            block_rows=max(BLOCK_ROWS, 64 * self.size),
        )
        return ValueGradientHessian(value, gradient, np.where(self._above, upper, upper.T), bool(collapsed))

    def scores(self, block: Block, theta: Floats) -> list[tuple[Matrix | None, Floats]]:
        """The gradient of one observation of each row, as columns (None for ones) with a factor per row."""
        z, _, pull = self.standardise(block, theta)
        first = _row_derivatives(block, self.noise_at(theta), z, self.free).first
        parts: list[tuple[Matrix | None, Floats]] = [(block.x, -first[Z] * pull)]
        if self.scale_width:
            parts.append((block.scale_x, -first[Z] * z - _uncensored(block, 1.0)))
        return parts + [(None, first[name]) for name in self.free]

    def reference_information(self, design: Design, theta: Floats) -> tuple[Floats, Floats]:
        """The information on location and on log scale, if each row gave one unit in its own scale."""

        def summarise(block: Block) -> tuple[Floats, Floats]:
            counts = np.ones(block.size) if block.counts is None else block.counts
            pull = self.standardise(block, theta)[2]
            scale = counts.sum().reshape(1, 1) if block.scale_x is None else block.scale_x.gram(counts)
            return block.x.gram(counts * pull * pull), scale

        location, scale = design.fold(summarise, add)
        return location, scale

    @cached_property
    def _above(self) -> np.ndarray:
        return np.tri(self.size, dtype=bool).T

    def standardise(self, block: Block, theta: Floats) -> tuple[Floats, Floats | float, Floats | float]:
        """Each row's z, its log scale, and `spread` over its scale."""
        log_scale: Floats | float = theta[self.width : self.shape_at]
        if block.scale_x is None:
            log_scale = np.log(self.known_scale) if self.known_scale else theta[self.width]
        location = theta[: self.width] * self.spread
        return _standardise(block, self.noise, location, log_scale, self.spread)

    def _summarise(self, block: Block, theta: Floats, noise: Noise) -> tuple[float, Floats, Floats, int]:
        gradient, upper = np.zeros(self.size), np.zeros((self.size, self.size))
        if not block.size:
            return 0.0, gradient, upper, 0
        z, log_scales, pull = self.standardise(block, theta)
        value, first, second = _row_derivatives(block, noise, z, self.free)
        if block.counts is not None:
            first = {name: term * block.counts for name, term in first.items()}
            second = {pair: term * block.counts for pair, term in second.items()}
        location, scale = slice(self.width), slice(self.width, self.shape_at)
        shape = slice(self.shape_at, None)

        # z falls by `pull` per unit of location and by z per unit of log scale.
        by_z = np.array([first[Z], *(second[Z, name] for name in self.free), second[Z, Z]])
        by_z[-1] *= z
        by_z[-1] += first[Z]
        if isinstance(pull, np.ndarray):
            pulled = by_z * pull
            sums = block.x.t_times(pulled)
            upper[location, location] = np.asarray(compact_gram(block.x, second[Z, Z] * pull * pull))
        else:
            sums = block.x.t_times(by_z) * pull
            upper[location, location] = np.asarray(compact_gram(block.x, second[Z, Z]) * pull**2)
        gradient[location], upper[location, shape] = -sums[0], -sums[1:-1].T
        jacobian = _uncensored(block, 1.0)
        if block.scale_x is not None:
            by_z *= z
            by_z[0] += jacobian if block.counts is None else jacobian * block.counts
            sums = block.scale_x.t_times(by_z[:-1])
            gradient[scale], upper[scale, shape] = -sums[0], -sums[1:].T
            upper[location, scale] = block.x.cross(block.scale_x, pulled[-1])
            upper[scale, scale] = block.scale_x.gram(by_z[-1])
        elif self.scale_width:
            totals = by_z @ z
            gradient[scale], upper[scale, shape] = -totals[0] - _total(block, jacobian), -totals[1:-1]
            upper[location, self.width], upper[scale, scale] = sums[-1], totals[-1]
        for row, one in enumerate(self.free, self.shape_at):
            gradient[row] = first[one].sum()
            upper[row, row:] = [second[one, other].sum() for other in self.free[row - self.shape_at :]]
        # The resolution is that of a typical row, so weights must not count against it.
        unweighted = log_scales if block.weights is None else log_scales + np.log(block.weights) / 2
        collapsed = self.scale_width > 0 and np.min(unweighted) < self.log_resolution
        return (
            _total(block, value) - _total(block, _uncensored(block, log_scales)),
            gradient,
            upper,
            int(collapsed),
        )


def _standardise(
    block: Block, noise: Noise, location: Floats, log_scale: Floats | float, spread: float = 1.0
) -> tuple[Floats, Floats | float, Floats | float]:
    if isinstance(log_scale, np.ndarray):
        assert block.scale_x is not None
        log_scale = block.scale_x.times(log_scale)
    if block.weights is not None:
        log_scale = log_scale - noise.weight_power * np.log(block.weights)
    precision = np.exp(-log_scale)
    z = block.y - block.x.times(location)
    z *= precision
    return z, log_scale, spread * precision


def _sides(block: Block) -> Iterator[tuple[int, Ints | slice]]:
    """The rows that are observed (0), censored from the right (1) and from the left (-1)."""
    if block.censored is None:
        yield 0, slice(None)
    else:
        yield from (
            (side, rows) for side in (0, 1, -1) if len(rows := np.flatnonzero(block.censored == side))
        )


def _row_derivatives(block: Block, noise: Noise, z: Floats, free: Sequence[str]) -> Derivatives:
    if block.censored is None:
        return noise.derivatives(z, free)
    names = [Z, *free]
    whole = Derivatives(
        np.empty_like(z),
        {name: np.empty_like(z) for name in names},
        {pair: np.empty_like(z) for pair in pairs(names)},
    )
    for side, rows in _sides(block):
        part = noise.tail_derivatives(z[rows], side, free) if side else noise.derivatives(z[rows], free)
        whole.value[rows] = part.value
        for name, term in whole.first.items():
            term[rows] = part.first[name]
        for pair, term in whole.second.items():
            term[rows] = part.second[pair]
    return whole


def _uncensored(block: Block, values: Floats | float) -> Floats | float:
    """A censored row has a probability and not a density, so no factor 1 / scale."""
    return values if block.censored is None else (block.censored == 0) * np.asarray(values)


def _total(block: Block, values: Floats | float) -> float:
    if block.counts is not None:
        return float((block.counts * values).sum())
    return float(values.sum() if isinstance(values, np.ndarray) else values * block.size)
