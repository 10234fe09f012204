"""The periodic images near a site, found through a grid of bins so that cost is linear in sites."""

from typing import NamedTuple

import numpy as np

from featurize.crystals.arrays import Floats, Ints
from featurize.runtime.compiling import inlined
from featurize.runtime.simd import WIDTH, choose, lane_numbers, load, splat, store
from featurize.voronoi.lattice import row_dot

# A tag names one image of one site in a single number that a float64 holds exactly: the site in the
# low bits, then the three lattice translations, each biased to be positive.
SITE_BITS, IMAGE_BITS = 14, 12
SITE_MASK, IMAGE_MASK, IMAGE_BIAS = (1 << SITE_BITS) - 1, (1 << IMAGE_BITS) - 1, 1 << IMAGE_BITS - 1


class Grid(NamedTuple):
    """One crystal's sites, wrapped into the reduced cell and sorted by bin."""

    basis: Floats
    dual: Floats
    shape: Ints  #: bins along each axis
    per_length: Floats  #: bins per Å across each axis
    in_bins: Floats  #: (sites, 3), position in units of bins, in input order
    place: Ints  #: where each site stands in the sorted arrays
    starts: Ints  #: where each bin starts in them
    x: Floats
    y: Floats
    z: Floats
    site: Floats


class Neighbours(NamedTuple):
    """Candidates for a cell's faces. A neighbour at p is kept as q = 2p/|p|²: its face is q·r = 1."""

    x: Floats
    y: Floats
    z: Floats
    tag: Floats


@inlined
def image_of(tag: int, axis: int) -> int:
    """A tag's lattice translation along one axis of the reduced cell."""
    return ((tag >> (SITE_BITS + IMAGE_BITS * axis)) & IMAGE_MASK) - IMAGE_BIAS


@inlined
def _bin_of(grid: Grid, site: int) -> int:
    index = 0
    for axis in range(3):
        index = index * grid.shape[axis] + min(int(grid.in_bins[site, axis]), grid.shape[axis] - 1)
    return index


@inlined
def fill_grid(grid: Grid, lattice: Floats, frac_coords: Floats, bin_width: float) -> None:
    """Sort the sites into bins at least `bin_width` thick, given `grid.basis` and `grid.dual`."""
    n_sites, basis, dual = len(frac_coords), grid.basis, grid.dual
    room = n_sites
    for axis in range(3):
        height = 1 / np.sqrt(row_dot(dual, axis, axis))
        grid.shape[axis] = max(1, min(int(height / bin_width), room))
        grid.per_length[axis] = grid.shape[axis] / height
        room //= grid.shape[axis]
    n_bins = grid.shape[0] * grid.shape[1] * grid.shape[2]
    for index in range(n_bins + 2):
        grid.starts[index] = 0
    for site in range(n_sites):
        u, v, w = frac_coords[site, 0], frac_coords[site, 1], frac_coords[site, 2]
        u, v, w = u - np.floor(u), v - np.floor(v), w - np.floor(w)
        x = u * lattice[0, 0] + v * lattice[1, 0] + w * lattice[2, 0]
        y = u * lattice[0, 1] + v * lattice[1, 1] + w * lattice[2, 1]
        z = u * lattice[0, 2] + v * lattice[1, 2] + w * lattice[2, 2]
        for axis in range(3):
            along = x * dual[axis, 0] + y * dual[axis, 1] + z * dual[axis, 2]
            grid.in_bins[site, axis] = (along - np.floor(along)) * grid.shape[axis]
        grid.starts[_bin_of(grid, site) + 2] += 1
    for index in range(n_bins):
        grid.starts[index + 2] += grid.starts[index + 1]
    for site in range(n_sites):
        index = _bin_of(grid, site) + 1
        place = grid.place[site] = grid.starts[index]
        grid.starts[index] += 1
        u = grid.in_bins[site, 0] / grid.shape[0]
        v = grid.in_bins[site, 1] / grid.shape[1]
        w = grid.in_bins[site, 2] / grid.shape[2]
        grid.x[place] = u * basis[0, 0] + v * basis[1, 0] + w * basis[2, 0]
        grid.y[place] = u * basis[0, 1] + v * basis[1, 1] + w * basis[2, 1]
        grid.z[place] = u * basis[0, 2] + v * basis[1, 2] + w * basis[2, 2]
        grid.site[place] = site


@inlined
def _span(grid: Grid, site: int, axis: int, radius: float) -> tuple[int, int, int]:
    """The bins within `radius` along one axis: the first one's image and index, and how many."""
    reach, centre = radius * grid.per_length[axis], grid.in_bins[site, axis]
    first = np.floor(centre - reach)
    image = np.floor((first + 0.5) / grid.shape[axis])
    count = np.floor(centre + reach) - first + 1
    return int(image), int(first - image * grid.shape[axis]), int(count)


