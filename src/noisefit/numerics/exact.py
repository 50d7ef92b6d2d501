"""Double-double arithmetic: a number is the unevaluated sum of a high and a low float64.

The functions are elementwise, so they serve floats, arrays and compiled kernels alike (Dekker, 1971).
"""

from __future__ import annotations

from typing import Any, TypeAlias

import numpy as np

from noisefit.numerics import Floats

Pair: TypeAlias = tuple[Any, Any]

_SPLITTER = 2.0**27 + 1
_EXACT_SLICES = 3


def two_sum(a: Any, b: Any) -> Pair:
    """The rounded sum and its rounding error."""
    total = a + b
    share = total - a
    return total, (a - (total - share)) + (b - share)


def two_product(a: Any, b: Any) -> Pair:
    """The rounded product and its rounding error."""
    product = a * b
    a_wide, b_wide = _SPLITTER * a, _SPLITTER * b
    a_head, b_head = a_wide - (a_wide - a), b_wide - (b_wide - b)
    a_tail, b_tail = a - a_head, b - b_head
    return product, ((a_head * b_head - product) + a_head * b_tail + a_tail * b_head) + a_tail * b_tail


def plus(a: Pair, b: Pair) -> Pair:
    high, error = two_sum(a[0], b[0])
    return two_sum(high, error + (a[1] + b[1]))


def times(a: Pair, b: Pair) -> Pair:
    high, error = two_product(a[0], b[0])
    return high, error + (a[0] * b[1] + a[1] * b[0])


def over(a: Pair, b: Pair) -> Pair:
    first = a[0] / b[0]
    high, error = two_product(first, b[0])
    return two_sum(first, ((a[0] - high) - error + (a[1] - first * b[1])) / b[0])


def gram(table: Floats, weights: Floats | None) -> Pair:
    """`(table * weights) @ table.T`, from slices so short that BLAS multiplies them exactly (Ozaki, 2012)."""
    width = len(table)
    right = _slices(table, 0.0)
    left = right if weights is None else _slices(*two_product(table, weights))
    count = _EXACT_SLICES + 1
    high = (left @ right.T).reshape(count, width, count, width).swapaxes(1, 2).reshape(count**2, width, width)
    low = np.zeros_like(high)
    while len(high) > 1:
        half = len(high) // 2
        high, low = plus((high[:half], low[:half]), (high[half:], low[half:]))
    return high[0], low[0]


def _slices(table: Floats, low: Floats | float) -> Floats:
    bits = (52 - table.shape[1].bit_length()) // 2
    exponents = np.frexp(np.abs(table).max(axis=1, keepdims=True, initial=0.0))[1]
    slices = np.empty((_EXACT_SLICES + 1, *table.shape))
    rest = slices[-1]
    rest[:] = table
    for number, piece in enumerate(slices[:-1], 1):
        rounder = np.ldexp(1.5, exponents + (52 - bits * number))
        np.add(rest, rounder, out=piece)
        piece -= rounder
        rest -= piece
    rest += low
    return slices.reshape(len(slices) * len(table), table.shape[1])
