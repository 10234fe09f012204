"""`screen collect`."""

from pathlib import Path
from typing import Annotated

import typer

import screen
from featurize.runtime.commands import given
from screen.commands.options import Hulls, HullScale


def collect(
    context: typer.Context,
    jobs: Annotated[list[Path], typer.Argument(help="VASP folders, vasprun.xml files or files of pymatgen entries.")],
    output: Annotated[Path, typer.Option("-o", "--output", help="Parquet or CSV.")] = Path("results.parquet"),
    hull: Hulls = None,
    hull_scale: HullScale = None,
) -> None:
    """Check finished DFT jobs, and write their formation energies and structures as one table."""
    screen.collect(**given(context))
