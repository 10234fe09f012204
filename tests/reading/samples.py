"""Small structure files written by hand, and what the readers make of them."""

from typing import NamedTuple

import numpy as np

from featurize import reduced_formulas
from featurize.crystals.status import STATUS_NAMES
from featurize.io.layouts import Layout
from featurize.io.source import Source

SITE_TAGS = "label type_symbol fract_x fract_y fract_z"


class Row(NamedTuple):
    id: str
    formula: str | None
    n_sites: int
    volume: float  # of the cell
    status: str
    detail: str | None

    @property
    def crystal(self):
        assert self.status == "ok", self.detail
        return self.formula, self.n_sites, round(self.volume, 1)


def rows_of(data, **layout):
    rows = []
    for chunk in Source(data, Layout(**layout)).chunks():
        columns = (
            chunk.columns["material_id"],
            reduced_formulas(chunk.compositions),
            chunk.crystals.n_sites.tolist(),
            np.abs(np.linalg.det(np.nan_to_num(chunk.crystals.lattice))).tolist(),
            [STATUS_NAMES[code] for code in chunk.status],
            chunk.details(chunk.status),
        )
        rows += map(Row._make, zip(*columns, strict=True))
    return rows


def row_of(folder, name, text):
    (folder / name).write_text(text)
    (row,) = rows_of(folder / name)
    return row


def cif(cell, items, sites, tags=SITE_TAGS, name="sample"):
    names = ["length_a", "length_b", "length_c", "angle_alpha", "angle_beta", "angle_gamma"]
    numbers = cell.split() + ["90"] * (6 - len(cell.split()))
    lines = [f"data_{name}", *(f"_cell_{tag} {number}" for tag, number in zip(names, numbers, strict=True)), items]
    return "\n".join([*lines, "loop_", *(f"_atom_site_{tag}" for tag in tags.split()), *sites.split("|"), ""])


def poscar(title="cell", edge=3, names="Ni Al", counts="1 1", sites="0 0 0|0.5 0.5 0.5"):
    lines = [title, "1.0", f"{edge} 0 0", f"0 {edge} 0", f"0 0 {edge}", *filter(None, [names]), counts, "Direct"]
    return "\n".join([*lines, *sites.split("|"), ""])


def xyz(comment="", sites="Ni 0 0 0|Al 1.5 1.5 1.5", cell='Lattice="3 0 0 0 3 0 0 0 3"'):
    return "\n".join([str(sites.count("|") + 1), f"{cell} {comment}", *sites.split("|"), ""])


def assert_same_sites(crystals, structure, tolerance=1e-3):
    """The same metric, and the same sites in any order."""
    assert crystals.status.tolist() == [0] and len(crystals.species) == len(structure)
    lattice = crystals.lattice[0]
    np.testing.assert_allclose(lattice @ lattice.T, structure.lattice.metric_tensor, rtol=1e-5, atol=1e-2)
    apart = crystals.frac_coords[:, None] - structure.frac_coords
    same = (np.abs(apart - np.rint(apart)) < tolerance).all(axis=2)
    same &= crystals.species[:, None] == np.array(structure.atomic_numbers)
    assert same.any(axis=0).all() and same.any(axis=1).all()
