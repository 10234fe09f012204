"""Writing unrolled vector code, for kernels whose shape a table decides.

A Python loop over these objects leaves straight LLVM instructions, whose values stay in registers.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from llvmlite import ir
from numba.core import cgutils

from featurize.runtime.simd import SINGLE_VECTOR, broadcast

INDEX = ir.IntType(64)
_Case = TypeVar("_Case")


class Vector:
    """Sixteen float32 lanes. Arithmetic on it emits instructions, which may fuse."""

    def __init__(self, builder: Any, value: Any):
        self.builder = builder
        self.value = value

    def _apply(self, name: str, other: "Vector | float") -> "Vector":
        right = other.value if isinstance(other, Vector) else SINGLE_VECTOR([float(other)] * SINGLE_VECTOR.count)
        return Vector(self.builder, getattr(self.builder, name)(self.value, right, flags=["contract", "nsz"]))

    def __add__(self, other: "Vector") -> "Vector":
        return self._apply("fadd", other)

    def __sub__(self, other: "Vector") -> "Vector":
        return self._apply("fsub", other)

    def __mul__(self, other: "Vector | float") -> "Vector":
        return self._apply("fmul", other)


def zeros(builder: Any) -> Vector:
    """Where a sum starts."""
    return Vector(builder, SINGLE_VECTOR(None))


class Memory:
    """Consecutive vectors, read and written by number."""

    def __init__(self, builder: Any, pointer: Any):
        self.builder = builder
        self.pointer = builder.bitcast(pointer, SINGLE_VECTOR.as_pointer())

    def after(self, count: Any, times: int = 1) -> "Memory":
        """The vectors from number `count × times` on."""
        offset = self.builder.mul(INDEX(count) if isinstance(count, int) else count, INDEX(times))
        return Memory(self.builder, self.builder.gep(self.pointer, [offset]))

    def __getitem__(self, index: int) -> Vector:
        return Vector(self.builder, self.builder.load(self.after(index).pointer, align=4))

    def __setitem__(self, index: int, vector: Vector) -> None:
        self.builder.store(vector.value, self.after(index).pointer, align=4)


def variables(builder: Any, count: int) -> Memory:
    """Vectors that keep their values across branches and loops. The compiler puts them in registers."""
    return Memory(builder, cgutils.alloca_once(builder, ir.ArrayType(SINGLE_VECTOR, count)))


def entry(builder: Any, pointer: Any, index: Any, times: int = 1, plus: int = 0) -> Any:
    """`pointer[index × times + plus]`."""
    return builder.load(builder.gep(pointer, [builder.add(builder.mul(index, INDEX(times)), INDEX(plus))]))


def spread(builder: Any, number: Any) -> Vector:
    """A float32 in every lane."""
    return Vector(builder, broadcast(builder, number, SINGLE_VECTOR))


@contextmanager
def loop(builder: Any, count: Any) -> Iterator[Any]:
    """A loop that runs when the kernel does; gives its index."""
    with cgutils.for_range(builder, INDEX(count) if isinstance(count, int) else count) as running:
        yield running.index


def switch(builder: Any, number: Any, cases: Iterable[_Case], emit: Callable[[_Case], None]) -> None:
    """Code for every case, of which the one at position `number` runs."""
    end = builder.append_basic_block()
    table = builder.switch(number, end)
    for position, case in enumerate(cases):
        block = builder.append_basic_block()
        table.add_case(INDEX(position), block)
        builder.position_at_end(block)
        emit(case)
        builder.branch(end)
    builder.position_at_end(end)
