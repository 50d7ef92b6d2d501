"""The innermost loops of matrix products, with their sums held in registers."""

from __future__ import annotations

from typing import Any

from numba import types
from numba.core import cgutils

from noisefit.numerics.compiled.plans import PITCH, RUN
from noisefit.numerics.compiled.vectors import (
    DOUBLE,
    INDEX,
    LANES,
    VECTOR,
    call,
    get,
    instruction,
    interleave,
    loop,
    offset,
    put,
    shuffle,
    spread,
)

# A block of sums is TALL x BROAD vectors: half of the registers, of which AVX-512 has 32.
TALL, BROAD = (4 if LANES == 8 else 2), 4
PANEL = 24  # rows of a tile that stay in the first-level cache
DEEP = 8  # sums in flight, enough to hide the latency of an addition

_INT = types.int64


def _sums(builder: Any, count: int) -> list[Any]:
    return [cgutils.alloca_once_value(builder, VECTOR(None)) for _ in range(count)]


def _accumulate(builder: Any, sums: list[Any], lefts: list[Any], rights: list[Any]) -> None:
    for total, (left, right) in zip(sums, ((a, b) for a in lefts for b in rights), strict=True):
        builder.store(call(builder, "fmuladd", left, right, builder.load(total)), total)


def _totals(builder: Any, vectors: list[Any]) -> Any:
    """The vector whose lanes are the totals of LANES vectors."""
    span = 1
    while len(vectors) > 1:
        pairs = zip(vectors[::2], vectors[1::2], strict=True)
        vectors = [builder.fadd(*interleave(builder, left, right, span)) for left, right in pairs]
        span *= 2
    return vectors[0]


@instruction(types.void, None, _INT, None, _INT, None, _INT, _INT)
def add_products(
    builder: Any, left: Any, i: Any, right: Any, j: Any, out: Any, pitch: Any, filled: Any
) -> None:
    """Add the products of TALL rows of one tile, from i on, and BROAD of another to `out[i:, j:]`.

    The tiles are `filled` so far, in whole vectors.
    """

    def column(tile: Any, first: Any, count: int, row: Any) -> list[Any]:
        at = builder.add(builder.mul(first, INDEX(PITCH)), row)
        return [get(builder, tile, builder.add(at, INDEX(k * PITCH))) for k in range(count)]

    sums = _sums(builder, TALL * BROAD)
    with loop(builder, filled, LANES) as row:
        _accumulate(builder, sums, column(left, i, TALL, row), column(right, j, BROAD, row))
    for first in range(0, TALL * BROAD, LANES):
        totals = _totals(builder, [builder.load(total) for total in sums[first : first + LANES]])
        for lane in range(0, LANES, BROAD):
            part = shuffle(builder, totals, totals, range(lane, lane + BROAD))
            at = builder.add(builder.mul(builder.add(i, INDEX((first + lane) // BROAD)), pitch), j)
            put(builder, out, at, builder.fadd(get(builder, out, at, part.type), part))


@instruction(types.void, None, _INT, None, None, _INT, _INT, _INT, _INT, _INT, None, _INT, _INT)
def add_outer_products(
    builder: Any,
    turned: Any,
    pitch: Any,
    weights: Any,
    order: Any,
    first: Any,
    stop: Any,
    i: Any,
    tall: Any,
    j: Any,
    out: Any,
    to: Any,
    width: Any,
) -> None:
    """Over rows `order[first:stop]`: up to DEEP columns from i on, times a vector of them from j on."""
    sums = _sums(builder, DEEP)
    with loop(builder, stop, start=first) as place:
        row = get(builder, order, place, INDEX)
        weight = spread(builder, get(builder, weights, row, DOUBLE))
        cells = builder.fmul(get(builder, turned, offset(builder, j, row, pitch)), weight)
        corner = offset(builder, i, row, pitch)
        factors = [get(builder, turned, builder.add(corner, INDEX(k)), DOUBLE) for k in range(DEEP)]
        _accumulate(builder, sums, [spread(builder, factor) for factor in factors], [cells])
    for k, total in enumerate(sums):
        with builder.if_then(builder.icmp_signed("<", INDEX(k), tall)):
            at = offset(builder, to, k, width)
            put(builder, out, at, builder.fadd(get(builder, out, at), builder.load(total)))


def _combiner(tall: int) -> Any:
    def combine(
        builder: Any, tile: Any, first: Any, stop: Any, coef: Any, at: Any, pitch: Any, out: Any
    ) -> None:
        """Set rows of the tile `out` to combinations of rows `first:stop`, by rows of `coef` from `at` on."""
        with loop(builder, RUN, BROAD * LANES) as row:
            sums = _sums(builder, tall * BROAD)
            with loop(builder, stop, start=first) as column:
                places = [builder.mul(builder.add(at, INDEX(k)), pitch) for k in range(tall)]
                factors = [
                    spread(builder, get(builder, coef, builder.add(p, column), DOUBLE)) for p in places
                ]
                corner = builder.add(builder.mul(column, INDEX(PITCH)), row)
                cells = [get(builder, tile, builder.add(corner, INDEX(k * LANES))) for k in range(BROAD)]
                _accumulate(builder, sums, factors, cells)
            for k, total in enumerate(sums):
                place = INDEX(k // BROAD * PITCH + k % BROAD * LANES)
                put(builder, out, builder.add(row, place), builder.load(total))

    return instruction(types.void, None, _INT, _INT, None, _INT, _INT, None)(combine)


combine_one, combine_tall = _combiner(1), _combiner(TALL)
