"""Hulls by name or from the files that people have, each with a known energy scale."""

import logging
import os
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from featurize.crystals.arrays import Floats
from featurize.crystals.compositions import Compositions
from featurize.crystals.elements import SYMBOLS
from featurize.crystals.formulas import parse_formulas
from featurize.errors import InputError
from featurize.io.layouts import NATIVE, Layout, to_chunk
from featurize.io.tables.columns import E_FORM_NAMES, FORMULA_NAMES, find_column, numbers, require_column, row_name
from featurize.io.tables.reading import read_table
from screen.downloads import download
from screen.hulls.entries import ENTRY_NAMES, entry_energies, holds_entries
from screen.hulls.hull import Hull
from train.storage.model import UNKNOWN_SCALE, scale_name

log = logging.getLogger(__name__)
EMBEDDED, MP2020 = "embedded", "mp2020"
EMBEDDED_FILE = Path(__file__).parents[1] / "data" / "hull.parquet"
#: "embedded", "mp-hull", "none", a file, a frame, pymatgen entries, a `Hull`, or a list of these.
HullSpec = Any
#: eV/atom. No compound is known below -4.6.
_LOWEST_E_FORM = -6.0
# A file is on the embedded table's scale if it shares this many formulas and oxides with it, and in
# each family of compounds the median difference is within the tolerance (eV/atom).
_MIN_SHARED, _MIN_FAMILY, _SAME_SCALE = 10, 3, 0.02
_FAMILIES = {
    "formulas": [],
    "oxides": ["O"],
    "oxides of Fe, Ni or Mo": ["O", "Fe Ni Mo"],  # Correction schemes differ most in their U terms.
    "fluorides and chlorides": ["F Cl"],
    "bromides and iodides": ["Br I"],
    "chalcogenides": ["S Se Te"],
}


def load_hull(hull: HullSpec = EMBEDDED, scale: str | Sequence[str] = ()) -> Hull | None:
    """One hull from all that are given, or None for "none". `scale` is for files: one, or one each."""
    specs = _as_list(hull)
    if any(isinstance(spec, str) and spec.lower() == "none" for spec in specs):
        if len(specs) > 1:
            raise InputError("--hull none cannot be combined with a hull")
        return None
    scales = [scale] if isinstance(scale, str) else list(scale)
    if len(scales) not in (0, 1, len(specs)):
        raise InputError("give --hull-scale once, or once for each --hull")
    stated = scales if len(scales) == len(specs) else (scales or [""]) * len(specs)
    hulls = list(map(_load, specs, stated))
    if len({one.energy_scale for one in hulls}) > 1:
        scales = [f"{one.name} is on {one.energy_scale}" for one in hulls]
        raise InputError(f"hulls on different energy scales cannot be combined: {', '.join(scales)}")
    return Hull.combined(hulls) if len(hulls) > 1 else hulls[0]


def hull_paths(hull: HullSpec) -> list[Any]:
    """Whatever in a spec could be a file that an output must not replace."""
    return [spec for spec in _as_list(hull) if isinstance(spec, str | os.PathLike)]


def hull_record(hull: Hull | None) -> dict[str, Any]:
    """How a predictions file names its hull."""
    if hull is None:
        return {"hull": "none", "hull_digest": None, "hull_files": []}
    return {"hull": hull.name, "hull_digest": hull.digest, "hull_files": list(hull.files)}


def check_scales(energies: str, scale: str, hull: Hull | None) -> None:
    """Scales differ by about 0.1 eV/atom, more than the margin of stability."""
    if hull is None or scale == hull.energy_scale != UNKNOWN_SCALE:
        return
    way = (
        "state it with --energy-scale"
        if scale == UNKNOWN_SCALE
        else f"give a hull on that scale (--hull FILE --hull-scale {scale})"
    )
    raise InputError(
        f"the energy scale of {energies} is '{scale}', and that of the hull {hull.name} is '{hull.energy_scale}'. "
        f"Use --hull none for energies only, or {way}."
    )


def _as_list(hull: HullSpec) -> list[Any]:
    hull = list(getattr(hull, "all_entries", ())) or hull  # a pymatgen PhaseDiagram
    if not isinstance(hull, list | tuple):
        return [hull]
    if hull and hasattr(hull[0], "as_dict"):
        return [[entry.as_dict() for entry in hull]]
    return [hull] if hull and isinstance(hull[0], dict) else list(hull) or [EMBEDDED]


