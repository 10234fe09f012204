"""Discovery metrics under Matbench Discovery's rules."""

from typing import Any

import numpy as np

from featurize.crystals.arrays import Floats

#: eV/atom. A prediction further off than this counts as missing.
MAX_ERROR = 5.0


def hull_distances(e_above_hull: Floats, e_form: Floats, e_form_pred: Floats) -> tuple[Floats, Floats]:
    """True and predicted distances to the fixed DFT hull, to three decimals; NaN if missing."""
    error = e_form_pred - e_form
    return e_above_hull.round(3), np.where(np.abs(error) <= MAX_ERROR, e_above_hull + error, np.nan).round(3)


def discovery_metrics(
    true: Floats, predicted: Floats, threshold: float = 0.0, prevalence: float | None = None
) -> dict[str, Any]:
    """A missing prediction counts as unstable, and is left out of the errors. 0/0 gives None.

    `prevalence` is the share of stable rows to measure DAF against, by default that of these rows.
    """
    stable, called = true <= threshold, predicted <= threshold
    hits, known = (stable & called).sum(), ~np.isnan(predicted)
    errors = (predicted - true)[known]
    with np.errstate(all="ignore"):
        precision, n_known = hits / called.sum(), known.sum()
        variation = np.square(true[known] - true[known].sum() / n_known).sum()
        ratios = {
            "f1": 2 * hits / (stable.sum() + called.sum()),
            "precision": precision,
            "recall": hits / stable.sum(),
            "accuracy": (stable == called).sum() / np.int64(len(true)),
            "daf": precision / (stable.sum() / np.int64(len(true)) if prevalence is None else prevalence),
            "mae": np.abs(errors).sum() / n_known,
            "rmse": np.sqrt(np.square(errors).sum() / n_known),
            "r2": 1 - np.square(errors).sum() / variation,
        }
    counts = {"n": len(true), "n_missing": int((~known).sum())}
    return counts | {name: float(value) if np.isfinite(value) else None for name, value in ratios.items()}


def calibration_error(chances: Floats, stable: Floats, n_bins: int = 10) -> float:
    """The mean, over rows, of the gap between promised and found shares in equal bins of chance."""
    bins = np.minimum((chances * n_bins).astype(int), n_bins - 1)
    return float(np.abs(np.bincount(bins, chances - stable)).sum() / len(chances))
