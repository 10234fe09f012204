"""The hull inside the package, which is also the yardstick for other tables on its scale."""

import json
from functools import cache
from pathlib import Path

import numpy as np
import polars as pl

from featurize.crystals.arrays import Floats
from featurize.crystals.elements import SYMBOLS
from featurize.crystals.formulas import parse_formulas
from screen.hulls.hull import Hull

EMBEDDED = "embedded"
#: The scale of Materials Project's GGA and GGA+U energies under its corrections of 2020.
MP2020 = "mp2020"
EMBEDDED_FILE = Path(__file__).parents[1] / "data" / "hull.parquet"
DRIFT_FILE = EMBEDDED_FILE.with_name("hull_drift.json")


@cache
def embedded_hull() -> Hull:
    """Materials Project's ground states of 2019, moved to MP2020 corrections."""
    table = pl.read_parquet(EMBEDDED_FILE, glob=False)
    return Hull(EMBEDDED, MP2020, parse_formulas(table["formula"]), table["e_form"].to_numpy(), (EMBEDDED,))


def drift() -> Floats:
    """By atomic number, how far our models' release of Materials Project lies above the embedded one, in eV/atom.

    `scripts/fit_hull_drift.py` fits it.
    """
    by_symbol = json.loads(DRIFT_FILE.read_text())
    return np.array([by_symbol.get(symbol, 0.0) for symbol in SYMBOLS])
