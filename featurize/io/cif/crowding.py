"""Whether atoms could lie as a filled cell has them. Sites read from the wrong origin seldom could."""

import numpy as np

from featurize.crystals.arrays import Floats, Ints
from featurize.crystals.compositions import Compositions
from featurize.crystals.elements import COVALENT_RADIUS
from featurize.crystals.volumes import estimated_volume

#: A bond is longer than this share of its atoms' covalent radii. Uranyl's, among the shortest, has 0.68.
_SHORTEST_BOND = 0.6
#: Å. Closer images are one site with rounded coordinates.
_ROUNDING = 0.1
#: Of Materials Project's crystals, 0.5% are this many times denser than their composition's estimate.
_DENSEST = 1.3


def is_crowded(coords: Floats, species: Ints, operations: Floats, lattice: Floats, content: list[int]) -> bool:
    """Whether the cell is far too full, or the images of its listed sites collide. `content` is its species."""
    composition = Compositions.tally(np.array(content, np.uint8), np.array([0, len(content)]))
    if _DENSEST * np.linalg.det(lattice) < len(content) * estimated_volume(composition)[0]:
        return True
    images = np.einsum("oij,sj->osi", operations[:, :, :3], coords) + operations[:, None, :, 3]
    radii = COVALENT_RADIUS[species]
    for site, position in enumerate(coords):
        apart = images - position
        distances = np.linalg.norm((apart - np.rint(apart)) @ lattice, axis=2)
        is_itself = (distances < _ROUNDING) & (species == species[site])
        if ((distances < _SHORTEST_BOND * (radii + radii[site])) & ~is_itself).any():
            return True
    return False
