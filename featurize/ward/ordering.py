"""Warren–Cowley ordering parameters over three shells of Voronoi neighbours.

α(site, element) = 1 − (the element's share of the shell) / (its share of the crystal), and each
feature is the mean |α|. Shell n is every n-step path over faces that never revisits a
(site, image). A step weighs its face's area over the largest face of the cell that it leaves.

Listing paths would cost faces³ a site. Instead each shell follows from the one before, less the
paths that step straight back, and for the third shell those that close a triangle.
"""

import numpy as np

from featurize.crystals.arrays import Floats, Ints
from featurize.crystals.batch import Crystals
from featurize.crystals.elements import N_ELEMENTS
from featurize.runtime.compiling import inlined, kernel
from featurize.voronoi.neighbours import SITE_MASK, image_of
from featurize.voronoi.tessellation import Tessellation

LABELS = [f"mean ordering parameter shell {shell}" for shell in (1, 2, 3)]


def ordering_parameters(crystals: Crystals, faces: Tessellation) -> Floats:
    """A (rows, 3) array under `LABELS`."""
    content = crystals.compositions
    most_sites = int(crystals.n_sites[faces.status == 0].max(initial=0))
    shells = np.empty((3, most_sites, int(content.n_elements.max(initial=0))))
    by_element = content.elements, content.fractions, content.offsets
    return np.asarray(_ordering(crystals.species, crystals.offsets, *by_element, faces, shells))


@inlined
def _weigh_steps(faces: Tessellation, offsets: Ints, largest: Floats, weight: Floats) -> None:
    for site in range(len(offsets) - 1):
        most = 0.0
        for face in range(np.uint64(offsets[site]), np.uint64(offsets[site + 1])):
            most = max(most, faces.area[face])
        largest[site], scale = most, 1 / most
        for face in range(np.uint64(offsets[site]), np.uint64(offsets[site + 1])):
            weight[face] = faces.area[face] * scale


@inlined
def _number_images(faces: Tessellation, offsets: Ints, address: Ints) -> tuple[int, int]:
    """Give each face's (site, image) an address that adds up along a path.

    Two steps reach twice the largest translation, and are only compared with single steps, so
    3 · largest + 1 values an axis never confuse two images. Gives the home image's address, and
    the number of addresses.
    """
    start, end, n_sites = np.uint64(offsets[0]), np.uint64(offsets[-1]), len(offsets) - 1
    a = b = c = 0
    for face in range(start, end):
        tag = faces.tag[face]
        a, b = max(a, abs(image_of(tag, 0))), max(b, abs(image_of(tag, 1)))
        c = max(c, abs(image_of(tag, 2)))
    stride_b = n_sites * (3 * a + 1)
    stride_c = stride_b * (3 * b + 1)
    for face in range(start, end):
        tag = faces.tag[face]
        shift = image_of(tag, 0) * n_sites + image_of(tag, 1) * stride_b + image_of(tag, 2) * stride_c
        address[face] = shift + (tag & SITE_MASK)
    home = 2 * (a * n_sites + b * stride_b + c * stride_c)
    return home, 2 * home + n_sites


@inlined
def _triangles(
    faces: Tessellation,
    offsets: Ints,
    site: int,
    largest: Floats,
    weight: Floats,
    address: Ints,
    home: int,
    closing: Floats,
) -> float:
    """The weight of all three-step paths back to `site`. `closing` is zero before and after."""
    start, end = np.uint64(offsets[site]), np.uint64(offsets[site + 1])
    for face in range(start, end):
        other = faces.tag[face] & SITE_MASK
        closing[np.uint64(home + address[face])] = faces.area[face] / largest[other]
    total = 0.0
    for face in range(start, end):
        other = faces.tag[face] & SITE_MASK
        there, onward = home + address[face] - other, 0.0
        for second in range(np.uint64(offsets[other]), np.uint64(offsets[other + 1])):
            onward += weight[second] * closing[np.uint64(there + address[second])]
        total += weight[face] * onward
    for face in range(start, end):
        closing[np.uint64(home + address[face])] = 0.0
    return total


@inlined
def _extend_shell(
    faces: Tessellation,
    offsets: Ints,
    site: int,
    shell: int,
    kind: Ints,
    n_kinds: int,
    largest: Floats,
    weight: Floats,
    shells: Floats,
) -> None:
    """Fill `shells[shell, site]`, by element, from the neighbours' previous shell."""
    start, end = np.uint64(offsets[site]), np.uint64(offsets[site + 1])
    for element in range(n_kinds):
        total = 0.0
        if shell > 0:
            for face in range(start, end):
                total += weight[face] * shells[shell - 1, faces.tag[face] & SITE_MASK, element]
        shells[shell, site, element] = total
    there_and_back = 0.0
    for face in range(start, end):
        other = faces.tag[face] & SITE_MASK
        if shell == 0:
            shells[0, site, kind[other]] += weight[face]
        else:
            both_ways = weight[face] * faces.area[face] / largest[other]
            there_and_back += both_ways
            if shell == 2:  # The neighbour's second shell had no i→j→i→j to take away.
                shells[2, site, kind[other]] += both_ways * weight[face]
    if shell == 1:
        shells[1, site, kind[site]] -= there_and_back
    elif shell == 2:
        for element in range(n_kinds):
            shells[2, site, element] -= there_and_back * shells[0, site, element]


@inlined
def _mean_order(shell: Floats, n_sites: int, fractions: Floats) -> float:
    order = 0.0
    for site in range(n_sites):
        total = 0.0
        for element in range(len(fractions)):
            total += shell[site, element]
        for element in range(len(fractions)):
            order += abs(1 - shell[site, element] / (total * fractions[element]))
    return order / (n_sites * len(fractions))


@kernel
def _ordering(
    species: Ints,
    site_offsets: Ints,
    elements: Ints,
    fractions: Floats,
    element_offsets: Ints,
    faces: Tessellation,
    shells: Floats,
) -> Floats:
    out = np.zeros((len(faces.status), 3))
    weight, address = np.empty(len(faces.tag)), np.empty(len(faces.tag), np.int64)
    largest, kind = np.empty(shells.shape[1]), np.empty(shells.shape[1], np.uint8)
    kind_of, closing = np.zeros(N_ELEMENTS, np.uint8), np.zeros(1)
    for row in range(len(out)):
        first, n_sites = site_offsets[row], site_offsets[row + 1] - site_offsets[row]
        start, end = element_offsets[row], element_offsets[row + 1]
        if faces.status[row] != 0 or end - start < 2:
            continue
        for entry in range(start, end):
            kind_of[elements[entry]] = entry - start
        for site in range(n_sites):
            kind[site] = kind_of[species[first + site]]
        offsets = faces.offsets[first : first + n_sites + 1]
        _weigh_steps(faces, offsets, largest, weight)
        home, n_addresses = _number_images(faces, offsets, address)
        if n_addresses > len(closing):
            closing = np.zeros(2 * n_addresses)
        for shell in range(3):
            for site in range(n_sites):
                _extend_shell(faces, offsets, site, shell, kind, end - start, largest, weight, shells)
                if shell == 2:
                    loops = _triangles(faces, offsets, site, largest, weight, address, home, closing)
                    shells[2, site, kind[site]] -= loops
            out[row, shell] = _mean_order(shells[shell], n_sites, fractions[start:end])
    return out
