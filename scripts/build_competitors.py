"""Build screen/data/competitors.parquet: phases that a force field puts clearly below the embedded hull.

    python -m scripts.build_competitors FOLDER [N_TERNARIES]

It searches every binary system, and the ternaries with an anion that are likeliest to hide a deep phase. The searches
are kept in FOLDER, so a killed run resumes. They start from the table that is there, and so only improve on it.
"""

import logging
import sys
from dataclasses import replace
from itertools import combinations, permutations
from pathlib import Path

import numpy as np
import polars as pl

import screen
from featurize import parse_formulas
from featurize.crystals.arrays import Floats
from featurize.crystals.elements import N_ELEMENTS, NUMBERS, SIMILARITY, SYMBOLS
from screen.candidates.systems import subsystems
from screen.competitors.completed import CompletedHull
from screen.competitors.phases import (
    IS_SOUND,
    PHASE_SCHEMA,
    SHIPPED_FILE,
    lowest_of_each_formula,
    with_relaxed_fingerprints,
)
from screen.predictions.schema import STRUCTURE_SCHEMA

#: eV/atom below the embedded hull: twice the force field's mean error.
CLEARLY = 0.05
ELEMENTS = [SYMBOLS[z] for z in (*range(1, 84), *range(89, 95))]  # the force field's
NOBLE = {"He", "Ne", "Ar", "Kr", "Xe"}
ANIONS = {"O", "S", "Se", "Te", "F", "Cl", "Br", "I", "N", "H"}
#: Of similar systems, so many are taken to have no ternary phase.
_DOUBT = 0.3
#: These are screened often, and the hull has too few of their compounds for similar systems to tell.
FIRST = "alkali-Sc,Y,lanthanides,actinides-halogens"
TERNARY_EFFORT = 0.2
#: Each search takes so many ternaries, so that a longer list goes on from a shorter one.
TERNARIES_A_FILE = 500
COLUMNS = ["material_id", "formula", "system", "prototype", "n_sites", "e_form_pred", "e_form_std", "volume_pred"]


def ternaries(binaries: pl.DataFrame) -> list[str]:
    """Those with an anion: `FIRST`, then by how much deeper similar systems reach under their binaries."""
    dft = screen.load_hull()
    n_elements = dft.phases.n_elements
    rows = np.flatnonzero(n_elements == 2)
    edges = replace(dft, phases=dft.phases.take(rows), e_form=dft.e_form[rows])
    edges = edges.with_phases(parse_formulas(binaries["formula"]), binaries["e_form_pred"].to_numpy())
    known = dft.phases.take(np.flatnonzero(n_elements == 3))
    depths = np.nan_to_num(edges.energy(known) - dft.e_form[n_elements == 3]).clip(0)
    depth = np.zeros((N_ELEMENTS,) * 3)
    is_tried = np.zeros_like(depth)
    for order in permutations(known.elements.reshape(-1, 3).T):
        np.maximum.at(depth, order, depths)
        is_tried[order] = 1

    def over_similar(values: Floats) -> Floats:
        """Summed over the systems that differ in one element."""
        first = np.tensordot((SIMILARITY * (1 - np.eye(N_ELEMENTS))) ** 2, values, 1)
        return first + first.transpose(1, 0, 2) + first.transpose(2, 1, 0)

    promise = over_similar(depth) / (over_similar(is_tried) + _DOUBT) - depth
    first = {frozenset(SYMBOLS[z] for z in one) for one in subsystems(FIRST)}
    systems = [one for one in combinations(ELEMENTS, 3) if not ANIONS.isdisjoint(one) and NOBLE.isdisjoint(one)]
    systems.sort(key=lambda one: (frozenset(one) not in first, -promise[tuple(NUMBERS[symbol] for symbol in one)]))
    return list(map("-".join, systems))


def searched(path: Path, systems: list[str], effort: float) -> pl.DataFrame:
    """The sound rows that lie clearly below the hull, of formulas that it lacks."""
    if not path.exists():
        screen.search(systems, path, effort=effort)
    rows = pl.scan_parquet(path).filter(IS_SOUND, ~pl.col("in_reference"), pl.col("e_above_hull_pred") < -CLEARLY)
    return rows.select(*COLUMNS, "space_group", "relaxed", "fingerprint", *STRUCTURE_SCHEMA).collect()


def pruned(rows: pl.DataFrame) -> pl.DataFrame:
    """The phases on the completed hull, and those that would be on it for want of one of them."""
    hull = CompletedHull(screen.load_hull(), rows.select(*PHASE_SCHEMA))
    phases = hull.phases
    content = parse_formulas(phases["formula"])
    stable = np.flatnonzero(phases["e_form_pred"].to_numpy() <= hull.whole.energy(content) + 1e-9)
    next_best = hull.whole.mixture(content.take(stable), phases["phase"][stable].to_numpy().astype(int))
    return rows.filter(pl.col("formula").is_in([*phases["formula"][stable], *next_best["name"]]))


def main(folder: str, n_ternaries: str = "3000") -> None:
    logging.basicConfig(format="%(message)s")
    logging.getLogger("screen").setLevel(logging.INFO)
    found = [searched(Path(folder, "binaries.parquet"), list(map("-".join, combinations(ELEMENTS, 2))), 1.0)]
    systems = ternaries(found[0])
    for start in range(0, int(n_ternaries), TERNARIES_A_FILE):
        path = Path(folder, f"ternaries-{start:05d}.parquet")
        found.append(searched(path, systems[start : start + TERNARIES_A_FILE], TERNARY_EFFORT))
    rows = pruned(with_relaxed_fingerprints(lowest_of_each_formula(pl.concat(found))))
    rows = rows.with_columns(
        pl.col("lattice", "frac_coords").cast(pl.List(pl.Float32)),
        pl.col("e_form_pred", "e_form_std", "volume_pred").round(5),
        material_id="predicted-" + pl.col("formula").str.replace_all(r"\W", "_"),
        computed_by=pl.lit("the force field Nequix-OAM, not DFT"),
    )
    rows.sort("system", "formula").write_parquet(SHIPPED_FILE, compression_level=19)
    print(f"{len(rows):,} phases of {rows['system'].n_unique():,} systems, {SHIPPED_FILE.stat().st_size / 1e6:.1f} MB")


if __name__ == "__main__":
    main(*sys.argv[1:])
