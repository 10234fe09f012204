"""Structures to decorate, from pymatgen's AFLOW library or the user's files, and their symmetry."""

import difflib
import gzip
import json
import re
from dataclasses import dataclass
from functools import cached_property
from importlib.metadata import distribution
from itertools import permutations
from pathlib import Path
from typing import Any

import numpy as np

from featurize.crystals.arrays import Ints
from featurize.crystals.batch import Crystals
from featurize.crystals.elements import SYMBOLS
from featurize.crystals.status import STATUS_NAMES
from featurize.errors import InputError
from featurize.io.formats.parsers import parse_values
from featurize.io.source import Source
from featurize.io.tables.columns import plain
from featurize.io.tables.reading import Data
from featurize.options import option
from featurize.voronoi import tessellate

#: Distinct elements in a prototype. Finding its symmetry takes time factorial in this.
MAX_KINDS = 6
SITE_LETTERS = "ABCDEF"
_LIBRARY = "pymatgen/analysis/prototypes/aflow_prototypes.json.gz"
_ALIASES = {"abo3": "perovskite", "abx3": "perovskite", "fullheusler": "heusler", "nacl": "b1", "cscl": "b2"}


@dataclass(frozen=True)
class Prototype:
    """One crystal. A "site" here is all the positions of one of its elements."""

    name: str
    crystal: Crystals

    @property
    def elements(self) -> Ints:
        """The sites, in formula order."""
        return self.crystal.compositions.elements

    @property
    def sites(self) -> str:
        """Such as "A = Ca, B = Ti, C = O3"."""
        described = []
        for letter, z, amount in zip(SITE_LETTERS, self.elements, self.crystal.compositions.amounts, strict=False):
            count = f"{amount:g}" if amount > 1 else ""
            described.append(f"{letter} = {SYMBOLS[z]}{count}")
        return ", ".join(described)

    @cached_property
    def symmetries(self) -> list[tuple[int, ...]]:
        """The exchanges of sites that give the same structure, as of Na and Cl in rock salt."""
        amounts = self.crystal.compositions.amounts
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
    if isinstance(spec, str) and not Path(spec).is_file() and (entry := _from_library(spec)):
        return [entry]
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
            prototypes.append(Prototype(name, chunk.crystals.take(np.array([row]))))
    if not prototypes:
        raise InputError(f"{source.name}: holds no structures")
    return prototypes


def _names(tags: dict[str, str]) -> set[str]:
    """What a library entry may be called. A mineral's name counts with and without its part in brackets."""
    minerals = tags["mineral"].split(",")
    shortened = [re.sub(r"\(.*?\)", "", name) for name in minerals]
    names = (*minerals, *shortened, tags["aflow"], tags["strukturbericht"])
    return {plain(name) for name in names} - {"", "none"}


def _from_library(name: str) -> Prototype | None:
    library = Path(str(distribution("pymatgen").locate_file(_LIBRARY)))  # without importing it
    entries: list[dict[str, Any]] = json.loads(gzip.decompress(library.read_bytes()))
    wanted = _ALIASES.get(plain(name), plain(name))
    found = [entry for entry in entries if wanted in _names(entry["tags"])]
    if len(found) > 1:
        labels = ", ".join(entry["tags"]["aflow"] for entry in found)
        raise InputError(f"{option('prototype', name)}: could be any of {labels}; give one of those")
    if found:
        return Prototype(name, parse_values([found[0]["snl"]]).crystals())
    if Path(name).exists() or "*" in name:
        return None
    known = sorted({name for entry in entries for name in _names(entry["tags"])})
    near = difflib.get_close_matches(wanted, known)
    hint = f"; did you mean {' or '.join(near)}?" if near else ""
    raise InputError(
        f"{option('prototype', name)}: neither a file nor an AFLOW prototype's mineral name, "
        f"Strukturbericht symbol or label{hint}"
    )
