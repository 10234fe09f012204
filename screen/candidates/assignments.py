"""Every way to put a set of elements on the library's families, and how likely each is to be a real compound."""

from dataclasses import dataclass, fields
from functools import cache
from typing import Self

import numpy as np
import polars as pl

from featurize.crystals.arrays import Bools, Floats, Ints
from featurize.crystals.batch import Crystals
from featurize.crystals.compositions import Compositions
from featurize.crystals.elements import NUMBERS
from screen.candidates.balance import AllowedStates
from screen.candidates.library import Library, orders
from screen.candidates.prototypes import candidate_columns
from screen.candidates.systems import Subsystem

#: With one of these, a cell that no oxidation states make neutral is taken to be ten times less likely.
_ANIONS = frozenset(NUMBERS[symbol] for symbol in ("O", "S", "F", "Cl", "Br", "I"))
_LOG_CHARGED = np.log(0.1)
#: A further factor where the others cannot give each atom of oxygen or a halogen one electron, as in NaCl3.
_LOG_EXCESS = np.log(1e-4)


@dataclass(frozen=True)
class Assignments:
    """Decorations of families with the same elements, none of which symmetry makes equal to another."""

    families: Ints  #: rows of the library
    picks: Ints  #: (assignments, sites): the element on each
    amounts: Ints  #: (assignments, elements): the atoms in the cell, in formula order
    log_prior: Floats  #: up to a constant, the logarithm of the chance that it is stable

    @classmethod
    def of(cls, library: Library, elements: Subsystem) -> Self:
        """All of them, the likeliest first."""
        families = np.flatnonzero(library.n_elements == len(elements))
        sites = library.first_site[families, None] + np.arange(len(elements))
        picks = np.array(elements)[orders(len(elements))]
        log_filling = library.log_filling[picks[None], sites[:, None]].sum(axis=2)
        rows, dealt = np.nonzero(_is_best_of_its_kind(library, families, log_filling))
        amounts = np.take_along_axis(library.amounts[sites][rows], np.argsort(orders(len(elements)))[dealt], axis=1)
        log_prior = library.log_frequency[families[rows]] + log_filling[rows, dealt]
        log_prior += log_charge_factor(elements, amounts)
        return cls(families[rows], picks[dealt], amounts, log_prior).take(np.argsort(-log_prior, stable=True))

    def __len__(self) -> int:
        return len(self.families)

    def take(self, rows: Ints) -> Self:
        """Some of them."""
        return type(self)(*(getattr(self, field.name)[rows] for field in fields(self)))

    def built(self, library: Library) -> tuple[pl.DataFrame, Crystals]:
        """As a table of candidates with a `prototype` column, and as crystals."""
        crystals = library.decorated(self.families, self.picks)
        names = library.names.gather(self.families)
        table = candidate_columns(names.str.replace_all(r"\W+", "_"), self.picks, crystals)
        return table.insert_column(2, names.alias("prototype")), crystals


def compositions_of(elements: Subsystem, amounts: Ints | Floats) -> Compositions:
    """The compositions with these (rows, elements) amounts."""
    listed = np.tile(np.array(elements, np.uint8), len(amounts))
    return Compositions(listed, amounts.ravel().astype(float), len(elements) * np.arange(len(amounts) + 1))


def log_charge_factor(elements: Subsystem, amounts: Ints) -> Floats:
    """What the charges of each cell add to its `log_prior`."""
    if not _ANIONS.intersection(elements):
        return np.zeros(len(amounts))
    states = _known_states()
    factor = _LOG_CHARGED * ~can_be_neutral(elements, amounts, states)
    *others, anion = elements
    if anion in _ANIONS - {NUMBERS["S"]}:
        factor += _LOG_EXCESS * (amounts[:, :-1] @ states.states[others].max(axis=1) < amounts[:, -1])
    return factor


def can_be_neutral(elements: Subsystem, amounts: Ints, states: AllowedStates) -> Bools:
    """`states.balance` for cells of the same elements, of which many have the same content."""
    codes = np.ravel_multi_index(tuple(amounts.T), amounts.max(axis=0, initial=0) + 1)
    _, first, same_as = np.unique(codes, return_index=True, return_inverse=True)
    return states.balance(compositions_of(elements, amounts[first]))[same_as]


@cache
def _known_states() -> AllowedStates:
    return AllowedStates.of()


def _is_best_of_its_kind(library: Library, families: Ints, scores: Floats) -> Bools:
    """(families, orders): whether no order that gives the same crystal scores higher, or the same and comes first."""
    listed = library.table["exchanges"].gather(families)
    rows = np.repeat(np.arange(len(families)), listed.list.len())
    exchanges = listed.explode().drop_nulls().to_numpy()
    dealt = orders(int(library.n_elements[families[0]])) if len(families) else np.empty((0, 0), int)
    number = {tuple(order): index for index, order in enumerate(dealt.tolist())}
    best = np.ones(scores.shape, bool)
    for exchange in np.unique(exchanges[exchanges > 0]):
        twins = np.array([number[tuple(order)] for order in dealt[:, dealt[exchange]].tolist()])
        having = rows[exchanges == exchange]
        lead = scores[having] - scores[having][:, twins]
        best[having] &= (lead > 0) | ((lead == 0) & (np.arange(len(dealt)) < twins))
    return best
