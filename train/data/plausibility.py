"""A refusal of measured energies that cannot be what the user says they are."""

import numpy as np

from featurize.crystals.arrays import Floats
from featurize.options import option
from train.data.targets import per_atom

#: eV/atom. No compound is known below -4.6, and none that far above zero has been made.
PLAUSIBLE = (-5.0, 5.0)
#: The units that values are tried in, with what a message adds about each.
_USUAL_UNITS = {
    "eV/atom": "",
    "kJ/mol-atom": "",
    "kJ/mol": " per formula",
    "eV/f.u.": ", that is per formula",
    "meV/atom": "",
    "J/mol-atom": "",
    "kcal/mol-atom": "",
    "kcal/mol": " per formula",
}
# Another reading is the likelier one if the stated one misses the base model by this much (median,
# eV/atom) and the other by this many times less. Energy scales differ by 0.1 to 0.2.
_SUSPECT, _BETTER, _SCALES_APART = 0.1, 3.0, 0.25
# Total energies lie at least this far below formation energies, and those of PAW potentials at most this far.
_TOTAL_ENERGY_OFFSETS = (1.2, 15.0)


def likely_mistake(values: Floats, stated: Floats, n_atoms: Floats, expected: Floats) -> str | None:
    """Why the values as a whole are not formation energies as stated, judged by the base model's.

    Args:
        values: The numbers as typed.
        stated: The same in eV/atom, if their unit is the one that the user states.
        n_atoms: The atoms in each formula.
        expected: The base model's energies.
    """
    readings = {}
    for unit, remark in _USUAL_UNITS.items():
        advice = f"name that unit in the header, or pass {option('unit', unit)}"
        readings[f"in {unit}{remark}; {advice}"] = per_atom(values, unit, n_atoms)
    readings["of the opposite sign; a stable compound's is negative"] = -stated
    misses = {name: np.median(np.abs(energies - expected)) for name, energies in readings.items()}
    best = min(misses, key=misses.__getitem__)
    typical = np.median(stated)
    miss = np.median(np.abs(stated - expected))
    causes = []
    # A base model can be far off on chemistry that it never saw, so missing it is never enough.
    least, most = _TOTAL_ENERGY_OFFSETS
    if max(typical, np.median(stated - expected)) < -least and miss < most:
        causes.append("total energies; subtract those of the pure elements")
    # Any small reading is nearer than a huge one, so the other must also beat guessing zero.
    if miss > _SUSPECT and misses[best] < min(miss / _BETTER, np.median(np.abs(expected)) / 2, _SCALES_APART):
        causes.append(f"energies {best}")
    if causes:
        return "they look like " + ". Or else like ".join(causes)
    if not PLAUSIBLE[0] < typical < PLAUSIBLE[1]:
        return f"their median is {typical:.3g} eV/atom; check {option('unit')} and {option('target')}"
    return None
