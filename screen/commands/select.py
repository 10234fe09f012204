"""`screen select`."""

from pathlib import Path
from typing import Annotated, Literal

import typer

import screen
from featurize.runtime.commands import IdColumn, StructureColumn, given
from screen.commands.options import (
    Cutoff,
    Duplicates,
    EnergyScale,
    ExcludeElements,
    Flagged,
    Hulls,
    HullScale,
    Order,
    PerFormula,
    Potential,
    Predictions,
    Top,
)
from screen.downloads import DEFAULT_POTENTIAL
from screen.shortlists.orders import DEFAULT_ORDER


def select(
    context: typer.Context,
    predictions: Predictions,
    output: Annotated[Path, typer.Option("-o", "--output", help="CSV or parquet.")] = Path("shortlist.csv"),
    top: Top = None,
    max_e_above_hull: Cutoff = None,
    max_per_formula: PerFormula = None,
    max_per_system: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Shortlist at most N of each chemical system.")
    ] = None,
    exclude_elements: ExcludeElements = None,
    exclude: Annotated[
        list[Path] | None, typer.Option(metavar="FILE", help="Leave off these structures, ids or formulas.")
    ] = None,
    only_new: Annotated[
        bool, typer.Option("--only-new", help="Leave off known formulas or, with --known, known structures.")
    ] = False,
    known: Annotated[
        list[Path] | None, typer.Option(metavar="FILE|mp-structures", help="Judge novelty against these structures.")
    ] = None,
    include_flagged: Flagged = False,
    keep_duplicates: Duplicates = False,
    rank_by: Order = DEFAULT_ORDER,
    hull: Hulls = None,
    hull_scale: HullScale = None,
    energy_scale: EnergyScale = None,
    compete: Annotated[
        bool, typer.Option("--compete", help="Mark those that stay on the hull beside the other candidates.")
    ] = False,
    relax: Annotated[
        bool, typer.Option("--relax", help="Search the shortlist's chemical systems for competitors, and rank again.")
    ] = False,
    potential: Potential = DEFAULT_POTENTIAL,
    structures: Annotated[
        list[Path] | None, typer.Option(metavar="FILE", help="The candidates that were screened, to match and export.")
    ] = None,
    export: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Write the structures here: relaxed, or at their predicted volume."),
    ] = None,
    export_format: Annotated[
        Literal["cif", "poscar", "vasp"],
        typer.Option("--export-format", "--format", help="vasp writes a folder of inputs for each crystal."),
    ] = "cif",
    id_column: IdColumn = None,
    structure_column: StructureColumn = None,
) -> None:
    """Cut a ranked shortlist from finished predictions, without scoring again."""
    screen.select(**given(context))
