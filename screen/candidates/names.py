"""What the prototypes are called. A name in pymatgen's AFLOW library means that entry; any other, a fitted family."""

import difflib
import gzip
import json
import re
from collections import defaultdict
from functools import cache
from importlib.metadata import distribution
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from featurize.crystals.arrays import Ints
from featurize.crystals.batch import Crystals
from featurize.crystals.formulas import reduced_formulas
from featurize.errors import InputError
from featurize.io.formats.parsers import parse_values
from featurize.io.tables.columns import plain
from featurize.options import option
from screen.candidates.library import load_library

_AFLOW = "pymatgen/analysis/prototypes/aflow_prototypes.json.gz"
_ALIASES = {"abo3": "perovskite", "abx3": "perovskite", "fullheusler": "heusler", "nacl": "b1", "cscl": "b2"}
_LISTED = ("name", "formula", "space_group", "n_atoms", "n_members", "also")


def named_crystal(name: str) -> tuple[Crystals, Ints] | None:
    """A prototype and its elements, site by site. None for a name that may be a path."""
    wanted = _ALIASES.get(plain(name), plain(name))
    entries = _aflow_by_name().get(wanted, [])
    if len(entries) == 1:
        crystal = parse_values([entries[0]["snl"]]).crystals()
        return crystal, crystal.compositions.elements
    if not entries and (Path(name).exists() or "*" in name):
        return None
    library = load_library()
    families = _families_by_name().get(wanted) or _families_of_formula(name)
    if len(families) == 1:
        example = np.array(library.table["example"][families[0]], np.uint8)
        return library.decorated(np.array(families), example[None]), example
    labels = [entry["tags"]["aflow"] for entry in entries] + [library.table["names"][row][-1] for row in families]
    if labels:
        raise InputError(f"{option('prototype', name)}: could be any of {', '.join(labels)}; give one of those")
    known = [*_aflow_by_name(), *(plain(one) for names in library.table["names"].to_list() for one in names[:-1])]
    near = difflib.get_close_matches(wanted, sorted(set(known)))
    hint = f"; did you mean {' or '.join(near)}?" if near else ""
    raise InputError(f"{option('prototype', name)}: neither a file nor a name from --list-prototypes{hint}")


def list_prototypes(text: str = "") -> pl.DataFrame:
    """The prototypes that `enumerate_candidates` takes by name.

    Args:
        text: Part of a name, a formula or a Pearson symbol, in any letter case. Without it, those with a common name.

    Returns:
        A row each: its `name`, its `formula` with the sites in their order, `space_group`, `n_atoms` in the cell,
        the `n_members` that it was averaged over (null for AFLOW's), and what it is `also` called.

    >>> list_prototypes("elpasolite").row(0)[:3]
    ('elpasolite', 'K2NaAlF6', 225)
    """
    if not isinstance(text, str):
        raise InputError(f"{option('text', text)}: must be text")
    rows = [*_family_rows(), *_aflow_rows()]
    if plain(text):
        found = [row for names, row in rows if any(plain(text) in plain(name) for name in (*names, row[1]))]
    else:
        found = [row for names, row in rows if len(names) > 1]
    types = (pl.String, pl.String, pl.Int64, pl.Int64, pl.Int64, pl.String)
    return pl.DataFrame(found, schema=list(zip(_LISTED, types, strict=True)), orient="row")


def _family_rows() -> list[tuple[list[str], tuple[Any, ...]]]:
    """Each family's names, and its row. The row leaves out the names that mean an AFLOW entry."""
    table = load_library().table.select("names", "space_group", pl.col("species").list.len(), "n_members")
    taken = {name for name, entries in _aflow_by_name().items() if len(entries) == 1}
    rows = []
    for names, *numbers in table.iter_rows():
        first, *others = (name for name in names if _ALIASES.get(plain(name), plain(name)) not in taken)
        rows.append((names, (first, names[-1].partition("_")[0], *numbers, ", ".join(others))))
    return rows


def _aflow_rows() -> list[tuple[list[str], tuple[Any, ...]]]:
    entries = _aflow_entries()
    crystals = parse_values([entry["snl"] for entry in entries]).crystals()
    rows = []
    for entry, formula, n_atoms in zip(entries, reduced_formulas(crystals.compositions), crystals.n_sites, strict=True):
        names = _aflow_names(entry["tags"])
        if unique := [name for name in names if len(_aflow_by_name()[plain(name)]) == 1]:
            space_group = int(entry["tags"]["aflow"].split("_")[2])
            rows.append((names, (unique[0], formula, space_group, int(n_atoms), None, ", ".join(unique[1:]))))
    return rows


@cache
def _families_by_name() -> dict[str, list[int]]:
    return {plain(name): [row] for row, names in enumerate(load_library().table["names"].to_list()) for name in names}


def _families_of_formula(formula: str) -> list[int]:
    """Those whose type compound is written like this. Another order of the elements would mislead about the sites."""
    return load_library().table["names"].list.last().str.starts_with(f"{formula}_").arg_true().to_list()


@cache
def _aflow_entries() -> list[dict[str, Any]]:
    path = Path(str(distribution("pymatgen").locate_file(_AFLOW)))  # without importing it
    return json.loads(gzip.decompress(path.read_bytes()))


def _aflow_names(tags: dict[str, str]) -> list[str]:
    """A mineral's name counts with and without its part in brackets."""
    minerals = tags["mineral"].split(",")
    shortened = [re.sub(r"\(.*?\)", "", name) for name in minerals]
    names = {plain(name): name.strip() for name in (*shortened, *minerals, tags["strukturbericht"], tags["aflow"])}
    return [name for key, name in names.items() if key not in ("", "none")]


@cache
def _aflow_by_name() -> dict[str, list[dict[str, Any]]]:
    found = defaultdict(list)
    for entry in _aflow_entries():
        for name in _aflow_names(entry["tags"]):
            found[plain(name)].append(entry)
    return dict(found)
