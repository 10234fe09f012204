"""Real spherical harmonics, their couplings and their rotations, in e3nn's convention.

Everything follows from one table of Clebsch-Gordan coefficients. The harmonics of degree `l` sit at
`l**2 : (l + 1)**2` of a vector; those of degree 1 are √3 (x, y, z), and each degree has squared norm 2l + 1.
"""

from functools import cache
from itertools import product
from math import factorial, sqrt

import numpy as np

from featurize.crystals.arrays import Floats
from featurize.runtime.compiling import inlined

MAX_DEGREE = 3
N_DEGREES = MAX_DEGREE + 1
N_HARMONICS = N_DEGREES**2
MAX_ORDERS = 2 * MAX_DEGREE + 1  #: harmonics of one degree

#: The degrees (of a feature, of the harmonics, of their product) that keep the parity (-1)**degree.
COUPLINGS = [
    (first, second, result)
    for first, second in product(range(N_DEGREES), repeat=2)
    for result in range(abs(first - second), min(first + second, MAX_DEGREE) + 1, 2)
]


def _racah(j1: int, m1: int, j2: int, m2: int, j3: int) -> float:
    """The coefficient <j1 m1 j2 m2 | j3 m1+m2> of complex harmonics, by Racah's formula."""
    m3 = m1 + m2
    square = (2 * j3 + 1) / factorial(j1 + j2 + j3 + 1)
    for n in (j3 + j1 - j2, j3 - j1 + j2, j1 + j2 - j3, j3 + m3, j3 - m3, j1 - m1, j1 + m1, j2 - m2, j2 + m2):
        square *= factorial(n)
    series = 0.0
    for k in range(j1 + j2 - j3 + 1):
        counts = (k, j1 + j2 - j3 - k, j1 - m1 - k, j2 + m2 - k, j3 - j2 + m1 + k, j3 - j1 - m2 + k)
        if min(counts) >= 0:
            series += (-1) ** k / np.prod([factorial(count) for count in counts])
    return sqrt(square) * series


def _complex_from_real(degree: int) -> Floats:
    """Rows are complex harmonics and columns real ones. The phase (-i)**degree makes every coupling real."""
    change = np.zeros((2 * degree + 1, 2 * degree + 1), complex)
    change[degree, degree] = 1
    for m in range(1, degree + 1):
        change[degree - m, [degree + m, degree - m]] = np.array([1, -1j]) / sqrt(2)
        change[degree + m, [degree + m, degree - m]] = (-1) ** m * np.array([1, 1j]) / sqrt(2)
    return (-1j) ** degree * change


@cache
def coupling(first: int, second: int, result: int) -> Floats:
    """`product[k] = Σ coupling[i, j, k] a[i] b[j]` turns as degree `result`. Each `k` has unit norm.

    >>> (coupling(1, 1, 0)[:, :, 0] * 3**0.5).round(12).tolist()  # the scalar product
    [[1.0, 0.0, 0.0], [0.0, 1.0, 0.0], [0.0, 0.0, 1.0]]
    """
    table = np.zeros((2 * first + 1, 2 * second + 1, 2 * result + 1))
    for m1, m2 in product(range(-first, first + 1), range(-second, second + 1)):
        if abs(m1 + m2) <= result:
            table[first + m1, second + m2, result + m1 + m2] = _racah(first, m1, second, m2, result)
    changes = (_complex_from_real(first), _complex_from_real(second), _complex_from_real(result).conj())
    real = np.einsum("abc,ai,bj,ck->ijk", table, *changes).real
    return np.where(np.abs(real) > 1e-12, real, 0.0)


def _recursion() -> Floats:
    """Rows (new, old, axis, weight): harmonic `new` gains `weight` × harmonic `old` × a unit vector's `axis`."""
    rows = []
    for degree in range(1, N_DEGREES):
        table = coupling(degree - 1, 1, degree)
        # Along the polar axis only the middle harmonic of a degree is left, and it is √(2l + 1).
        scale = sqrt((2 * degree + 1) / (2 * degree - 1)) / table[degree - 1, 1, degree]
        for old, axis, new in np.argwhere(table):
            rows.append((degree**2 + new, (degree - 1) ** 2 + old, axis, scale * table[old, axis, new]))
    return np.array(rows)


_NEW, _OLD, _AXIS = _recursion()[:, :3].T.astype(np.uint8).copy()
_WEIGHT = _recursion()[:, 3].copy()
#: The same weights, scaled back to a coupling's unit norm.
_UNIT_WEIGHT = _WEIGHT / np.sqrt(np.bincount(_NEW, _WEIGHT**2))[_NEW]
_DEGREE = np.sqrt(np.arange(N_HARMONICS)).astype(np.int64)
_ORDER = np.arange(N_HARMONICS) - _DEGREE**2


@inlined
def fill_harmonics(direction: Floats, harmonics: Floats) -> None:
    """The harmonics of a unit vector."""
    for index in range(N_HARMONICS):
        harmonics[index] = 0.0
    harmonics[0] = 1.0
    for term in range(len(_WEIGHT)):
        harmonics[_NEW[term]] += _WEIGHT[term] * harmonics[_OLD[term]] * direction[_AXIS[term]]


@inlined
def pull_back_harmonics(direction: Floats, harmonics: Floats, by_harmonics: Floats, by_direction: Floats) -> None:
    """From a gradient by the harmonics, which is used up, to the one by the vector's three components."""
    for axis in range(3):
        by_direction[axis] = 0.0
    for term in range(len(_WEIGHT) - 1, -1, -1):
        pulled = _WEIGHT[term] * by_harmonics[_NEW[term]]
        by_harmonics[_OLD[term]] += pulled * direction[_AXIS[term]]
        by_direction[_AXIS[term]] += pulled * harmonics[_OLD[term]]


@inlined
def fill_wigner(rotation: Floats, wigner: Floats) -> None:
    """The matrices that turn the harmonics: degree `l`'s is `wigner[l**2 : (l + 1)**2, : 2 * l + 1]`."""
    wigner[:] = 0.0
    wigner[0, 0] = 1.0
    first = 0
    for row in range(len(_WEIGHT)):
        degree = _DEGREE[_NEW[row]]
        if degree > _DEGREE[_NEW[first]]:
            first = row
        column = first
        while column < len(_WEIGHT) and _DEGREE[_NEW[column]] == degree:
            lower = wigner[_OLD[row], _ORDER[_OLD[column]]] * rotation[_AXIS[row], _AXIS[column]]
            wigner[_NEW[row], _ORDER[_NEW[column]]] += _UNIT_WEIGHT[row] * _UNIT_WEIGHT[column] * lower
            column += 1
