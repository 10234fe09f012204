"""The element table, indexed by atomic number. Row 0 stands for "no such element"."""

import json
from pathlib import Path

import numpy as np

_TABLE = json.loads((Path(__file__).parents[1] / "data" / "elements.json").read_text())
_ROWS = [_TABLE["elements"][0], *_TABLE["elements"]]

SYMBOLS: list[str] = ["X", *(row["symbol"] for row in _ROWS[1:])]
N_ELEMENTS = len(SYMBOLS)
#: Isotopes of hydrogen have its chemistry.
NUMBERS: dict[str, int] = {s: z for z, s in enumerate(SYMBOLS) if z} | {"D": 1, "T": 1}

MAGPIE_NAMES: list[str] = _TABLE["magpie_names"]
#: Gaps hold the column's mean, as in matminer.
MAGPIE = np.array([row["magpie"] for row in _ROWS])
COVALENT_RADIUS = MAGPIE[:, MAGPIE_NAMES.index("CovalentRadius")] / 100  #: Å
#: pymatgen's values, which differ from Magpie's.
ELECTRONEGATIVITY = np.array([row["electronegativity"] for row in _ROWS])
HAS_ELECTRONEGATIVITY = np.array([row["has_electronegativity"] for row in _ROWS])
#: Where an element stands in a formula.
FORMULA_RANK = np.array([row["formula_rank"] for row in _ROWS])

N_OXIDATION_STATES = np.array([len(row["oxidation_states"]) for row in _ROWS])
#: The common ones, padded with zeros.
OXIDATION_STATES = np.array([(row["oxidation_states"] + [0] * 16)[: N_OXIDATION_STATES.max()] for row in _ROWS], float)
#: Coordinates in which elements that readily replace each other are about one apart.
CHEMISTRY = np.column_stack(
    [
        MAGPIE[:, MAGPIE_NAMES.index(name)] / step
        for name, step in (("MendeleevNumber", 25), ("CovalentRadius", 30), ("Electronegativity", 0.6))
    ]
)
#: From 1 for an element and itself, down to 0.
SIMILARITY = np.exp(-np.square(CHEMISTRY[:, None] - CHEMISTRY).sum(axis=2) / 2)
