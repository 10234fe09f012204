"""Fit `screen/data/relaxed_spread.json`, the force field's error against DFT, to Materials Project.

python -m scripts.fit_relaxed_spread mp.parquet
"""

import json
import sys

import numpy as np
import polars as pl
from scipy.optimize import minimize

import screen
from featurize import parse_formulas
from featurize.crystals.elements import N_ELEMENTS, SYMBOLS
from screen.relaxation.spread import TABLE

N_ROWS = 10_000
N_HELD_OUT = 2_000
MAX_SITES = 30
MAX_ABOVE_HULL = 0.3  # eV/atom; no decision is made further up
PRIOR = 1.0  # the standard deviation of an element's logarithm about the mean


def main(path: str) -> None:
    small = pl.col("species").list.len() <= MAX_SITES
    known = (
        pl.read_parquet(path)
        .filter(small, pl.col("e_above_hull") < MAX_ABOVE_HULL)
        .sample(N_ROWS, seed=0, shuffle=True)
    )
    rows = screen.relax(known, hull="none", keep="e_form").filter("relaxed", flags="")
    error = (rows["e_form_pred"] - rows["e_form"]).abs().to_numpy()
    compositions = parse_formulas(rows["formula"])
    shares = np.column_stack([compositions.mean(np.eye(N_ELEMENTS)[z]) for z in range(N_ELEMENTS)])
    fitted = np.arange(len(rows)) >= N_HELD_OUT

    def laplace_loss(logs: np.ndarray) -> tuple[float, np.ndarray]:
        predicted = shares[fitted] @ logs
        ratio = error[fitted] * np.exp(-predicted)
        apart = (logs - logs.mean()) / PRIOR
        return (predicted + ratio).sum() + apart @ apart / 2, (1 - ratio) @ shares[fitted] + apart / PRIOR

    logs = minimize(laplace_loss, np.full(N_ELEMENTS, -4.0), jac=True, method="L-BFGS-B").x
    # The tails are heavier than Laplace's, so the scale is that of the errors' own standard deviation.
    logs += np.log(np.mean((error / np.exp(shares @ logs))[fitted] ** 2)) / 2
    std = np.exp(shares @ logs)
    print(f"Held out: MAE {error[~fitted].mean():.4f}, {np.mean((error < 2 * std)[~fitted]):.1%} within twice the std")
    table = {SYMBOLS[z]: round(float(np.exp(logs[z])), 4) for z in np.flatnonzero(shares.any(axis=0))}
    TABLE.write_text(json.dumps(table, indent=0) + "\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
