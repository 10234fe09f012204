"""`screen report`."""

from pathlib import Path
from typing import Annotated

import typer

import screen
from featurize.runtime.commands import IdColumn, StructureColumn, given
from screen.commands.options import EnergyScale, Flagged, Hulls, HullScale, Predictions, Threshold, Truth


def report(
    context: typer.Context,
    predictions: Predictions,
    output: Annotated[Path, typer.Option("-o", "--output", help="An HTML file.")] = Path("report.html"),
    truth: Truth = None,
    top: Annotated[int, typer.Option(min=1, max=2000, metavar="N", help="Rows of the shortlist.")] = 200,
    include_flagged: Flagged = False,
    threshold: Threshold = 0.0,
    hull: Hulls = None,
    hull_scale: HullScale = None,
    energy_scale: EnergyScale = None,
    structures: Annotated[
        list[Path] | None, typer.Option(metavar="FILE", help="The candidates that were screened, to match and draw.")
    ] = None,
    id_column: IdColumn = None,
    structure_column: StructureColumn = None,
) -> None:
    """Write one self-contained page about a run."""
    screen.report(**given(context))
