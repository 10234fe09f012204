"""The likeliest oxidation states of a composition, as pymatgen's `oxi_state_guesses(max_sites=-20)` ranks them.

Each atom of the reduced formula takes one of its element's states. Of the neutral choices, the best has the
greatest sum of occurrences in the ICSD. pymatgen tries every choice; here it is a knapsack over the total charge.
"""

import numpy as np

from featurize.crystals.arrays import Floats, Ints
from featurize.crystals.charges import ICSD_OCCURRENCES
from featurize.crystals.compositions import Compositions
from featurize.runtime.compiling import inlined, kernel

#: MP2020 makes no guess for a reduced formula with more atoms.
MAX_ATOMS = 20

_N_STATES = np.array([len(states) for states in ICSD_OCCURRENCES])
_TABLE = np.array([[*states.items(), *[(0, 0)] * (_N_STATES.max() - len(states))] for states in ICSD_OCCURRENCES])
_STATES = _TABLE[:, :, 0].copy()
_OCCURRENCES = _TABLE[:, :, 1].copy()
_MAX_CHARGE = MAX_ATOMS * int(np.abs(_STATES).max())


def guess_oxidation_states(compositions: Compositions) -> Floats:
    """The mean state of each entry of `compositions`, whose amounts are whole; 0 where there is no guess."""
    amounts = compositions.amounts.astype(np.int64)
    factors = np.ones(len(compositions), np.int64)
    filled = compositions.n_elements > 0
    factors[filled] = np.gcd.reduceat(amounts, compositions.offsets[:-1][filled])
    amounts //= factors[compositions.rows]
    counts = np.where((compositions.n_atoms <= MAX_ATOMS * factors)[compositions.rows], amounts, 0)
    atoms = np.repeat(compositions.elements, counts)
    entries = np.repeat(np.arange(len(counts)), counts)
    offsets = np.searchsorted(entries, compositions.offsets)
    charges = np.zeros(len(atoms), np.int64)
    scores = np.empty((MAX_ATOMS + 1, 2 * _MAX_CHARGE + 1), np.int64)
    _assign(atoms, offsets, _N_STATES, _STATES, _OCCURRENCES, scores, np.empty_like(scores), charges)
    return np.bincount(entries, charges, len(counts)) / amounts


@inlined
def _score(atoms: Ints, n_states: Ints, states: Ints, occurrences: Ints, scores: Ints, last: Ints) -> bool:
    """Whether the atoms can be neutral.

    `scores[k, zero + q]` becomes the best score of the first k atoms with a total charge of q, or -1,
    and `last` the state of the k-th atom in that choice. Only columns `low` to `high` are written or read.
    """
    zero = scores.shape[1] // 2
    low = high = zero
    scores[0, zero] = 0
    for k in range(len(atoms)):
        z = atoms[k]
        least = most = states[z, 0]
        for index in range(n_states[z]):
            least = min(least, states[z, index])
            most = max(most, states[z, index])
        for column in range(low + least, high + most + 1):
            scores[k + 1, column] = -1
        for index in range(n_states[z]):
            state = states[z, index]
            for column in range(low, high + 1):
                score = scores[k, column] + occurrences[z, index]
                if scores[k, column] >= 0 and score > scores[k + 1, column + state]:
                    scores[k + 1, column + state] = score
                    last[k + 1, column + state] = state
        low += least
        high += most
    return low <= zero <= high and scores[len(atoms), zero] >= 0


@kernel
def _assign(
    atoms: Ints, offsets: Ints, n_states: Ints, states: Ints, occurrences: Ints, scores: Ints, last: Ints, charges: Ints
) -> None:
    for row in range(len(offsets) - 1):
        start = offsets[row]
        if _score(atoms[start : offsets[row + 1]], n_states, states, occurrences, scores, last):
            column = scores.shape[1] // 2
            for atom in range(offsets[row + 1] - 1, start - 1, -1):
                charges[atom] = last[atom - start + 1, column]
                column -= charges[atom]
