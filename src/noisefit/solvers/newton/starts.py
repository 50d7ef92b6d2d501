"""Starting points for a likelihood that may have several maxima."""

from __future__ import annotations

import math
from functools import lru_cache

import numpy as np

from noisefit.design.blocks import Block
from noisefit.model.family import LOCATION, CountFamily, Predictors
from noisefit.noise import Noise
from noisefit.noise.builtin import BuiltIn, is_custom
from noisefit.numerics import Floats
from noisefit.numerics.bordered import MANY_LEVELS, Bordered, compact_gram
from noisefit.numerics.symmetric import solve
from noisefit.solvers.newton.information import uphill_step

TRUSTED_SHARE = 0.65
TRIMMING_STEPS = 3
ROWS_PER_TERM = 6  # with fewer, trimming finds patterns in pure noise, and must gain far more
_CLEAR_GAIN, _CLEAR_GAIN_ON_FEW_ROWS = 0.8, 0.25
_MANY_ROWS = 1500  # outliers in y alone cannot then hide the line from trimming
_GROSS = 3.0  # gaps between the quartiles, from the median of y to an outlier that can hide the line
_SPLIT = 0.5  # the shortest half of one cluster is about as long as the gap between its quartiles
_RIDGE = 1e-9  # keeps a level that a sample lacks at 0
GRID = np.sinh(np.linspace(-5.0, 5.0, 201))


def quartiles(values: Floats) -> list[float]:
    """Return the values at the three quartiles, without interpolation."""
    ordered, last = np.sort(values), len(values) - 1
    return [float(ordered[at]) for at in (last // 4, last // 2, last - last // 4)]


def typical_size(values: Floats) -> float:
    """Return the median size of the values that are not zero."""
    sizes = np.abs(values[values != 0])
    return quartiles(sizes)[1] if len(sizes) else 0.0


def residuals(block: Block, location: Floats) -> Floats:
    """Return the residuals, weighted so that they share one scale."""
    plain = block.y - block.x.times(location)
    return plain if block.weights is None else plain * np.sqrt(block.weights)


def outline(noise: Noise) -> tuple[Floats, bool] | None:
    """Return a noise's rough quartiles and whether it forgives far outliers, or None without a density."""
    ours = isinstance(noise, BuiltIn) and not is_custom(noise)
    return _remembered_outline(noise) if ours else _outline(noise)


def _outline(noise: Noise) -> tuple[Floats, bool] | None:
    with np.errstate(all="ignore"):
        logs = noise.log_density(GRID)
        density = np.nan_to_num(np.exp(logs))
        slopes = np.abs(np.diff(logs) / np.diff(GRID))
    mass = np.cumsum((density[1:] + density[:-1]) * np.diff(GRID))
    if not mass[-1] > 0:
        return None
    # Each tail is judged alone: one that is merely less steep than the other still pulls.
    steepest, mode = np.nan_to_num(slopes), int(np.clip(density.argmax(), 51, len(slopes) - 51))
    forgiving = slopes[0] < steepest[50:mode].max() / 2 or slopes[-1] < steepest[mode:-50].max() / 2
    return np.interp(mass[-1] * np.array([0.25, 0.5, 0.75]), mass, GRID[1:]), bool(forgiving)


_remembered_outline = lru_cache(maxsize=64)(_outline)  # every fit starts from the same few shapes


def trimmed_locations(block: Block, location: Floats) -> list[Floats]:
    """Return the fits by least trimmed squares that suit most rows much better than `location` does.

    Outliers that pull least squares toward themselves can hold a search from there on a lower maximum.
    Trimming starts from the rows of ordinary x, of ordinary y, and of both, so their order has no say.
    Where the rows fall into two clusters, it also keeps only the denser half.
    """
    size, width = block.size, len(location)
    half = (size + width + 1) // 2
    most = max(math.ceil(TRUSTED_SHARE * size), half)
    if not width or most >= size:
        return []
    # The many levels of a wide factor are each rare, so they have no quartiles to lie outside of.
    table = (block.x.dense_part() if width > MANY_LEVELS else block.x).table()
    odd_x, odd_y = _outlyingness(table), _outlyingness(block.y[None])
    errors = residuals(block, location)
    orders = [(odd_x, most)]
    if size <= _MANY_ROWS and odd_y.max() > _GROSS:
        orders += [(odd_y, most), (np.maximum(odd_x, odd_y), most)]
    for values in (block.y, errors):
        if dense := dense_half(values):
            orders.append((np.abs(values - dense[1]), half - 1))  # a cutoff keeps one row more than its rank
    gain = _CLEAR_GAIN if size >= ROWS_PER_TERM * (width + 1) else _CLEAR_GAIN_ON_FEW_ROWS
    found: list[Floats] = []
    for sizes, kept in orders:
        trimmed = location
        for _ in range(TRIMMING_STEPS):
            trimmed = _refit(block, trimmed, sizes <= _cutoff(sizes, kept))
            sizes = np.abs(residuals(block, trimmed))
        reached = _cutoff(sizes, kept)
        if reached < gain * _cutoff(np.abs(errors), kept) and not any(
            np.allclose(trimmed, other, atol=reached / 10) for other in found
        ):
            found.append(trimmed)
    return found


def _cutoff(sizes: Floats, kept: int) -> float:
    return float(np.partition(sizes, kept)[kept])


def dense_half(values: Floats) -> list[float] | None:
    """Return the start, middle and end of the shortest half, if that is a cluster apart from the rest."""
    ordered, size = np.sort(values), len(values)
    lengths = ordered[size // 2 :] - ordered[: size - size // 2]
    first = int(lengths.argmin())
    if lengths[first] >= _SPLIT * (ordered[-1 - size // 4] - ordered[size // 4]):
        return None
    return [float(ordered[first + at]) for at in (0, size // 4, size // 2)]


def _outlyingness(table: Floats) -> Floats:
    """Return for each row how far its oddest cell lies from the median, over the quartiles' gap."""
    size = table.shape[1]
    low, middle, high = np.sort(table, axis=1)[:, [size // 4, size // 2, -1 - size // 4]].T[:, :, None]
    return np.asarray(
        (np.abs(table - middle) / np.where(high > low, high - low, np.inf)).max(axis=0, initial=0.0)
    )


def _refit(block: Block, location: Floats, chosen: np.ndarray) -> Floats:
    weights = chosen * (1.0 if block.weights is None else block.weights)
    pull = block.x.t_times(weights * (block.y - block.x.times(location)))
    gram = compact_gram(block.x, weights)
    # A level with no row left stays where it is.
    if len(gram) > MANY_LEVELS:
        return location + uphill_step(gram, pull)[0]
    return np.asarray(location + np.linalg.lstsq(np.asarray(gram), pull)[0])


def count_start(family: CountFamily, block: Block) -> Floats:
    """Return the coefficients of one weighted least-squares step from a location that suits each row."""
    location = family.empirical_location(block.y, block.trials)
    _, first, second = family.derivatives(block.y, Predictors(location, trials=block.trials))
    weights = -second[LOCATION, LOCATION]
    target = weights * (location if block.offset is None else location - block.offset) + first[LOCATION]
    if block.counts is not None:
        weights, target = weights * block.counts, target * block.counts
    gram = compact_gram(block.x, weights)
    if isinstance(gram, Bordered):
        return uphill_step(gram, block.x.t_times(target))[0]
    gram[np.diag_indices_from(gram)] += _RIDGE * gram.diagonal().max(initial=0.0)
    return solve(gram, block.x.t_times(target))
