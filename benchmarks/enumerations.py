"""Hold the one pass's chances to the force field on three blind enumerations, and fill docs/discovery.md.

python -m benchmarks.enumerations DATA_FOLDER [MODEL]
"""

import sys
from pathlib import Path

import numpy as np
import polars as pl

import screen
import train
from benchmarks.pages import fill, markdown
from featurize import parse_formulas
from featurize.crystals.elements import NUMBERS
from screen.pipeline.second_stage import REAL_CHANCE
from screen.predictions.schema import RELAXATION_FAILED

N_ROWS = 100_000
LIKELY = 0.3
#: Of the rows that `--relax` passes over, one in so many is relaxed, and its hit counts for as many.
ONE_IN = 10
_CENTRES = [[0.25] * 3, [0.75] * 3, [0.0] * 3, [0.5] * 3]
_OCTAHEDRON = [*(0.25 - 0.5 * np.eye(3)), *(0.5 * np.eye(3) - 0.25)]
_ALLOYING = "Li,Mg,Al,Si,Sc-As,Y-Sb,Hf-Au"
#: Each is a face-centred cubic prototype's sites, and the elements for them.
ENUMERATIONS = {
    "quaternary Heuslers": ("Li Mg Pd Sn", [_ALLOYING]),
    "double perovskite oxides": ("Ba Ba Mg W O O O O O O", ["metals", "metals", "metals", "O"]),
    "double perovskite halides": ("Cs Cs Na Y Cl Cl Cl Cl Cl Cl", ["metals", "metals", "metals", "F,Cl,Br,I"]),
}


def unseen_candidates(sites: str, elements: list[str], model: train.Model) -> pl.DataFrame:
    """A sample of the decorations whose composition the model was not trained on."""
    species = [NUMBERS[symbol] for symbol in sites.split()]
    positions = np.array([*_CENTRES, *_OCTAHEDRON][: len(species)])
    cell = {"lattice": 4 * (1 - np.eye(3)).ravel(), "species": species, "frac_coords": positions.ravel()}
    prototype = pl.DataFrame({name: [list(values)] for name, values in cell.items()})
    rows = screen.enumerate_candidates(prototype, elements)
    rows = rows.filter(~np.isin(parse_formulas(rows["formula"]).keys(), model.fitted_compositions))
    return rows.sample(N_ROWS, seed=0)


def scores(candidates: pl.DataFrame, model: train.Model, hull: screen.Hull | None) -> list[object]:
    """Promised and confirmed hits among the likely rows; the shares that `--relax` touches and finds."""
    one_pass = screen.run(candidates, model=model, hull=hull)
    chance = one_pass["p_stable"].fill_null(0).to_numpy()
    counts_for = np.where(chance >= REAL_CHANCE, 1, ONE_IN * (np.arange(len(chance)) % ONE_IN == 0))
    relaxed = screen.relax(candidates.filter(counts_for > 0), model=model, hull=hull)
    hits = counts_for.copy()
    is_hit = pl.col("relaxed") & pl.col("stable_pred") & ~RELAXATION_FAILED
    hits[counts_for > 0] *= relaxed.select(is_hit.fill_null(False)).to_series().to_numpy()
    likely, touched = chance >= LIKELY, chance >= REAL_CHANCE
    likely &= ~one_pass.select(RELAXATION_FAILED).to_series().to_numpy()  # No summary counts on these.
    promised, confirmed = chance[likely].sum(), hits[likely].sum()
    shares = [f"{share:.1%}" for share in (touched.mean(), hits[touched].sum() / hits.sum())]
    return [int(hits.sum()), round(promised), int(confirmed), f"{promised / confirmed:.2f}", *shares]


def main(folder: str, name: str = "site-irnet-mp") -> None:
    model, hull = train.load_model(name), screen.load_hull(Path(folder, "mp_hull_2022.csv"))
    rows = [[label, *scores(unseen_candidates(*recipe, model), model, hull)] for label, recipe in ENUMERATIONS.items()]
    header = ["enumeration", "hits", f"promised at `p_stable` ≥ {LIKELY}", "confirmed", "ratio"]
    fill("discovery.md", enumerations=markdown([*header, "`--relax` touches", "and finds"], rows))


if __name__ == "__main__":
    main(*sys.argv[1:])
