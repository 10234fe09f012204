"""`screen select`: a shortlist from finished predictions, without scoring again."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path

import polars as pl

from featurize.crystals.formulas import parse_formulas
from featurize.errors import InputError
from featurize.io.layouts import Layout
from featurize.io.output import check_output, new_record, write_table
from featurize.io.source import Source
from featurize.io.tables.columns import require_column
from featurize.io.tables.reading import Data
from screen.dft.export import ExportFormat, StructureLookup, export_structures
from screen.hulls.hull import Hull
from screen.hulls.loading import HullSpec, check_scales, hull_paths, hull_record, load_hull
from screen.predictions.reading import Predictions, with_record
from screen.predictions.schema import SCHEMA
from screen.predictions.stability import FLAGS, hull_columns
from screen.shortlists.cutting import Cut, RankBy, shortlist
from screen.shortlists.summary import best_table, expectation

log = logging.getLogger(__name__)


def select(
    predictions: Data,
    output: str | Path | None = None,
    *,
    top: int | None = None,
    max_e_above_hull: float | None = None,
    max_per_formula: int | None = None,
    include_flagged: bool = False,
    keep_duplicates: bool = False,
    rank_by: RankBy = "p_stable",
    hull: HullSpec = None,
    hull_scale: str | Sequence[str] = (),
    energy_scale: str | None = None,
    compete: bool = False,
    structures: Data = None,
    export: str | Path | None = None,
    export_format: ExportFormat = "cif",
    id_column: str | None = None,
    structure_column: str | None = None,
) -> pl.DataFrame:
    """The best candidates, ranked, against the hull that they were scored with or a new one.

    `export` writes their `structures` to a folder, scaled to the predicted volume.
    """
    cut = Cut(top, max_e_above_hull, max_per_formula, include_flagged, keep_duplicates, rank_by)
    if export is not None and structures is None:
        raise InputError("--export needs --structures, the candidates that were screened")
    source = None if structures is None else Source(structures, Layout(id_column, structure_column))
    scored, reference = open_with_hull(predictions, hull, hull_scale, energy_scale)
    if output is not None:
        inputs = [*scored.paths, *hull_paths(hull), *scored.record.get("hull_files", ())]
        check_output(output := Path(output), chain(inputs, source.paths if source else ()))
    cut.check_hull(
        next(iter(scored.frames()))["e_above_hull_pred"].count() > 0 or scored.record.get("hull", "none") != "none"
    )
    if compete and reference is None:
        raise InputError("--compete needs the hull itself; give --hull")
    lookup = StructureLookup(source) if source else None
    chosen = shortlist(scored.frames, cut, reference, compete, lookup)
    if export is not None and lookup:
        chosen = chosen.with_columns(file=export_structures(chosen, lookup, Path(export), export_format))
    record = scored.record | new_record("predictions")
    if output is not None:
        write_table([chosen], output, record)
    written = [f"Wrote {path}." for path in (output, export) if path is not None]
    log.info("\n".join([f"Hull {record.get('hull', 'unknown')}.", *best_table(chosen), *expectation(chosen), *written]))
    return with_record(chosen, record)


def open_with_hull(
    data: Data, hull: HullSpec, hull_scale: str | Sequence[str], energy_scale: str | None
) -> tuple[Predictions, Hull | None]:
    """Predictions with every column of the contract, and their hull if it can be had."""
    given = Predictions.open(data)

    def completed() -> Iterator[pl.DataFrame]:
        empty = True
        for frame in given.frames():
            for name in ("formula", "e_form_pred"):
                require_column(frame.columns, [name], given.name, "Is it an output of screen run?")
            empty = False
            yield frame.with_columns(
                pl.lit(None, kind).alias(name) for name, kind in SCHEMA.items() if name not in frame
            )
        if empty:
            yield pl.DataFrame(schema=SCHEMA)

    if hull is None:
        return replace(given, frames=completed), _recorded_hull(given)
    reference = load_hull(hull, hull_scale)
    check_scales(given.name, scale := given.energy_scale(energy_scale), reference)
    record = given.record | hull_record(reference) | {"energy_scale": scale}
    return replace(given, record=record, frames=lambda: (_against(f, reference) for f in completed())), reference


def _recorded_hull(predictions: Predictions) -> Hull | None:
    record, hull = predictions.record, None
    if record.get("hull") == "none":
        return None
    try:
        if files := record.get("hull_files"):
            hull = load_hull(files, predictions.energy_scale())
    except InputError as error:
        log.warning("%s", error)
    if hull is None or hull.digest != record["hull_digest"]:
        log.warning(
            "The hull of %s is unknown, gone or changed; give --hull to see competing phases.", predictions.name
        )
        return None
    return hull


def _against(frame: pl.DataFrame, hull: Hull | None) -> pl.DataFrame:
    flags = {name: frame["flags"].fill_null("").str.contains(name).to_numpy() for name in FLAGS}
    energies = frame["e_form_pred"].to_numpy(), frame["e_form_std"].to_numpy()
    return frame.with_columns(**hull_columns(parse_formulas(frame["formula"]), *energies, flags, hull))
