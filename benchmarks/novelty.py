"""Time `select --known` on 10,000 structures against Materials Project, and compare a sample with pymatgen.

python -m benchmarks.novelty ../shared/data/mp.parquet
"""

import logging
import sys
import time
from collections import Counter
from dataclasses import replace
from functools import partial

import numpy as np
from pymatgen.analysis.structure_matcher import StructureMatcher

import screen
from benchmarks.shortlists import clocked
from featurize import Crystals, read_crystals
from featurize.crystals.arrays import row_of_each
from featurize.io.structures.columnar import native_columns

N_GENERATED = 10_000
MOST_SITES = 20  # as in MP-20, which generative models train on
RATTLE = 0.03  # Å
SAMPLE = 300


def generated(known: Crystals) -> Crystals:
    """Rattled known crystals, every other one with its elements shuffled. Each has a known formula to search."""
    rng = np.random.default_rng(0)
    crystals = known.take(rng.choice(np.flatnonzero(known.n_sites <= MOST_SITES), N_GENERATED, replace=False))
    rows = row_of_each(crystals.offsets)
    order = np.argsort(rows + rng.random(len(rows)) * (rows % 2), kind="stable")
    moves = np.einsum("si,sij->sj", rng.normal(0, RATTLE, (len(rows), 3)), np.linalg.inv(crystals.lattice)[rows])
    return replace(crystals, species=crystals.species[order], frac_coords=crystals.frac_coords + moves)


def main(path: str) -> None:
    known = read_crystals(path)
    crystals = generated(known)
    table = native_columns(crystals)
    scored = screen.run(table)
    select = partial(screen.select, structures=table, include_flagged=True, keep_duplicates=True)
    select(scored[:100], known=table[:100])  # This compiles the kernels.
    logging.basicConfig(format="%(message)s")
    logging.getLogger("screen").setLevel(logging.INFO)
    start = time.monotonic()
    rows = clocked(f"{len(scored):,} against {len(known):,}", lambda: select(scored, known=path))
    print(f"{time.monotonic() - start:8.3f} s  of wall time")

    keys = known.compositions.keys()
    own_keys = crystals.compositions.keys()
    verdicts = Counter[tuple[bool, bool]]()
    for row, ours in rows.sort("row").select("row", "known_structure")[:SAMPLE].iter_rows():
        fits = partial(StructureMatcher().fit, crystals.to_pymatgen(row))
        verdicts[ours, any(fits(known.to_pymatgen(other)) for other in np.flatnonzero(keys == own_keys[row]))] += 1
    print("(known to us, known to StructureMatcher):", dict(verdicts))


if __name__ == "__main__":
    main(*sys.argv[1:])
