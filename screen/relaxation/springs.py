"""A model of a crystal's Hessian: a spring on every short edge of its graph.

It is right to within a factor of about two for most crystals, so a Newton step with it lands close to
the minimum. It is applied and inverted without a matrix, in time that grows as the number of sites.
"""

from typing import NamedTuple

import numpy as np

from featurize.crystals.arrays import Floats, Ints
from featurize.crystals.elements import COVALENT_RADIUS, ELECTRONEGATIVITY
from featurize.runtime.compiling import inlined, subroutine
from featurize.voronoi.lattice import row_dot
from screen.relaxation.potential.cells import Cells, symmetrize
from screen.relaxation.potential.graph import PAIRS, Graph, add_edge_gradient

# The stiffness of a bond of length r, in eV/Å², is f(a) f(b) (radii / r)⁴ / r³. Its form and numbers are a rounded
# fit to the force field's curvature along the steps of substituted Materials Project crystals.
_FACTOR = 6.25 * np.exp(0.4 * (ELECTRONEGATIVITY - 1.8))
_WEAKEST = 0.03  # eV/Å²; weaker springs are left out
_SIDEWAYS = 0.05  # of a spring's stiffness, against any change of its vector
#: What holds a site (eV/Å²) and the cell (eV/atom) when no spring does.
_SITE_ANCHOR = 0.03
_CELL_ANCHOR = 0.12
#: While two sites are closer than any real bond, as a share of their radii, the cell is held this much harder.
#: They then move apart within it, and do not blow it up.
_CROWDED = 0.65
_CROWDED_ANCHOR = 3000.0
_RESIDUAL = 1e-2  # of the conjugate gradients, relative
_MAX_ITERATIONS = 200
_ROUNDING = 1e-12  # eV/Å


class Springs(NamedTuple):
    """The springs of one crystal, in buffers that serve the next as well."""

    n_springs: Ints  #: (1,)
    cell_anchor: Floats  #: (1,)
    ends: Ints  #: (springs, 2), sites counted within the cell
    vectors: Floats
    stiffness: Floats  #: eV/Å², times the number of edges that each stands for
    force: Floats  #: (3,), scratch
    rows: Floats  #: (4, sites + 3, 3), scratch


def empty_springs(graph: Graph, max_sites: int) -> Springs:
    """Room for the springs of any crystal in the graph."""
    room = len(graph.vectors)
    rows = np.empty((4, max_sites + 3, 3))
    return Springs(
        np.zeros(1, int), np.zeros(1), np.empty((room, 2), int), np.empty((room, 3)), np.empty(room), np.empty(3), rows
    )


@inlined
def fill_springs(springs: Springs, graph: Graph, index: int, cells: Cells, crystal: int) -> float:
    """The springs of the graph's crystal `index`. Gives its shortest edge, as a share of the two covalent radii."""
    count = 0
    shortest = np.inf
    for pair in range(graph.starts[index, PAIRS], graph.starts[index + 1, PAIRS]):
        a = graph.site_index[graph.ends[pair, 0]]
        b = graph.site_index[graph.ends[pair, 1]]
        bond = COVALENT_RADIUS[cells.species[a]] + COVALENT_RADIUS[cells.species[b]]
        factors = _FACTOR[cells.species[a]] * _FACTOR[cells.species[b]]
        for edge in range(graph.edge_offsets[pair], graph.edge_offsets[pair + 1]):
            length = np.sqrt(row_dot(graph.vectors, edge, edge))
            shortest = min(shortest, length / bond)
            stiffness = factors * (bond / length) ** 4 / length**3
            if stiffness < _WEAKEST:
                continue
            springs.ends[count, 0] = a - cells.offsets[crystal]
            springs.ends[count, 1] = b - cells.offsets[crystal]
            springs.stiffness[count] = graph.weights[pair] * stiffness
            for axis in range(3):
                springs.vectors[count, axis] = graph.vectors[edge, axis]
            count += 1
    springs.n_springs[0] = count
    springs.cell_anchor[0] = _CROWDED_ANCHOR if shortest < _CROWDED else _CELL_ANCHOR
    return shortest


@inlined
def dot(first: Floats, second: Floats) -> float:
    """The scalar product of two arrays of rows."""
    product = 0.0
    for row in range(len(first)):
        product += first[row, 0] * second[row, 0] + first[row, 1] * second[row, 1] + first[row, 2] * second[row, 2]
    return product


@inlined
def scale(result: Floats, weight: float, rows: Floats) -> None:
    """`result = weight × rows`."""
    combine(result, weight, rows, 0.0, rows)


@inlined
def combine(result: Floats, weight: float, first: Floats, other_weight: float, second: Floats) -> None:
    """`result = weight × first + other_weight × second`."""
    for row in range(len(result)):
        for axis in range(3):
            result[row, axis] = weight * first[row, axis] + other_weight * second[row, axis]


@subroutine
def push(springs: Springs, cells: Cells, crystal: int, step: Floats, gradient: Floats) -> None:
    """The gradient that the springs have after a step: the Hessian times it."""
    strain = len(step) - 3
    force = springs.force
    gradient[:] = 0.0
    for spring in range(springs.n_springs[0]):
        a = springs.ends[spring, 0]
        b = springs.ends[spring, 1]
        vector = springs.vectors[spring]
        stretch = 0.0
        for axis in range(3):
            force[axis] = step[b, axis] - step[a, axis] + row_times(vector, step[strain:], axis)
            stretch += force[axis] * vector[axis]
        stretch /= row_dot(springs.vectors, spring, spring)
        for axis in range(3):
            force[axis] = springs.stiffness[spring] * (stretch * vector[axis] + _SIDEWAYS * force[axis])
        add_edge_gradient(gradient, a, b, vector, force)
    symmetrize(cells, crystal, gradient, springs.rows[3])
    combine(gradient[:strain], 1.0, gradient, _SITE_ANCHOR, step)
    combine(gradient[strain:], 1.0, gradient[strain:], springs.cell_anchor[0] * strain, step[strain:])


@inlined
def row_times(vector: Floats, matrix: Floats, axis: int) -> float:
    """One component of `vector @ matrix`."""
    return vector[0] * matrix[0, axis] + vector[1] * matrix[1, axis] + vector[2] * matrix[2, axis]


@inlined
def solve(springs: Springs, cells: Cells, crystal: int, rows: Floats) -> None:
    """Replace a gradient by the step that gives the springs that gradient, by conjugate gradients."""
    residual = springs.rows[0, : len(rows)]
    direction = springs.rows[1, : len(rows)]
    pushed = springs.rows[2, : len(rows)]
    symmetrize(cells, crystal, rows, springs.rows[3])
    scale(residual, 1.0, rows)
    scale(direction, 1.0, rows)
    rows[:] = 0.0
    square = dot(residual, residual)
    enough = _RESIDUAL**2 * square + _ROUNDING**2
    for _ in range(_MAX_ITERATIONS):
        if not square > enough:
            return
        push(springs, cells, crystal, direction, pushed)
        length = square / dot(direction, pushed)
        combine(rows, 1.0, rows, length, direction)
        combine(residual, 1.0, residual, -length, pushed)
        previous = square
        square = dot(residual, residual)
        combine(direction, 1.0, residual, square / previous, direction)
