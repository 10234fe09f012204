"""How the predictions fared against DFT."""

import numpy as np
import polars as pl

from featurize.crystals.arrays import Bools
from screen.evaluation.comparison import metrics_table
from screen.evaluation.metrics import discovery_metrics
from screen.reports import plots
from screen.reports.markup import counted, figure, section, text
from screen.reports.overview import hit_rule
from screen.reports.survey import Survey


def against_dft(rows: pl.DataFrame, survey: Survey) -> str:
    """The section about rows as `compare` gives them."""
    threshold = survey.threshold
    rows = rows.with_columns(pl.col("predicted").fill_nan(None))
    rows = rows.sort("p_stable", "predicted", descending=[True, False], nulls_last=True)
    true = rows["true"].to_numpy()
    predicted = rows["predicted"].to_numpy()
    stable = true <= threshold
    called = predicted <= threshold

    figures = []
    if (known := np.isfinite(predicted)).any():
        points, remark = plots.parity(true[known], predicted[known], "DFT (eV/atom)", "predicted (eV/atom)")
        caption = f"The distance to the hull of {counted(known.sum(), 'row')}.{remark}"
        figures.append(figure("Parity", points, caption, "parity"))
    caption = "The share that is stable among the best ranked. The dashed line is for picking at random."
    figures.append(figure("Precision against DFT runs spent", plots.precision_curve(stable), caption, "precision"))
    caption = f"Stable means {hit_rule(threshold)}. A missing prediction counts as unstable."
    figures.append(figure("Confusion matrix", _confusion(stable, called), caption, "confusion"))
    scores = f"<pre>{text(metrics_table(discovery_metrics(true, predicted, threshold)))}</pre>"
    figures.append(figure("Scores", scores, "Under Matbench Discovery's rules. Errors are in eV/atom.", "scores"))
    return section("Against DFT", figures, f'<p id="two-counts">{_two_counts(called, survey)}</p>')


def _two_counts(called: Bools, survey: Survey) -> str:
    here = f"Of the truth's {counted(len(called), 'row')}, {counted(called.sum(), 'is', 'are')} predicted stable here."
    if not survey.has_distances or called.sum() == survey.n_hits:
        return here
    return (
        f"{here} The summary has {counted(survey.n_hits, 'hit')}, because it counts the whole run against the run's "
        "hull. This section counts only rows with a DFT result, flagged ones too, against the truth's hull and "
        "rounded to 1 meV/atom."
    )


def _confusion(stable: Bools, called: Bools) -> str:
    lines = ["<tr><td></td><th>DFT stable</th><th>DFT unstable</th></tr>"]
    for name, call in (("predicted stable", called), ("predicted unstable", ~called)):
        lines.append(f"<tr><th>{name}</th><td>{(call & stable).sum():,}</td><td>{(call & ~stable).sum():,}</td></tr>")
    return f"<table>{''.join(lines)}</table>"
