"""A crystal's volume from its composition alone.

ln V = ln Σ xᵢ vᵢ + Σ xᵢ (aᵢ + bᵢ mean(X) + cᵢ std(X)), with v an element's own volume per atom and
X electronegativity: an atom's size depends on how ionic its surroundings are. The coefficients are
fitted to Materials Project by `scripts/fit_volumes.py`.
"""

from pathlib import Path

import numpy as np

from featurize.crystals.arrays import Floats
from featurize.crystals.compositions import Compositions
from featurize.crystals.elements import ELECTRONEGATIVITY, MAGPIE, MAGPIE_NAMES

COEFFICIENTS = Path(__file__).parents[1] / "data" / "volumes.txt"


def volume_terms(compositions: Compositions) -> tuple[Floats, Floats]:
    """The mean elemental volume, and the three factors of the coefficients."""
    mean = compositions.mean(ELECTRONEGATIVITY)
    spread = np.sqrt(np.maximum(compositions.mean(ELECTRONEGATIVITY**2) - mean**2, 0))
    elemental = compositions.mean(MAGPIE[:, MAGPIE_NAMES.index("GSvolume_pa")])
    return elemental, np.array([np.ones_like(mean), mean - 2, spread])


def estimated_volume(compositions: Compositions) -> Floats:
    """Å³ per atom."""
    elemental, factors = volume_terms(compositions)
    by_element = zip(factors, np.loadtxt(COEFFICIENTS).T, strict=True)
    return np.asarray(elemental * np.exp(sum(f * compositions.mean(c) for f, c in by_element)))
