"""The elements' energies that formation energies count from.

Materials Project changed six of them between September 2022 and February 2023. Our models and the
embedded hull count from the older set; the `mp-elements` download and Matbench Discovery from the newer.
"""

import gzip
import json

import numpy as np

from featurize.crystals.arrays import Floats
from featurize.crystals.elements import N_ELEMENTS, NUMBERS, SYMBOLS
from screen.downloads import download

# The change is reported in issue 23 of github.com/janosh/matbench-discovery.
_CHANGED = {"Br": -0.0839, "I": -0.0506, "Bi": -0.0495, "Eu": -0.0350, "C": 0.0019, "O": -0.0013}

#: An element's older energy less its newer one, in eV/atom by atomic number. Elements are subtracted, so
#: `e_form` on the older references is `e_form` on the newer ones less `compositions.mean(OLDER_LESS_NEWER)`.
OLDER_LESS_NEWER: Floats = np.array([_CHANGED.get(symbol, 0.0) for symbol in SYMBOLS])


def elemental_energies() -> Floats:
    """Each element's DFT energy on our references, in eV/atom by atomic number; NaN where there is none.

    The `mp-elements` file is downloaded unless it is in the cache.
    """
    entries = json.loads(gzip.decompress(download("mp-elements").read_bytes()))
    newer = np.full(N_ELEMENTS, np.nan)
    for symbol, entry in entries.items():
        newer[NUMBERS[symbol]] = entry["energy"] / entry["composition"][symbol]
    return newer + OLDER_LESS_NEWER
