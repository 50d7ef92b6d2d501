"""Statistics of a column that is seen block by block, written as generators so that several share a pass.

A generator yields the `summarise(values, counts)` and the `merge` of a pass, and is sent its summary.
"""

from __future__ import annotations

from collections.abc import Callable, Generator
from functools import partial
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np

from noisefit.numerics import Array, Floats
from noisefit.numerics.threads import add

Result = TypeVar("Result")
Pass: TypeAlias = tuple[Callable[[Any, Floats | None], Any], Callable[[Any, Any], Any]]
Passes: TypeAlias = Generator[Pass, Any, Result]

_GATHERED_ROWS = 1 << 18  # Up to this many candidates are collected and sorted.
_DIGIT_BITS = 13  # A pass settles this many bits, with a histogram of 64 kB for each quantile.
_SIGN = np.uint64(1 << 63)


class ValueSummary(NamedTuple):
    size: float
    mean: float
    least: float
    most: float


def total(values: Floats, counts: Floats | None) -> float:
    return float((values if counts is None else values * counts).sum())


def extent() -> Passes[ValueSummary]:
    """Compute the number of values, their mean and their range."""

    def summarise(x: Floats, counts: Floats | None) -> tuple[float, ...]:
        size = len(x) if counts is None else float(counts.sum())
        return size, total(x, counts), float(x.min(initial=np.inf)), float(x.max(initial=-np.inf))

    size, summed, least, most = yield (
        summarise,
        lambda a, b: (a[0] + b[0], a[1] + b[1], min(a[2], b[2]), max(a[3], b[3])),
    )
    return ValueSummary(size, summed / size if size else np.nan, least, most)


def within(least: float, most: float, statistic: Passes[Result]) -> Passes[Result]:
    """Compute a statistic of only the values between two bounds."""

    def restricted(summarise: Callable[[Any, Floats | None], Any], x: Floats, counts: Floats | None) -> Any:
        inside = (least <= x) & (x <= most)
        return summarise(x[inside], None if counts is None else counts[inside])

    summary = None
    while True:
        try:
            summarise, merge = statistic.send(summary)
        except StopIteration as finished:
            result: Result = finished.value
            return result
        summary = yield partial(restricted, summarise), merge


def quantiles(probs: Floats, size: float) -> Passes[Floats]:
    """Compute exact quantiles, interpolated as NumPy's are. Each pass settles more of their leading bits."""
    if not len(probs):
        return probs
    places = probs * (size - 1)
    ranks = np.concatenate([np.floor(places), np.ceil(places)])  # among the values with that prefix
    prefixes, open_bits, candidates = np.zeros(len(ranks), np.uint64), 64, size

    def matching(x: Floats, counts: Floats | None) -> tuple[Array, Array, Floats]:
        keys = _ordered_bits(x)
        leading = keys >> np.uint64(open_bits)
        found = np.searchsorted(distinct, leading).clip(max=len(distinct) - 1)
        chosen = distinct[found] == leading
        return keys[chosen], found[chosen], np.ones(chosen.sum()) if counts is None else counts[chosen]

    def histograms(x: Floats, counts: Floats | None) -> Array:
        keys, found, counts = matching(x, counts)
        digits = (keys >> np.uint64(open_bits - bits)).astype(np.int64) & ((1 << bits) - 1)
        return np.bincount((found << bits) + digits, counts, len(distinct) << bits).reshape(-1, 1 << bits)

    while open_bits:
        distinct, which = np.unique(prefixes, return_inverse=True)
        if candidates <= _GATHERED_ROWS:
            pieces = yield (lambda x, counts: [matching(x, counts)]), add
            keys, found, counts = map(np.concatenate, zip(*pieces, strict=True))
            order = np.argsort(keys)
            reached = np.cumsum(counts[order])
            before = np.append(0.0, reached)[np.searchsorted(found[order], which)]
            prefixes = keys[order][np.searchsorted(reached, before + ranks, side="right")]
            break
        bits = min(_DIGIT_BITS, open_bits)
        tallies = (yield histograms, add)[which]
        reached = np.cumsum(tallies, axis=1)
        chosen = np.arange(len(ranks)), (reached <= ranks[:, None]).sum(axis=1)
        ranks -= reached[chosen] - tallies[chosen]
        prefixes = (prefixes << np.uint64(bits)) | chosen[1].astype(np.uint64)
        open_bits, candidates = open_bits - bits, tallies[chosen].sum()
    below, above = np.where(prefixes & _SIGN, prefixes ^ _SIGN, ~prefixes).view(float).reshape(2, -1)
    return np.asarray(below + (above - below) * (places % 1))


def _ordered_bits(x: Floats) -> Array:
    """Return whole numbers that sort as the floats do."""
    bits = np.ascontiguousarray(x).view(np.uint64)
    return np.where(bits & _SIGN, ~bits, bits | _SIGN)
