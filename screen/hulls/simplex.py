"""The hull's energy at a composition, as a small linear programme.

Minimise Σ λᵢ Eᵢ over the reference phases of the composition's chemical system, subject to
Σ λᵢ xᵢ = x and λ ≥ 0. The elements, at zero, are always a feasible start.
"""

from typing import NamedTuple

import numpy as np

from featurize.crystals.arrays import Floats, Ints
from featurize.crystals.compositions import Compositions
from featurize.crystals.elements import N_ELEMENTS
from featurize.runtime.compiling import inlined, kernel
from featurize.runtime.simd import WIDTH, choose, count_set, first_set, lane_numbers, largest, load, splat, store

#: The most elements in a row. The work grows tenfold with each ten more; high-entropy alloys have up to about 20.
MAX_ELEMENTS = 24
#: Rows with more elements than the first number go to the kernel this many at a time, as it cannot be interrupted.
_SLOW_ELEMENTS, _SLOW_ROWS = 8, 256
_TOLERANCE = 1e-11
#: After this many pivots take the first improving phase, not the best: Bland's rule cannot cycle.
_GREEDY_PIVOTS = 50


class Reference(NamedTuple):
    """Phases in a trie of chemical systems, whose paths are elements in formula order."""

    children: Ints  #: (nodes, 2): bit z of the two words is set if element z leads on from the node
    first_child: Ints  #: (nodes, 2): each word's children are numbered from here, in the bits' order
    phase_at: Ints  #: the phases made of exactly a node's elements are a run of those below
    phase: Ints  #: each one's number in the hull's own table
    offsets: Ints  #: by phase, into the next two
    elements: Ints
    fractions: Floats
    e_form: Floats


class Answer(NamedTuple):
    """By row, then entry for entry with the rows' elements."""

    energy: Floats  #: NaN for a row that is empty or has too many elements
    basis: Ints  #: the phases that make it up; one below zero is the pure element of that atomic number
    shares: Floats  #: theirs, of the atoms


class _Work(NamedTuple):
    nodes: Ints  #: of the systems within a row's
    found: Ints  #: their phases
    slot: Ints  #: each element's row in the table
    steps: Floats  #: the entering column
    without: Ints  #: by row


@inlined
def _subsystem_phases(reference: Reference, elements: Ints, nodes: Ints, found: Ints) -> int:
    """List the phases made only of these elements. Visits only systems that exist.

    Both lists are written past their ends and then grow by what was wanted: a branch would be a coin toss.
    """
    nodes[0], n_nodes, n_found = 0, 1, 0
    for z in elements:
        word, bit = np.uint64(z >> 6), 1 << (z & 63)
        for node in nodes[:n_nodes]:
            children = reference.children[np.uint64(node), word]
            nodes[np.uint64(n_nodes)] = reference.first_child[np.uint64(node), word] + count_set(children & (bit - 1))
            n_nodes += (children & bit) != 0
    for node in nodes[:n_nodes]:
        first, count = reference.phase_at[node], reference.phase_at[node + 1] - reference.phase_at[node]
        for index in range(WIDTH):
            found[np.uint64(n_found + index)] = first + index
        for index in range(WIDTH, count):
            found[np.uint64(n_found + index)] = first + index
        n_found += count
    return n_found


@inlined
def _pass_over(reference: Reference, phase: int, found: Ints, n_found: int) -> int:
    """Take one of the hull's phases off the list, if it is there. Gives the list's length."""
    for index in range(n_found if phase >= 0 else 0):
        if reference.phase[found[index]] == phase:
            found[index] = found[n_found - 1]
            return n_found - 1
    return n_found


@inlined
def _tabulate(reference: Reference, slot: Ints, found: Ints, n: int, table: Floats) -> int:
    """A column for each element, then each phase: n rows of fractions, and one of energies.

    Gives the rows' length, which is whole lanes; the spare columns are zero and never enter.
    """
    length = (n + len(found) + WIDTH - 1) // WIDTH * WIDTH
    for at in range(0, (n + 1) * length, WIDTH):
        store(table, at, splat(0.0))
    for k in range(n):
        table[np.uint64(k * length + k)] = 1.0
    for index in range(len(found)):
        phase = np.uint64(found[index])
        table[np.uint64(n * length + n + index)] = reference.e_form[phase]
        for entry in range(np.uint64(reference.offsets[phase]), np.uint64(reference.offsets[phase + np.uint64(1)])):
            table[np.uint64(slot[reference.elements[entry]] * length + n + index)] = reference.fractions[entry]
    return length


