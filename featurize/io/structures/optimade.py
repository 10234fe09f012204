"""OPTIMADE's structures, as its specification defines them: a site's species is a name, not a symbol."""

import re
from collections.abc import Callable
from itertools import pairwise
from typing import Any

import numpy as np
import polars as pl

from featurize.crystals.arrays import Bools, any_in_row
from featurize.crystals.compositions import Compositions
from featurize.crystals.formulas import parse_formulas
from featurize.crystals.status import Status
from featurize.io.structures import columnar
from featurize.io.structures.cells import FULL_SITE, NOT_PERIODIC, RefusedError, check_occupancy
from featurize.io.structures.dicts import decode_dict
from featurize.io.structures.parsed import Parsed

ARRAYS = ("lattice_vectors", "species_at_sites", "cartesian_site_positions")
#: The other properties that bear on what the structure is.
STATEMENTS = ("species", "structure_features", "dimension_types", "nperiodic_dimensions", "chemical_formula_reduced")
_FEATURES = {
    "disorder": Status.DISORDERED,
    "assemblies": Status.DISORDERED,
    "implicit_atoms": Status.UNREADABLE,
    "site_attachments": Status.UNREADABLE,
}
_NUMPY_SPELLING = re.compile(r"array\(|,\s*dtype=[^)]*\)|(?<=\])\)")


def parse_optimade(column: Callable[[str], pl.Series | None]) -> Parsed:
    """The rows of a table that has all the `ARRAYS`. `column` gives a property by its name, or None."""
    lattice, names, positions = map(column, ARRAYS)
    assert lattice is not None and names is not None and positions is not None
    symbols, refusals = _symbols_at_sites(names, column("species"))
    parsed = columnar.parse_arrays(lattice, symbols, positions, cartesian=True, by_name=True)
    for row, refusal in refusals.items():
        parsed.status[row] = refusal.status
        parsed.refusals[row] = str(refusal)
    if (features := column("structure_features")) is not None:
        for feature, status in _FEATURES.items():
            parsed.refuse(columnar.holds_word(features, feature), f"its structure_features has '{feature}'", status)
    if (directions := column("dimension_types")) is not None:
        columnar.refuse_aperiodic(parsed, directions)
    if (n_periodic := column("nperiodic_dimensions")) is not None:
        fewer = columnar.holds_word(n_periodic.cast(pl.Float64, strict=False), "0.0", "1.0", "2.0")
        parsed.refuse(fewer, f"{NOT_PERIODIC}, by its nperiodic_dimensions", Status.DEGENERATE_CELL)
    if (formulas := column("chemical_formula_reduced")) is not None:
        stated = parse_formulas(formulas)
        found = Compositions.tally(parsed.species, parsed.offsets)
        differs = (stated.n_elements > 0) & (found.n_elements > 0) & (stated.keys() != found.keys())
        parsed.refuse(differs, "its sites contradict its chemical_formula_reduced")
    return parsed


def _symbols_at_sites(names: pl.Series, species: pl.Series | None) -> tuple[pl.Series, dict[int, RefusedError]]:
    """`species_at_sites` with each name replaced by its element, and the rows for which that fails."""
    refusals: dict[int, RefusedError] = {}
    rows = [] if species is None else np.flatnonzero(_needs_lookup(species)).tolist()
    if species is None or not rows:
        return names, refusals
    entries, offsets = columnar.flattened(names)
    flat = entries.cast(pl.String).to_list()
    symbols = [flat[start:stop] for start, stop in pairwise(offsets)]
    for row, kinds, given in zip(rows, species.gather(rows).to_list(), names.gather(rows).to_list(), strict=True):
        try:
            is_json = isinstance(given, str) and given.startswith('["')  # Only then may a name hold spaces.
            symbols[row] = _looked_up(decode_dict(given) if is_json else symbols[row], _decoded(kinds))
        except RefusedError as refusal:
            refusals[row] = refusal
        except (ValueError, SyntaxError, LookupError, TypeError, AttributeError, RecursionError):
            refusals[row] = RefusedError("its species are not a list of names with their chemical_symbols")
    return pl.Series(symbols, dtype=pl.List(pl.String)), refusals


def _needs_lookup(species: pl.Series) -> Bools:
    """Most databases name each species by its element, and those rows need no Python."""
    if species.dtype == pl.String:
        return species.str.contains("chemical_symbols", literal=True).fill_null(False).to_numpy()
    if isinstance(species.dtype, columnar.LISTS):
        kinds, offsets = columnar.exploded(species)
        fields = kinds.struct.fields if isinstance(kinds.dtype, pl.Struct) else []
        if {"name", "chemical_symbols"} <= set(fields):
            symbols = kinds.struct["chemical_symbols"]
            plain = (symbols.list.len() == 1) & (symbols.list.first() == kinds.struct["name"])
            if "concentration" in fields:
                plain &= (kinds.struct["concentration"].list.first() - 1).abs() < FULL_SITE
            if "attached" in fields:
                plain &= kinds.struct["attached"].is_null()
            return any_in_row(offsets, ~plain.fill_null(False).to_numpy())
    return np.zeros(len(species), bool)


def _decoded(kinds: Any) -> Any:
    """pandas writes a parquet file's lists into a CSV in NumPy's spelling, with no commas between dicts."""
    if not isinstance(kinds, str):
        return kinds
    if "array(" in kinds:
        kinds = re.sub(r"\}\s+\{", "}, {", _NUMPY_SPELLING.sub("", kinds))
    return decode_dict(kinds)


def _looked_up(names: list[str], kinds: list[dict[str, Any]]) -> list[str]:
    by_name = {str(kind["name"]): kind for kind in kinds}
    symbols = {}
    for name in dict.fromkeys(names):
        if name not in by_name:
            raise RefusedError(f"a site has the species {name!r:.40}, which its species do not define")
        kind = by_name[name]
        if len(kind["chemical_symbols"]) != 1 or kind["chemical_symbols"][0] == "vacancy":
            mixture = ", ".join(kind["chemical_symbols"])
            raise RefusedError(f"the species {name!r:.40} is made of {mixture:.80}", Status.DISORDERED)
        check_occupancy(name, (kind.get("concentration") or [1])[0])
        if kind.get("attached"):
            raise RefusedError(f"the species {name!r:.40} has attached atoms without positions")
        symbols[name] = kind["chemical_symbols"][0]
    return [symbols[name] for name in names]
