"""The `structure_key` column: a hash of a crystal in its standard setting.

Equal keys mean equal structures. Equal fingerprints do not: layered and spinel-like LiCoO2 have the
same one. A setting is a shortest basis of the primitive cell with the origin on a site of the rarest
element. The key is the least hash over all settings, so it depends on neither cell, orientation,
origin, site order nor volume. Keys are stored in users' files, so the recipe must never change.
"""

from itertools import product

import numpy as np
import polars as pl

from featurize.crystals.arrays import Floats, Ints
from featurize.crystals.batch import Crystals
from featurize.crystals.status import Status
from featurize.runtime.compiling import inlined, kernel
from featurize.voronoi.lattice import invert, row_dot
from screen.shortlists.primitive import count_rarest, multiply, primitive_cells

#: Fractional coordinates, and the edges' scalar products at 1 Å³ a site, are rounded to one part in this many.
_GRID = 1024
#: Where between two grid points the rounding turns. It is far from where simple fractions lie.
_TURN = 0.4472
#: A cell with more settings is hashed in its first alone, so only copies of that very cell share its key.
_MOST_SETTINGS = 400
#: The odd multipliers of the SplitMix64 generator.
_MIXERS = np.uint64(0xBF58476D1CE4E5B9), np.uint64(0x94D049BB133111EB)
#: Every shortest basis is made of these multiples of the reduced edges.
_VECTORS = np.array([vector for vector in product((0, 1, -1), repeat=3) if any(vector)], float)


def structure_keys(crystals: Crystals, nudge: float = 0.0) -> pl.Series:
    """One key for each of these sound crystals. `nudge` is added to each number before it is rounded."""
    if not len(crystals):
        return pl.Series(dtype=pl.String)
    cells = primitive_cells(crystals)
    hashes = _hash_all(cells.lattice, cells.species, cells.frac_coords, cells.offsets, _TURN + nudge * _GRID)
    return "k" + pl.Series(hashes).cast(pl.String)  # A spreadsheet would round a bare number.


def key_column(crystals: Crystals | None, status: Ints) -> pl.Series:
    """The keys of a chunk's rows; null for those without a sound structure."""
    keys = pl.repeat(None, len(status), dtype=pl.String, eager=True)
    sound = np.flatnonzero(status == Status.OK)
    return keys if crystals is None else keys.scatter(sound, structure_keys(crystals.take(sound)))


@inlined
def _rounded(value: float, turn: float) -> int:
    return int(np.floor(value * _GRID + turn))


@inlined
def _mixed(state: np.uint64, number: int) -> np.uint64:
    state = (state ^ np.uint64(number)) * _MIXERS[0]
    state = (state ^ state >> np.uint64(29)) * _MIXERS[1]
    return state ^ state >> np.uint64(32)


@inlined
def _is_independent(chosen: Ints, edge: int, vector: int) -> bool:
    """Whether a vector can follow the edges chosen so far in a basis of the whole lattice."""
    if edge == 0:
        return True
    a, c = _VECTORS[chosen[0]], _VECTORS[vector]
    x = a[1] * c[2] - a[2] * c[1]
    y = a[2] * c[0] - a[0] * c[2]
    z = a[0] * c[1] - a[1] * c[0]
    if edge == 1:
        return bool(x != 0 or y != 0 or z != 0)
    b = _VECTORS[chosen[1]]
    return bool(abs(b[0] * x + b[1] * y + b[2] * z) == 1)


@inlined
def _shortest_bases(vectors: Floats, squares: Ints, turn: float, bases: Ints) -> tuple[int, np.uint64]:
    """Choose edge by edge the shortest vectors, and of those the ones at the widest angles to earlier edges.

    All ties are kept, in `bases[3]`. Gives how many there are, and a hash of the shape that they share.
    """
    n_bases = 1
    shape = _MIXERS[0]
    for edge in range(3):
        before, after = bases[edge], bases[edge + 1]
        best = (1 << 62, 0, 0)
        n_found = 0
        for basis in range(n_bases):
            for vector in range(len(vectors)):
                if squares[vector] > best[0] or not _is_independent(before[basis], edge, vector):
                    continue
                with_a = _rounded(row_dot(vectors, before[basis, 0], vector), turn) if edge > 0 else 0
                with_b = _rounded(row_dot(vectors, before[basis, 1], vector), turn) if edge > 1 else 0
                score = (squares[vector], with_a, with_b)
                if score < best:
                    best = score
                    n_found = 0
                if score == best and n_found < len(after):
                    after[n_found, 0], after[n_found, 1] = before[basis, 0], before[basis, 1]
                    after[n_found, edge] = vector
                    n_found += 1
        n_bases = n_found
        shape = _mixed(_mixed(_mixed(shape, best[0]), best[1]), best[2])
    return n_bases, shape


@inlined
def _hash_sites(species: Ints, moved: Floats, origin: int, turn: float) -> np.uint64:
    """A sum over the sites, so their order does not count."""
    total = np.uint64(0)
    for site in range(len(species)):
        number = np.int64(species[site])
        for axis in range(3):
            number = number * _GRID + _rounded(moved[site, axis] - moved[origin, axis], turn) % _GRID
        total += _mixed(_MIXERS[1], number)
    return total


@inlined
def _least_hash(species: Ints, coords: Floats, bases: Ints, turn: float, matrices: Floats, moved: Floats) -> np.uint64:
    n_origins = count_rarest(species)
    too_many = n_origins * len(bases) > _MOST_SETTINGS
    basis, dual = matrices[0], matrices[1]
    least = ~np.uint64(0)
    for index in range(1 if too_many else len(bases)):
        for edge in range(3):
            for axis in range(3):
                basis[edge, axis] = _VECTORS[bases[index, edge], axis]
        invert(basis, dual)
        multiply(coords, dual.T, moved)
        for origin in range(1 if too_many else n_origins):
            least = min(least, _hash_sites(species, moved, origin, turn))
    return least


@kernel
def _hash_all(lattices: Floats, species: Ints, frac_coords: Floats, offsets: Ints, turn: float) -> Ints:
    keys = np.empty(len(lattices), np.uint64)
    vectors = np.empty((len(_VECTORS), 3))
    squares = np.empty(len(_VECTORS), np.int64)
    bases = np.empty((4, 48, 3), np.int64)  # No lattice has more than 48 symmetries.
    matrices = np.empty((2, 3, 3))
    moved = np.empty((len(species), 3))
    for row in range(len(lattices)):
        multiply(_VECTORS, lattices[row], vectors)
        for vector in range(len(_VECTORS)):
            squares[vector] = _rounded(row_dot(vectors, vector, vector), turn)
        n_bases, shape = _shortest_bases(vectors, squares, turn, bases)
        sites = slice(offsets[row], offsets[row + 1])
        least = _least_hash(species[sites], frac_coords[sites], bases[3, :n_bases], turn, matrices, moved)
        keys[row] = _mixed(shape, least)
    return keys
