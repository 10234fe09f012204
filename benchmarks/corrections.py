"""The cost of MP2020 corrections on one core, and how many stable compounds are marked for excess anion.

python benchmarks/corrections.py mp.parquet
"""

import sys
import time

import polars as pl

from featurize import read_crystals
from screen.energies.corrections import mp2020_corrections


def main() -> None:
    table = pl.read_parquet(sys.argv[1])
    crystals = read_crystals(table)
    mp2020_corrections(next(crystals.pieces(50_000)))  # compiles
    start = time.process_time()
    corrections = mp2020_corrections(crystals)
    print(f"{(time.process_time() - start) / len(crystals) * 1e6:.1f} µs a cell, over {len(crystals):,} cells")
    stable = (table["e_above_hull"] == 0).fill_null(False).to_numpy()
    print(f"excess anion: {corrections.excess_anion[stable].sum():,} of {stable.sum():,} stable compounds")


if __name__ == "__main__":
    main()
