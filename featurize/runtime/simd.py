"""Eight float64 or sixteen float32 lanes as a numba value, for loops that LLVM will not vectorize by itself.

The operations are LLVM's portable vector instructions, so they run on any processor: as one
AVX-512 instruction, or as two or four narrower ones. `+ - * /` work between lanes and with a
number, and a comparison gives an integer with one bit a lane. Nothing checks bounds: an array
needs a whole vector of entries from where it is read or written.
"""

import operator
from collections.abc import Callable
from math import prod
from typing import Any

import numpy as np
from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.extending import models, overload, register_model

#: Callers do not pass the first argument of an intrinsic, which its declared type would demand.
intrinsic: Callable[..., Callable[..., Any]] = extending.intrinsic

WIDTH = 8
SINGLE_WIDTH = 16
_VECTOR = ir.VectorType(ir.DoubleType(), WIDTH)
SINGLE_VECTOR = ir.VectorType(ir.FloatType(), SINGLE_WIDTH)
_BITS = ir.VectorType(ir.IntType(1), WIDTH)
_INT32 = ir.IntType(32)


class _LanesType(types.Type):
    def __init__(self, number: Any, vector: Any) -> None:
        self.number = number
        self.vector = vector
        super().__init__(name=f"Lanes({number})")


@register_model(_LanesType)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, kind.vector)


_LANES = _LanesType(types.float64, _VECTOR)
_SINGLE_LANES = _LanesType(types.float32, SINGLE_VECTOR)
_LANES_OF = {lanes.number: lanes for lanes in (_LANES, _SINGLE_LANES)}


def aligned_zeros(*shape: int) -> Any:
    """A float32 array that starts on a cache line, so that no vector of it straddles two."""
    padded = np.zeros(prod(shape) + SINGLE_WIDTH, np.float32)
    start = -padded.ctypes.data // padded.itemsize % SINGLE_WIDTH
    return padded[start : start + prod(shape)].reshape(shape)


def broadcast(builder: Any, number: Any, vector: Any) -> Any:
    """The LLVM instructions that put a number in every lane of this vector type."""
    first = builder.insert_element(vector(ir.Undefined), number, _INT32(0))
    return builder.shuffle_vector(first, first, ir.VectorType(_INT32, vector.count)(None))


