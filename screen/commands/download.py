"""`screen download`."""

from pathlib import Path
from typing import Annotated

import typer

import screen
from screen.downloads import DOWNLOADS


def download(
    name: Annotated[str, typer.Argument(help=f"One of {', '.join(DOWNLOADS)}.")],
    from_file: Annotated[
        Path | None,
        typer.Option("--from", metavar="FILE", readable=False, help="Take this copy, which you fetched by hand."),
    ] = None,
) -> None:
    """Fetch a public file, check it, and print its path."""
    print(screen.download(name, from_file=from_file))
