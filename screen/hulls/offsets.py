"""How far a table's elemental references are from ours, told from its differences to the embedded hull.

Other references add Σ xᵢ δᵢ to each formation energy, so the offsets δ are a linear fit. Differences
also hold outliers, such as another polymorph, so every fit here takes them as Cauchy distributed.
"""

from typing import NamedTuple

import numpy as np

from featurize.crystals.arrays import Bools, Floats, gather, row_of_each
from featurize.crystals.compositions import Compositions
from featurize.crystals.elements import N_ELEMENTS, NUMBERS, SYMBOLS
from screen.energies.references import OLDER_LESS_NEWER
from screen.hulls.embedded import drift

#: eV/atom. Releases of Materials Project agree no better than this on a formula.
_LEAST_NOISE = 0.003
#: An element needs this many compared formulas for an offset of its own.
_LEAST_FORMULAS = 30
#: Releases differ on salts of the metals that take a Hubbard U, whatever the references.
_HUBBARD_SALTS = ["V Cr Mn Fe Co Ni Mo W", "O F Cl Br"]
#: They also differ on f elements, by valence. Only a broad sample tells that from an offset.
_MIXED_VALENCE, _LEAST_MIXED_VALENCE_FORMULAS = ["Ce", "Eu", "Yb", "U", "Np", "Pu"], 100
#: The embedded hull has too many gaps from here on for an offset to prove other references.
_FIRST_ACTINIDE = NUMBERS["Ac"]
#: The log-likelihood that one more parameter must gain. Two formulas that fit closely gain about this much.
_PENALTY = 8.0
_ITERATIONS = 12
_RIDGE = 1e-8  # An offset that the formulas leave open gets a huge standard error.


class _Bar(NamedTuple):
    """What an offset must exceed."""

    size: float  #: eV/atom
    errors: float  #: in standard errors
    scatters: float  #: in the scatter of its element's formulas, which no number of them reduces


#: References differ if one offset is clear. Then the faint ones are undone as well.
_CLEAR, _FAINT = _Bar(0.015, 8.0, 3.0), _Bar(0.002, 4.0, 1.0)


class Offsets(NamedTuple):
    """What explains a table's differences to the embedded hull."""

    by_element: Floats  #: eV/atom by atomic number, to take off the table's energies; all zero for our references
    release: Floats  #: likewise, what its release of Materials Project adds; this stays in the table


def find_offsets(compositions: Compositions, differences: Floats) -> Offsets:
    """The likeliest explanation of the differences, with as few offsets as the evidence demands.

    The table may be of our models' release or of the embedded one, and may count from Materials
    Project's newer references. Whatever is left over is fitted element by element.
    """
    nothing = np.zeros(N_ELEMENTS)
    guesses = [Offsets(known, release) for known in (nothing, OLDER_LESS_NEWER) for release in (drift(), nothing)]
    if not len(differences):
        return guesses[0]

    def residuals(guess: Offsets) -> Floats:
        return differences - compositions.mean(guess.by_element + guess.release)

    penalties = [_PENALTY * guess.by_element.any() for guess in guesses]
    if free := fit_every_element(compositions, differences):
        # An offset from the older release counts double, so that many offsets are taken from our models' release.
        amendments = [free.amendment(guess) for guess in guesses]
        needed = [np.count_nonzero(a) * (1 if g.release.any() else 2) for a, g in zip(amendments, guesses, strict=True)]
        best = int(np.argmin(needed))
        guesses.append(Offsets(guesses[best].by_element + amendments[best], guesses[best].release))
        penalties.append(penalties[best] + _PENALTY * np.count_nonzero(amendments[best]))
    noise = free.noise if free else min(typical_size(residuals(guess)) for guess in guesses)
    costs = [penalty + misfit(residuals(guess), noise) for guess, penalty in zip(guesses, penalties, strict=True)]
    return guesses[int(np.argmin(costs))]


def misfit(residuals: Floats, noise: float) -> float:
    """The negative log-likelihood, less its constant, of Cauchy errors of this half-width."""
    return float(np.log1p(np.square(residuals / noise)).sum())