@inlined
def search_cost(grid: Grid, radius: float) -> float:
    """About how many bins and sites `gather` visits; infinite where tags would overflow."""
    bins, n_bins = 1.0, 1
    for axis in range(3):
        reach = radius * grid.per_length[axis]
        if reach > (IMAGE_BIAS - 2) * grid.shape[axis]:
            return np.inf
        bins, n_bins = bins * (2 * reach + 1), n_bins * grid.shape[axis]
    return float(bins * (1 + grid.starts[n_bins] / n_bins))


@inlined
def _add_images(
    grid: Grid,
    start: int,
    end: int,
    shift: tuple[float, float, float, float],
    wanted: tuple[float, float, float],
    found: Neighbours,
    n_found: int,
) -> int:
    """Add a run of the sorted sites, moved by (x, y, z, tag), and give the new number found.

    Every image is written, and a wanted one is then counted, so nothing branches. Vectors would need
    a compressing store, which is slower than this loop with AVX2 and much slower on AMD's Zen 4.
    """
    inner, outer, own_tag = wanted
    for index in range(start, end):
        place = np.uint64(index)
        x = grid.x[place] + shift[0]
        y = grid.y[place] + shift[1]
        z = grid.z[place] + shift[2]
        tag = grid.site[place] + shift[3]
        free = np.uint64(n_found)
        found.x[free], found.y[free], found.z[free], found.tag[free] = x, y, z, tag
        squared = x * x + y * y + z * z
        n_found += (inner < squared) & (squared <= outer) & (tag != own_tag)
    return n_found


@inlined
def gather(grid: Grid, site: int, inner: float, outer: float, found: Neighbours) -> int:
    """List the images at squared distances in (inner, outer], as p. Gives -1 if out of room."""
    basis, place, n_found, radius = grid.basis, grid.place[site], 0, np.sqrt(outer)
    n_a, n_b, n_c = grid.shape[0], grid.shape[1], grid.shape[2]
    image_a, bin_a, count_a = _span(grid, site, 0, radius)
    first_image_b, first_bin_b, count_b = _span(grid, site, 1, radius)
    first_image_c, first_bin_c, count_c = _span(grid, site, 2, radius)
    own = np.int64(site) + (IMAGE_BIAS << SITE_BITS) * (1 + (1 << IMAGE_BITS) + (1 << 2 * IMAGE_BITS))
    for _ in range(count_a):
        image_b, bin_b = first_image_b, first_bin_b
        for _ in range(count_b):
            a, b, c = float(image_a), float(image_b), float(first_image_c)
            x = a * basis[0, 0] + b * basis[1, 0] + c * basis[2, 0] - grid.x[place]
            y = a * basis[0, 1] + b * basis[1, 1] + c * basis[2, 1] - grid.y[place]
            z = a * basis[0, 2] + b * basis[1, 2] + c * basis[2, 2] - grid.z[place]
            image = image_a + (image_b << IMAGE_BITS) + (first_image_c << 2 * IMAGE_BITS)
            tag = float(own - site + (image << SITE_BITS))
            column, bin_c, left = (bin_a * n_b + bin_b) * n_c, first_bin_c, count_c
            while left > 0:  # Bins along c are contiguous, so one run serves each image.
                start = grid.starts[np.uint64(column + bin_c)]
                end = grid.starts[np.uint64(column + min(n_c, bin_c + left))]
                if n_found + end - start + 2 * WIDTH > len(found.x):
                    return -1
                n_found = _add_images(grid, start, end, (x, y, z, tag), (inner, outer, float(own)), found, n_found)
                x, y, z = x + basis[2, 0], y + basis[2, 1], z + basis[2, 2]
                tag += float(1 << SITE_BITS + 2 * IMAGE_BITS)
                left, bin_c = left - (n_c - bin_c), 0
            image_b, bin_b = (image_b + 1, 0) if bin_b + 1 == n_b else (image_b, bin_b + 1)
        image_a, bin_a = (image_a + 1, 0) if bin_a + 1 == n_a else (image_a, bin_a + 1)
    return n_found


@inlined
def to_planes(found: Neighbours, n_found: int, min_distance: float) -> bool:
    """Turn each p into q, and zero the spare lanes. False if some neighbour is too close."""
    too_close = 0
    for start in range(0, n_found, WIDTH):
        used = splat(float(n_found - start)) > lane_numbers()
        x, y, z = load(found.x, start), load(found.y, start), load(found.z, start)
        squared = x * x + y * y + z * z
        too_close |= (min_distance * min_distance > squared) & used
        scale = 2.0 / squared
        store(found.x, start, choose(used, x * scale, 0.0))
        store(found.y, start, choose(used, y * scale, 0.0))
        store(found.z, start, choose(used, z * scale, 0.0))
    return too_close == 0
