"""Which decorations can be neutral, given the oxidation states that each element may take."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from featurize.crystals.arrays import Bools, Ints
from featurize.crystals.charges import ICSD_OCCURRENCES
from featurize.crystals.compositions import Compositions
from featurize.crystals.elements import N_OXIDATION_STATES, NUMBERS, OXIDATION_STATES, SYMBOLS
from featurize.errors import InputError
from featurize.options import option
from featurize.runtime.compiling import inlined, kernel

#: `{"Fe": [2, 3], "O": -2}`, or words such as `["Fe=2,3", "O=-2"]`.
GivenStates = Mapping[str, int | Iterable[int]] | Sequence[str] | str

#: No element is known outside these.
LOWEST_STATE = -5
HIGHEST_STATE = 9

# pymatgen's tables lack these, which known compounds such as the ones named have.
_ALSO_KNOWN = {
    "Mn": (5, 6),  # K3MnO4, K2MnO4
    "Fe": (4, 6),  # SrFeO3, K2FeO4
    "Tc": (5,),  # KTcF6
    "Tm": (2,),  # TmI2
    "Os": (5, 6, 7, 8),  # NaOsO3, Ba2CaOsO6, Ba2NaOsO6, OsO4
    "Ir": (6,),  # IrF6
    "Au": (-1, 1, 5),  # CsAu, AuCl, AuF5
    "Pb": (-4,),  # Mg2Pb
    "Bi": (-3,),  # Na3Bi
    "Pa": (4,),  # PaCl4
    "Np": (3, 4, 6),  # NpF3, NpO2, NpF6
    "Pu": (3, 6),  # PuF3, PuF6
}


@dataclass(frozen=True)
class AllowedStates:
    """The oxidation states that each element may take: element z has `states[z, :counts[z]]`."""

    states: Ints
    counts: Ints

    @classmethod
    def of(cls, given: GivenStates | None = None) -> Self:
        """The states known in real compounds, but only the given ones for each element that is named."""
        lists = [_known_states(z) for z in range(len(SYMBOLS))]
        for z, states in _read_states({} if given is None else given).items():
            lists[z] = states
        counts = np.array([len(states) for states in lists])
        padded = [sorted(states) + [0] * (counts.max() - len(states)) for states in lists]
        return cls(np.array(padded), counts)

    def balance(self, compositions: Compositions) -> Bools:
        """Whether each cell can be neutral. Each element takes one state, but one cation may mix two, as in Fe3O4."""
        neutral = np.zeros(len(compositions), bool)
        amounts = compositions.amounts.astype(np.int64)
        picked = np.zeros(len(amounts), np.int64)
        _balance(compositions.elements, amounts, compositions.offsets, self.states, self.counts, picked, neutral)
        return neutral


def _known_states(z: int) -> set[int]:
    common = OXIDATION_STATES[z, : N_OXIDATION_STATES[z]].astype(int).tolist()
    return {*common, *ICSD_OCCURRENCES[z], *_ALSO_KNOWN.get(SYMBOLS[z], ())}


def _read_states(given: GivenStates) -> dict[int, set[int]]:
    """By atomic number.

    >>> _read_states("fe=2+,+3; O=-2 Cu:1") == _read_states({"Fe": [2, 3], "O": -2, "Cu": 1})
    True
    """
    if isinstance(given, Mapping):
        words = [f"{symbol}={_spell(states)}" for symbol, states in given.items()]
    else:
        text = " ".join(map(str, given)) if isinstance(given, list | tuple) else str(given)
        words = re.split(r"[,;\s]+(?=[A-Za-z])", text.strip())
    found: dict[int, set[int]] = {}
    for word in words:
        symbol, _, listed = word.replace(":", "=").partition("=")
        z = NUMBERS.get(symbol.strip().title())
        states = [_read_state(state) for state in re.findall(r"[^,;\s]+", listed)]
        if z is None or not states or None in states:
            raise InputError(
                f"{option('oxidation_states', word)}: give an element and its states, such as Fe=2,3 or O=-2, "
                f"as whole numbers from {LOWEST_STATE} to {HIGHEST_STATE}"
            )
        found.setdefault(z, set()).update(state for state in states if state is not None)
    return found


def _spell(states: int | Iterable[int]) -> str:
    if isinstance(states, Iterable) and not isinstance(states, str):
        return ",".join(map(str, states))
    return str(states)


def _read_state(text: str) -> int | None:
    """From `3`, `+3`, `-2` or `2-`; None if it is no state."""
    sign_first = re.sub(r"^(\d)([+-])$", r"\2\1", text.replace("−", "-"))
    if not re.fullmatch(r"[+-]?\d(\.0)?", sign_first):
        return None
    state = int(float(sign_first))
    return state if LOWEST_STATE <= state <= HIGHEST_STATE else None


@inlined
def _is_neutral(elements: Ints, amounts: Ints, picked: Ints, states: Ints, counts: Ints) -> bool:
    """Whether the picked states sum to zero, as they are or once some atoms of one cation take another state."""
    charge = 0
    for i in range(len(elements)):
        charge += amounts[i] * states[elements[i], picked[i]]
    if charge >= 0:
        return charge == 0
    # Any mixture is reached from its lower state, so only raising need be tried.
    for i in range(len(elements)):
        lower = states[elements[i], picked[i]]
        for higher in range(picked[i] + 1, counts[elements[i]]):
            step = states[elements[i], higher] - lower
            if lower > 0 and -charge < step * amounts[i] and charge % step == 0:
                return True
    return False


@inlined
def _pick_next(elements: Ints, picked: Ints, counts: Ints) -> bool:
    """Advance like an odometer. False once every choice has been made."""
    for i in range(len(elements)):
        picked[i] += 1
        if picked[i] < counts[elements[i]]:
            return True
        picked[i] = 0
    return False


@kernel
def _balance(
    elements: Ints, amounts: Ints, offsets: Ints, states: Ints, counts: Ints, picked: Ints, neutral: Bools
) -> None:
    for row in range(len(neutral)):
        start = offsets[row]
        stop = offsets[row + 1]
        untried = stop > start
        for entry in range(start, stop):
            untried = untried and counts[elements[entry]] > 0
        while untried and not neutral[row]:
            neutral[row] = _is_neutral(elements[start:stop], amounts[start:stop], picked[start:stop], states, counts)
            untried = _pick_next(elements[start:stop], picked[start:stop], counts)
