"""`screen search`, which takes the options of `screen run` that do not concern an input."""

import inspect
from pathlib import Path
from typing import Annotated, Any

import typer

import screen
from featurize.runtime.commands import given
from screen.commands.enumerate import SYSTEM
from screen.commands.options import ExcludeElements
from screen.commands.run import default_output, run

_NOT_TAKEN = ("candidates", "relax", "keep", "id_column", "structure_column")


def search(
    context: typer.Context,
    system: Annotated[list[str], SYSTEM],
    output: Annotated[
        Path | None, typer.Option("-o", "--output", help="Parquet or CSV.", show_default="search.parquet")
    ] = None,
    effort: Annotated[float, typer.Option(metavar="X", help="Spend X times the usual work on each system.")] = 1.0,
    exclude_elements: ExcludeElements = None,
    **options: Any,
) -> None:
    """Find the phases of a chemical system from its elements. Run the same command again to resume."""
    screen.search(output=output or default_output(options["shard"], "search"), **given(context, "output"))


_OWN = dict(list(inspect.signature(search).parameters.items())[:-1])
_OF_RUN = [one for name, one in inspect.signature(run).parameters.items() if name not in (*_OWN, *_NOT_TAKEN)]
_ALL = [*_OWN.values(), *_OF_RUN]
search.__signature__ = inspect.Signature(_ALL)  # type: ignore[attr-defined]
search.__annotations__ = {parameter.name: parameter.annotation for parameter in _ALL}
