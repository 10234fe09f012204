"""How much work a search spends on each set of elements. It is counted, not timed, so that results repeat."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import ceil
from typing import NamedTuple

import numpy as np

from featurize.crystals.arrays import Floats, Ints
from screen.candidates.systems import Subsystem

MIN_EFFORT = 0.05
MAX_EFFORT = 100


class Round(NamedTuple):
    """The shares of a budget that have been spent once a round is over."""

    one_pass: float
    relaxation: float


ROUNDS = (Round(0.7, 0.5), Round(0.85, 0.8), Round(1.0, 1.0))
#: At an effort of 1: atoms for the one pass, and `relaxation_cost`.
_BINARY = (4_500, 200.0)
_LARGER = (22_000, 1_500.0)
_SHAKES = 3


@dataclass(frozen=True)
class Budget:
    """What one set of elements may take."""

    atoms: float  #: for the one pass
    cost: float  #: of the relaxations
    n_relaxed: float  #: infinite without a cap
    n_shaken: int


def budgets(sets: Sequence[Subsystem], effort: float, cap: int | None) -> dict[Subsystem, Budget]:
    """A cap on the number of relaxations is shared out as the cost is."""
    atoms, costs = np.array([_BINARY if len(elements) == 2 else _LARGER for elements in sets]).T
    counts = np.full(len(sets), np.inf)
    if cap is not None:
        spent = np.cumsum(costs)
        counts = np.diff(np.floor(cap * (spent / spent[-1])), prepend=0)
    n_shaken = ceil(effort * _SHAKES)
    return {one: Budget(effort * atoms[i], effort * costs[i], counts[i], n_shaken) for i, one in enumerate(sets)}


def relaxation_cost(n_atoms: Ints, n_orbits: Ints) -> Floats:
    """About the milliseconds that a relaxation takes on one core, as timed on Materials Project ternaries."""
    return 1.0 + 0.3 * n_atoms**0.3 * n_orbits**1.6
