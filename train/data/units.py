"""Measured energies in eV/atom, and a refusal of those that cannot be what the user says they are."""

import numpy as np

from featurize.crystals.arrays import Floats
from featurize.errors import InputError

#: kJ/mol in one eV.
KJ_PER_EV = 96.48533212
UNITS = ("eV/atom", "kJ/mol-atom", "kJ/mol")
#: eV/atom. No compound is known below -4.6, and none that far above zero has been made.
PLAUSIBLE = (-5.0, 5.0)
# Another reading is the likelier one if the stated one misses the base model by this much (median,
# eV/atom) and the other by this many times less. Energy scales differ by 0.1 to 0.2.
_SUSPECT, _BETTER, _SCALES_APART = 0.1, 3.0, 0.25
_TOTAL_ENERGY_OFFSET = 1.2


def unit_named(text: str) -> str:
    """One of `UNITS`, whatever its letter case and punctuation."""
    known = {"".join(filter(str.isalpha, unit.lower())): unit for unit in UNITS}
    if (unit := known.get("".join(filter(str.isalpha, text.lower())))) is None:
        raise InputError(f"--unit {text}: not one of {', '.join(UNITS)}")
    return unit


def per_atom(values: Floats, unit: str, n_atoms: Floats) -> Floats:
    """To eV/atom. `n_atoms` is that of each formula as typed."""
    return values / {"eV/atom": 1.0, "kJ/mol-atom": KJ_PER_EV, "kJ/mol": KJ_PER_EV * n_atoms}[unit]


def likely_mistake(values: Floats, unit: str, n_atoms: Floats, expected: Floats) -> str | None:
    """Why the values as a whole are not formation energies in this unit, judged by the base model's."""
    readings = {f"in {other}; pass --unit {other}": per_atom(values, other, n_atoms) for other in UNITS} | {
        "in eV per formula; divide by its atoms": values / n_atoms,
        "in meV/atom; divide by 1,000": values / 1000,
        "in J/mol-atom; divide by 1,000 and pass --unit kJ/mol-atom": values / KJ_PER_EV / 1000,
        "in kcal/mol-atom; multiply by 4.184 and pass --unit kJ/mol-atom": values * 4.184 / KJ_PER_EV,
        "in kcal/mol; multiply by 4.184 and pass --unit kJ/mol": values * 4.184 / KJ_PER_EV / n_atoms,
        "of the opposite sign; a stable compound's is negative": -per_atom(values, unit, n_atoms),
    }
    misses = {name: np.median(np.abs(energies - expected)) for name, energies in readings.items()}
    stated, best, causes = per_atom(values, unit, n_atoms), min(misses, key=misses.__getitem__), []
    typical, miss = np.median(stated), np.median(np.abs(stated - expected))
    # A base model can be far off on chemistry that it never saw, so missing it is never enough.
    if max(typical, np.median(stated - expected)) < -_TOTAL_ENERGY_OFFSET and miss < 15:
        causes.append("total energies; subtract those of the pure elements")
    # Any small reading is nearer than a huge one, so the other must also beat guessing zero.
    if miss > _SUSPECT and misses[best] < min(miss / _BETTER, np.median(np.abs(expected)) / 2, _SCALES_APART):
        causes.append(f"energies {best}")
    if causes:
        return "they look like " + ". Or else like ".join(causes)
    if not PLAUSIBLE[0] < typical < PLAUSIBLE[1]:
        return f"their median is {typical:.3g} eV/atom; check --unit and --target"
    return None
