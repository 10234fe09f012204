"""`screen enumerate`."""

from pathlib import Path
from typing import Annotated

import typer
from typer.core import TyperCommand

import screen
from featurize.runtime.commands import given


class ElementsTakeWords(TyperCommand):
    """Lets `--elements Sr,Ba Ti O` stand for one `--elements` a word."""

    def parse_args(self, ctx: typer.Context, args: list[str]) -> list[str]:  # type: ignore[override]
        spread, listing = list[str](), False
        for word in args:
            repeat = listing and not word.startswith("-") and spread[-1] != "--elements"
            spread += ["--elements", word] if repeat else [word]
            listing = word.startswith("--elements") or (listing and not word.startswith("-"))
        return super().parse_args(ctx, spread)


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
