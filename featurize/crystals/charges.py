"""Whether a composition's oxidation states can sum to zero."""

import json
from pathlib import Path

import numpy as np

from featurize.crystals import elements
from featurize.crystals.arrays import Bools, Floats, Ints
from featurize.crystals.compositions import Compositions
from featurize.runtime.compiling import kernel

_ICSD = json.loads((Path(__file__).parents[1] / "data" / "oxidation_states.json").read_text())
#: By atomic number, how often pymatgen found each state in the ICSD. An element it left out has its common ones, at 0.
ICSD_OCCURRENCES: list[dict[int, int]] = [
    {int(state): count for state, count in _ICSD.get(symbol, {}).items()} for symbol in elements.SYMBOLS
]

# Mean charges this close count as one. Those of a 10,000-site cell differ by ten times as much.
_CHARGE_STEP = 1e-5
_CHARGE_SPAN = int(np.abs(elements.OXIDATION_STATES).max() / _CHARGE_STEP) + 2


def charge_imbalance(compositions: Compositions) -> Floats:
    """The least |charge| per atom with one common oxidation state for each element.

    Infinite if some element has no common state.
    """
    states = elements.OXIDATION_STATES, elements.N_OXIDATION_STATES
    return np.asarray(_imbalance(compositions.elements, compositions.fractions, compositions.offsets, *states))


def is_charge_balanced(compositions: Compositions) -> Bools:
    """Whether common oxidation states, one for each element, can sum to zero."""
    return charge_imbalance(compositions) < 1e-9


@kernel
def _imbalance(species: Ints, fractions: Floats, offsets: Ints, states: Floats, counts: Ints) -> Floats:
    """Grow the set of reachable charges element by element; merging equal ones keeps it small."""
    result = np.full(len(offsets) - 1, np.inf)
    reached, following = np.empty(2 * _CHARGE_SPAN), np.empty(2 * _CHARGE_SPAN)
    seen, wiped = np.empty(2 * _CHARGE_SPAN, np.bool_), False
    for row in range(len(result)):
        reached[0], n_reached = 0.0, 1
        for entry in range(offsets[row], offsets[row + 1]):
            z, n_following = species[entry], 0
            merge = n_reached * counts[z] > 4096
            if merge and not wiped:
                seen[:], wiped = False, True
            for index in range(n_reached):
                for state in range(counts[z]):
                    charge = reached[index] + fractions[entry] * states[z, state]
                    if merge:
                        slot = int(charge / _CHARGE_STEP + _CHARGE_SPAN + 0.5)
                        if seen[slot]:
                            continue
                        seen[slot] = True
                    following[n_following], n_following = charge, n_following + 1
            for index in range(n_following):
                reached[index] = following[index]
                if merge:
                    seen[int(following[index] / _CHARGE_STEP + _CHARGE_SPAN + 0.5)] = False
            n_reached = n_following
        for index in range(n_reached):
            result[row] = min(result[row], abs(reached[index]))
    return result
