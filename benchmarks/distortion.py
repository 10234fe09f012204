"""How often the flag `distorted` is raised, and how far a rattle moves the one pass. It fills docs/screening.md.

python -m benchmarks.distortion DATA_FOLDER
"""

import sys
from pathlib import Path

import polars as pl

import screen
from benchmarks.pages import fill, markdown
from benchmarks.relaxation import rattled

N_ROWS = 5000
RATTLES = (0.0, 0.05, 0.1, 0.2, 0.3)  # Å along each axis


def main(folder: str) -> None:
    mp = pl.read_parquet(Path(folder, "mp.parquet"))
    tables = {
        "Materials Project": mp,
        "the same, on its hull": mp.filter(pl.col("e_above_hull") <= 0),
        "WBM": pl.read_parquet(Path(folder, "wbm_initial.parquet")),
    }
    rows = []
    for name, table in tables.items():
        table = table.sample(N_ROWS, seed=1)
        runs = [screen.run(rattled(table, rattle), hull="none").lazy().collect() for rattle in RATTLES]
        rows.append([name, *(f"{run['flags'].str.contains('distorted').mean():.1%}" for run in runs)])
    moves = [(run["e_form_pred"] - runs[0]["e_form_pred"]).abs().median() for run in runs]
    rows.append(["WBM's median energy moves by, eV/atom", *(f"{move:.3f}" for move in moves)])
    fill("screening.md", distortion=markdown(["flagged", *(f"{rattle:g} Å" for rattle in RATTLES)], rows))


if __name__ == "__main__":
    main(*sys.argv[1:])
