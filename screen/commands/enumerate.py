"""`screen enumerate`."""

from pathlib import Path
from typing import Annotated

import typer
from typer.core import TyperCommand

import screen
from featurize.runtime.commands import given

_TAKE_WORDS = ("--elements", "--oxidation-states")


class ElementsTakeWords(TyperCommand):
    """Lets `--elements Sr,Ba Ti O` stand for one `--elements` a word, and the same for `--oxidation-states`."""

    def parse_args(self, ctx: typer.Context, args: list[str]) -> list[str]:  # type: ignore[override]
        spread: list[str] = []
        flag = ""
        for word in args:
            if word.startswith("-"):
                flag = word.partition("=")[0]
            elif flag in _TAKE_WORDS and spread[-1] != flag:
                spread.append(flag)
            spread.append(word)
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
        bool, typer.Option("--charge-balanced", help="Only where known oxidation states sum to zero.")
    ] = False,
    oxidation_states: Annotated[
        list[str] | None,
        typer.Option(metavar="STATES...", help="Your own, such as Fe=2,3 O=-2. Implies --charge-balanced."),
    ] = None,
) -> None:
    """Decorate prototypes with elements, without symmetry duplicates."""
    screen.enumerate_candidates(**given(context))
