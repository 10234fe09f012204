"""Print the two shares of screen/stability.py, from Materials Project alone.

    python scripts/fit_stability.py DATA_FOLDER

The default model's validation rows, on borrowed geometry, are screened against a hull that lacks
their chemical systems. A logistic intercept then says for which share of stable candidates the
plain Laplace chance is calibrated.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
from scipy.optimize import brentq
from scipy.special import expit, logit

from featurize.io.layouts import Layout
from featurize.io.source import Source
from screen import Hull, load_hull
from screen.predictions.stability import laplace_chance
from train import load_model
from train.data.dataset import TARGET, Cleaning, build_dataset
from train.data.exclusions import excluded_keys
from train.data.splits import split_rows
from train.fitting.training_run import TrainingRun
from train.prediction.spread import predict_spread


def main(data: str, scratch: str) -> None:
    model, source = load_model("site-irnet-mp"), Source(Path(data, "mp.parquet"), Layout(keep=(TARGET,)))
    cleaning = Cleaning(excluded=excluded_keys([Path(data, "expt_kim2017.csv")], [source], 2))
    rows = build_dataset([(source.name, source.chunks(2))], model.architecture, Path(scratch), cleaning, 2)
    split = split_rows(rows, "composition", 0, 0.025, 0.03)  # as scripts/rebuild_models.sh
    held_out = rows.compositions.take(split.validation)
    assert not np.isin(held_out.keys(), model.fitted_compositions).any()
    output, errors = TrainingRun(model.architecture.pretraining(), rows, split).validate(model.weights)

    known = load_hull(Path(data, "mp_hull_2022.csv"))
    gone = np.isin(known.phases.system_keys(), held_out.system_keys()[held_out.n_elements > 2])
    kept = np.flatnonzero(~gone & ~np.isin(known.phases.keys(), held_out.keys()))
    above = rows.column(TARGET)[split.validation] - Hull("", "", known.phases.take(kept), known.e_form[kept]).energy(
        held_out
    )
    odds, share = logit(laplace_chance(above + errors, predict_spread(model.weights, output))), (above <= 0).mean()
    shift = brentq(lambda shift: expit(odds + shift).mean() - share, -5, 5)
    print(f"NEUTRAL_SHARE = {expit(logit(share) - shift):.2f}")
    print(f"TYPICAL_SHARE = {len(known.phases) / source.count():.2f}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(sys.argv[1], folder)
