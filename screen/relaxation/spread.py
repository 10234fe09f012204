"""How far the force field's formation energies lie from DFT's. `scripts/fit_relaxed_spread.py` fits the table."""

import json
from functools import cache
from pathlib import Path

import numpy as np

from featurize.crystals.arrays import Floats
from featurize.crystals.compositions import Compositions
from featurize.crystals.elements import SYMBOLS

TABLE = Path(__file__).parents[1] / "data" / "relaxed_spread.json"


@cache
def _log_spreads() -> Floats:
    spreads = json.loads(TABLE.read_text())
    return np.log([spreads.get(symbol, max(spreads.values())) for symbol in SYMBOLS])


def force_field_std(compositions: Compositions) -> Floats:
    """The standard deviation of the error, in eV/atom: a geometric mean over the atoms of a value for each element."""
    return np.exp(compositions.mean(_log_spreads()))
