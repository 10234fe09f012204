"""A few fixed crystals whose encodings and predictions show that nothing has drifted.

Stored models record their energies by name, so a probe never changes. They are made up: ionic and
metallic, symmetric and not, balanced in charge and not, dense and open.
"""

import numpy as np

from featurize.crystals.arrays import offsets_of
from featurize.crystals.batch import Crystals
from featurize.crystals.elements import NUMBERS

#: Each is its lattice in Å, and its sites' elements and fractional coordinates.
_PROBES = {
    "SrTiO3": (
        [[3.9, 0, 0], [0, 3.9, 0], [0, 0, 3.9]],
        [("Sr", 0, 0, 0), ("Ti", 0.5, 0.5, 0.5), ("O", 0, 0.5, 0.5), ("O", 0.5, 0, 0.5), ("O", 0.5, 0.5, 0)],
    ),
    "TiAlNi2": (
        [[0.1, 2.9, 3.0], [2.95, -0.05, 2.9], [3.05, 2.85, 0.1]],
        [("Ti", 0.01, 0, 0.02), ("Al", 0.5, 0.48, 0.51), ("Ni", 0.24, 0.26, 0.25), ("Ni", 0.77, 0.74, 0.73)],
    ),
    "YbZn2Sb2": (
        [[4.4, 0.1, 0], [-2.2, 3.9, 0.1], [0.2, 0.1, 7.4]],
        [
            ("Yb", 0.01, 0.02, 0),
            ("Zn", 0.33, 0.68, 0.63),
            ("Zn", 0.66, 0.32, 0.38),
            ("Sb", 0.35, 0.66, 0.26),
            ("Sb", 0.67, 0.34, 0.75),
        ],
    ),
    "CuBiCl3": (
        [[5.2, 0.2, -0.1], [0.1, 5.0, 0.3], [-0.3, 0.1, 5.4]],
        [
            ("Cu", 0.12, 0.07, 0.16),
            ("Bi", 0.5, 0.52, 0.47),
            ("Cl", 0.03, 0.45, 0.42),
            ("Cl", 0.46, 0.01, 0.44),
            ("Cl", 0.43, 0.41, 0.98),
        ],
    ),
    "KHCN2": (
        [[4.1, 0, 0.3], [0.4, 4.5, 0], [0.1, -0.5, 6.2]],
        [
            ("K", 0.02, 0.05, 0.03),
            ("H", 0.71, 0.55, 0.77),
            ("C", 0.5, 0.5, 0.5),
            ("N", 0.51, 0.47, 0.7),
            ("N", 0.48, 0.54, 0.31),
        ],
    ),
}
PROBE_NAMES = tuple(_PROBES)


def probe_crystals() -> Crystals:
    """The probes, in the order of `PROBE_NAMES`."""
    lattices, cells = zip(*_PROBES.values(), strict=True)
    sites = [site for cell in cells for site in cell]
    return Crystals(
        lattice=np.array(lattices),
        species=np.array([NUMBERS[site[0]] for site in sites]),
        frac_coords=np.array([site[1:] for site in sites]),
        offsets=offsets_of(np.array([len(cell) for cell in cells])),
        status=np.zeros(len(cells)),
    )
