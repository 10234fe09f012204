"""Print the constants of `screen/predictions/stability.py`, and `REAL_CHANCE` of `screen/pipeline/second_stage.py`.

    python -m scripts.fit_stability DATA_FOLDER LABELS_FOLDER [MODEL]

They are fitted to the labels of the chemical systems that the model's training held out. A draw of the
force field's own error is added to each label, so that the chance is one of DFT's agreeing.
"""

import sys
from pathlib import Path

import numpy as np
import polars as pl
from scipy.optimize import minimize

import screen
from featurize import read_crystals
from featurize.crystals.arrays import Bools
from screen.predictions.schema import RELAXATION_FAILED
from screen.predictions.stability import FITTED, ChanceCurve
from train import load_model
from train.data.dataset import among
from train.prediction.spread import label_errors

#: The share of the force field's hits that `run --relax` should reach, by the kind of label.
RECALL = {"substituted": 0.995, "decorated": 0.95}
_DRAWS = 8


def held_out(labels: pl.DataFrame, model: str) -> Bools:
    """The labels of three or more elements from whose chemical system the model saw nothing."""
    content = read_crystals(labels).compositions
    systems = content.system_keys()
    seen = among(content.keys(), load_model(model).fitted_compositions)
    return (content.n_elements > 2) & ~np.isin(systems, systems[seen])


def fitted_curve(rows: pl.DataFrame) -> ChanceCurve:
    """By maximum likelihood."""
    errors = label_errors(np.tile(rows["label_std"], (_DRAWS, 1)))
    stable = (rows["label"].to_numpy() + errors <= 0).mean(axis=0)

    def surprise(parameters: np.ndarray) -> float:
        chance = ChanceCurve(*parameters)(rows["e_above_hull_pred"].to_numpy(), rows["e_form_std"].to_numpy())
        chance = chance.clip(1e-12, 1 - 1e-12)
        return float(-np.mean(stable * np.log(chance) + (1 - stable) * np.log1p(-chance)))

    return ChanceCurve(*minimize(surprise, FITTED, method="Nelder-Mead").x.round(2).tolist())


def main(data: str, folder: str, model: str = "site-irnet-mp") -> None:
    labels = pl.read_parquet(Path(folder, "*.parquet")).filter(pl.col("relaxed") & ~RELAXATION_FAILED)
    labels = labels.filter(held_out(labels, model))
    given = labels.select("material_id", "species", lattice="initial_lattice", frac_coords="initial_frac_coords")
    rows = screen.run(given, model=model, hull=Path(data, "mp_hull_2022.csv")).lazy().collect()
    rows = rows.with_columns(labels["kind"], label=labels["e_above_hull_pred"], label_std=labels["e_form_std"])
    rows = rows.drop_nulls(["e_above_hull_pred", "label"])
    curve = fitted_curve(rows)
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
