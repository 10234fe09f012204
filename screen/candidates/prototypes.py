"""Structures to decorate, from the two libraries or the user's files, and their symmetry."""

from dataclasses import dataclass
from functools import cached_property
from itertools import permutations
from pathlib import Path

import numpy as np
import polars as pl

from featurize.crystals.arrays import Ints
from featurize.crystals.batch import Crystals
from featurize.crystals.elements import SYMBOLS
from featurize.crystals.formulas import reduced_formulas
from featurize.crystals.status import STATUS_NAMES
from featurize.errors import InputError
from featurize.io.source import Source
from featurize.io.structures.columnar import native_columns
from featurize.io.tables.reading import Data
from featurize.voronoi import tessellate
from screen.candidates.names import named_crystal

#: Distinct elements in a prototype. Finding its symmetry takes time factorial in this.
MAX_KINDS = 6
SITE_LETTERS = "ABCDEF"


@dataclass(frozen=True)
class Prototype:
    """One crystal. A "site" here is all the positions of one of its elements."""

    name: str
    crystal: Crystals
    elements: Ints  #: the sites, in the order that the user gives choices for them

    @property
    def amounts(self) -> Ints:
        """The atoms on each site."""
        return np.bincount(self.crystal.species)[self.elements]

    @property
    def sites(self) -> str:
        """Such as "A = Ca, B = Ti, C = O3"."""
        described = []
        for letter, z, amount in zip(SITE_LETTERS, self.elements, self.amounts, strict=False):
            count = f"{amount:g}" if amount > 1 else ""
            described.append(f"{letter} = {SYMBOLS[z]}{count}")
        return ", ".join(described)

    @cached_property
    def symmetries(self) -> list[tuple[int, ...]]:
        """The exchanges of sites that give the same structure, as of Na and Cl in rock salt."""
        amounts = self.amounts
        orders = list(permutations(range(len(amounts))))[1:]
        return [order for order in orders if (amounts[list(order)] == amounts).all() and self._is_unchanged_by(order)]

    def _is_unchanged_by(self, order: tuple[int, ...]) -> bool:
        from pymatgen.analysis.structure_matcher import StructureMatcher

        exchanged = self.crystal.substitute(self.elements[None], self.elements[None, list(order)])
        # Far tighter than pymatgen's defaults, so that a slight distortion keeps two sites apart.
        matcher = StructureMatcher(ltol=0.01, stol=0.01, angle_tol=0.5)
        return bool(matcher.fit(self.crystal.to_pymatgen(0), exchanged.to_pymatgen(0)))


def load_prototypes(spec: Data) -> list[Prototype]:
    """A library entry by its name, or every structure of an input."""
    if isinstance(spec, str) and not Path(spec).is_file() and (named := named_crystal(spec)):
        return [Prototype(spec, *named)]
    source = Source(spec)
    prototypes = []
    for chunk in source.chunks():
        if chunk.crystals is None:
            raise InputError(f"{chunk.origin}: holds no structures")
        statuses = tessellate(chunk.crystals).status
        for row, name in enumerate(chunk.columns["material_id"]):
            if statuses[row] or chunk.compositions.n_elements[row] > MAX_KINDS:
                cause = STATUS_NAMES[statuses[row]] if statuses[row] else f"more than {MAX_KINDS} elements"
                raise InputError(f"{chunk.origin}: {name} cannot be a prototype: {cause}")
            crystal = chunk.crystals.take(np.array([row]))
            prototypes.append(Prototype(name, crystal, crystal.compositions.elements))
    if not prototypes:
        raise InputError(f"{source.name}: holds no structures")
    return prototypes


def candidate_columns(names: pl.Series | str, picks: Ints, crystals: Crystals) -> pl.DataFrame:
    """Decorated prototypes in the native layout. An id is the prototype's name and the element on each site."""
    symbols = pl.DataFrame([pl.Series(str(site), SYMBOLS).gather(column) for site, column in enumerate(picks.T)])
    about = symbols.select(
        material_id=pl.concat_str(pl.lit(names), pl.all(), separator="-"),
        formula=reduced_formulas(crystals.compositions),
    )
    return about.hstack(native_columns(crystals))
