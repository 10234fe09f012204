"""Lattice reduction: the same lattice, on the shortest basis it has."""

import numpy as np

from featurize.crystals.arrays import Floats
from featurize.runtime.compiling import inlined

# Reduction converges in a number of sweeps logarithmic in the skew; only nonsense needs this many.
_MAX_SWEEPS = 200


@inlined
def row_dot(matrix: Floats, i: int, j: int) -> float:
    """The scalar product of two rows."""
    return float(matrix[i, 0] * matrix[j, 0] + matrix[i, 1] * matrix[j, 1] + matrix[i, 2] * matrix[j, 2])


@inlined
def _shorten(basis: Floats, i: int) -> bool:
    """Take from row `i` a near point of the other two rows' lattice, if that shortens it."""
    j, k = (i + 1) % 3, (i + 2) % 3
    jj, kk, jk = row_dot(basis, j, j), row_dot(basis, k, k), row_dot(basis, j, k)
    ij, ik = row_dot(basis, i, j), row_dot(basis, i, k)
    area = jj * kk - jk * jk
    near_j, near_k = np.floor((ij * kk - ik * jk) / area), np.floor((ik * jj - ij * jk) / area)
    best_j, best_k, best = 0.0, 0.0, -1e-9 * row_dot(basis, i, i)
    for trial in range(6):
        # The four points around the projection; then each row alone, for when they are parallel.
        m, n = near_j + (trial & 1), near_k + (trial >> 1)
        if trial >= 4:
            m, n = (np.rint(ij / jj), 0.0) if trial == 4 else (0.0, np.rint(ik / kk))
        change = m * (m * jj + 2 * n * jk - 2 * ij) + n * (n * kk - 2 * ik)
        if change < best:
            best_j, best_k, best = m, n, change
    for axis in range(3):
        basis[i, axis] -= best_j * basis[j, axis] + best_k * basis[k, axis]
    return best_j != 0 or best_k != 0


@inlined
def reduce_lattice(basis: Floats) -> bool:
    """Minkowski-reduce in place. Each step is unimodular, so the lattice never changes."""
    settled = 0
    for step in range(3 * _MAX_SWEEPS):
        settled = 0 if _shorten(basis, step % 3) else settled + 1
        if settled == 3:
            return True
    return False


@inlined
def invert(basis: Floats, dual: Floats) -> float:
    """Fill `dual` with rows such that `dual[i] · basis[j]` is δij, and give the volume."""
    for i in range(3):
        j, k = (i + 1) % 3, (i + 2) % 3
        for axis in range(3):
            p, q = (axis + 1) % 3, (axis + 2) % 3
            dual[i, axis] = basis[j, p] * basis[k, q] - basis[j, q] * basis[k, p]
    volume = dual[0, 0] * basis[0, 0] + dual[0, 1] * basis[0, 1] + dual[0, 2] * basis[0, 2]
    for i in range(3):
        for axis in range(3):
            dual[i, axis] /= volume
    return float(abs(volume))
