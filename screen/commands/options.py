"""The options that several subcommands share."""

from pathlib import Path
from typing import Annotated

import typer

from screen.shortlists.orders import RankBy

Predictions = Annotated[list[Path], typer.Argument(help="An output of `screen run`, or all its shards.")]
Hulls = Annotated[
    list[str] | None, typer.Option(metavar="NAME|FILE|none", help="embedded, mp-hull or a file; several combine.")
]
HullScale = Annotated[
    list[str] | None, typer.Option(metavar="NAME", help="The energy scale of your DFT files, such as mp2020.")
]
EnergyScale = Annotated[str | None, typer.Option(metavar="NAME", help="For predictions that do not record theirs.")]
Top = Annotated[int | None, typer.Option(min=1, metavar="N", help="Shortlist the best N.")]
Cutoff = Annotated[float | None, typer.Option(metavar="EV", help="Shortlist rows at most this far above the hull.")]
PerFormula = Annotated[int | None, typer.Option(min=1, metavar="N", help="Shortlist at most N of each formula.")]
Flagged = Annotated[bool, typer.Option("--include-flagged", help="Shortlist flagged rows too.")]
Duplicates = Annotated[bool, typer.Option("--keep-duplicates", help="Do not collapse matching structures.")]
Order = Annotated[RankBy, typer.Option(help="The shortlist's order.")]
Truth = Annotated[Path | None, typer.Option(metavar="FILE", help="DFT results: material_id, e_form, e_above_hull.")]
Threshold = Annotated[float, typer.Option(metavar="EV", help="Stable means at most this far above the hull.")]
ExcludeElements = Annotated[
    list[str] | None, typer.Option(metavar="LIST", help="Leave out these elements or groups, as in radioactive,Pb.")
]
Potential = Annotated[str, typer.Option(metavar="NAME|FILE", help="The force field, or a Nequix file.")]
