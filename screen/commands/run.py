"""`screen run`, and `screen relax`, which is the same with every row relaxed."""

import inspect
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

import screen
from featurize.runtime.commands import IdColumn, Keep, StructureColumn, Workers, given
from featurize.runtime.resources import parse_share
from screen.commands.options import Cutoff, Duplicates, Flagged, Hulls, HullScale, Order, PerFormula, Potential, Top
from screen.downloads import DEFAULT_POTENTIAL
from screen.relaxation.options import DEFAULT_MAX_STEPS, DEFAULT_TOLERANCE
from screen.shortlists.orders import DEFAULT_ORDER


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
    relax: Annotated[
        bool, typer.Option("--relax", help="Relax the rows that have a real chance of being stable.")
    ] = False,
    relax_top: Annotated[int | None, typer.Option(metavar="N", help="Relax at most N rows, the likeliest.")] = None,
    potential: Potential = DEFAULT_POTENTIAL,
    tolerance: Annotated[
        float, typer.Option(metavar="EV", help="Energy per atom that a relaxation may leave.")
    ] = DEFAULT_TOLERANCE,
    max_steps: Annotated[
        int, typer.Option(metavar="N", help="Give up a relaxation after N evaluations.")
    ] = DEFAULT_MAX_STEPS,
    shake: Annotated[float, typer.Option(metavar="Å", help="Rattle a supercell to find lower minima; try 0.2.")] = 0.0,
    max_e_above_hull: Cutoff = None,
    top: Top = None,
    max_per_formula: PerFormula = None,
    include_flagged: Flagged = False,
    keep_duplicates: Duplicates = False,
    rank_by: Order = DEFAULT_ORDER,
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
    screen.run(output=output or default_output(shard), **given(context, "output"))


def relax(context: typer.Context, output: Path | None, shard: str | None, **_: Any) -> None:
    """Relax every row with a force field, and write the relaxed structures and their energies."""
    screen.relax(output=output or default_output(shard), **given(context, "output"))


_SHARED = [parameter for parameter in inspect.signature(run).parameters.values() if parameter.name != "relax"]
relax.__signature__ = inspect.Signature(_SHARED)  # type: ignore[attr-defined]
relax.__annotations__ = {parameter.name: parameter.annotation for parameter in _SHARED}


def default_output(shard: str | None, stem: str = "predictions") -> str:
    """The output's name where none is given."""
    suffix = "-{}-of-{}".format(*parse_share(shard, "shard")) if shard else ""
    return f"{stem}{suffix}.parquet"
