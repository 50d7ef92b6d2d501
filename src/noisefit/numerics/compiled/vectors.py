"""A SIMD vector of float64 as a numba type. LLVM splits it where the processor's registers are narrower.

Arrays are C-ordered and indexed flat, without bounds checks.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from llvmlite import ir
from numba import config, types
from numba.core import cgutils, codegen
from numba.core.typing.templates import ConcreteTemplate, infer_global
from numba.extending import intrinsic, lower_builtin, models, register_model

_FEATURES = codegen.get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
LANES = 8 if "+avx512f" in _FEATURES.split(",") else 4

DOUBLE, INDEX, LANE = ir.DoubleType(), ir.IntType(64), ir.IntType(32)
VECTOR = ir.VectorType(DOUBLE, LANES)


class _Vector(types.Type):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__(f"noisefit_vector{LANES}")


vector = _Vector()
register_model(_Vector)(lambda manager, kind: models.PrimitiveModel(manager, kind, VECTOR))


def instruction(result: Any, *parameters: Any) -> Callable[[Callable[..., Any]], Any]:
    """Make an intrinsic of a function that emits LLVM code. A parameter of None is an array, as a pointer."""

    def define(emit: Callable[..., Any]) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            values = [
                context.make_array(given)(context, builder, value).data
                if wanted is None
                else context.cast(builder, value, given, wanted)
                for wanted, given, value in zip(
                    parameters, signature.args[0], cgutils.unpack_tuple(builder, arguments[0]), strict=True
                )
            ]
            value = emit(builder, *values)
            return context.get_dummy_value() if value is None else value

        def typed(_context: Any, *given: Any) -> Any:
            return result(types.StarArgTuple.from_types(given)), generate

        typed.__name__ = emit.__name__
        return intrinsic(typed)

    return define


@contextmanager
def loop(builder: Any, stop: Any, step: int = 1, start: Any = 0) -> Iterator[Any]:
    """Emit a loop that LLVM neither unrolls nor vectorises, which keeps compilation short."""
    start, stop = (INDEX(value) if isinstance(value, int) else value for value in (start, stop))
    before = builder.block
    body, done = builder.append_basic_block(), builder.append_basic_block()
    builder.cbranch(builder.icmp_signed("<", start, stop), body, done)
    builder.position_at_end(body)
    index = builder.phi(INDEX)
    index.add_incoming(start, before)
    yield index
    following = builder.add(index, INDEX(step))
    index.add_incoming(following, builder.block)
    again = builder.cbranch(builder.icmp_signed("<", following, stop), body, done)
    module = builder.module
    hints = ir.MDValue(module, [], name=str(len(module.metadata)))
    narrow = module.add_metadata(["llvm.loop.vectorize.enable", ir.IntType(1)(0)])
    hints.operands = (hints, module.add_metadata(["llvm.loop.unroll.disable"]), narrow)
    again.set_metadata("llvm.loop", hints)
    builder.position_at_end(done)


def offset(builder: Any, base: Any, count: Any, stride: Any) -> Any:
    count, stride = (INDEX(value) if isinstance(value, int) else value for value in (count, stride))
    return builder.add(base, builder.mul(count, stride))


def get(builder: Any, data: Any, at: Any, kind: Any = VECTOR) -> Any:
    return builder.load(builder.bitcast(builder.gep(data, [at]), kind.as_pointer()), align=1, typ=kind)


def put(builder: Any, data: Any, at: Any, value: Any) -> None:
    builder.store(value, builder.bitcast(builder.gep(data, [at]), value.type.as_pointer()), align=1)


def prefetch(builder: Any, address: Any) -> None:
    """Ask for a cache line. Any address will do: nothing is read."""
    pointer = builder.inttoptr(address, cgutils.voidptr_t)
    signature = ir.FunctionType(ir.VoidType(), [pointer.type, LANE, LANE, LANE])
    hint = cgutils.get_or_insert_function(builder.module, signature, "llvm.prefetch.p0")
    builder.call(hint, [pointer, LANE(0), LANE(3), LANE(1)])


def shuffle(builder: Any, left: Any, right: Any, lanes: Sequence[int]) -> Any:
    return builder.shuffle_vector(left, right, ir.VectorType(LANE, len(lanes))(list(lanes)))


def spread(builder: Any, value: Any, count: int = LANES) -> Any:
    one = builder.insert_element(ir.VectorType(value.type, count)(ir.Undefined), value, LANE(0))
    return shuffle(builder, one, one, [0] * count)


def call(builder: Any, name: str, *values: Any) -> Any:
    kind = values[0].type
    suffix = "f64" if kind == DOUBLE else f"v{kind.count}f64"
    signature = ir.FunctionType(kind, [kind] * len(values))
    return builder.call(
        cgutils.get_or_insert_function(builder.module, signature, f"llvm.{name}.{suffix}"), values
    )


def interleave(builder: Any, left: Any, right: Any, span: int) -> tuple[Any, Any]:
    """Swap the odd runs of `span` lanes in `left` with the even ones in `right`."""
    first = [lane + (LANES - span if lane & span else 0) for lane in range(LANES)]
    return shuffle(builder, left, right, first), shuffle(
        builder, left, right, [lane + span for lane in first]
    )


def transpose(builder: Any, rows: Sequence[Any]) -> list[Any]:
    rows, span = list(rows), 1
    while span < LANES:
        for at in range(LANES):
            if not at & span:
                rows[at], rows[at + span] = interleave(builder, rows[at], rows[at + span], span)
        span *= 2
    return rows


fetch = instruction(vector, None, types.int64)(get)
store = instruction(types.void, None, types.int64, vector)(put)
splat = instruction(vector, types.float64)(spread)


@instruction(vector, vector, vector, vector)
def multiply_add(builder: Any, a: Any, b: Any, c: Any) -> Any:
    """a b + c, fused where that is faster."""
    return call(builder, "fmuladd", a, b, c)


@instruction(types.void, None, types.int64)
def touch(builder: Any, data: Any, at: Any) -> None:
    """Ask for the cache line of an element."""
    prefetch(builder, builder.ptrtoint(builder.gep(data, [at]), INDEX))


@instruction(types.void, None, types.int64, types.int64)
def touch_values(builder: Any, data: Any, start: Any, count: Any) -> None:
    """Ask for the cache lines of `count` elements, so that the misses of many rows overlap."""
    first = builder.ptrtoint(builder.gep(data, [start]), INDEX)
    with loop(builder, builder.add(count, INDEX(7)), 8) as at:
        prefetch(builder, offset(builder, first, at, 8))


@contextmanager
def _masked_loop(builder: Any, count: Any) -> Iterator[tuple[Any, Any]]:
    """Emit a loop over `count` values in vectors. Yields the place, and the lanes within the count."""
    lanes = ir.VectorType(INDEX, LANES)(list(range(LANES)))
    with loop(builder, count, LANES) as at:
        yield at, builder.icmp_signed("<", lanes, spread(builder, builder.sub(count, at)))


def _masked(builder: Any, name: str, result: Any, *values: Any) -> Any:
    signature = ir.FunctionType(result, [value.type for value in values])
    function = cgutils.get_or_insert_function(builder.module, signature, f"llvm.masked.{name}.v{LANES}f64.p0")
    return builder.call(function, values)


def _get_some(builder: Any, data: Any, at: Any, mask: Any) -> Any:
    pointer = builder.bitcast(builder.gep(data, [at]), VECTOR.as_pointer())
    return _masked(builder, "load", VECTOR, pointer, LANE(8), mask, VECTOR(None))


def _put_some(builder: Any, data: Any, at: Any, mask: Any, value: Any) -> None:
    pointer = builder.bitcast(builder.gep(data, [at]), VECTOR.as_pointer())
    _masked(builder, "store", ir.VoidType(), value, pointer, LANE(8), mask)


@instruction(types.void, None, types.int64, None, types.int64, types.int64, types.float64)
def add_scaled(builder: Any, target: Any, to: Any, source: Any, start: Any, count: Any, factor: Any) -> None:
    """Add `factor * source[start : start + count]` to the target from `to` on."""
    factors = spread(builder, factor)
    with _masked_loop(builder, count) as (at, mask):
        added = _get_some(builder, source, builder.add(start, at), mask)
        held = _get_some(builder, target, builder.add(to, at), mask)
        _put_some(builder, target, builder.add(to, at), mask, call(builder, "fmuladd", factors, added, held))


@instruction(types.void, None, types.int64, None, types.int64, types.int64)
def copy_values(builder: Any, target: Any, to: Any, source: Any, start: Any, count: Any) -> None:
    """Copy `source[start : start + count]` to the target from `to` on."""
    with _masked_loop(builder, count) as (at, mask):
        _put_some(
            builder,
            target,
            builder.add(to, at),
            mask,
            _get_some(builder, source, builder.add(start, at), mask),
        )


@instruction(vector, vector, vector, vector)
def if_present(builder: Any, tested: Any, value: Any, otherwise: Any) -> Any:
    """`value` in the lanes where `tested` is not NaN."""
    return builder.select(builder.fcmp_ordered("ord", tested, tested), value, otherwise)


def _emit_product_error(builder: Any, a: Any, b: Any, product: Any) -> Any:
    return call(builder, "fma", a, b, builder.fneg(product))


vector_product_error = instruction(vector, vector, vector, vector)(_emit_product_error)
product_error = instruction(types.float64, types.float64, types.float64, types.float64)(_emit_product_error)


@infer_global(operator.add)
@infer_global(operator.sub)
@infer_global(operator.mul)
class _Arithmetic(ConcreteTemplate):  # type: ignore[misc]
    cases = (vector(vector, vector),)


def _lower(name: str) -> Callable[..., Any]:
    return lambda _context, builder, _signature, values: getattr(builder, name)(*values)


for _operation, _name in ((operator.add, "fadd"), (operator.sub, "fsub"), (operator.mul, "fmul")):
    lower_builtin(_operation, _Vector, _Vector)(_lower(_name))
