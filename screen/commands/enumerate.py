"""`screen enumerate`."""

from pathlib import Path
from typing import Annotated

import typer
from typer.core import TyperCommand

import screen
from featurize.runtime.commands import given
from screen.commands.options import ExcludeElements

SYSTEM = typer.Option(metavar="A-B-C...", help="A chemical system, such as Li-Y-Cl or Li-lanthanides-halogens.")
_TAKE_WORDS = ("--elements", "--oxidation-states", "--system")
_MAY_STAND_ALONE = "--list-prototypes"


class ElementsTakeWords(TyperCommand):
    """Lets `--elements Sr,Ba Ti O` stand for one `--elements` a word, and the same for the options like it."""

    def parse_args(self, ctx: typer.Context, args: list[str]) -> list[str]:  # type: ignore[override]
        spread: list[str] = []
        flag = ""
        for word, following in zip(args, [*args[1:], "-"], strict=False):
            if word.startswith("-"):
                flag = word.partition("=")[0]
            elif flag in _TAKE_WORDS and spread[-1] != flag:
                spread.append(flag)
            spread.append(word)
            if word == _MAY_STAND_ALONE and following.startswith("-"):
                spread.append("")
        return super().parse_args(ctx, spread)


def enumerate_command(
    context: typer.Context,
    prototype: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME|FILE", help="Such as perovskite, ThCr2Si2, B1, or your structures."),
    ] = None,
    elements: Annotated[
        list[str] | None,
        typer.Option(metavar="CHOICES...", help="For each site in turn (Ca,Sr,Ba Ti,Zr O), or by name (A=Ca,Sr)."),
    ] = None,
    system: Annotated[list[str] | None, SYSTEM] = None,
    max_per_system: Annotated[
        int | None, typer.Option(metavar="N", help="The likeliest N for each set of elements.", show_default="3000")
    ] = None,
    exclude_elements: ExcludeElements = None,
    list_prototypes: Annotated[
        str | None, typer.Option(metavar="[TEXT]", help="List the named prototypes, or all that match TEXT.")
    ] = None,
    output: Annotated[Path, typer.Option("-o", "--output", help="Parquet or CSV.")] = Path("candidates.parquet"),
    charge_balanced: Annotated[
        bool, typer.Option("--charge-balanced", help="Only where known oxidation states sum to zero.")
    ] = False,
    oxidation_states: Annotated[
        list[str] | None,
        typer.Option(metavar="STATES...", help="Your own, such as Fe=2,3 O=-2. Implies --charge-balanced."),
    ] = None,
) -> None:
    """Decorate prototypes with elements, or the whole library for a chemical system, without symmetry duplicates."""
    if list_prototypes is None:
        screen.enumerate_candidates(**given(context))
        return
    from featurize.io.terminal import table_lines

    found = screen.list_prototypes(list_prototypes)
    print("\n".join(table_lines(found)) if len(found) else f"No prototype matches {list_prototypes!r}.")
