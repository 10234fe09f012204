"""Rank a blind enumeration that has DFT for every member, OQMD's ABO3, and fill its table in docs/discovery.md.

python -m benchmarks.perovskites DATA_FOLDER
"""

import sys
from pathlib import Path

import numpy as np
import polars as pl
from pymatgen.core import Lattice, Structure

import screen
from benchmarks.pages import fill, markdown
from featurize import Crystals, read_crystals
from featurize.crystals.elements import NUMBERS
from featurize.crystals.volumes import estimated_volume
from featurize.io.structures.columnar import native_columns

TOP = 300
#: Rounded cells of SrTiO3, LaAlO3 and CaTiO3, each with Ca on the A site and Ti on the B site.
CELLS = {
    "cubic": ("Pm-3m", Lattice.cubic(3.9), [(0, 0, 0), (0.5, 0.5, 0.5), (0.5, 0.5, 0)]),
    "rhombohedral": ("R-3c", Lattice.hexagonal(5.4, 13.1), [(0, 0, 0.25), (0, 0, 0), (0.55, 0, 0.25)]),
    "orthorhombic": (
        "Pnma",
        Lattice.orthorhombic(5.45, 7.65, 5.38),
        [(0.035, 0.25, 0.993), (0, 0, 0.5), (0.484, 0.25, 0.071), (0.289, 0.037, 0.711)],
    ),
}


def candidates(truth: pl.DataFrame) -> pl.DataFrame:
    """Every formula in each of the three cells, with its row of the truth as `compound`."""
    old = np.tile([NUMBERS["Ca"], NUMBERS["Ti"]], (len(truth), 1))
    new = np.array([[NUMBERS[a], NUMBERS[b]] for a, b in truth.select("A", "B").iter_rows()])
    batches = []
    for group, lattice, sites in CELLS.values():
        species = ["Ca", "Ti", "O", "O"][: len(sites)]
        cell = read_crystals(Structure.from_spacegroup(group, lattice, species, sites).get_primitive_structure())
        batches.append(cell.take(np.zeros(len(truth), int)).substitute(old, new))
    crystals = Crystals.concat(batches)
    frame = native_columns(crystals.scaled_to(estimated_volume(crystals.compositions)))
    return frame.with_columns(compound=np.tile(np.arange(len(truth)), len(CELLS)))


def hits(predictions: pl.DataFrame, stable: np.ndarray) -> int:
    """The stable compounds among the best, each ranked by its best unflagged cell as a shortlist would."""
    ranked = predictions.filter(status="ok", flags="").sort(-pl.col("p_stable"), "e_above_hull_pred")
    return int(stable[ranked["compound"].unique(maintain_order=True)[:TOP]].sum())


def main(folder: str) -> None:
    data = Path(folder)
    truth = pl.read_csv(data / "abo3_oqmd.csv")
    stable = (truth["stability"] <= 0).fill_null(False).to_numpy()
    cells = candidates(truth)
    rows: list[list[object]] = [["at random", None, round(TOP * stable.mean())]]
    for label, relax in (("`screen run`", False), ("`screen run --relax`", True)):
        predictions = screen.run(cells, hull=data / "mp_hull_2022.csv", keep="compound", relax=relax)
        rows.append([label, predictions["relaxed"].sum() if relax else 0, hits(predictions, stable)])
    fill("discovery.md", perovskites=markdown(["ranking", "cells relaxed", f"hits in the top {TOP}"], rows))


if __name__ == "__main__":
    main(*sys.argv[1:])
