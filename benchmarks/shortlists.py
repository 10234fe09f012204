"""Time shortlists of a million rows, and compare our matching with pymatgen's.

python -m benchmarks.shortlists ../shared/data/mp.parquet
"""

import sys
import time
from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import TypeVar

import numpy as np
import polars as pl
from pymatgen.analysis.structure_matcher import StructureMatcher
from pymatgen.core import Lattice, Structure

import screen
from featurize import read_crystals, reduced_formulas
from featurize.io.structures.columnar import native_columns
from screen.shortlists.matching import leaders_by_matching

PAIRS = 1_500
MOST_SITES = 40
Result = TypeVar("Result")


def clocked(name: str, work: Callable[[], Result]) -> Result:
    """Print the CPU seconds of one call."""
    start = time.process_time()
    result = work()
    print(f"{time.process_time() - start:8.3f} s  {name}", flush=True)
    return result


def agreement(path: str) -> None:
    """On random pairs of crystals with one formula."""
    crystals = read_crystals(path)
    table = pl.DataFrame({"formula": reduced_formulas(crystals.compositions)}).with_row_index("row")
    table = table.filter(crystals.n_sites <= MOST_SITES).sample(fraction=1, shuffle=True, seed=0)
    rows = table.group_by("formula", maintain_order=True).agg(pl.col("row").head(2))["row"]
    pairs = crystals.take(np.ravel(rows.filter(rows.list.len() == 2)[:PAIRS].to_list()))
    pair = np.arange(len(pairs)) // 2
    match = partial(leaders_by_matching, pairs, pair, np.zeros((len(pairs), 1)), np.inf, 2)
    match()
    ours = clocked(f"match {len(pairs) // 2:,} pairs", match)[1::2] % 2 == 0
    structures = [pairs.to_pymatgen(row) for row in range(len(pairs))]
    theirs = clocked("StructureMatcher", lambda: list(map(StructureMatcher().fit, structures[::2], structures[1::2])))
    print("(we match, it matches):", dict(Counter(zip(ours.tolist(), map(bool, theirs), strict=True))))


def orderings(count: int) -> pl.DataFrame:
    """Random ones of (Mg,Ni)O on 64 sites, which all have one formula and nearly one fingerprint."""
    unit = Structure.from_spacegroup("Fm-3m", Lattice.cubic(4.2), ["Mg", "O"], [[0, 0, 0], [0.5, 0.5, 0.5]])
    cell = read_crystals([unit * 2])
    alloys = cell.take(np.zeros(count, int))
    cations = np.random.default_rng(0).permuted(np.tile(np.flatnonzero(cell.species == 12), (count, 1)), axis=1)
    alloys.species[alloys.offsets[:-1, None] + cations[:, :16]] = 28
    return native_columns(alloys)


def shortlists(name: str, candidates: pl.DataFrame) -> None:
    """Short and complete lists, with the structures and without."""
    predictions = screen.run(candidates)
    screen.select(predictions[:100], structures=candidates, include_flagged=True)
    for top in (1_000, None):
        for structures in (None, candidates):
            work = partial(screen.select, predictions, top=top, structures=structures, include_flagged=True)
            clocked(f"{len(candidates):,} {name}, top={top}, structures {structures is not None}", work)


if __name__ == "__main__":
    agreement(sys.argv[1])
    shortlists("orderings", orderings(10_000))
    quaternary = Structure.from_spacegroup(
        "F-43m", Lattice.cubic(6), ["Li", "Mg", "Pd", "Sn"], np.outer(range(4), [0.25] * 3)
    )
    heuslers = screen.enumerate_candidates(
        [quaternary.get_primitive_structure()], ["Li,Be,Na-Si,K-Ge,Rb-Sb,Cs-Ce,Lu-Bi"]
    )
    shortlists("Heuslers", heuslers)
