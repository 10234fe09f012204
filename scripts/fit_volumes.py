"""Fit featurize/data/volumes.txt to Materials Project crystals near the hull.

python scripts/fit_volumes.py mp.parquet
"""

import sys

import numpy as np
import polars as pl

from featurize import read_crystals
from featurize.crystals.elements import N_ELEMENTS
from featurize.crystals.volumes import COEFFICIENTS, estimated_volume, volume_terms


def main(path: str) -> None:
    crystals = read_crystals(pl.read_parquet(path).filter(pl.col("e_above_hull") < 0.05))
    content = crystals.compositions
    elemental, factors = volume_terms(content)
    design = np.zeros((len(content), 3, N_ELEMENTS))
    design[content.rows, :, content.elements] = (factors[:, content.rows] * content.fractions).T
    design, target = design.reshape(len(content), -1), np.log(crystals.volume_per_atom / elemental)
    weight = np.ones(len(target))
    for _ in range(8):  # Reweighting toward the median keeps porous frameworks from pulling the fit.
        weighted = design.T * weight
        fitted = np.linalg.solve(weighted @ design + 2 * np.eye(len(weighted)), weighted @ target)
        weight = 1 / np.maximum(np.abs(design @ fitted - target), 0.02)
    np.savetxt(COEFFICIENTS, fitted.reshape(3, -1).T, "%.4f", header="a, b, c by atomic number")
    error = np.abs(estimated_volume(content) / crystals.volume_per_atom - 1)
    print(f"median error {np.median(error):.1%}, mean {error.mean():.1%}, on {len(error):,} crystals")


if __name__ == "__main__":
    main(*sys.argv[1:])
