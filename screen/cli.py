"""The `screen` command. Each subcommand parses its options and calls one function."""

import json
from pathlib import Path
from typing import Annotated, Literal

import typer
from typer.core import TyperCommand

import screen
from featurize.runtime.commands import IdColumn, Keep, StructureColumn, Workers, given, new_app, run_app
from featurize.runtime.resources import parse_share

app = new_app("Rank candidate crystals by their predicted distance to the DFT convex hull.")

Predictions = Annotated[list[Path], typer.Argument(help="An output of `screen run`, or all its shards.")]
Hulls = Annotated[
    list[str] | None, typer.Option(metavar="NAME|FILE|none", help="embedded, mp-hull or a file; several combine.")
]
HullScale = Annotated[
    list[str] | None, typer.Option(metavar="NAME", help="The energy scale of the hull files, such as mp2020.")
]
EnergyScale = Annotated[str | None, typer.Option(metavar="NAME", help="For predictions that do not record theirs.")]
Top = Annotated[int | None, typer.Option(min=1, metavar="N", help="Shortlist the best N.")]
Cutoff = Annotated[float | None, typer.Option(metavar="EV", help="Shortlist rows at most this far above the hull.")]
PerFormula = Annotated[int | None, typer.Option(min=1, metavar="N", help="Shortlist at most N of each formula.")]
Flagged = Annotated[bool, typer.Option("--include-flagged", help="Shortlist flagged rows too.")]
Duplicates = Annotated[bool, typer.Option("--keep-duplicates", help="Do not collapse matching structures.")]
RankBy = Annotated[Literal["p_stable", "e_above_hull_pred", "e_form_pred"], typer.Option(help="The shortlist's order.")]
Truth = Annotated[Path | None, typer.Option(metavar="FILE", help="DFT results: material_id, e_form, e_above_hull.")]
Threshold = Annotated[float, typer.Option(metavar="EV", help="Stable means at most this far above the hull.")]


@app.command(no_args_is_help=True)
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
    suffix = "-{}-of-{}".format(*parse_share(shard, "--shard")) if shard else ""
    screen.run(output=output or f"predictions{suffix}.parquet", **given(context, "output"))


@app.command(no_args_is_help=True)
def select(
    context: typer.Context,
    predictions: Predictions,
    output: Annotated[Path, typer.Option("-o", "--output", help="CSV or parquet.")] = Path("shortlist.csv"),
    top: Top = None,
    max_e_above_hull: Cutoff = None,
    max_per_formula: PerFormula = None,
    include_flagged: Flagged = False,
    keep_duplicates: Duplicates = False,
    rank_by: RankBy = "p_stable",
    hull: Hulls = None,
    hull_scale: HullScale = None,
    energy_scale: EnergyScale = None,
    compete: Annotated[
        bool, typer.Option("--compete", help="Mark those that stay on the hull beside the other candidates.")
    ] = False,
    structures: Annotated[
        list[Path] | None, typer.Option(metavar="FILE", help="The candidates that were screened.")
    ] = None,
    export: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Write the structures here, at their predicted volume.")
    ] = None,
    export_format: Annotated[Literal["cif", "poscar"], typer.Option("--export-format", "--format")] = "cif",
    id_column: IdColumn = None,
    structure_column: StructureColumn = None,
) -> None:
    """Cut a ranked shortlist from finished predictions, without scoring again."""
    screen.select(**given(context))


@app.command(no_args_is_help=True)
def evaluate(
    context: typer.Context,
    predictions: Predictions,
    truth: Truth = None,
    column: Annotated[str, typer.Option(help="The predicted formation energies.")] = "e_form_pred",
    top_k: Annotated[int, typer.Option(min=1, help="Also score this many of the best ranked.")] = 10_000,
    rank_by: Annotated[
        Literal["e_above_hull_pred", "p_stable"], typer.Option(help="The order for --top-k.")
    ] = "e_above_hull_pred",
    threshold: Threshold = 0.0,
    hull: Hulls = None,
    hull_scale: HullScale = None,
    submission: Annotated[
        Path | None, typer.Option(metavar="FILE.csv.gz", help="Write a leaderboard submission.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
) -> None:
    """Score predictions against DFT under Matbench Discovery's rules."""
    from screen.evaluation.comparison import metrics_table

    if results := screen.evaluate(**given(context, "as_json")):
        print(json.dumps(results, indent=1) if as_json else metrics_table(results))


@app.command(no_args_is_help=True)
def report(
    context: typer.Context,
    predictions: Predictions,
    output: Annotated[Path, typer.Option("-o", "--output")] = Path("report.html"),
    truth: Truth = None,
    top: Annotated[int, typer.Option(min=1, max=2000, metavar="N", help="Rows of the shortlist.")] = 200,
    include_flagged: Flagged = False,
    threshold: Threshold = 0.0,
    hull: Hulls = None,
    hull_scale: HullScale = None,
    energy_scale: EnergyScale = None,
) -> None:
    """Write one self-contained page about a run."""
    screen.report(**given(context))


class _ElementsTakeWords(TyperCommand):
    """Lets `--elements Sr,Ba Ti O` stand for one `--elements` a word."""

    def parse_args(self, ctx: typer.Context, args: list[str]) -> list[str]:  # type: ignore[override]
        spread, listing = list[str](), False
        for word in args:
            repeat = listing and not word.startswith("-") and spread[-1] != "--elements"
            spread += ["--elements", word] if repeat else [word]
            listing = word.startswith("--elements") or (listing and not word.startswith("-"))
        return super().parse_args(ctx, spread)


@app.command("enumerate", cls=_ElementsTakeWords, no_args_is_help=True)
def enumerate_command(
    context: typer.Context,
    prototype: Annotated[
        list[str], typer.Option(metavar="NAME|FILE", help="Such as perovskite, heusler, B1, or your structures.")
    ],
    elements: Annotated[
        list[str],
        typer.Option(metavar="CHOICES...", help="For each site in turn (Ca,Sr,Ba Ti,Zr O), or by name (A=Ca,Sr)."),
    ],
    output: Annotated[Path, typer.Option("-o", "--output", help="Parquet or CSV.")] = Path("candidates.parquet"),
    charge_balanced: Annotated[
        bool, typer.Option("--charge-balanced", help="Only where common oxidation states sum to zero.")
    ] = False,
) -> None:
    """Decorate prototypes with elements, without symmetry duplicates."""
    screen.enumerate_candidates(**given(context))


@app.command(no_args_is_help=True)
def download(name: Annotated[str, typer.Argument(help="mp-hull, mp-structures, wbm-structures or wbm-truth.")]) -> None:
    """Fetch a public data set, check it, and print its path."""
    print(screen.download(name))


def main() -> None:
    """The entry point."""
    run_app(app)
