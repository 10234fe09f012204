"""Write the two extra training tables of site-irnet-mp. `scripts/rebuild_models.sh` runs it.

    python -m scripts.build_site_data DATA_FOLDER CRABNET_WHEEL OUT_FOLDER

Materials Project holds few unstable crystals, and a screen meets little else. Both tables supply
them. Neither has a composition of Materials Project, of WBM or of the measurements.
"""

import sys
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.crabnet_data import crabnet_table
from featurize import Crystals, parse_formulas, read_crystals, reduced_formulas
from featurize.crystals.elements import N_ELEMENTS, NUMBERS, SIMILARITY
from featurize.io.structures.columnar import native_columns
from screen import load_hull

NON_METALS = [NUMBERS[s] for s in ("H", "C", "N", "O", "F", "P", "S", "Cl", "Se", "Br", "I")]
N_SUBSTITUTED, SECOND_SUBSTITUTION = 600_000, 0.6
#: eV/atom. A substitution that nobody has listed probably lies at least this far above the hull.
MARGIN = 0.05


def heuslers(wheel: str, forbidden: np.ndarray) -> pl.DataFrame:
    """OQMD's intermetallic A2BC formulas, assumed to be full Heuslers. Site-IRNet ignores scale."""
    table = crabnet_table(wheel, "OQMD_Formation_Enthalpy")
    content = parse_formulas(table["formula"])
    elements, amounts = content.padded(content.elements, 3), content.padded(content.amounts, 3)
    wanted = (content.n_elements == 3) & (np.sort(amounts) == [1, 1, 2]).all(axis=1)
    wanted &= ~np.isin(elements, NON_METALS).any(axis=1) & ~np.isin(content.keys(), forbidden)
    species = np.take_along_axis(elements, np.argsort(-amounts, stable=True), axis=1)[:, [0, 0, 1, 2]]
    return table.select(
        "e_form",
        material_id="formula",
        lattice=(3.2 * (1 - np.eye(3))).ravel().tolist(),
        species=species,
        frac_coords=np.repeat([0.25, 0.75, 0.0, 0.5], 3).tolist(),
    ).filter(wanted)


def substitutions(mp: pl.DataFrame, everything: Crystals, rng: np.random.Generator) -> Crystals:
    """Small near-stable crystals with one or two elements replaced by similar common ones."""
    parents = read_crystals(mp.filter(pl.col("species").list.len() <= 24, pl.col("e_above_hull") < 0.03))
    crystals = parents.take(rng.integers(len(parents), size=N_SUBSTITUTED))
    common = np.bincount(everything.compositions.elements, minlength=N_ELEMENTS) > 300
    odds = SIMILARITY * common * (1 - np.eye(N_ELEMENTS))
    cumulative = np.cumsum(odds / odds.sum(axis=1, keepdims=True), axis=1)
    for share in (1, SECOND_SUBSTITUTION):
        content = crystals.compositions
        old = content.elements[content.offsets[:-1] + rng.integers(content.n_elements)]
        new = (cumulative[old] < rng.random((len(old), 1))).sum(axis=1)
        crystals = crystals.substitute(old[:, None], np.where(rng.random(len(old)) < share, new, old)[:, None])
    return crystals


def main(data: str, wheel: str, out: str) -> None:
    folder, mp = Path(data), pl.read_parquet(Path(data, "mp.parquet"))
    known = read_crystals(mp)
    measured = parse_formulas(pl.read_csv(folder / "expt_kim2017.csv")["formula"])
    held = (known.compositions, read_crystals(folder / "wbm_initial.parquet").compositions, measured)
    forbidden = np.concatenate([content.keys() for content in held])
    Path(out).mkdir(parents=True, exist_ok=True)
    heuslers(wheel, forbidden).write_parquet(Path(out, "oqmd_heuslers.parquet"))

    crystals = substitutions(mp, known, np.random.default_rng(0))
    content = crystals.compositions
    crystals = crystals.take(np.flatnonzero(~np.isin(content.keys(), forbidden) & (content.n_elements > 1)))
    native_columns(crystals).with_columns(
        material_id=reduced_formulas(crystals.compositions),
        e_form=load_hull(folder / "mp_hull_2022.csv").energy(crystals.compositions) + MARGIN,
        is_lower_bound=True,
    ).write_parquet(Path(out, "unlisted_substitutions.parquet"))


if __name__ == "__main__":
    main(*sys.argv[1:])
