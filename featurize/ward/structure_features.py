"""The features of Ward et al., Phys. Rev. B 96, 024104 (2017) that are statistics over cells.

With A the area of a face and d the distance to the neighbour behind it, a site has
- an effective coordination number (Σ A)² / Σ A²,
- a mean bond length l = Σ A d / Σ A, and a variation Σ A |d − l| / (l Σ A),
- for each elemental property p, a local difference Σ A |p(neighbour) − p(site)| / Σ A.
"""

import numpy as np

from featurize.crystals.arrays import Floats, Ints
from featurize.crystals.batch import Crystals
from featurize.crystals.elements import MAGPIE, MAGPIE_NAMES, N_ELEMENTS
from featurize.runtime.compiling import inlined, kernel
from featurize.voronoi.neighbours import SITE_MASK
from featurize.voronoi.tessellation import Tessellation

_STATISTICS = ("minimum", "maximum", "range", "mean", "avg_dev")
_NO_RANGE = ("minimum", "maximum", "mean", "avg_dev")
LABELS: list[str] = [
    *(f"{stat} CN_VoronoiNN" for stat in _NO_RANGE),
    "mean absolute deviation in relative bond length",
    "max relative bond length",
    "min relative bond length",
    *(f"{stat} neighbor distance variation" for stat in _NO_RANGE),
    "mean absolute deviation in relative cell size",
    "max packing efficiency",
    *(f"{stat} local difference in {name}" for name in MAGPIE_NAMES for stat in _STATISTICS),
]
_N_PROPERTIES = len(MAGPIE_NAMES)
# The columns of the table of sites, after the local differences.
_CN, _LENGTH, _VARIATION, _VOLUME, _SPHERE, _N_COLUMNS = range(_N_PROPERTIES, _N_PROPERTIES + 6)
_LOW, _HIGH, _MEAN, _DEVIATION = range(4)


def structure_features(crystals: Crystals, faces: Tessellation) -> Floats:
    """A (rows, 123) array under `LABELS`; NaN for a crystal that has no cells."""
    out = np.full((len(crystals), len(LABELS)), np.nan, np.float32)
    sites = np.empty((int(crystals.n_sites[faces.status == 0].max(initial=0)), _N_COLUMNS))
    content = crystals.compositions
    _fill(crystals.species, crystals.offsets, content.elements, content.offsets, faces, MAGPIE, sites, out)
    return out


@inlined
def _describe_shape(faces: Tessellation, site: int, out: Floats) -> float:
    """Fill in a site's geometric columns, and give its cell's surface."""
    start, end = np.uint64(faces.offsets[site]), np.uint64(faces.offsets[site + 1])
    surface = squares = moment = spread = 0.0
    nearest = np.inf
    for face in range(start, end):
        area, length = faces.area[face], faces.length[face]
        surface, squares, moment = surface + area, squares + area * area, moment + area * length
        nearest = min(nearest, length)
    mean = moment / surface
    for face in range(start, end):
        spread += faces.area[face] * abs(faces.length[face] - mean)
    out[_CN], out[_LENGTH], out[_VARIATION] = surface * surface / squares, mean, spread / moment
    out[_VOLUME], out[_SPHERE] = moment / 6, np.pi / 6 * nearest * nearest * nearest
    return surface


@inlined
def _local_differences(own: int, elements: Ints, contact: Floats, surface: float, magpie: Floats, out: Floats) -> None:
    """`contact` holds the area shared with each element, and is left zero."""
    for column in range(_N_PROPERTIES):
        out[column] = 0.0
    for element in elements:
        share, contact[element] = contact[element] / surface, 0.0
        for column in range(_N_PROPERTIES):
            out[column] += share * abs(magpie[element, column] - magpie[own, column])


@inlined
def _summarize(sites: Floats, n_sites: int, summary: Floats) -> None:
    for column in range(_N_COLUMNS):
        summary[_LOW, column], summary[_HIGH, column] = np.inf, -np.inf
        summary[_MEAN, column] = summary[_DEVIATION, column] = 0.0
    share = 1 / n_sites
    for site in range(n_sites):
        for column in range(_N_COLUMNS):
            value = sites[site, column]
            summary[_LOW, column] = min(summary[_LOW, column], value)
            summary[_HIGH, column] = max(summary[_HIGH, column], value)
            summary[_MEAN, column] += share * value
    for site in range(n_sites):
        for column in range(_N_COLUMNS):
            summary[_DEVIATION, column] += share * abs(sites[site, column] - summary[_MEAN, column])


@inlined
def _arrange(summary: Floats, out: Floats) -> None:
    """Write the statistics in the order of `LABELS`."""
    for stat in range(4):
        out[stat], out[7 + stat] = summary[stat, _CN], summary[stat, _VARIATION]
    length, volume = summary[_MEAN, _LENGTH], summary[_MEAN, _VOLUME]
    out[4] = summary[_DEVIATION, _LENGTH] / length
    out[5], out[6] = summary[_HIGH, _LENGTH] / length, summary[_LOW, _LENGTH] / length
    out[11], out[12] = summary[_DEVIATION, _VOLUME] / volume, summary[_MEAN, _SPHERE] / volume
    for column in range(_N_PROPERTIES):
        at, low, high = 13 + 5 * column, summary[_LOW, column], summary[_HIGH, column]
        out[at], out[at + 1], out[at + 2] = low, high, high - low
        out[at + 3], out[at + 4] = summary[_MEAN, column], summary[_DEVIATION, column]


@kernel
def _fill(
    species: Ints,
    offsets: Ints,
    elements: Ints,
    element_offsets: Ints,
    faces: Tessellation,
    magpie: Floats,
    sites: Floats,
    out: Floats,
) -> None:
    contact, summary = np.zeros(N_ELEMENTS), np.empty((4, _N_COLUMNS))
    for row in range(len(out)):
        if faces.status[row] != 0:
            continue
        first, present = offsets[row], elements[element_offsets[row] : element_offsets[row + 1]]
        for site in range(first, offsets[row + 1]):
            surface = _describe_shape(faces, site, sites[site - first])
            for face in range(np.uint64(faces.offsets[site]), np.uint64(faces.offsets[site + 1])):
                contact[species[np.uint64(first + (faces.tag[face] & SITE_MASK))]] += faces.area[face]
            _local_differences(species[site], present, contact, surface, magpie, sites[site - first])
        _summarize(sites, offsets[row + 1] - first, summary)
        _arrange(summary, out[row])
