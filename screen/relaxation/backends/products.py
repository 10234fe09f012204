"""The tensor product of features and filters over a list of pairs, and its gradient.

The code of each coupling is written out from its table of coefficients. One call does 16 channels of
one path. For a pair (a, b) with filter F, site a receives `coupling(h_b, F)`, and site b receives
`coupling(h_a, ±F)`, with the sign of the filter's parity. Filters are stored in the pair's frame.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numba import types
from numba.core import cgutils

from featurize.runtime.simd import instruction, intrinsic
from screen.relaxation.backends.emitting import INDEX, Memory, Vector, entry, loop, spread, switch, variables, zeros
from screen.relaxation.potential.harmonics import COUPLINGS, MAX_ORDERS, N_DEGREES, N_HARMONICS, coupling

_Path = tuple[int, int, int]


class _Term(NamedTuple):
    """One coefficient: `message[k]` gains `sign × size × feature[i] × filter[j]`."""

    i: int
    j: int
    k: int
    size: float
    sign: int


def _terms(path: _Path) -> list[_Term]:
    """Sorted so that terms which scale a filter alike stand together, and share that product."""
    table = coupling(*path).round(9)
    terms = [_Term(i, j, k, abs(table[i, j, k]), np.sign(table[i, j, k])) for i, j, k in np.argwhere(table).tolist()]
    return sorted(terms, key=lambda term: (term.j, term.size))


def _signed_add(total: Vector, sign: int, term: Vector) -> Vector:
    return total + term if sign > 0 else total - term


class _Pair:
    """Emits the accesses to one pair's filter, and to its two sites' rows."""

    def __init__(self, builder: Any, degree: int, rows: Memory, dimension: Any, frame: Any, ends: list[Any]):
        self.builder = builder
        self.size = 2 * degree + 1
        self.signs = (1, (-1) ** degree)
        self._rows = rows
        self._dimension = dimension
        self._frame = frame
        self._ends = ends

    def at_ends(self, pointer: Any, degree: int) -> list[Memory]:
        return [Memory(self.builder, pointer).after(end, 2 * degree + 1) for end in self._ends]

    def _by_frame(self, whole: Callable[[], None], each_vector: Callable[[Memory, list[Vector]], None]) -> None:
        builder = self.builder
        if self.size == 1:
            whole()
            return
        with builder.if_else(builder.icmp_signed("==", self._dimension, INDEX(self.size))) as (is_identity, is_not):
            with is_identity:
                whole()
            with is_not, loop(builder, self._dimension) as vector:
                numbers = [entry(builder, self._frame, vector, MAX_ORDERS, j) for j in range(self.size)]
                each_vector(self._rows.after(vector), [spread(builder, number) for number in numbers])

    def read_filter(self) -> list[Vector]:
        found = variables(self.builder, self.size)
        for j in range(self.size):
            found[j] = zeros(self.builder)

        def copy() -> None:
            for j in range(self.size):
                found[j] = self._rows[j]

        def add(row: Memory, frame: list[Vector]) -> None:
            for j in range(self.size):
                found[j] += frame[j] * row[0]

        self._by_frame(copy, add)
        return [found[j] for j in range(self.size)]

    def write_filter(self, values: list[Vector]) -> None:
        def copy() -> None:
            for j in range(self.size):
                self._rows[j] = values[j]

        def project(row: Memory, frame: list[Vector]) -> None:
            row[0] = sum((frame[j] * values[j] for j in range(self.size)), zeros(self.builder))

        self._by_frame(copy, project)


def _for_each_pair(builder: Any, degree: int, pairs: list[Any], filters: Any, emit: Callable[[_Pair], None]) -> None:
    n_pairs, first_site, ends, dimensions, frames = pairs
    next_row = cgutils.alloca_once(builder, INDEX)
    builder.store(INDEX(0), next_row)
    with loop(builder, n_pairs) as pair:
        dimension = entry(builder, dimensions, pair, N_DEGREES, degree)
        with builder.if_then(builder.icmp_signed(">", dimension, INDEX(0))):
            row = builder.load(next_row)
            builder.store(builder.add(row, dimension), next_row)
            frame = builder.add(builder.mul(pair, INDEX(N_HARMONICS * MAX_ORDERS)), INDEX(degree**2 * MAX_ORDERS))
            sites = [builder.sub(entry(builder, ends, pair, 2, end), first_site) for end in range(2)]
            rows = Memory(builder, filters).after(row)
            emit(_Pair(builder, degree, rows, dimension, builder.gep(frames, [frame]), sites))


def _contract(terms: list[_Term], filter_: list[Vector], sign: int, source: Memory, target: Memory) -> None:
    """`target[k] += sign × Σ coefficient × source[i] × filter[j]`."""
    inputs = {i: source[i] for i in sorted({term.i for term in terms})}
    sums = {k: target[k] for k in sorted({term.k for term in terms})}
    for term in terms:
        sums[term.k] = _signed_add(sums[term.k], sign * term.sign, filter_[term.j] * term.size * inputs[term.i])
    for k, value in sums.items():
        target[k] = value


@intrinsic
def send(_: Any, number: Any, pairs: Any, filters: Any, features: Any, messages: Any) -> Any:
    """Add to `messages` what the pairs carry on coupling `number`.

    `pairs` has their number, the site of the first rows of `features` and `messages`, and the graph's
    `ends`, `dimensions` and `frames` from the first pair on.
    """

    def emit(builder: Any, number: Any, pairs: list[Any], filters: Any, features: Any, messages: Any) -> None:
        def emit_pair(path: _Path, pair: _Pair) -> None:
            filter_ = pair.read_filter()
            senders = reversed(pair.at_ends(features, path[0]))
            for sign, sender, receiver in zip(pair.signs, senders, pair.at_ends(messages, path[2]), strict=True):
                _contract(_terms(path), filter_, sign, sender, receiver)

        def emit_path(path: _Path) -> None:
            _for_each_pair(builder, path[1], pairs, filters, partial(emit_pair, path))

        switch(builder, number, COUPLINGS, emit_path)

    arguments = (number, pairs, filters, features, messages)
    return types.void(*arguments), instruction(types.void, emit)


def _by_filter(pair: _Pair, terms: list[_Term], senders: list[Memory], receivers: list[Memory]) -> list[Vector]:
    """The gradient by the filter: Σ coefficient × feature[i] × gradient[k], over both directions."""
    sums = [zeros(pair.builder)] * pair.size
    products: dict[tuple[int, int], Vector] = {}
    for i, j, k, size, sign in sorted(terms):
        if (i, k) not in products:
            forth = senders[0][i] * receivers[0][k]
            products[i, k] = _signed_add(forth, pair.signs[1], senders[1][i] * receivers[1][k])
        sums[j] = _signed_add(sums[j], sign, products[i, k] * size)
    return sums


@intrinsic
def send_back(_: Any, number: Any, pairs: Any, filters: Any, features: Any, by_messages: Any, by_features: Any) -> Any:
    """The reverse of `send`: add to `by_features`, and put the gradient by the filters in their place."""

    def emit(
        builder: Any, number: Any, pairs: list[Any], filters: Any, features: Any, by_messages: Any, by_features: Any
    ) -> None:
        def emit_pair(path: _Path, pair: _Pair) -> None:
            filter_ = pair.read_filter()
            receivers = pair.at_ends(by_messages, path[2])
            pair.write_filter(_by_filter(pair, _terms(path), pair.at_ends(features, path[0])[::-1], receivers))
            backward = [term._replace(i=term.k, k=term.i) for term in _terms(path)]
            senders = reversed(pair.at_ends(by_features, path[0]))
            for sign, receiver, sender in zip(pair.signs, receivers, senders, strict=True):
                _contract(backward, filter_, sign, receiver, sender)

        def emit_path(path: _Path) -> None:
            _for_each_pair(builder, path[1], pairs, filters, partial(emit_pair, path))

        switch(builder, number, COUPLINGS, emit_path)

    arguments = (number, pairs, filters, features, by_messages, by_features)
    return types.void(*arguments), instruction(types.void, emit)
