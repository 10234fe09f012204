"""`screen run`."""

from pathlib import Path
from typing import Annotated, Literal

import typer

import screen
from featurize.runtime.commands import IdColumn, Keep, StructureColumn, Workers, given
from featurize.runtime.resources import parse_share
from screen.commands.options import Cutoff, Duplicates, Flagged, Hulls, HullScale, PerFormula, RankBy, Top


def run(
    context: typer.Context,
    candidates: Annotated[list[Path], typer.Argument(help="Files, folders, archives or globs.")],
    output: Annotated[
        Path | None, typer.Option("-o", "--output", help="Parquet or CSV.", show_default="predictions.parquet")
    ] = None,
    model: Annotated[
        str, typer.Option(metavar="NAME|DIR", help="site-irnet-mp, irnet-mp, expt or a folder.")
    ] = "site-irnet-mp",
    hull: Hulls = None,
    hull_scale: HullScale = None,
    max_e_above_hull: Cutoff = None,
    top: Top = None,
    max_per_formula: PerFormula = None,
    include_flagged: Flagged = False,
    keep_duplicates: Duplicates = False,
    rank_by: RankBy = "p_stable",
    keep: Keep = None,
    workers: Workers = None,
    shard: Annotated[str | None, typer.Option(metavar="I/N", help="Do only the I-th of N parts, from 0.")] = None,
    scheduler: Annotated[str | None, typer.Option(metavar="ADDRESS", help="Run on a Dask cluster.")] = None,
    precision: Annotated[
        Literal["float32", "bfloat16"], typer.Option(help="bfloat16 is faster and less exact.")
    ] = "float32",
    id_column: IdColumn = None,
    structure_column: StructureColumn = None,
) -> None:
    """Predict every candidate's energy and stability. Run the same command again to resume."""
    suffix = "-{}-of-{}".format(*parse_share(shard, "shard")) if shard else ""
    screen.run(output=output or f"predictions{suffix}.parquet", **given(context, "output"))