def listed_offsets(by_element: Floats) -> str:
    """The largest offsets, for a message.

    >>> listed_offsets(OLDER_LESS_NEWER)
    'Br -0.084, I -0.051, Bi -0.050, Eu -0.035, C +0.002, O -0.001 eV/atom'
    """
    order = np.argsort(-np.abs(by_element), kind="stable")[: np.count_nonzero(by_element)]
    shown = ", ".join(f"{SYMBOLS[z]} {by_element[z]:+.3f}" for z in order[:8])
    return f"{shown} eV/atom" + (f", and {len(order) - 8} smaller" if len(order) > 8 else "")


def typical_size(residuals: Floats, n_parameters: int = 0) -> float:
    """The median size of the residuals, without those that a fit's parameters can make vanish."""
    middle = (len(residuals) + n_parameters) // 2
    return max(float(np.partition(np.abs(residuals), middle)[middle]), _LEAST_NOISE)


def holds_each(compositions: Compositions, groups: list[str]) -> Bools:
    """Whether each row has an element of every group of symbols."""
    members = np.ones(len(compositions), bool)
    for group in groups:
        members &= compositions.holds_any(np.isin(SYMBOLS, group.split()))
    return members


class Fit(NamedTuple):
    """An offset for every element, in eV/atom by atomic number, and how well each is known."""

    offsets: Floats
    errors: Floats  #: infinite for an element with too few formulas
    scatters: Floats  #: the median of |residual| / fraction over the element's formulas
    noise: float  #: the half-width of all the residuals

    def amendment(self, guess: Offsets) -> Floats:
        """The significant offsets that a guess leaves out."""
        leftover = self.offsets - guess.by_element - guess.release
        references_differ = self._exceeding(leftover, _CLEAR)[:_FIRST_ACTINIDE].any()
        return leftover * (references_differ & self._exceeding(leftover, _FAINT))

    def _exceeding(self, offsets: Floats, bar: _Bar) -> Bools:
        least = np.maximum(bar.errors * self.errors, bar.scatters * self.scatters)
        return np.abs(offsets) > np.maximum(bar.size, least)


def fit_every_element(compositions: Compositions, differences: Floats) -> Fit | None:
    """By iteratively reweighted least squares. None with fewer than two formulas an element."""
    rows = np.flatnonzero(~holds_each(compositions, _HUBBARD_SALTS))
    compositions, differences = compositions.take(rows), differences[rows]
    # Only the elements present are unknowns: OpenBLAS inverts a larger matrix in threads, which wait on a busy node.
    counts = np.bincount(compositions.elements, minlength=N_ELEMENTS)
    present = np.flatnonzero(counts)
    size = len(present)
    if len(rows) < max(2 * size, _LEAST_FORMULAS):
        return None
    columns, fractions = np.searchsorted(present, compositions.elements), compositions.fractions

    # Each pair of entries within a row adds one term to the normal equations.
    second, runs = gather(compositions.offsets, compositions.rows)
    first = row_of_each(runs)
    cells = columns[first] * size + columns[second]
    products = fractions[first] * fractions[second]
    offsets, residuals = np.zeros(N_ELEMENTS), differences
    for _ in range(_ITERATIONS):
        noise = typical_size(residuals, size)
        weights = (1 / (1 + np.square(residuals / noise)))[compositions.rows]
        normal = np.bincount(cells, weights[first] * products, size**2).reshape(size, size)
        inverse = np.linalg.inv(normal + _RIDGE * np.eye(size))
        offsets[present] += inverse @ np.bincount(columns, weights * residuals[compositions.rows] * fractions)
        residuals = differences - compositions.mean(offsets)

    errors, scatters = np.zeros((2, N_ELEMENTS))
    errors[present] = noise * np.sqrt(np.abs(np.diag(inverse)))
    errors[counts < np.where(np.isin(SYMBOLS, _MIXED_VALENCE), _LEAST_MIXED_VALENCE_FORMULAS, _LEAST_FORMULAS)] = np.inf
    implied = np.abs(residuals)[compositions.rows] / fractions
    scatters[present] = [np.median(implied[compositions.elements == z]) for z in present]
    return Fit(offsets, errors, scatters, noise)
