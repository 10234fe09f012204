"""The structure families fitted to Materials Project by `scripts/fit_prototypes.py`."""

import hashlib
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import permutations
from pathlib import Path

import numpy as np
import polars as pl

from featurize.crystals.arrays import Floats, Ints, offsets_of
from featurize.crystals.batch import Crystals
from featurize.crystals.elements import N_ELEMENTS, SIMILARITY
from featurize.crystals.volumes import estimated_volume
from featurize.io.structures.columnar import from_arrays

LIBRARY = Path(__file__).parents[1] / "data" / "prototypes.parquet"
MOST_ELEMENTS = 5  #: of a family
#: A site's own counts are blended with those of similar elements, as if these were so many more members.
_PSEUDO_MEMBERS = 8.0
_OFF_HULL_WEIGHT = 0.25  #: what a metastable member counts toward its family's frequency


@cache
def orders(n_sites: int) -> Ints:
    """Every way to deal elements out to so many sites. The library's `exchanges` are rows of this."""
    return np.array(list(permutations(range(n_sites))))


@dataclass(frozen=True)
class Library:
    """One row a family. As in a `Prototype`, a "site" is all the positions of one element.

    Columns:
        names: Those that chemists use, if any, and last a label of the type compound and the Pearson symbol.
        space_group, n_orbits: Of the averaged geometry.
        n_members, n_stable: The compounds that it was fitted to, and those of them on the hull.
        example: The type compound's elements, site by site, which is the order that they are written in.
        lattice, species, frac_coords: The primitive cell at 1 Å³ an atom. `species` numbers the sites from 1.
        exchanges: The `orders` of its sites that give the same geometry.
        fillers, filler_counts: Element z fills site s in so many members, listed as `s * N_ELEMENTS + z`.
    """

    table: pl.DataFrame

    @cached_property
    def names(self) -> pl.Series:
        """Each family's first name."""
        return self.table["names"].list.first()

    @cached_property
    def digest(self) -> str:
        """Changes with any geometry."""
        return hashlib.sha256(self.geometries.frac_coords.tobytes()).hexdigest()[:16]

    @cached_property
    def n_elements(self) -> Ints:
        """Sites in each family."""
        return self.table["example"].list.len().to_numpy().astype(int)

    @cached_property
    def first_site(self) -> Ints:
        """Offsets of the families into arrays that have an entry for each site."""
        return offsets_of(self.n_elements)

    @cached_property
    def geometries(self) -> Crystals:
        """The averaged cells, with site numbers for elements."""
        return from_arrays(self.table["lattice"], self.table["species"], self.table["frac_coords"])

    @cached_property
    def amounts(self) -> Ints:
        """Atoms in the cell, for each site."""
        geometries = self.geometries
        return np.bincount(np.repeat(self.first_site[:-1], geometries.n_sites) + geometries.species - 1)

    @cached_property
    def log_frequency(self) -> Floats:
        """How common each family is, as the logarithm of a weighted count of its members."""
        n_members, n_stable = self.table.select("n_members", "n_stable").to_numpy().T
        return np.log(n_stable + _OFF_HULL_WEIGHT * (n_members - n_stable))

    @cached_property
    def log_filling(self) -> Floats:
        """(`N_ELEMENTS`, sites): the logarithm of the chance that a further member has an element on a site."""
        fillers = self.table["fillers"]
        places = np.repeat(self.first_site[:-1] * N_ELEMENTS, fillers.list.len()) + fillers.explode().to_numpy()
        counts = np.zeros((self.first_site[-1], N_ELEMENTS), np.float32)
        counts.flat[places] = self.table["filler_counts"].explode().to_numpy()
        n_members = counts.sum(axis=1, keepdims=True)
        similar = counts / n_members @ _replacement_chances(counts, n_members)
        return np.log((counts + _PSEUDO_MEMBERS * similar) / (n_members + _PSEUDO_MEMBERS)).T.copy()

    def decorated(self, families: Ints, picks: Ints) -> Crystals:
        """Each family with element `picks[i, s]` on site `s`, at an estimated volume."""
        numbers = np.broadcast_to(np.arange(1, picks.shape[1] + 1), picks.shape)
        crystals = self.geometries.take(families).substitute(numbers, picks)
        return crystals.scaled_to(estimated_volume(crystals.compositions))


def _replacement_chances(counts: Floats, n_members: Floats) -> Floats:
    """[a, b]: the chance that one member has element b on a site where another has a."""
    weighted = counts / np.maximum(n_members - 1, 1)
    together = weighted.T @ counts - np.diag(weighted.sum(axis=0))
    # A few imagined replacements keep rare elements possible.
    together = np.maximum(together, 0) + SIMILARITY + 0.01
    return (together / together.sum(axis=1, keepdims=True)).astype(np.float32)


@cache
def load_library(path: Path = LIBRARY) -> Library:
    """The shipped library, or another that the script wrote."""
    return Library(pl.read_parquet(path))
