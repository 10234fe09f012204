"""Materials Project's MP2020 corrections for a batch of crystals, and formation energies on that scale.

The scheme is from Wang et al., Sci. Rep. 11, 15496 (2021). The numbers and rules are those of pymatgen's
`MaterialsProject2020Compatibility` with its defaults, for a calculation with Materials Project's U values.
Where pymatgen's answer depends on the order of the sites, ours is its answer for sites in formula order.
"""

from typing import NamedTuple

import numpy as np

from featurize.crystals.arrays import Bools, Floats, Ints
from featurize.crystals.batch import Crystals
from featurize.crystals.charges import ICSD_OCCURRENCES
from featurize.crystals.compositions import Compositions
from featurize.crystals.elements import ELECTRONEGATIVITY, NUMBERS, OXIDATION_STATES, SYMBOLS
from screen.energies.neighbours import nearest_neighbours
from screen.energies.oxidation import guess_oxidation_states


def _by_element(**values: float) -> Floats:
    return np.array([values.get(symbol, 0.0) for symbol in SYMBOLS])


_H, _O, _F, _S = (NUMBERS[symbol] for symbol in "HOFS")

# eV for each atom of the element, from pymatgen's MP2020Compatibility.yaml.
_OXIDE = -0.687
_PEROXIDE = -0.465
_SUPEROXIDE = -0.161
_OZONIDE = 0.0
_SULFIDE = -0.503
_ANIONS = _by_element(F=-0.462, Cl=-0.614, Br=-0.534, I=-0.379, N=-0.361, H=-0.179)
_ANIONS += _by_element(Se=-0.472, Te=-0.422, Si=0.071, Sb=-0.192)
_HUBBARD = _by_element(V=-1.7, Cr=-1.999, Mn=-1.668, Fe=-2.256, Co=-1.638, Ni=-2.541, W=-4.438, Mo=-3.202)

# Å, from pymatgen's `oxide_type` at the relative cutoff of 1.05 that MP2020 passes, and its `sulfide_type`.
_HYDROXIDE_BOND = 1.05 * 0.93
_SUPEROXIDE_BOND = 1.05 * 1.35
_PEROXIDE_BOND = 1.05 * 1.49
_FORMING_BOND = 1.9  # Ours: two O this close in an unrelaxed cell may yet bond.
_SULFUR_SHELL = 0.4
_SULFUR_RADII = (4.0, 8.0)

# The fewest electrons that an atom takes in a real anion: N in azide, S in S6²⁻, Sb in a square net.
_LEAST_TAKEN = _by_element(F=1, Cl=1, Br=1, I=1, H=1, N=1 / 3, S=1 / 3, Se=1 / 3, Te=1 / 3, Sb=1 / 3)
_MOST_GIVEN = np.maximum([max([0, *states]) for states in ICSD_OCCURRENCES], OXIDATION_STATES.max(axis=1))
_OXIDISING = _by_element(O=1, F=1)
# Only oxygen and fluorine draw these, as in K2FeO4, OsO4 and KAuF6.
_HIGH_STATES = _by_element(Fe=6, Cu=4, Br=7, Ru=8, Rh=6, Xe=8, Os=8, Ir=6, Pt=6, Au=5, Np=7, Pu=7, Am=6)
#: A correction on excess anion below this, in eV/atom, is within the force field's own error.
EXCESS_TOLERANCE = 0.025


class Corrections(NamedTuple):
    """What MP2020 adds to each crystal's energy, and whether to distrust it."""

    per_atom: Floats  #: eV/atom
    #: Whether there is more of a corrected anion than the other elements have electrons for, as in NaCl15. MP2020
    #: was fitted to true anions, so on trapped Cl2 or O2 it makes the crystal look more stable than it is.
    excess_anion: Bools
    #: Whether the metals that get a U outnumber the oxygen and fluorine, as in Ni6Cl11O. All of them are corrected,
    #: but a force field adds the energy of the U only to those that have such a neighbour.
    dilute_hubbard: Bools


class _Oxygen(NamedTuple):
    correction: Floats  #: of each row, eV for each O atom
    electrons: Floats  #: what all the O atoms of each row take


def mp2020_corrections(crystals: Crystals) -> Corrections:
    """The anion and GGA+U corrections of each crystal.

    Args:
        crystals: Relaxed structures. Bond lengths decide the kind of an oxide and of a sulfur compound.
    """
    compositions = crystals.compositions
    elements = compositions.elements
    rows = compositions.rows
    # Formula order is by electronegativity.
    most_electronegative = elements[compositions.offsets[rows + 1] - 1]
    oxygen = _classify_oxygen(crystals)
    states = _oxidation_states(compositions)

    anion = np.where((states < 0) | (elements == most_electronegative), _ANIONS[elements], 0.0)
    anion = np.where(elements == _O, oxygen.correction[rows], anion)
    anion = np.where((elements == _S) & ~_is_sulfate(crystals)[rows], _SULFIDE, anion)
    anion[compositions.n_elements[rows] == 1] = 0
    excess = _on_excess_anion(compositions, anion, oxygen.electrons)
    # pymatgen's `strict_anions="require_bound"`, which spares azides among others.
    anion[(_ANIONS[elements] != 0) & (states > -1) & (states < 0)] = 0
    hubbard = np.where(np.isin(most_electronegative, (_O, _F)), _HUBBARD[elements], 0.0)

    per_atom = _row_sums(compositions, (anion + hubbard) * compositions.fractions)
    hubbard_share = _row_sums(compositions, (hubbard != 0) * compositions.fractions)
    return Corrections(per_atom, excess > EXCESS_TOLERANCE, hubbard_share > compositions.mean(_OXIDISING) + 1e-9)


