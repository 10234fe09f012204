"""Crystals as the force field sees them: orbits of sites, and the frames that symmetry leaves them.

A site's features must be unchanged by the operations that fix the site. For each degree they lie in a
subspace, and a *frame* is an orthonormal basis of it: row `l**2 + d` holds vector `d` of degree `l`.
An operation carries the frame of an orbit's first site to each other site. In those frames every site
of the orbit has the same features, so the network holds them once.
"""

from typing import NamedTuple

import numpy as np

from featurize.crystals.arrays import Floats, Ints, row_of_each
from featurize.runtime.compiling import inlined, kernel
from featurize.symmetry.operations import Symmetry
from screen.relaxation.potential.harmonics import MAX_ORDERS, N_DEGREES, N_HARMONICS, fill_wigner


class Cells(NamedTuple):
    """A batch of primitive cells, with their geometry and what was last computed for it.

    `geometry` has a row for each site's position and then three for the lattice, crystal after crystal. In
    the same rows, `gradient` has the energy's derivative by each position and then by a symmetric strain.
    """

    offsets: Ints  #: of the sites
    species: Ints
    geometry: Floats
    energy: Floats  #: eV for each cell
    gradient: Floats
    operations: Ints  #: offsets of the operations
    images: Ints  #: (sites, operations)
    wigner: Floats  #: (operations, harmonics, orders)
    leader: Ints  #: the first site of each site's orbit, counted within its cell
    orbit_size: Ints
    dimensions: Ints  #: (sites, degrees), the vectors in each frame
    frames: Floats  #: (sites, harmonics, orders)
    strain_projector: Floats  #: (crystals, 9, 9), onto the strains that keep the symmetry


def make_cells(symmetry: Symmetry) -> Cells:
    """The cells of crystals whose symmetry has been found."""
    crystals = symmetry.crystals
    n_sites = len(crystals.species)
    sites, lattices = _rows(crystals.offsets)
    geometry = np.empty((n_sites + 3 * len(crystals), 3))
    geometry[sites] = np.einsum("si,sij->sj", crystals.frac_coords, crystals.lattice[row_of_each(crystals.offsets)])
    geometry[lattices] = crystals.lattice
    cells = Cells(
        offsets=crystals.offsets,
        species=crystals.species,
        geometry=geometry,
        energy=np.full(len(crystals), np.nan),
        gradient=np.zeros_like(geometry),
        operations=symmetry.offsets,
        images=symmetry.images,
        wigner=np.empty((len(symmetry.rotations), N_HARMONICS, MAX_ORDERS), np.float32),
        leader=np.full(n_sites, -1),
        orbit_size=np.empty(n_sites, int),
        dimensions=np.empty((n_sites, N_DEGREES), int),
        frames=np.zeros((n_sites, N_HARMONICS, MAX_ORDERS), np.float32),
        strain_projector=np.zeros((len(crystals), 9, 9)),
    )
    _find_frames(cells, symmetry.rotations, np.empty((N_HARMONICS, MAX_ORDERS), np.float32))
    return cells


def _rows(offsets: Ints) -> tuple[Ints, Ints]:
    sites = np.arange(offsets[-1]) + 3 * row_of_each(offsets)
    lattices = offsets[1:, None] + np.arange(3 * (len(offsets) - 1)).reshape(-1, 3)
    return sites, lattices


def split_rows(cells: Cells, rows: Floats) -> tuple[Floats, Floats]:
    """An array laid out as `geometry`, as its (sites, 3) and (crystals, 3, 3) parts."""
    sites, lattices = _rows(cells.offsets)
    return rows[sites], rows[lattices]


@inlined
def rows_of(cells: Cells, crystal: int) -> slice:
    """Where a crystal is in an array laid out as `geometry`."""
    return slice(cells.offsets[crystal] + 3 * crystal, cells.offsets[crystal + 1] + 3 * crystal + 3)


@inlined
def fill_frame(cells: Cells, crystal: int, a: int, b: int, projector: Floats, frame: Floats, dimensions: Ints) -> int:
    """The frame of what the operations that keep the pair of sites (a, b) leave unchanged, and their number.

    An operation that swaps the two reverses their vector, and so the odd degrees. With `b` < 0, the
    frame is that of site `a`. A frame that spans its whole degree is the identity.
    """
    images = cells.images[cells.offsets[crystal] :]
    wigner = cells.wigner[cells.operations[crystal] : cells.operations[crystal + 1]]
    projector[:] = 0.0
    count = 0
    for g in range(len(wigner)):
        keeps = images[a, g] == a and (b < 0 or images[b, g] == b)
        swaps = b >= 0 and images[a, g] == b and images[b, g] == a
        if not (keeps or swaps):
            continue
        count += keeps + swaps
        for degree in range(N_DEGREES):
            weight = np.float32(keeps - swaps if degree % 2 else keeps + swaps)
            for row in range(degree**2, (degree + 1) ** 2):
                for order in range(MAX_ORDERS):
                    projector[row, order] += weight * wigner[g, row, order]
    frame[:] = 0.0
    for degree in range(N_DEGREES):
        rows = slice(degree**2, (degree + 1) ** 2)
        dimensions[degree] = _span(projector[rows], count, frame[rows])
    return count


