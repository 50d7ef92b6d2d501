"""Copies runs of rows, of any type and strides, into tiles of float64."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from noisefit.numerics import Floats, Ints
from noisefit.numerics.compiled.cache import callee
from noisefit.numerics.compiled.plans import (
    ACROSS,
    ADDRESS,
    AT,
    DOWN,
    KIND,
    KINDS,
    PITCH,
    RUN,
    SHIFT,
    SIZE,
    UNIT,
    WIDTH,
    Plan,
    aligned_zeros,
    padded,
)
from noisefit.numerics.compiled.vectors import (
    DOUBLE,
    INDEX,
    LANE,
    LANES,
    VECTOR,
    get,
    instruction,
    loop,
    offset,
    prefetch,
    put,
    spread,
    transpose,
)

_INT, _FLOAT = types.int64, types.float64
# The processor's own prefetching falls behind when reading alternates with arithmetic.
_ROWS_AHEAD, _BYTES_AHEAD = 2 * RUN, 8192


def _element(dtype: np.dtype[Any]) -> Any:
    return {"f8": DOUBLE, "f4": ir.FloatType()}.get(dtype.str[1:]) or ir.IntType(8 * dtype.itemsize)


def _peek(builder: Any, address: Any, kind: Any) -> Any:
    return builder.load(builder.inttoptr(address, kind.as_pointer()), align=1, typ=kind)


def _widen(builder: Any, value: Any, dtype: np.dtype[Any], to: Any) -> Any:
    if dtype.kind == "f":
        return value if value.type == to else builder.fpext(value, to)
    if dtype.kind == "b":
        value = builder.icmp_unsigned("!=", value, value.type(None))
    return builder.sitofp(value, to) if dtype.kind == "i" else builder.uitofp(value, to)


def _for_kind(builder: Any, kind: Any, count: int, emit: Callable[[np.dtype[Any]], None]) -> None:
    """Emit a version of some code for each of the first kinds."""
    done = builder.append_basic_block()
    switch = builder.switch(kind, done)
    for number, dtype in enumerate(KINDS[:count]):
        case = builder.append_basic_block()
        switch.add_case(INDEX(number), case)
        builder.position_at_end(case)
        emit(dtype)
        builder.branch(done)
    builder.position_at_end(done)


@instruction(types.void, None, _INT, _INT, _INT, _INT, _INT, _FLOAT, _FLOAT)
def _copy_column(
    builder: Any, tile: Any, to: Any, address: Any, down: Any, kind: Any, rows: Any, shift: Any, unit: Any
) -> None:
    """Rows beyond the last are stored as zeros. Every kernel compiles a copy of this, so it is kept short."""
    shifts, units = spread(builder, shift), spread(builder, unit)
    full = builder.icmp_signed("==", rows, INDEX(RUN))
    with builder.if_then(builder.not_(full)), loop(builder, RUN, LANES) as row:
        put(builder, tile, builder.add(to, row), VECTOR(None))

    def emit(dtype: np.dtype[Any]) -> None:
        element = _element(dtype)
        packed = ir.VectorType(element, LANES)

        def whole_run(read: Callable[[Any], Any]) -> None:
            with loop(builder, RUN, LANES) as row:
                cells = builder.fsub(_widen(builder, read(row), dtype, VECTOR), shifts)
                put(builder, tile, builder.add(to, row), builder.fmul(cells, units))

        def adjacent(row: Any) -> Any:
            place = offset(builder, address, row, dtype.itemsize)
            prefetch(builder, offset(builder, place, _ROWS_AHEAD, dtype.itemsize))
            return _peek(builder, place, packed)

        def gathered(row: Any) -> Any:
            cells, first = packed(ir.Undefined), offset(builder, address, row, down)
            for lane in range(LANES):
                cell = _peek(builder, offset(builder, first, lane, down), element)
                cells = builder.insert_element(cells, cell, LANE(lane))
            return cells

        def one_by_one() -> None:
            with loop(builder, rows) as row:
                cell = _widen(
                    builder, _peek(builder, offset(builder, address, row, down), element), dtype, DOUBLE
                )
                put(builder, tile, builder.add(to, row), builder.fmul(builder.fsub(cell, shift), unit))

        packs = builder.and_(full, builder.icmp_signed("==", down, INDEX(dtype.itemsize)))
        with builder.if_else(packs) as (near, far):
            with near:
                whole_run(adjacent)
            with far:
                if dtype.kind == "f":
                    with builder.if_else(full) as (whole, partial):
                        with whole:
                            whole_run(gathered)
                        with partial:
                            one_by_one()
                else:
                    one_by_one()

    _for_kind(builder, kind, len(KINDS), emit)


@instruction(types.void, None, _INT, _INT, _INT, _INT, _INT, _INT, _INT, _INT)
def _copy_rows(
    builder: Any,
    tile: Any,
    to: Any,
    address: Any,
    down: Any,
    kind: Any,
    width: Any,
    at: Any,
    shifts: Any,
    units: Any,
) -> None:
    """A whole run of floats that lie row by row, in squares. The last square may overlap its neighbour."""

    def emit(dtype: np.dtype[Any]) -> None:
        packed = ir.VectorType(_element(dtype), LANES)
        last = builder.sub(width, INDEX(LANES))
        with loop(builder, RUN, LANES) as row, loop(builder, width, LANES) as wanted:
            column = builder.select(builder.icmp_signed("<", wanted, last), wanted, last)
            shift = _optional(builder, shifts, builder.add(at, column), VECTOR([0.0] * LANES))
            unit = _optional(builder, units, builder.add(at, column), VECTOR([1.0] * LANES))
            band = offset(builder, address, row, down)
            ahead = offset(builder, builder.add(band, INDEX(_BYTES_AHEAD)), 2 * LANES, down)
            square = []
            for lane in range(LANES):
                prefetch(
                    builder, offset(builder, ahead, builder.add(column, INDEX(lane)), LANES * dtype.itemsize)
                )
                cells = _peek(
                    builder,
                    offset(builder, offset(builder, band, column, dtype.itemsize), lane, down),
                    packed,
                )
                square.append(builder.fmul(builder.fsub(_widen(builder, cells, dtype, VECTOR), shift), unit))
            corner = offset(builder, builder.add(to, row), column, PITCH)
            for lane, cells in enumerate(transpose(builder, square)):
                put(builder, tile, offset(builder, corner, lane, PITCH), cells)

    _for_kind(builder, kind, 2, emit)


def _optional(builder: Any, address: Any, at: Any, default: Any) -> Any:
    """From the float64 array at an address, which is 0 if there is none."""
    result = cgutils.alloca_once(builder, default.type)
    builder.store(default, result)
    with builder.if_then(builder.icmp_signed("!=", address, INDEX(0))):
        builder.store(_peek(builder, offset(builder, address, at, 8), default.type), result)
    return builder.load(result)


_entry = instruction(_FLOAT, _INT, _INT, _FLOAT)(_optional)


@instruction(_INT, _INT, _INT)
def _whole_entry(builder: Any, address: Any, at: Any) -> Any:
    return _peek(builder, offset(builder, address, at, 8), INDEX)


@callee
def load(plan: Ints, start: int, tile: Floats) -> int:
    """Fill a tile with the dense columns from row `start` on, and return the number of rows."""
    rows = min(plan[0, SIZE] - start, RUN)
    to = 0
    for part in range(1, len(plan)):
        down, across, kind = plan[part, DOWN], plan[part, ACROSS], plan[part, KIND]
        address = plan[part, ADDRESS] + start * down
        width = plan[part, WIDTH]
        if rows == RUN and width >= LANES and kind < 2 and across == 8 >> kind:
            _copy_rows(tile, to, address, down, kind, width, plan[part, AT], plan[0, SHIFT], plan[0, UNIT])
            to += width * PITCH
            continue
        for column in range(width):
            at = plan[part, AT] + column
            shift, unit = _entry(plan[0, SHIFT], at, 0.0), _entry(plan[0, UNIT], at, 1.0)
            _copy_column(tile, to, address + column * across, down, kind, rows, shift, unit)
            to += PITCH
    return int(rows)


@callee
def load_coded(plan: Ints, start: int, targets: Ints, values: Floats) -> int:
    """Each row's column and value in each coded part. A row with no column gets a zero in column 0."""
    rows = min(plan[0, SIZE] - start, RUN)
    for part in range(1, len(plan)):
        factor = (part - 1) >> 1
        address = plan[part, ADDRESS] + start * plan[part, DOWN]
        _copy_column(values, factor * PITCH, address, plan[part, DOWN], plan[part, KIND], rows, 0.0, 1.0)
        if part & 1:
            levels, lookup = plan[part, ACROSS], plan[part, AT]
            for row in range(rows):
                code = int(values[factor, row])
                if code < 0 and lookup:
                    code += levels
                if not 0 <= code < levels:
                    raise IndexError("A code is beyond the levels of its factor.")
                targets[factor, row] = _whole_entry(lookup, code) if lookup else code
        elif plan[part - 1, AT]:
            units = plan[0, UNIT]
            for row in range(rows):
                target = targets[factor, row]
                targets[factor, row] = max(target, 0)
                value = values[factor, row] * _entry(units, max(target, 0), 1.0)
                values[factor, row] = value if target >= 0 else 0.0
    return int(rows)


def turned_tile(plan: Plan) -> Floats:
    """Room for a run with its rows as rows."""
    return aligned_zeros(RUN, padded(plan.columns) | 8)


@instruction(types.void, None, _INT, None, _INT)
def turn(builder: Any, tile: Any, columns: Any, turned: Any, pitch: Any) -> None:
    """Transpose a tile."""
    with loop(builder, columns, LANES) as column, loop(builder, RUN, LANES) as row:
        source, target = offset(builder, row, column, PITCH), offset(builder, column, row, pitch)
        square = [get(builder, tile, offset(builder, source, lane, PITCH)) for lane in range(LANES)]
        for lane, cells in enumerate(transpose(builder, square)):
            put(builder, turned, offset(builder, target, lane, pitch), cells)
