"""`screen select`: a shortlist from finished predictions, without scoring again."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain
from pathlib import Path

import polars as pl

from featurize.errors import InputError
from featurize.io.element_lists import ElementList, excluded_elements
from featurize.io.layouts import Layout
from featurize.io.output import check_output, new_record, write_table
from featurize.io.source import Source
from featurize.io.tables.reading import Data, is_path
from featurize.options import check_choice, option
from screen.competitors.completed import CompletedHull
from screen.competitors.opening import open_with_hull
from screen.dft.export import ExportFormat, export_structures
from screen.downloads import DEFAULT_POTENTIAL
from screen.hulls.loading import HullSpec, hull_paths
from screen.predictions.reading import Predictions, with_record
from screen.relaxation.options import Relaxation, relaxation_asked
from screen.shortlists.cutting import Cut, Shortlist, check_switch
from screen.shortlists.knowledge import Knowledge, worth_computing
from screen.shortlists.novelty import recorded_model
from screen.shortlists.orders import DEFAULT_ORDER, RankBy
from screen.shortlists.structures import Screened, predicted_structures
from screen.shortlists.summary import shortlist_lines, unmatched_remark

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
    rank_by: RankBy = DEFAULT_ORDER,
    hull: HullSpec = None,
    hull_scale: str | Sequence[str] = (),
    energy_scale: str | None = None,
    compete: bool = False,
    relax: bool = False,
    potential: str | Path = DEFAULT_POTENTIAL,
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
        relax: Search the shortlist's chemical systems for further competitors with the force field, and rank
            again. The finds are cached.
        potential: For that, `nequix-oam` or a Nequix `.nqx` file.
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
    check_switch("relax", relax)
    relaxation = relaxation_asked(relax, Relaxation(potential=potential))
    check_choice("export_format", export_format, ExportFormat)
    screened = None if structures is None else Screened(Source(structures, Layout(id_column, structure_column)))
    scored, completed = open_with_hull(predictions, hull, hull_scale, energy_scale)
    if output is not None:
        inputs = [*scored.paths, *hull_paths(hull), *scored.record.get("hull_files", ())]
        check_output(Path(output), chain(inputs, *map(_paths_in, (structures, exclude, known))))
    cut.check_hull(_has_hull_distances(scored))
    if (compete or relax) and completed.dft is None:
        asked = option("compete" if compete else "relax", True)
        raise InputError(f"{asked} needs the hull itself; give {option('hull')}")
    knowledge = Knowledge(recorded_model(scored.record), completed, hull, exclude, known, only_new)

    def cut_against(competitors: CompletedHull) -> Shortlist:
        return worth_computing(scored.frames, cut, replace(knowledge, hull=competitors), screened, compete)

    if relaxation:
        from screen.searches.subsystems import against_searched_subsystems

        listed = against_searched_subsystems(cut_against, completed, relaxation)
    else:
        listed = cut_against(completed)
    chosen = listed.rows
    if export is not None:
        crystals = predicted_structures(chosen, screened)
        files = export_structures(chosen["material_id"], crystals, Path(export), export_format)
        chosen = chosen.with_columns(file=files)
    record = scored.record | new_record("predictions")
    if output is not None:
        write_table([chosen], Path(output), record)
    lines = [f"Hull {record.get('hull', 'unknown')}.", *shortlist_lines(listed)]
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