def has_excess_anion(compositions: Compositions, crystals: Crystals | None, volume: Floats) -> Bools:
    """Which candidates will have `excess_anion` once relaxed, by their most electronegative element alone.

    Args:
        compositions: Those of the candidates.
        crystals: Their cells. Without them oxides are passed, because bonds decide how many electrons oxygen takes.
        volume: What each will relax to, in Å³ per atom; NaN for a row without a prediction.
    """
    elements = compositions.elements
    is_anion = np.arange(len(elements)) == compositions.offsets[compositions.rows + 1] - 1
    is_anion &= (compositions.n_elements > 1)[compositions.rows]
    is_oxide = is_anion & (elements == _O)
    anion = np.where(is_oxide, _OXIDE, is_anion * _ANIONS[elements])
    oxygen_electrons = _row_sums(compositions, 2 * is_oxide * compositions.amounts)
    excess = (_on_excess_anion(compositions, anion, oxygen_electrons) > EXCESS_TOLERANCE) & ~np.isnan(volume)
    oxides = np.flatnonzero(excess & (oxygen_electrons > 0))
    if crystals is None:
        excess[oxides] = False
    elif len(oxides):
        cells = crystals.take(oxides).scaled_to(volume[oxides])
        sites, rows = _sites_of(cells, _O)
        _, species = nearest_neighbours(cells, sites, _FORMING_BOND)
        excess[oxides[rows[(species == _O).any(axis=1)]]] = False
    return excess


def formation_energies(crystals: Crystals, total_per_atom: Floats, elemental: Floats) -> Floats:
    """Formation energies on the `mp2020` scale, in eV/atom: total, plus corrections, less the elements.

    Args:
        crystals: Relaxed structures.
        total_per_atom: Their uncorrected energies with Materials Project's GGA and GGA+U settings, in eV/atom.
        elemental: Each element's energy by atomic number, as from `elemental_energies`. NaN gives NaN.
    """
    return total_per_atom + mp2020_corrections(crystals).per_atom - crystals.compositions.mean(elemental)


def _row_sums(compositions: Compositions, values: Floats) -> Floats:
    return np.bincount(compositions.rows, values, len(compositions)).astype(float)


def _oxidation_states(compositions: Compositions) -> Floats:
    """Each entry's guessed state, in the rows whose corrections depend on it; 0 elsewhere."""
    matters = compositions.holds_any(_ANIONS != 0)
    states = np.zeros(len(compositions.elements))
    states[matters[compositions.rows]] = guess_oxidation_states(compositions.take(np.flatnonzero(matters)))
    return states


def _sites_of(crystals: Crystals, element: int) -> tuple[Ints, Ints]:
    """An element's sites, and the row of each."""
    sites = np.flatnonzero(crystals.species == element)
    return sites, np.searchsorted(crystals.offsets, sites, side="right") - 1


def _classify_oxygen(crystals: Crystals) -> _Oxygen:
    """One bond decides for all the oxygen of a crystal, and an O–H bond makes it a plain oxide."""
    sites, rows = _sites_of(crystals, _O)
    distances, species = nearest_neighbours(crystals, sites, _PEROXIDE_BOND)
    hydroxide = ((species == _H) & (distances < _HYDROXIDE_BOND)).any(axis=1)
    n_short_bonds = ((species == _O) & (distances < _SUPEROXIDE_BOND)).sum(axis=1)
    peroxide = (species == _O).any(axis=1)

    correction = np.full(len(crystals), _OXIDE)
    correction[rows[peroxide]] = _PEROXIDE
    correction[rows[n_short_bonds == 1]] = _SUPEROXIDE
    correction[rows[n_short_bonds > 1]] = _OZONIDE
    correction[rows[hydroxide]] = _OXIDE
    electrons = np.select([n_short_bonds > 0, peroxide], [0.5, 1.0], 2.0)
    return _Oxygen(correction, np.bincount(rows, electrons, len(crystals)))


def _is_sulfate(crystals: Crystals) -> Bools:
    """Whether the first shell of some S site is, on average, more electronegative than sulfur."""
    above_sulfur = ELECTRONEGATIVITY - ELECTRONEGATIVITY[_S]
    sites, rows = _sites_of(crystals, _S)
    undecided = crystals.compositions.holds_any(above_sulfur > 0)[rows]
    sulfate = np.zeros(len(crystals), bool)
    for radius in _SULFUR_RADII:
        sites = sites[undecided]
        rows = rows[undecided]
        distances, species = nearest_neighbours(crystals, sites, radius)
        in_shell = distances < distances[:, :1] + _SULFUR_SHELL
        sulfate[rows[(above_sulfur[species] * in_shell).sum(axis=1) > 0]] = True
        undecided = ~in_shell[:, 0]
    return sulfate


def _on_excess_anion(compositions: Compositions, anion: Floats, oxygen_electrons: Floats) -> Floats:
    """The part of the anion corrections, in eV/atom, on atoms that get no electrons even from the highest states."""
    elements = compositions.elements
    corrected = anion < 0
    taken = _row_sums(compositions, corrected * _LEAST_TAKEN[elements] * compositions.amounts) + oxygen_electrons
    oxidising = compositions.holds_any(_OXIDISING > 0)[compositions.rows]
    highest = np.maximum(_MOST_GIVEN[elements], oxidising * _HIGH_STATES[elements])
    given = _row_sums(compositions, ~corrected * highest * compositions.amounts)
    unmet_share = np.divide(taken - given, taken, out=np.zeros(len(taken)), where=taken > given)
    return unmet_share * _row_sums(compositions, corrected * -anion * compositions.fractions)
