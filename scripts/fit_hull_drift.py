"""Write screen/data/hull_drift.json: each element's offset of the 2022 hull from the embedded one.

    python -m scripts.fit_hull_drift DATA_FOLDER

Our models count from the references of the 2022 hull. With these offsets, the embedded table can
tell whether another table does too.
"""

import json
import sys
from pathlib import Path

import numpy as np
import polars as pl

from featurize import parse_formulas
from featurize.crystals.elements import SYMBOLS
from screen import Hull
from screen.hulls.agreement import shared_formulas
from screen.hulls.embedded import DRIFT_FILE, MP2020
from screen.hulls.offsets import fit_every_element


def main(folder: str) -> None:
    table = pl.read_csv(Path(folder, "mp_hull_2022.csv"))
    hull = Hull("2022", MP2020, parse_formulas(table["formula"]), table["e_form"].to_numpy())
    compositions, differences = shared_formulas(hull)
    fit = fit_every_element(compositions, differences)
    assert fit is not None
    by_symbol = {SYMBOLS[z]: round(fit.offsets[z], 4) for z in np.flatnonzero(fit.offsets)}
    DRIFT_FILE.write_text(json.dumps(by_symbol, indent=0) + "\n")
    print(f"{len(by_symbol)} elements, from {len(differences):,} formulas")


if __name__ == "__main__":
    main(*sys.argv[1:])
