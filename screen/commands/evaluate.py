"""`screen evaluate`."""

import json
from pathlib import Path
from typing import Annotated, Literal

import typer

import screen
from featurize.runtime.commands import given
from screen.commands.options import (
    Hulls,
    HullScale,
    Predictions,
    Threshold,
    Truth,
)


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
