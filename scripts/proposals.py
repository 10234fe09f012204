"""Candidates of the four kinds that users bring, for `scripts/make_labels.py` to have relaxed."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import polars as pl

from featurize import Crystals, read_crystals
from featurize.crystals.arrays import Bools, Floats, Ints, row_of_each
from featurize.crystals.compositions import scramble
from featurize.crystals.elements import N_ELEMENTS, NUMBERS, SIMILARITY
from featurize.graphs.encoding import encode_crystals
from screen.candidates.prototypes import load_prototypes

MAX_ELEMENTS = 5
#: Sites in a small cell, and in a large one.
SMALL, LARGE = 24, 80
#: eV/atom above the hull, up to which a crystal is a parent.
NEAR_HULL = 0.05
#: The library's prototypes that are enumerated most, each with how often it is drawn.
TEXTBOOK = {"heusler": 12, "perovskite": 6, "C1b": 3, "spinel": 1, "C15": 1, "C14": 1, "L12": 1, "C32": 1, "B81": 1}
_ANIONS = {"O": 6, "F": 2, "Cl": 2, "Br": 1.5, "I": 1.5, "S": 2, "Se": 1.5, "Te": 1, "N": 2, "H": 1}
_ANION_ODDS = np.bincount([NUMBERS[symbol] for symbol in _ANIONS], list(_ANIONS.values()), N_ELEMENTS)
#: An element in fewer of Materials Project's crystals is never proposed, which leaves out the noble gases.
_COMMON = 300


@dataclass(frozen=True)
class Parents:
    """Crystals to substitute into."""

    crystals: Crystals
    n_nodes: Ints  #: classes of equivalent sites

    @classmethod
    def of(cls, crystals: Crystals) -> "Parents":
        """Those of the crystals that are compounds of few enough elements and sites."""
        n_elements = crystals.compositions.n_elements
        fit = (n_elements > 1) & (n_elements <= MAX_ELEMENTS) & (crystals.n_sites <= LARGE)
        crystals = crystals.take(np.flatnonzero(fit))
        n_nodes = [np.diff(encode_crystals(piece, "sites").inputs.node_offsets) for piece in crystals.pieces(50_000)]
        return cls(crystals, np.concatenate(n_nodes))

    def __add__(self, other: "Parents") -> "Parents":
        return Parents(Crystals.concat([self.crystals, other.crystals]), np.concatenate([self.n_nodes, other.n_nodes]))

    def draw(self, n: int, allowed: Bools, rng: np.random.Generator) -> Crystals:
        """A relaxation costs about nodes × sites, so cells that cost more than a typical one are drawn less."""
        odds = (allowed & (self.n_nodes > 0)) / np.maximum(self.n_nodes * self.crystals.n_sites, 24) ** 1.5
        return self.crystals.take(rng.choice(len(odds), n, p=odds / odds.sum()))


@dataclass
class Proposer:
    """Each method proposes `n` candidates of one kind."""

    known: Parents  #: Materials Project's crystals near the hull
    common: Bools  #: by element
    finds: Parents | None = None  #: labelled crystals to go on from

    @classmethod
    def from_table(cls, mp: pl.DataFrame) -> "Proposer":
        """From Materials Project's structures, with `e_above_hull`."""
        counts = np.bincount(read_crystals(mp).compositions.elements, minlength=N_ELEMENTS)
        near = mp.filter(pl.col("e_above_hull").fill_null(0) < NEAR_HULL)
        return cls(Parents.of(read_crystals(near)), counts > _COMMON)

    def go_on_from(self, finds: Parents) -> None:
        """Substitute into these too."""
        self.finds = finds if self.finds is None else self.finds + finds

    def substituted(self, n: int, rng: np.random.Generator) -> Crystals:
        """Small crystals, known or found, with one to three elements replaced by similar ones."""
        pools = [self.known] if self.finds is None else [self.known, self.finds]
        parents = [pool.draw(n // len(pools), pool.crystals.n_sites <= SMALL, rng) for pool in pools]
        return self._with_similar_elements(Crystals.concat(parents), rng)

    def large(self, n: int, rng: np.random.Generator) -> Crystals:
        """The same from larger cells."""
        return self._with_similar_elements(self.known.draw(n, self.known.crystals.n_sites > SMALL, rng), rng)

    def rattled(self, n: int, rng: np.random.Generator) -> Crystals:
        """Substitutions with no symmetry left: sites moved by up to 0.3 Å along each axis, cells strained by 6%."""
        crystals = self._with_similar_elements(self.known.draw(n, self.known.crystals.n_sites <= 10, rng), rng)
        violence = rng.uniform(0.05, 1, len(crystals))[:, None, None]
        lattice = crystals.lattice @ (np.eye(3) + 0.06 * violence * rng.normal(size=crystals.lattice.shape))
        per_angstrom = (violence * np.linalg.inv(lattice))[row_of_each(crystals.offsets)]
        moves = np.einsum("si,sij->sj", 0.3 * rng.normal(size=crystals.frac_coords.shape), per_angstrom)
        return replace(crystals, lattice=lattice, frac_coords=crystals.frac_coords + moves)

    def decorated(self, n: int, rng: np.random.Generator) -> Crystals:
        """Symmetric prototypes with any elements, though an anion's sites mostly get an anion."""
        odds = np.array(list(TEXTBOOK.values()))
        textbook = self._textbook.take(rng.choice(len(odds), n // 3, p=odds / odds.sum()))
        simple = (self.known.crystals.n_sites <= SMALL) & (self.known.n_nodes <= 6)
        crystals = Crystals.concat([textbook, self.known.draw(n - len(textbook), simple, rng)])
        old = crystals.compositions.padded(crystals.compositions.elements, MAX_ELEMENTS)
        any_element = _draw(self.common * np.where(_ANION_ODDS > 0, 0.3, 1), old.shape, rng)
        stays_anion = (_ANION_ODDS[old] > 0) & (rng.random(old.shape) < 0.85)
        crystals = crystals.substitute(old, np.where(stays_anion, _draw(_ANION_ODDS, old.shape, rng), any_element))
        return self._with_a_site_apart(crystals, rng)

    @cached_property
    def _textbook(self) -> Crystals:
        return Crystals.concat([load_prototypes(name)[0].crystal for name in TEXTBOOK])

    @cached_property
    def _replacement_odds(self) -> Floats:
        """Half by the elements' properties, and half by how often they replace each other in known crystals.

        The second follows Glawe et al., New J. Phys. 18, 093011 (2016).
        """
        content = self.known.crystals.compositions
        layout = (self.known.crystals.n_sites * 1000 + self.known.n_nodes)[content.rows]
        entries = scramble(content.amounts.astype(int) * N_ELEMENTS + content.elements)
        others = np.add.reduceat(entries, content.offsets[:-1])[content.rows] - entries
        places = pl.DataFrame({"place": others + scramble(layout), "element": content.elements}).unique()
        pairs = places.join(places, on="place").filter(pl.col("element") != pl.col("element_right"))
        counts = np.full((N_ELEMENTS, N_ELEMENTS), 1e-3)
        np.add.at(counts, (pairs["element"].to_numpy(), pairs["element_right"].to_numpy()), 1)
        mined = counts / np.sqrt(counts.sum(axis=0))
        tables = [table * self.common * (1 - np.eye(N_ELEMENTS)) for table in (mined, SIMILARITY)]
        return np.sum([table / table.sum(axis=1, keepdims=True) for table in tables], axis=0) / 2

    def _with_similar_elements(self, crystals: Crystals, rng: np.random.Generator) -> Crystals:
        cumulative = np.cumsum(self._replacement_odds, axis=1)
        for share in (1, 0.45, 0.15):
            content = crystals.compositions
            old = content.elements[content.offsets[:-1] + rng.integers(content.n_elements)]
            new = (cumulative[old] > rng.random((len(old), 1))).argmax(axis=1)
            crystals = crystals.substitute(old[:, None], np.where(rng.random(len(old)) < share, new, old)[:, None])
        return crystals

    def _with_a_site_apart(self, crystals: Crystals, rng: np.random.Generator) -> Crystals:
        """In half of the smallest cells, one site gets an element of its own, as in a quaternary Heusler."""
        rows = np.flatnonzero((crystals.n_sites <= 4) & (rng.random(len(crystals)) < 0.5))
        species = crystals.species.copy()
        sites = crystals.offsets[rows] + rng.integers(crystals.n_sites[rows])
        species[sites] = _draw(self.common * (_ANION_ODDS == 0), sites.shape, rng)
        return replace(crystals, species=species)


def _draw(odds: Floats, shape: tuple[int, ...], rng: np.random.Generator) -> Ints:
    return rng.choice(N_ELEMENTS, shape, p=odds / odds.sum())
