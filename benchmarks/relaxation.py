"""Relaxation beside ASE with Nequix's own calculator."""

import subprocess
import sys
from collections.abc import Iterator
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import polars as pl

import screen
from benchmarks.timing import Rate, command, once
from featurize import InputError, read_crystals
from featurize.crystals.arrays import row_of_each
from featurize.io.structures.columnar import native_columns

RATTLE = 0.1  # Å, on each axis
LARGE_SITES = 40
#: Rows for us, and for each of ASE's optimizers, which spend longer compiling than relaxing.
SIZES = {"small cells": (8000, 8), "rattled": (600, 2), "large cells": (100, 2)}


def rattled(table: pl.DataFrame, rattle: float = RATTLE) -> pl.DataFrame:
    """The same cells with no symmetry."""
    crystals = read_crystals(table)
    moves = np.random.default_rng(0).normal(0, rattle, crystals.frac_coords.shape)
    inverse = np.linalg.inv(crystals.lattice)[row_of_each(crystals.offsets)]
    return native_columns(replace(crystals, frac_coords=crystals.frac_coords + np.einsum("si,sij->sj", moves, inverse)))


def ase_rate(cells: pl.DataFrame, optimizer: str, scratch: Path) -> float:
    """Cells a second on one core, with compiling left out."""
    cells.write_parquet(path := scratch / "peer.parquet")
    words = [sys.executable, "-W", "ignore", "-m", "benchmarks.ase_peer", path, optimizer]
    seconds, _ = subprocess.check_output(words, cwd=Path(__file__).parents[1], text=True).split()
    return len(cells) / float(seconds)


def typical(table: pl.DataFrame, count: int) -> pl.DataFrame:
    """A few cells at evenly spaced quantiles of size, which a random few would miss."""
    ordered = table.sort(pl.col("species").list.len(), maintain_order=True)
    return ordered[((np.arange(count) + 0.5) * len(table) / count).astype(int)]


def relaxation_rates(small: pl.DataFrame, large: pl.DataFrame | None, scratch: Path) -> Iterator[Rate]:
    """`screen relax` as a whole command and from Python. Without the `nequix` package there is no peer."""
    try:
        screen.relax(small[:2])
    except InputError as error:
        print(f"No relaxation section: {error}", file=sys.stderr)
        return
    tables = {"small cells": small, "rattled": small}
    if large is not None:
        tables["large cells"] = large.filter(pl.col("species").list.len() >= LARGE_SITES)
    path, output = scratch / "in.parquet", scratch / "out.parquet"
    for label, table in tables.items():
        n_rows, n_peer_rows = SIZES[label]
        rows = table.sample(min(n_rows, len(table)), seed=0, shuffle=True)
        rows = rattled(rows) if label == "rattled" else rows
        rows.write_parquet(path)
        seconds, peak = command("screen", "relax", path, "-o", output, cores=1)
        ours = Rate("relaxation", f"{label}, one core", len(rows), seconds, peak_mb=peak)
        for optimizer in ("FIRE", "LBFGS") if find_spec("nequix") else ():
            yield replace(
                ours, peer=f"ASE {optimizer}", peer_rate=ase_rate(typical(rows, n_peer_rows), optimizer, scratch)
            )
        seconds, peak = command("screen", "relax", path, "-o", output)
        yield Rate("relaxation", f"{label}, all cores", len(rows), seconds, "one core", ours.rate, peak)
        if label == "small cells":
            yield Rate("relaxation", f"{label}, `screen.relax()`", len(rows), once(lambda r=rows: screen.relax(r)))
            rows[:1].write_parquet(path)
            seconds, peak = command("screen", "relax", path, "-o", output)
            yield Rate("relaxation", "one cell", 1, seconds, peak_mb=peak)
            yield Rate("relaxation", "one cell, `screen.relax()`", 1, once(lambda r=rows: screen.relax(r[:1])))