def instruction(result: Any, emit: Callable[..., Any]) -> Callable[..., Any]:
    """Code generation that hands `emit` a data pointer for each array, lanes for each float, a list for each tuple."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        lanes = next((kind for kind in (*signature.args, result) if isinstance(kind, _LanesType)), _LANES)

        def convert(kind: Any, value: Any) -> Any:
            if isinstance(kind, types.Tuple | types.UniTuple):
                return list(map(convert, kind.types, cgutils.unpack_tuple(builder, value)))
            if isinstance(kind, types.Array):
                return context.make_array(kind)(context, builder, value).data
            if isinstance(kind, types.Integer):
                return context.cast(builder, value, kind, types.int64)
            if isinstance(kind, types.Float):
                return broadcast(builder, context.cast(builder, value, kind, lanes.number), lanes.vector)
            return value

        emitted = emit(builder, *map(convert, signature.args, values))
        return context.get_dummy_value() if result is types.void else emitted

    return generate


def _call(builder: Any, name: str, result: Any, *values: Any) -> Any:
    kind = ir.FunctionType(result, [value.type for value in values])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), values)


def _address(builder: Any, data: Any, start: Any, vector: Any) -> Any:
    return builder.bitcast(builder.gep(data, [start]), vector.as_pointer())


def _as_bits(builder: Any, mask: Any) -> Any:
    return builder.bitcast(builder.trunc(mask, ir.IntType(WIDTH)), _BITS)


@intrinsic
def splat(_: Any, number: Any) -> Any:
    """A float in every lane."""
    return _LANES(types.float64), instruction(_LANES, lambda builder, lanes: lanes)


@intrinsic
def single_zeros(_: Any) -> Any:
    """Sixteen float32 zeros."""
    return _SINGLE_LANES(), instruction(_SINGLE_LANES, lambda builder: SINGLE_VECTOR(None))


@intrinsic
def lane_numbers(_: Any) -> Any:
    """0.0 to 7.0."""
    return _LANES(), instruction(_LANES, lambda builder: _VECTOR([*map(float, range(WIDTH))]))


@intrinsic
def load(_: Any, array: Any, start: Any) -> Any:
    """The lanes from `array[start]` on, of a contiguous array."""
    lanes = _LANES_OF[array.dtype]

    def emit(builder: Any, data: Any, start: Any) -> Any:
        return builder.load(_address(builder, data, start, lanes.vector), align=4)

    return lanes(array, start), instruction(lanes, emit)


@intrinsic
def store(_: Any, array: Any, start: Any, lanes: Any) -> Any:
    """Write the lanes from `array[start]` on."""

    def emit(builder: Any, data: Any, start: Any, lanes: Any) -> None:
        builder.store(lanes, _address(builder, data, start, lanes.type), align=4)

    return types.void(array, start, lanes), instruction(types.void, emit)


@intrinsic
def choose(_: Any, mask: Any, if_set: Any, if_clear: Any) -> Any:
    """Lane by lane, one of two values."""

    def emit(builder: Any, mask: Any, if_set: Any, if_clear: Any) -> Any:
        return builder.select(_as_bits(builder, mask), if_set, if_clear)

    return _LANES(mask, if_set, if_clear), instruction(_LANES, emit)


@intrinsic
def largest(_: Any, lanes: Any) -> Any:
    """The largest lane; none may be NaN."""

    def emit(builder: Any, lanes: Any) -> Any:
        result = _call(builder, "llvm.vector.reduce.fmax.v8f64", ir.DoubleType(), lanes)
        result.fastmath.add("nnan")
        return result

    return types.float64(lanes), instruction(types.float64, emit)


@intrinsic
def total(_: Any, lanes: Any) -> Any:
    """The sum of sixteen float32 lanes, taken by halves."""

    def emit(builder: Any, lanes: Any) -> Any:
        result = _call(builder, "llvm.vector.reduce.fadd.v16f32", ir.FloatType(), ir.FloatType()(-0.0), lanes)
        result.fastmath.add("reassoc")
        return result

    return types.float32(lanes), instruction(types.float32, emit)


@intrinsic
def clip(_: Any, lanes: Any, lowest: Any, highest: Any) -> Any:
    """Lane by lane, the nearest value between two floats."""

    def emit(builder: Any, lanes: Any, lowest: Any, highest: Any) -> Any:
        lanes = builder.select(builder.fcmp_ordered("<", lanes, lowest), lowest, lanes)
        return builder.select(builder.fcmp_ordered(">", lanes, highest), highest, lanes)

    return lanes(lanes, lowest, highest), instruction(lanes, emit)


@intrinsic
def count_set(_: Any, mask: Any) -> Any:
    """How many bits are set."""
    return types.int64(mask), instruction(types.int64, lambda builder, bits: builder.ctpop(bits))


@intrinsic
def first_set(_: Any, mask: Any) -> Any:
    """The number of the lowest set bit."""

    def emit(builder: Any, bits: Any) -> Any:
        return builder.cttz(bits, ir.IntType(1)(0))

    return types.int64(mask), instruction(types.int64, emit)


def _define_operator(symbol: Any, emit: Callable[..., Any], gives: Any = None) -> None:
    @intrinsic
    def apply(_: Any, left: Any, right: Any) -> Any:
        result = gives or (left if isinstance(left, _LanesType) else right)
        return result(left, right), instruction(result, emit)

    @overload(symbol, jit_options={"forceinline": True})
    def on_lanes(left, right):  # type: ignore[no-untyped-def]  # numba matches the lambda's signature
        if isinstance(left, _LanesType) or isinstance(right, _LanesType):
            return lambda left, right: apply(left, right)
        return None


def _arithmetic(name: str) -> Callable[..., Any]:
    return lambda builder, left, right: getattr(builder, name)(left, right, flags=["contract"])


def _comparison(symbol: str) -> Callable[..., Any]:
    def emit(builder: Any, left: Any, right: Any) -> Any:
        bits = builder.bitcast(builder.fcmp_ordered(symbol, left, right), ir.IntType(WIDTH))
        return builder.zext(bits, ir.IntType(64))

    return emit


_define_operator(operator.add, _arithmetic("fadd"))
_define_operator(operator.sub, _arithmetic("fsub"))
_define_operator(operator.mul, _arithmetic("fmul"))
_define_operator(operator.truediv, _arithmetic("fdiv"))
_define_operator(operator.gt, _comparison(">"), gives=types.int64)
_define_operator(operator.ge, _comparison(">="), gives=types.int64)
