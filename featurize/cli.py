"""The `featurize` command."""

from pathlib import Path
from typing import Annotated

import typer

from featurize.runtime.commands import IdColumn, Keep, StructureColumn, Workers, given, new_app, run_app

app = new_app()


@app.command(no_args_is_help=True)
def featurize_command(
    context: typer.Context,
    structures: Annotated[list[Path], typer.Argument(help="Files, folders, archives or globs.")],
    output: Annotated[Path, typer.Option("-o", "--output", help="Parquet or CSV.")] = Path("features.parquet"),
    keep: Keep = None,
    workers: Workers = None,
    id_column: IdColumn = None,
    structure_column: StructureColumn = None,
) -> None:
    """Compute Ward's 271 Voronoi and composition features, under matminer's labels."""
    from featurize.feature_table import featurize

    featurize(**given(context))


def main() -> None:
    """The entry point."""
    run_app(app)