@inlined
def _entering(table: Floats, n: int, length: int, greedy: bool) -> int:
    """A column that lies below the plane of the current basis, or -1."""
    deepest, deepest_at, at = splat(_TOLERANCE), splat(-1.0), 0
    while at < length:
        depth = 0.0 - load(table, n * length + at)
        deeper = depth > deepest
        if not greedy and deeper:
            return at + first_set(deeper)
        deepest, deepest_at = choose(deeper, depth, deepest), choose(deeper, lane_numbers() + float(at), deepest_at)
        at += WIDTH
    return int(largest(choose(deepest >= largest(deepest), deepest_at, -1.0)))


@inlined
def _pivot(table: Floats, n: int, length: int, column: int, steps: Floats, shares: Floats, basis: Ints) -> float:
    """Bring a column into the basis in place of the first that it uses up. Gives the change in energy.

    Afterwards each column is expressed in the new basis, and the last row is its height above it.
    """
    leaving, least = 0, np.inf
    for i in range(n + 1):
        steps[i] = table[np.uint64(i * length + column)]
    for i in range(n):
        room = (max(shares[i], 0.0) + 1e-300) / abs(steps[i] * (steps[i] > 1e-9))  # infinite for no step
        leaving, least = (i, room) if room < least else (leaving, least)
    scale, at = 1 / steps[np.uint64(leaving)], 0
    while at < length:
        lead = load(table, leaving * length + at) * scale
        for i in range(n + 1):
            store(table, i * length + at, load(table, i * length + at) - lead * steps[i])
        store(table, leaving * length + at, lead)
        at += WIDTH
    for i in range(n):
        shares[i] -= least * steps[i]
    shares[np.uint64(leaving)], basis[np.uint64(leaving)] = least, column
    return least * steps[n]


@inlined
def _minimise(table: Floats, n: int, length: int, steps: Floats, shares: Floats, basis: Ints) -> float:
    energy = 0.0
    for i in range(n):
        basis[i] = i
    for pivots in range(100_000):
        column = _entering(table, n, length, pivots < _GREEDY_PIVOTS)
        if column < 0:
            return energy
        energy += _pivot(table, n, length, column, steps, shares, basis)
    return np.nan


@inlined
def _solve_rows(
    reference: Reference, elements: Ints, offsets: Ints, rows: Ints, work: _Work, table: Floats, answer: Answer
) -> int:
    """Gives how many of the rows were done before one needed a larger table."""
    for done, row in enumerate(rows):
        start, end, n = offsets[row], offsets[row + 1], offsets[row + 1] - offsets[row]
        for entry in range(start, end):
            work.slot[elements[entry]] = entry - start
        n_found = _subsystem_phases(reference, elements[start:end], work.nodes, work.found)
        n_found = _pass_over(reference, work.without[row], work.found, n_found)
        if (n + 1) * (n + n_found + WIDTH) > len(table):
            return done
        length = _tabulate(reference, work.slot, work.found[:n_found], n, table)
        shares, basis = answer.shares[start:end], answer.basis[start:end]
        energy = _minimise(table, n, length, work.steps, shares, basis)
        answer.energy[row] = energy if n else np.nan
        for entry in range(start, end):
            column = answer.basis[entry]
            answer.basis[entry] = (
                -np.int64(elements[start + column]) if column < n else reference.phase[work.found[column - n]]
            )
    return len(rows)


@kernel
def _solve(reference: Reference, elements: Ints, offsets: Ints, rows: Ints, work: _Work, answer: Answer) -> None:
    size = 1024
    while len(rows):
        rows = rows[_solve_rows(reference, elements, offsets, rows, work, np.empty(size), answer) :]
        size *= 4


def solve(reference: Reference, compositions: Compositions, without: Ints | None = None) -> Answer:
    """The lowest mixture of reference phases at each composition. `without` is a phase for each to lack, or -1."""
    elements, n_elements = compositions.elements, compositions.n_elements
    energy = np.full(len(compositions), np.nan)
    answer = Answer(energy, np.zeros(len(elements), np.int64), compositions.fractions.copy())
    work = _Work(
        nodes=np.empty(len(reference.children) + 1, np.int64),
        found=np.empty(len(reference.phase) + WIDTH, np.int64),
        slot=np.empty(N_ELEMENTS, np.int64),
        steps=np.empty(N_ELEMENTS + 1),
        without=np.full(len(compositions), -1) if without is None else without,
    )
    # Rows with equally many elements go together, so that the processor foresees where loops end.
    rows = np.argsort(n_elements.astype(np.uint8), kind="stable")
    rows = rows[: np.count_nonzero(n_elements <= MAX_ELEMENTS)]
    n_quick = np.count_nonzero(n_elements <= _SLOW_ELEMENTS)
    for block in np.split(rows, range(n_quick, len(rows), _SLOW_ROWS)):
        _solve(reference, elements, compositions.offsets, block, work, answer)
    return answer
