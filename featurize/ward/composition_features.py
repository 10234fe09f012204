"""The 145 composition features of Ward et al., npj Comput. Mater. 2, 16028 (2016)."""

import numpy as np

from featurize.crystals import elements
from featurize.crystals.arrays import Bools, Floats, Ints
from featurize.crystals.charges import is_charge_balanced
from featurize.crystals.compositions import Compositions
from featurize.runtime.compiling import inlined, kernel

_NORMS = (2, 3, 5, 7, 10)
_STATISTICS = ("minimum", "maximum", "range", "mean", "avg_dev", "mode")
LABELS: list[str] = [
    *(f"{p}-norm" for p in (0, *_NORMS)),
    *(f"MagpieData {stat} {name}" for name in elements.MAGPIE_NAMES for stat in _STATISTICS),
    *(f"frac {orbital} valence electrons" for orbital in "spdf"),
    *("compound possible", "max ionic char", "avg ionic char"),
]
_N_PROPERTIES = len(elements.MAGPIE_NAMES)
_MAGPIE_AT, _VALENCE_AT = 1 + len(_NORMS), LABELS.index("frac s valence electrons")
_S_MEAN_AT, _TOTAL_MEAN_AT = (LABELS.index(f"MagpieData mean N{o}Valence") for o in ("s", ""))
_IONIC_AT = LABELS.index("compound possible")
#: Pauling's ionic character of each pair of elements.
_IONIC = 1 - np.exp(-(np.subtract.outer(*[elements.ELECTRONEGATIVITY] * 2) ** 2) / 4)


def composition_features(compositions: Compositions) -> Floats:
    """A (rows, 145) array under `LABELS`; NaN for an empty row."""
    out = np.full((len(compositions), len(LABELS)), np.nan, np.float32)
    species, fractions, offsets = (compositions.elements, compositions.fractions, compositions.offsets)
    _fill(species, fractions, offsets, is_charge_balanced(compositions), elements.MAGPIE, _IONIC, out)
    return out


@inlined
def _stoichiometry(fractions: Floats, out: Floats) -> None:
    """The number of elements, then the p-norms (Σ xᵖ)^(1/p) of the atomic fractions."""
    out[0] = len(fractions)
    s2 = s3 = s5 = s7 = s10 = 0.0
    for x in fractions:
        x2 = x * x
        x5 = x2 * x2 * x
        s2, s3, s5, s7, s10 = s2 + x2, s3 + x2 * x, s5 + x5, s7 + x5 * x2, s10 + x5 * x5
    out[1], out[2], out[3] = np.sqrt(s2), s3 ** (1 / 3), s5 ** (1 / 5)
    out[4], out[5] = s7 ** (1 / 7), s10 ** (1 / 10)


@inlined
def _element_statistics(species: Ints, fractions: Floats, magpie: Floats, out: Floats) -> None:
    """Six statistics of each Magpie property. A tie for the mode takes the smallest value."""
    most = 0.0
    for x in fractions:
        most = max(most, x)
    for column in range(_N_PROPERTIES):
        low, high, mode, mean, deviation = np.inf, -np.inf, np.inf, 0.0, 0.0
        for entry in range(len(species)):
            value = magpie[species[entry], column]
            low, high, mean = min(low, value), max(high, value), mean + fractions[entry] * value
            mode = min(mode, value if fractions[entry] > most * (1 - 1e-5) else np.inf)
        for entry in range(len(species)):
            deviation += fractions[entry] * abs(magpie[species[entry], column] - mean)
        at = _MAGPIE_AT + 6 * column
        out[at], out[at + 1], out[at + 2] = low, high, high - low
        out[at + 3], out[at + 4], out[at + 5] = mean, deviation, mode
    for orbital in range(4):
        out[_VALENCE_AT + orbital] = out[_S_MEAN_AT + 6 * orbital] / out[_TOTAL_MEAN_AT]


@inlined
def _ionic_character(species: Ints, fractions: Floats, ionic: Floats, out: Floats) -> None:
    """The largest I = 1 − exp(−ΔX²/4) of any two elements, and Σ xᵢxⱼI over the pairs."""
    most = mean = 0.0
    for i in range(len(species)):
        for j in range(i):
            character = ionic[species[i], species[j]]
            most, mean = max(most, character), mean + fractions[i] * fractions[j] * character
    out[_IONIC_AT + 1], out[_IONIC_AT + 2] = most, mean


@kernel
def _fill(
    species: Ints,
    fractions: Floats,
    offsets: Ints,
    balanced: Bools,
    magpie: Floats,
    ionic: Floats,
    out: Floats,
) -> None:
    for row in range(len(out)):
        start, end = offsets[row], offsets[row + 1]
        if end > start:
            _stoichiometry(fractions[start:end], out[row])
            _element_statistics(species[start:end], fractions[start:end], magpie, out[row])
            _ionic_character(species[start:end], fractions[start:end], ionic, out[row])
            out[row, _IONIC_AT] = balanced[row] or end - start == 1
