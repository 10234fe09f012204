"""Ytterbium, which our models and the embedded hull know only through VASP's `Yb_2` potential.

That potential freezes a full 4f shell, so it cannot form Yb³⁺: it gives Yb2O3 -2.79 eV/atom against
a measured -3.76. Materials Project has since changed to `Yb_3`.
"""

import logging
from dataclasses import replace

import numpy as np

from featurize.crystals.arrays import Bools
from featurize.crystals.charges import charge_imbalance
from featurize.crystals.compositions import Compositions
from featurize.crystals.elements import N_ELEMENTS, NUMBERS, OXIDATION_STATES, SYMBOLS
from featurize.crystals.formulas import reduced_formulas
from featurize.errors import InputError
from screen.hulls.embedded import embedded_hull
from screen.hulls.hull import Hull

log = logging.getLogger(__name__)
_IS_YTTERBIUM = np.arange(N_ELEMENTS) == NUMBERS["Yb"]
_YTTERBIUM_SHARE = _IS_YTTERBIUM.astype(float)
#: These oxidise Yb²⁺ whenever they are short of electrons.
_STRONG_ANIONS = {"F": -1, "O": -2, "Cl": -1, "Br": -1}
#: A large excess of these bonds to itself instead, as in YbP5.
_WEAK_ANIONS = {"I": -1, "H": -1, "S": -2, "Se": -2, "Te": -2, "N": -3, "P": -3, "As": -3, "Sb": -3}
_ANION_CHARGE = np.array([(_STRONG_ANIONS | _WEAK_ANIONS).get(symbol, 0) for symbol in SYMBOLS])
#: The work of trying every oxidation state grows exponentially with the elements.
_MOST_ELEMENTS_TO_BALANCE = 8
_ROUNDING = 1e-9
#: A phase is too deep for `Yb_2` this far below the embedded hull, in eV for each atom and for each Yb atom.
_DEPTH_PER_ATOM, _DEPTH_PER_YTTERBIUM = 0.2, 0.6


def needs_trivalent_ytterbium(compositions: Compositions) -> Bools:
    """Whether each row is a salt whose charges Yb²⁺ cannot balance, and Yb³⁺ comes closer.

    >>> from featurize import parse_formulas
    >>> import polars as pl
    >>> needs_trivalent_ytterbium(parse_formulas(pl.Series(["Yb2O3", "YbO", "YbAl3"])))
    array([ True, False, False])
    """
    needs = np.zeros(len(compositions), bool)
    rows = np.flatnonzero(compositions.holds_any(_IS_YTTERBIUM))
    if not len(rows):
        return needs
    rows = rows[compositions.take(rows).holds_any(_ANION_CHARGE < 0)]
    needs[rows] = _is_short_of_electrons(compositions.take(rows))
    rows = rows[compositions.n_elements[rows] <= _MOST_ELEMENTS_TO_BALANCE]
    salts = compositions.take(rows)
    # Lu is always trivalent and Ba always divalent. This finds salts of two anions, such as YbOCl.
    needs[rows] |= _is_balanced_with(salts, "Lu") & ~_is_balanced_with(salts, "Ba")
    return needs


def refuse_other_potential(hull: Hull, origin: str) -> None:
    """Against a hull of `Yb_3` energies, every Yb candidate would look far less stable than it is."""
    if evidence := _other_potential(hull):
        raise InputError(f"{origin}: {evidence}. Leave out the rows with Yb.")


def without_other_potential(hull: Hull) -> Hull:
    """The hull without any Yb phase, if they follow the other potential."""
    if not (evidence := _other_potential(hull)):
        return hull
    log.warning("The hull's phases with Yb are left out: %s.", evidence)
    kept = np.flatnonzero(~hull.phases.holds_any(_IS_YTTERBIUM))
    return replace(hull, phases=hull.phases.take(kept), e_form=hull.e_form[kept])


def _other_potential(hull: Hull) -> str | None:
    """In words, the deepest phase that needs Yb³⁺ and lies lower than `Yb_2` could put it."""
    rows = np.flatnonzero(needs_trivalent_ytterbium(hull.phases))
    if not len(rows):
        return None
    salts = hull.phases.take(rows)
    depths = embedded_hull().energy(salts) - hull.e_form[rows]
    too_deep = depths > np.maximum(_DEPTH_PER_ATOM, _DEPTH_PER_YTTERBIUM * salts.mean(_YTTERBIUM_SHARE))
    if not too_deep.any():
        return None
    deepest = int(np.argmax(np.where(too_deep, depths, 0)))
    return (
        f"{reduced_formulas(salts)[deepest]} lies {depths[deepest]:.2f} eV/atom below the embedded hull, "
        "as with the Yb_3 potential, while our models follow Yb_2"
    )


def _is_short_of_electrons(salts: Compositions) -> Bools:
    """Whether the last element, as the only anion, wants more than Yb²⁺ and the others' highest states give."""
    last = salts.offsets[1:] - 1
    anions = salts.elements[last]
    charges = np.where(_IS_YTTERBIUM, 2, OXIDATION_STATES.max(axis=1))[salts.elements]
    charges[last] = _ANION_CHARGE[anions]
    shortage = -np.bincount(salts.rows, charges * salts.fractions, len(salts))
    within_reach = shortage <= salts.mean(_YTTERBIUM_SHARE) + _ROUNDING
    return (shortage > _ROUNDING) & (within_reach | np.isin(SYMBOLS, list(_STRONG_ANIONS))[anions])


def _is_balanced_with(salts: Compositions, stand_in: str) -> Bools:
    species = np.where(_IS_YTTERBIUM[salts.elements], NUMBERS[stand_in], salts.elements)
    return charge_imbalance(Compositions.tally(species, salts.offsets, salts.amounts)) < _ROUNDING
