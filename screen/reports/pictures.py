"""Ball-and-stick pictures of the best crystals."""

from itertools import product

import numpy as np
import polars as pl
from scipy.spatial.distance import cdist

from featurize.crystals.arrays import Floats, Ints
from featurize.crystals.batch import Crystals
from featurize.crystals.elements import COVALENT_RADIUS, SYMBOLS
from featurize.symmetry.space_groups import standard_cell
from screen.reports.drawing import path, svg
from screen.reports.markup import text
from screen.shortlists.catalogues import structures_at_hand
from screen.shortlists.structures import Screened

#: Rows up to this rank get a picture, and the page shows the first few that pass its filters.
MOST_PICTURES = 200
#: A larger cell is a blur at this size.
_MOST_SITES = 500
_SIZE = (160, 140)
#: Okabe and Ito's colours for colour-blind readers, with grey for black. The usual ones make most metals alike.
_COLOURS = ("#009e73", "#56b4e9", "#d55e00", "#e69f00", "#cc79a7", "#0072b2", "#f0e442", "#999999")
#: A stick joins two atoms that are within this factor of the shortest distance at both.
_BOND_SLACK = 1.2
#: In fractions of an edge. An atom so near a face is drawn on the opposite one too.
_ON_FACE = 0.02
_CORNERS = np.array(list(product((0, 1), repeat=3)))
_EDGES = np.argwhere(np.triu(cdist(_CORNERS, _CORNERS) == 1))
_TURN, _TILT = np.radians([22, 16])
#: Its columns point right, down and at the reader, who sees c upright.
_VIEW = np.array(
    [
        [-np.sin(_TURN), np.cos(_TURN) * np.sin(_TILT), np.cos(_TURN) * np.cos(_TILT)],
        [np.cos(_TURN), np.sin(_TURN) * np.sin(_TILT), np.sin(_TURN) * np.cos(_TILT)],
        [0, -np.cos(_TILT), np.sin(_TILT)],
    ]
)


def gallery(chosen: pl.DataFrame, screened: Screened | None) -> str:
    """A card for each of the best rows whose structure is at hand, in order."""
    places, crystals = structures_at_hand(chosen[:MOST_PICTURES], screened)
    cards = []
    for index in np.argsort(places):
        if crystals.n_sites[index] > _MOST_SITES:
            continue
        place = int(places[index])
        formula = chosen["formula"][place] or ""
        cell = standard_cell(crystals, index, conventional=True)
        colours = {z: _COLOURS[i % len(_COLOURS)] for i, z in enumerate(cell.compositions.elements)}
        keys = " ".join(f'<span style="--colour:{colour}">{SYMBOLS[z]}</span>' for z, colour in colours.items())
        picture = svg(_shapes(cell, colours), _SIZE, f"The cell of {formula}")
        caption = f"<b>{place + 1}. {text(formula, 40)}</b><br>{keys}"
        cards.append(f'<figure data-place="{place}" hidden>{picture}<figcaption>{caption}</figcaption></figure>')
    return "".join(cards)


def _shapes(cell: Crystals, colours: dict[int, str]) -> list[str]:
    """The cell's edges, then sticks and balls from back to front."""
    species, frac_coords = _with_images(cell)
    atoms = frac_coords @ cell.lattice[0] @ _VIEW
    corners = _CORNERS @ cell.lattice[0] @ _VIEW
    radii = 0.2 + 0.2 * COVALENT_RADIUS[species]
    low, high = corners.min(axis=0), corners.max(axis=0)
    scale = (_SIZE / (high - low + 3 * radii.max())[:2]).min()

    def on_paper(points: Floats) -> Floats:
        return (points - (low + high) / 2)[..., :2] * scale + np.array(_SIZE) / 2

    layers = []
    for first, second in _bonds(atoms):
        bond = atoms[second] - atoms[first]
        along = bond / np.linalg.norm(bond)
        ends = np.array([atoms[first] + radii[first] * along, atoms[second] - radii[second] * along])
        layers.append((ends[:, 2].mean(), path([on_paper(ends)], "bond")))
    for z, (x, y), depth, radius in zip(species, on_paper(atoms), atoms[:, 2], radii * scale, strict=True):
        layers.append((depth, f'<circle cx="{x:.1f}" cy="{y:.1f}" r="{radius:.1f}" fill="{colours[z]}"/>'))
    return [path(on_paper(corners[_EDGES]), "cell"), *(shape for _, shape in sorted(layers))]


def _with_images(cell: Crystals) -> tuple[Ints, Floats]:
    images = ((cell.frac_coords + _ON_FACE) % 1 - _ON_FACE)[:, None] + _CORNERS
    sites, shifts = np.nonzero((images <= 1 + _ON_FACE).all(axis=2))
    return cell.species[sites], images[sites, shifts]


def _bonds(atoms: Floats) -> Ints:
    """(bonds, 2). No atom is held to more than the median's shortest distance: its neighbours may be outside."""
    distances = cdist(atoms, atoms)
    distances[distances == 0] = np.inf
    shortest = distances.min(axis=1)
    shortest = np.minimum(shortest, np.median(shortest))
    return np.argwhere(np.triu(distances < _BOND_SLACK * np.minimum.outer(shortest, shortest)))
