"""`screen download`."""

from typing import Annotated

import typer

import screen


def download(name: Annotated[str, typer.Argument(help="mp-hull, mp-structures, wbm-structures or wbm-truth.")]) -> None:
    """Fetch a public data set, check it, and print its path."""
    print(screen.download(name))