@cache
def _embedded() -> Hull:
    table = pl.read_parquet(EMBEDDED_FILE, glob=False)
    return Hull(EMBEDDED, MP2020, parse_formulas(table["formula"]), table["e_form"].to_numpy(), (EMBEDDED,))


def _load(spec: Any, stated: str) -> Hull:
    if isinstance(spec, Hull):
        return spec
    named = isinstance(spec, str) and spec in (EMBEDDED, "mp-hull")
    if named and spec == EMBEDDED:
        return _embedded()
    if isinstance(spec, str) and not named and not Path(spec).exists():
        raise InputError(f"--hull {spec}: neither a file nor one of embedded, mp-hull, none")
    expected = [*FORMULA_NAMES, *E_FORM_NAMES, *ENTRY_NAMES, *NATIVE]
    table, origin = read_table(download(spec) if named else spec, expected, "the hull")
    path = Path(spec).resolve() if isinstance(spec, str | os.PathLike) else None
    name, files = (spec, (spec,)) if named else (path.name, (str(path),)) if path else ("from memory", ())
    if holds_entries(table) and not find_column(table.columns, E_FORM_NAMES, origin):
        return Hull(name, MP2020, *entry_energies(table, origin), files)
    phases, e_form = _formation_energies(table, origin)
    if named or stated:
        return Hull(name, MP2020 if named else scale_name(stated), phases, e_form, files)
    if doubt := _why_not_mp2020(hull := Hull(name, MP2020, phases, e_form, files)):
        raise InputError(
            f"{origin}: cannot tell its energy scale: {doubt}. Name it with --hull-scale (mp2020, oqmd, jarvis, "
            "experiment, or your own), or use --hull none for energies only."
        )
    return hull


def _formation_energies(table: pl.DataFrame, origin: str) -> tuple[Compositions, Floats]:
    column = require_column(table.columns, E_FORM_NAMES, origin, "A hull needs formation energies in eV/atom.")
    e_form = numbers(table, column, origin).to_numpy()
    if find_column(table.columns, FORMULA_NAMES, origin) is None and Layout().holds_structures(table.columns):
        phases, blank = to_chunk(table, Layout(), origin).compositions, np.isnan(e_form)
        labels = pl.Series(["its structure"] * len(table))
    else:
        labels = table[require_column(table.columns, FORMULA_NAMES, origin)].cast(pl.String).str.strip_chars()
        phases, blank = (parse_formulas(labels), np.isnan(e_form) | (labels.fill_null("") == "").to_numpy())
    faults = {
        "is not a chemical formula (mind the letter case)": phases.n_elements == 0,
        "is not a formation energy in eV/atom; is it a total energy, per formula, or in kJ?": ~(e_form > _LOWEST_E_FORM)
        | np.isinf(e_form),
        "is an element below zero; these look like total energies": (phases.n_elements == 1) & (e_form < -0.2),
    }
    for cause, faulty in faults.items():
        if len(rows := np.flatnonzero(faulty & ~blank)):
            raise InputError(
                f"{origin}, {row_name(table, rows[0])}: {labels[int(rows[0])]!r:.60} at {e_form[rows[0]]:g} {cause}"
            )
    if blank.all():
        raise InputError(f"{origin}: no row has both a formula and an energy")
    if blank.any():
        log.warning(
            "%s: left out %d rows that lack a formula or an energy, from %s",
            origin,
            blank.sum(),
            row_name(table, int(blank.argmax())),
        )
    return phases.take(np.flatnonzero(~blank)), e_form[~blank]


def _why_not_mp2020(hull: Hull) -> str | None:
    shared = hull.lowest_energies().join(_embedded().lowest_energies().drop_nans(), on="key")
    phases = hull.phases.take(shared["phase"].to_numpy())
    difference = (shared["e_form"] - shared["e_form_right"]).to_numpy()
    members = {family: np.ones(len(shared), bool) for family in _FAMILIES}
    for family, groups in _FAMILIES.items():
        for group in groups:
            members[family] &= phases.holds_any(np.isin(SYMBOLS, group.split()))
    if len(shared) < _MIN_SHARED or members["oxides"].sum() < _MIN_FAMILY:
        return (
            f"it shares only {len(shared)} formulas ({members['oxides'].sum()} oxides) with the embedded mp2020 table"
        )
    for family, member in members.items():
        if member.sum() >= _MIN_FAMILY and (off := np.median(np.abs(difference[member]))) > _SAME_SCALE:
            return f"its {family} differ from the embedded mp2020 table's by a median of {off:.3f} eV/atom"
    return None