@inlined
def _span(projector: Floats, scale: int, basis: Floats) -> int:
    """An orthonormal basis of the range of `scale` times a projector, by a pivoted Cholesky factorization."""
    size = len(projector)
    trace = 0.0
    for i in range(size):
        trace += projector[i, i]
    rank = int(np.rint(trace / scale))
    if rank == size:
        for i in range(size):
            basis[i, i] = 1.0
        return rank
    for vector in range(rank):
        pivot = 0
        for i in range(size):
            if projector[i, i] > projector[pivot, pivot]:
                pivot = i
        norm = np.sqrt(projector[pivot, pivot] * scale)
        for i in range(size):
            basis[vector, i] = projector[pivot, i] / norm
        for i in range(size):
            for j in range(size):
                projector[i, j] -= scale * basis[vector, i] * basis[vector, j]
    return rank


@inlined
def _turn_frame(wigner: Floats, frame: Floats, dimensions: Ints, turned: Floats) -> None:
    for degree in range(N_DEGREES):
        first = degree**2
        for vector in range(first, first + dimensions[degree]):
            for i in range(2 * degree + 1):
                for j in range(2 * degree + 1):
                    turned[vector, i] += wigner[first + i, j] * frame[vector, j]


@inlined
def _fill_strain_projector(rotations: Floats, projector: Floats) -> None:
    """The mean of R ε Rᵀ over the rotations, for the symmetric part of ε."""
    for rotation in rotations:
        for i in range(3):
            for j in range(3):
                for p in range(3):
                    for q in range(3):
                        both = rotation[i, p] * rotation[j, q] + rotation[i, q] * rotation[j, p]
                        projector[3 * i + j, 3 * p + q] += both * (0.5 / len(rotations))


@kernel
def _find_frames(cells: Cells, rotations: Floats, projector: Floats) -> None:
    for g in range(len(rotations)):
        fill_wigner(rotations[g], cells.wigner[g])
    for crystal in range(len(cells.energy)):
        start = cells.offsets[crystal]
        first = cells.operations[crystal]
        n_operations = cells.operations[crystal + 1] - first
        _fill_strain_projector(rotations[first : first + n_operations], cells.strain_projector[crystal])
        for leader in range(start, cells.offsets[crystal + 1]):
            if cells.leader[leader] >= 0:
                continue
            frame = cells.frames[leader]
            dimensions = cells.dimensions[leader]
            n_fixing = fill_frame(cells, crystal, leader - start, -1, projector, frame, dimensions)
            for g in range(n_operations):
                site = start + cells.images[leader, g]
                if cells.leader[site] >= 0:
                    continue
                cells.leader[site] = leader - start
                cells.orbit_size[site] = n_operations // n_fixing
                if site != leader:
                    _turn_frame(cells.wigner[first + g], frame, dimensions, cells.frames[site])
                    for degree in range(N_DEGREES):
                        cells.dimensions[site, degree] = dimensions[degree]


@inlined
def symmetrize(cells: Cells, crystal: int, rows: Floats, scratch: Floats) -> None:
    """Project one crystal's displacements and strain onto those that keep its symmetry."""
    start = cells.offsets[crystal]
    n_sites = len(rows) - 3
    scratch[: len(rows)] = 0.0
    for i in range(9):
        for j in range(9):
            scratch[n_sites + i // 3, i % 3] += cells.strain_projector[crystal, i, j] * rows[n_sites + j // 3, j % 3]
    for i in range(9):
        rows[n_sites + i // 3, i % 3] = scratch[n_sites + i // 3, i % 3]
    if cells.operations[crystal + 1] - cells.operations[crystal] == 1:
        return
    for site in range(n_sites):
        for vector in range(cells.dimensions[start + site, 1]):
            for axis in range(3):
                along = cells.frames[start + site, 1 + vector, axis] * rows[site, axis]
                scratch[cells.leader[start + site], vector] += along
    for site in range(n_sites):
        rows[site] = 0.0
        for vector in range(cells.dimensions[start + site, 1]):
            mean = scratch[cells.leader[start + site], vector] / cells.orbit_size[start + site]
            for axis in range(3):
                rows[site, axis] += mean * cells.frames[start + site, 1 + vector, axis]
