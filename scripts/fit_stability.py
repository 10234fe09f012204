"""Print the constants of `screen/predictions/stability.py`, and `REAL_CHANCE` of `screen/pipeline/second_stage.py`.

    python -m scripts.fit_stability DATA_FOLDER LABELS_FOLDER [MODEL]

They are fitted to the labels of the chemical systems that the model's training held out. Draws of the
force field's own errors on Materials Project are added to each label, so that the chance is one of DFT's agreeing.
"""

import sys
from pathlib import Path

import numpy as np
import polars as pl
from scipy.optimize import minimize

import screen
from featurize import read_crystals
from featurize.crystals.arrays import Bools, Floats
from screen.predictions.schema import INITIAL_SCHEMA, RELAXATION_FAILED, STRUCTURE_SCHEMA
from screen.predictions.stability import FITTED, ChanceCurve
from scripts.fit_relaxed_spread import MAX_ABOVE_HULL
from train import load_model
from train.data.dataset import among

#: The share of the force field's hits that `run --relax` should reach, by the kind of label.
RECALL = {"substituted": 0.998, "decorated": 0.98}
_COLUMNS = [
    "material_id",
    "kind",
    "relaxed",
    "flags",
    "e_above_hull_pred",
    "e_form_std",
    *STRUCTURE_SCHEMA,
    *INITIAL_SCHEMA,
]
_N_KNOWN, _MAX_SITES = 5000, 12


def held_out(labels: pl.DataFrame, model: str) -> Bools:
    """The labels of three or more elements from whose chemical system the model saw nothing."""
    content = read_crystals(labels).compositions
    systems = content.system_keys()
    seen = among(content.keys(), load_model(model).fitted_compositions)
    return (content.n_elements > 2) & ~np.isin(systems, systems[seen])


def force_field_errors(data: str) -> Floats:
    """DFT less the force field, in its standard deviations. A few are far larger than a Laplace error's."""
    known = pl.read_parquet(Path(data, "mp.parquet")).filter(pl.col("species").list.len() <= _MAX_SITES)
    known = known.filter(pl.col("e_above_hull") < MAX_ABOVE_HULL).sample(_N_KNOWN, seed=0)
    rows = screen.relax(known, hull="none", keep="e_form").lazy().filter("relaxed", flags="").collect()
    return ((rows["e_form"] - rows["e_form_pred"]) / rows["e_form_std"]).to_numpy()


def fitted_curve(rows: pl.DataFrame, errors: Floats) -> ChanceCurve:
    """By maximum likelihood. A label is stable by the share of the errors, of either sign, that leave it so."""
    errors = np.sort(np.concatenate([errors, -errors]))
    stable = np.searchsorted(errors, -rows["label"] / rows["label_std"]) / len(errors)

    def surprise(parameters: Floats) -> float:
        chance = ChanceCurve(*parameters)(rows["e_above_hull_pred"].to_numpy(), rows["e_form_std"].to_numpy())
        chance = chance.clip(1e-12, 1 - 1e-12)
        return float(-np.mean(stable * np.log(chance) + (1 - stable) * np.log1p(-chance)))

    return ChanceCurve(*minimize(surprise, FITTED, method="Nelder-Mead").x.round(2).tolist())


def main(data: str, folder: str, model: str = "site-irnet-mp") -> None:
    labels = pl.concat(pl.read_parquet(path, columns=_COLUMNS) for path in sorted(Path(folder).glob("*.parquet")))
    labels = labels.filter(pl.col("relaxed") & ~RELAXATION_FAILED)
    labels = labels.filter(held_out(labels, model))
    given = labels.select("material_id", "species", lattice="initial_lattice", frac_coords="initial_frac_coords")
    rows = screen.run(given, model=model, hull=Path(data, "mp_hull_2022.csv")).lazy().collect()
    rows = rows.with_columns(labels["kind"], label=labels["e_above_hull_pred"], label_std=labels["e_form_std"])
    rows = rows.drop_nulls(["e_above_hull_pred", "label"])
    curve = fitted_curve(rows, force_field_errors(data))
    rows = rows.with_columns(p_stable=curve(rows["e_above_hull_pred"].to_numpy(), rows["e_form_std"].to_numpy()))
    hits = rows.filter(pl.col("label") <= 0)
    thresholds = [np.quantile(hits.filter(kind=kind)["p_stable"], 1 - share) for kind, share in RECALL.items()]
    print(f"FITTED = {curve}")
    print(f"REAL_CHANCE = {min(thresholds):.2g}")

    error = (pl.col("e_above_hull_pred") - pl.col("label")).abs()
    likely = pl.col("p_stable") >= 0.3
    by_kind = rows.group_by("kind").agg(
        rows=pl.len(),
        mae=error.mean(),
        within_two_std=(error <= 2 * pl.col("e_form_std")).mean(),
        promised=pl.col("p_stable").filter(likely).sum(),
        confirmed=(pl.col("label") <= 0).filter(likely).sum(),
    )
    print(by_kind.sort("kind"))


if __name__ == "__main__":
    main(*sys.argv[1:])
