"""The `hull` option: names, files and objects made into one hull with a known energy scale."""

import logging
import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

from featurize.errors import InputError
from featurize.io.tables.columns import E_FORM_NAMES, find_column
from featurize.io.tables.reading import is_path, read_table
from featurize.options import option
from screen.downloads import download
from screen.hulls.embedded import EMBEDDED, MP2020, embedded_hull
from screen.hulls.entries import (
    ENTRY_NAMES,
    Entry,
    holds_entries,
    mp2020_energies,
    object_entries,
    own_energies,
    table_entries,
)
from screen.hulls.hull import Hull
from screen.hulls.scales import on_our_references
from screen.hulls.tables import TABLE_NAMES, formation_energies, is_collected, only_gga
from screen.hulls.ytterbium import refuse_other_potential, without_other_potential
from train.storage.model import scale_name

if TYPE_CHECKING:
    import pandas as pd
    import polars as pl
    from pymatgen.analysis.phase_diagram import PhaseDiagram
    from pymatgen.core.entries import Entry as PymatgenEntry

OneHull: TypeAlias = (
    "str | os.PathLike[str] | Hull | pl.DataFrame | pl.LazyFrame | pd.DataFrame | PhaseDiagram"
    " | Collection[PymatgenEntry] | Sequence[Mapping[str, object]]"
)
#: As `load_hull` takes it. None is each function's own default.
HullSpec: TypeAlias = "OneHull | Sequence[OneHull] | None"

log = logging.getLogger(__name__)
_DOWNLOADED = "mp-hull"
_IN_MEMORY = "the hull"


def load_hull(hull: HullSpec = EMBEDDED, scale: str | Sequence[str] = ()) -> Hull | None:
    """Load a hull once, to use it in many calls.

    Args:
        hull: "embedded", "mp-hull" or "none"; a file, frame or list of dicts with formation energies; pymatgen
            entries or their `PhaseDiagram`; a `Hull`; or a list of these, whose phases are combined.
        scale: The energy scale of the tables and entries, once for all or once for each hull. Without it,
            they must be recognised as "mp2020".

    Returns:
        The hull, or None for "none".

    >>> load_hull("embedded").energy_scale
    'mp2020'
    """
    specs = _as_list(hull)
    if any(isinstance(spec, str) and spec.lower() == "none" for spec in specs):
        if len(specs) > 1:
            raise InputError(f"{option('hull', 'none')} cannot be combined with a hull")
        return None
    scales = stated_scales(scale)
    if len(scales) not in (0, 1, len(specs)):
        raise InputError(f"give {option('hull_scale')} once, or once for each of the {len(specs)} hulls")
    stated = scales if len(scales) == len(specs) else (scales or [""]) * len(specs)
    hulls = [_load(spec, name, is_alone=len(specs) == 1) for spec, name in zip(specs, stated, strict=True)]
    if len({one.energy_scale for one in hulls}) > 1:
        listed = ", ".join(f"{one.name} is on {one.energy_scale}" for one in hulls)
        raise InputError(f"hulls on different energy scales cannot be combined: {listed}")
    return Hull.combined(hulls) if len(hulls) > 1 else hulls[0]


def stated_scales(scale: str | Sequence[str] | None) -> list[str]:
    """The names in a `hull_scale` option. An empty one states nothing."""
    if scale is None:
        return []
    names: Sequence[Any] = scale if isinstance(scale, list | tuple) else [scale]
    if not all(isinstance(name, str) for name in names):
        raise InputError(f"{option('hull_scale', scale)}: must be a name, such as {MP2020}, or a list of names")
    return [name and scale_name(name) for name in names]


def hull_paths(hull: HullSpec) -> list[str | os.PathLike[str]]:
    """Whatever in a spec could be a file that an output must not replace."""
    return [spec for spec in _as_list(hull) if isinstance(spec, str | os.PathLike)]


def hull_record(hull: Hull | None) -> dict[str, Any]:
    """How a predictions file names its hull."""
    if hull is None:
        return {"hull": "none", "hull_digest": None, "hull_files": []}
    return {"hull": hull.name, "hull_digest": hull.digest, "hull_files": list(hull.files)}


def _as_list(hull: Any) -> list[Any]:
    if hull is None:
        return [EMBEDDED]
    if not isinstance(hull, list | tuple) or _holds_entry_objects(hull) or (hull and isinstance(hull[0], Mapping)):
        return [hull]
    return list(hull) or [EMBEDDED]


def _holds_entry_objects(spec: Any) -> bool:
    """Told by their attributes, so that pymatgen is not imported."""
    if not isinstance(spec, Collection) or isinstance(spec, str) or hasattr(spec, "columns") or not len(spec):
        return False
    return all(hasattr(item, "composition") and hasattr(item, "energy") for item in spec)


def _load(spec: Any, stated: str, is_alone: bool) -> Hull:
    if isinstance(spec, Hull):
        return spec
    if isinstance(spec, str) and spec == EMBEDDED:
        return embedded_hull()
    if isinstance(spec, str) and spec == _DOWNLOADED:
        # Its users cannot edit it, so it is mended where their own file would be refused.
        hull = without_other_potential(_read(download(spec), MP2020)[0])
        return replace(hull, name=spec, files=(spec,))
    if isinstance(spec, str) and not Path(spec).exists():
        raise InputError(f"{option('hull', spec)}: neither a file nor one of {EMBEDDED}, {_DOWNLOADED}, none")
    hull, origin = _read(spec, stated, is_alone)
    if hull.energy_scale == MP2020:
        refuse_other_potential(hull, origin)
    if is_path(spec):
        path = Path(spec).resolve()
        return replace(hull, name=path.name, files=(str(path),))
    return hull


def _read(spec: Any, stated: str, is_alone: bool = False) -> tuple[Hull, str]:
    """The hull of one table or list of entries, and its name for messages."""
    spec = getattr(spec, "all_entries", spec)  # a PhaseDiagram
    if _holds_entry_objects(spec):
        return _of_entries(object_entries(spec, _IN_MEMORY), _IN_MEMORY, stated), _IN_MEMORY
    if not (is_path(spec) or hasattr(spec, "__iter__") or hasattr(spec, "collect")):
        raise InputError(f"{option('hull')} takes a name, a file, a frame or entries, not {type(spec).__name__}")
    table, origin = read_table(spec, [*TABLE_NAMES, *ENTRY_NAMES], _IN_MEMORY)
    scale = stated or MP2020
    table = only_gga(table, origin) if scale == MP2020 else table
    if holds_entries(table) and not find_column(table.columns, E_FORM_NAMES, origin):
        return _of_entries(table_entries(table, origin), origin, stated), origin
    hull = Hull("from memory", scale, *formation_energies(table, origin))
    if not is_collected(table):
        return on_our_references(hull, origin, is_certain=bool(stated)), origin
    if is_alone:
        log.warning("%s holds only your own phases; give %s too, for the known ones.", origin, option("hull", EMBEDDED))
    return hull, origin


def _of_entries(entries: list[Entry], origin: str, stated: str) -> Hull:
    scale = stated or MP2020
    energies = mp2020_energies if scale == MP2020 else own_energies
    hull = Hull("from memory", scale, *energies(entries, origin))
    # Entries that we corrected ourselves are on the scale by construction.
    return on_our_references(hull, origin, is_certain=bool(stated) or not any(entry.is_final for entry in entries))
