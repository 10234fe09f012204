"""`screen select`: a shortlist from finished predictions, without scoring again."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain
from pathlib import Path

import polars as pl

from featurize.crystals.formulas import parse_formulas
from featurize.errors import InputError
from featurize.io.element_lists import ElementList, excluded_elements
from featurize.io.layouts import Layout
from featurize.io.output import check_output, new_record, write_table
from featurize.io.source import Source
from featurize.io.tables.columns import require_column
from featurize.io.tables.reading import Data, is_path
from featurize.options import check_choice, option
from screen.dft.export import ExportFormat, export_structures
from screen.hulls.hull import Hull
from screen.hulls.loading import HullSpec, hull_paths, hull_record, load_hull
from screen.hulls.scales import check_scales
from screen.predictions.reading import Predictions, with_record
from screen.predictions.schema import SCHEMA
from screen.predictions.stability import hull_columns, parse_flags
from screen.shortlists.cutting import Cut, RankBy, check_switch
from screen.shortlists.knowledge import Knowledge, worth_computing
from screen.shortlists.novelty import recorded_model
from screen.shortlists.structures import Screened, predicted_structures
from screen.shortlists.summary import best_table, expectation, unmatched_remark

log = logging.getLogger(__name__)


def select(
    predictions: Data,
    output: str | Path | None = None,
    *,
    top: int | None = None,
    max_e_above_hull: float | None = None,
    max_per_formula: int | None = None,
    max_per_system: int | None = None,
    exclude_elements: ElementList = (),
    exclude: Data | None = None,
    only_new: bool = False,
    known: Data | None = None,
    include_flagged: bool = False,
    keep_duplicates: bool = False,
    rank_by: RankBy = "p_stable",
    hull: HullSpec = None,
    hull_scale: str | Sequence[str] = (),
    energy_scale: str | None = None,
    compete: bool = False,
    structures: Data | None = None,
    export: str | Path | None = None,
    export_format: ExportFormat = "cif",
    id_column: str | None = None,
    structure_column: str | None = None,
) -> pl.DataFrame:
    """The best candidates, ranked, against the hull that they were scored with or a new one.

    Args:
        predictions: An output of `screen.run` as a frame or a file, or all its shards.
        output: A CSV or parquet file to write the shortlist to.
        top: List at most so many rows.
        max_e_above_hull: List only rows at most this far above the hull, in eV/atom.
        max_per_formula: List at most so many of each formula.
        max_per_system: List at most so many of each chemical system.
        exclude_elements: List no row with one of these symbols, ranges or groups, such as `"radioactive,Pb"`.
        exclude: Leave off these crystals: any input of structures, or a table of ids or formulas.
            Those in a `hull` file of your own are always left off.
        only_new: Leave off rows with a known formula or, given `known`, with a known structure.
        known: Any input of structures, or `"mp-structures"`. It adds the column `known_structure`.
        include_flagged: List flagged rows too. Failed relaxations then come last.
        keep_duplicates: Do not collapse rows with one structure.
        rank_by: The column that orders the rows.
        hull: Another hull to measure against, in any form that `screen.load_hull` takes.
        hull_scale: The energy scale of hull files that do not record theirs.
        energy_scale: That of predictions that do not record theirs.
        compete: Add `stable_competing`, true for rows that stay on the hull beside the other candidates.
        structures: The candidates that were screened. With them, distorted copies collapse too.
        export: A folder to write the structures to. Relaxed rows bring their own; the others come
            from `structures`, scaled to their predicted volume.
        export_format: `cif`, `poscar`, or `vasp` for a folder each with Materials Project's settings.
        id_column: The column of ids in `structures`, if its name does not give it away.
        structure_column: Its column of CIF text or structure dicts, likewise.

    Returns:
        The shortlist, best first.
    """
    cut = Cut(
        top=top,
        max_e_above_hull=max_e_above_hull,
        max_per_formula=max_per_formula,
        include_flagged=include_flagged,
        keep_duplicates=keep_duplicates,
        rank_by=rank_by,
        max_per_system=max_per_system,
        exclude_elements=excluded_elements(exclude_elements),
    )
    check_switch("compete", compete)
    check_choice("export_format", export_format, ExportFormat)
    screened = None if structures is None else Screened(Source(structures, Layout(id_column, structure_column)))
    scored, reference = open_with_hull(predictions, hull, hull_scale, energy_scale)
    if output is not None:
        inputs = [*scored.paths, *hull_paths(hull), *scored.record.get("hull_files", ())]
        check_output(Path(output), chain(inputs, *map(_paths_in, (structures, exclude, known))))
    cut.check_hull(_has_hull_distances(scored))
    if compete and reference is None:
        raise InputError(f"{option('compete', True)} needs the hull itself; give {option('hull')}")
    knowledge = Knowledge(recorded_model(scored.record), reference, hull, exclude, known, only_new)
    chosen, left_off = worth_computing(scored.frames, cut, knowledge, screened, compete)
    if export is not None:
        crystals = predicted_structures(chosen, screened)
        files = export_structures(chosen["material_id"], crystals, Path(export), export_format)
        chosen = chosen.with_columns(file=files)
    record = scored.record | new_record("predictions")
    if output is not None:
        write_table([chosen], Path(output), record)
    lines = [f"Hull {record.get('hull', 'unknown')}.", *left_off, *best_table(chosen), *expectation(chosen)]
    if screened is None and not keep_duplicates:
        lines += unmatched_remark(chosen)
    lines += [f"Wrote {path}." for path in (output, export) if path is not None]
    log.info("\n".join(lines))
    return with_record(chosen, record)


def _paths_in(data: Data | None) -> Iterator[Path]:
    """The files of an input. A name that is no file is refused later, or is a download's."""
    for item in data if isinstance(data, list | tuple) else [data]:
        if is_path(item):
            with suppress(InputError):
                yield from Source(item).paths


def _has_hull_distances(scored: Predictions) -> bool:
    if scored.record.get("hull", "none") != "none":
        return True
    return next(iter(scored.frames()))["e_above_hull_pred"].count() > 0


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
    scale = given.energy_scale(energy_scale)
    check_scales(given.name, scale, reference, can_state=True)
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
        remedy = f"give {option('hull')} to see competing phases"
        log.warning("The hull of %s is unknown, gone or changed; %s.", predictions.name, remedy)
        return None
    return hull


def _against(frame: pl.DataFrame, hull: Hull | None) -> pl.DataFrame:
    compositions = parse_formulas(frame["formula"])
    e_form = frame["e_form_pred"].to_numpy()
    std = frame["e_form_std"].to_numpy()
    return frame.with_columns(**hull_columns(compositions, e_form, std, parse_flags(frame["flags"]), hull))
