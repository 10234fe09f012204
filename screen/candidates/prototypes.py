"""Structures to decorate, from pymatgen's AFLOW library or the user's files, and their symmetry."""

import difflib
import gzip
import json
import re
from dataclasses import dataclass
from functools import cached_property
from importlib.metadata import distribution
from itertools import permutations, product
from pathlib import Path
from typing import Any

import numpy as np

from featurize.crystals.arrays import Ints
from featurize.crystals.batch import Crystals
from featurize.crystals.elements import SYMBOLS
from featurize.crystals.status import STATUS_NAMES
from featurize.errors import InputError
from featurize.io.source import Source
from featurize.io.structures.parsers import parse_structures
from featurize.io.tables.columns import plain
from featurize.io.tables.reading import Data
from featurize.voronoi import tessellate

#: Distinct elements in a prototype. Finding its symmetry takes time factorial in this.
MAX_KINDS = 6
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
        counts = (f"{count:g}" if count > 1 else "" for count in self.crystal.compositions.amounts)
        return ", ".join(f"{'ABCDEF'[i]} = {SYMBOLS[self.elements[i]]}{n}" for i, n in enumerate(counts))

    @cached_property
    def symmetries(self) -> list[tuple[int, ...]]:
        """The exchanges of sites that give the same structure, as of Na and Cl in rock salt."""
        amounts = self.crystal.compositions.amounts
        swaps = [p for p in list(permutations(range(len(amounts))))[1:] if (amounts[list(p)] == amounts).all()]
        if not swaps:
            return []
        from pymatgen.analysis.structure_matcher import StructureMatcher

        matcher, old = StructureMatcher(ltol=0.01, stol=0.01, angle_tol=0.5), self.elements[None]
        swapped = (self.crystal.substitute(old, old[:, list(p)]).to_pymatgen(0) for p in swaps)
        return [p for p, other in zip(swaps, swapped, strict=True) if matcher.fit(self.crystal.to_pymatgen(0), other)]


def load_prototypes(spec: Data) -> list[Prototype]:
    """A library entry by its name, or every structure of an input."""
    if isinstance(spec, str) and not Path(spec).is_file() and (entry := _from_library(spec)):
        return [entry]
    source, prototypes = Source(spec), []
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
    minerals = tags["mineral"].split(",")
    spellings = (re.sub(pattern, "", name) for name, pattern in product(minerals, ("$", r"\(.*?\)")))
    return {plain(name) for name in (*spellings, tags["aflow"], tags["strukturbericht"])} - {"", "none"}


def _from_library(name: str) -> Prototype | None:
    library = Path(str(distribution("pymatgen").locate_file(_LIBRARY)))  # without importing it
    entries: list[dict[str, Any]] = json.loads(gzip.decompress(library.read_bytes()))
    wanted = _ALIASES.get(plain(name), plain(name))
    found = [entry for entry in entries if wanted in _names(entry["tags"])]
    if len(found) > 1:
        labels = ", ".join(entry["tags"]["aflow"] for entry in found)
        raise InputError(f"--prototype {name}: could be any of {labels}; give one of those")
    if found:
        return Prototype(name, parse_structures([json.dumps(found[0]["snl"])]))
    if Path(name).exists() or "*" in name:
        return None
    near = difflib.get_close_matches(wanted, sorted({n for entry in entries for n in _names(entry["tags"])}))
    raise InputError(
        f"--prototype {name}: neither a file nor an AFLOW prototype's mineral name, Strukturbericht symbol or label"
        + (f"; did you mean {' or '.join(near)}?" if near else "")
    )
