"""`screen evaluate`: predictions against DFT."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from featurize.crystals.formulas import parse_formulas
from featurize.errors import InputError
from featurize.io.output import check_output, write_table
from featurize.io.tables.columns import (
    E_FORM_NAMES,
    FORMULA_NAMES,
    ID_NAMES,
    find_column,
    numbers,
    require_column,
    row_name,
    texts,
    truths,
)
from featurize.io.tables.reading import Data, read_table
from screen.evaluation.metrics import calibration_error, discovery_metrics, hull_distances
from screen.hulls.loading import MP2020, HullSpec, check_scales, hull_paths, load_hull
from screen.predictions.reading import Predictions
from train.storage.model import UNKNOWN_SCALE

log = logging.getLogger(__name__)
_E_ABOVE_HULL_NAMES = ("e_above_hull", "e_above_hull_mp2020_corrected_ppd_mp", "energy_above_hull")
_UNIQUE = "unique_prototype"


def evaluate(
    predictions: Data,
    truth: Data = None,
    *,
    column: str = "e_form_pred",
    top_k: int = 10_000,
    rank_by: str = "e_above_hull_pred",
    threshold: float = 0.0,
    hull: HullSpec = None,
    hull_scale: str | Sequence[str] = (),
    submission: str | Path | None = None,
) -> dict[str, Any]:
    """Discovery metrics on the truth's rows, which need `e_form` and either `e_above_hull` or a `hull`.

    `submission` writes all the predictions in the leaderboard's format.
    """
    if truth is None and submission is None:
        raise InputError("give --truth, or --submission")
    if rank_by not in ("e_above_hull_pred", "p_stable") or top_k < 1:
        raise InputError("--rank-by is e_above_hull_pred or p_stable, and --top-k at least 1")
    scored = Predictions.open(predictions, [column, *ID_NAMES])
    if submission is not None:
        check_output(submission := Path(submission), [*scored.paths, truth, *hull_paths(hull)], ["csv"])
        frames = (_predicted(frame, column, scored.name) for frame in scored.frames())
        write_table((f.select("material_id", e_form_per_atom="e_form_pred") for f in frames), submission)
        log.info("Wrote %s.", submission)
    if truth is None:
        return {}
    rows = compare(scored, truth, column, hull, hull_scale)
    true, predicted, chances = (rows[name].to_numpy() for name in ("true", "predicted", "p_stable"))
    results = discovery_metrics(true, predicted, threshold)
    if rank_by == "p_stable" and np.isnan(chances).all():
        raise InputError(f"{scored.name}: has no p_stable to rank by")
    order = np.where(np.isnan(predicted), np.nan, -chances if rank_by == "p_stable" else predicted)
    best = np.argsort(order, kind="stable")[:top_k]
    results["top_k"] = discovery_metrics(true[best], predicted[best], threshold, (true <= threshold).mean())
    if _UNIQUE in rows.columns:
        unique = rows[_UNIQUE].to_numpy()
        results["unique_prototypes"] = discovery_metrics(true[unique], predicted[unique], threshold)
    if column == "e_form_pred" and (given := ~np.isnan(chances)).any():
        results["calibration_error"] = calibration_error(chances[given], (true[given] <= 0).astype(float))
    return results


def compare(
    scored: Predictions,
    truth: Data,
    column: str = "e_form_pred",
    hull: HullSpec = None,
    hull_scale: str | Sequence[str] = (),
) -> pl.DataFrame:
    """The truth's rows with their `true` and `predicted` hull distances and `p_stable`."""
    reference = None if hull is None else load_hull(hull, hull_scale)
    rows, origin = _read_truth(truth, reference is not None)
    if (scale := scored.energy_scale()) != UNKNOWN_SCALE:
        check_scales(scored.name, scale, reference)
        if reference is None and scale != MP2020:
            log.warning("These predictions are on the %s scale; the scores hold only if %s is too.", scale, origin)
    wanted = pl.col("material_id").is_in(rows["material_id"].implode())
    parts = [_predicted(frame, column, scored.name).filter(wanted) for frame in scored.frames()]
    if not sum(map(len, parts)):
        raise InputError(f"{scored.name} and {origin} have no material_id in common")
    found = pl.concat(parts).unique(["material_id", "e_form_pred"])
    _refuse_repeats(found, f"{scored.name}: has different predictions for")
    rows = rows.join(found, on="material_id", how="left", maintain_order="left")
    e_form = rows["e_form"].to_numpy()
    if reference is None:
        e_above_hull = rows["e_above_hull"].to_numpy()
    else:
        formulas = rows["formula"].fill_null(rows["formula_right"])
        e_above_hull = e_form - reference.energy(parse_formulas(formulas))
        if len(unknown := np.flatnonzero(np.isnan(e_above_hull))):
            raise InputError(f"{origin}: no readable formula for {rows['material_id'][int(unknown[0])]!r}")
    true, predicted = hull_distances(e_above_hull, e_form, rows["e_form_pred"].to_numpy())
    return rows.with_columns(true=true, predicted=predicted)


def _predicted(frame: pl.DataFrame, column: str, name: str) -> pl.DataFrame:
    names = [column, "e_form_per_atom"] if column == "e_form_pred" else [column]
    optional = {"p_stable": pl.Float64, "formula": pl.String}
    return frame.select(
        *(c if c in frame.columns else pl.lit(None, kind).alias(c) for c, kind in optional.items()),
        material_id=texts(frame[require_column(frame.columns, ID_NAMES, name)]),
        e_form_pred=numbers(frame, require_column(frame.columns, names, name, "Name it with --column."), name),
    )


def _read_truth(truth: Data, has_hull: bool) -> tuple[pl.DataFrame, str]:
    expected = [*ID_NAMES, *E_FORM_NAMES, *_E_ABOVE_HULL_NAMES, *FORMULA_NAMES, _UNIQUE]
    table, origin = read_table(truth, expected, "the truth")
    ids, formula = (
        texts(table[require_column(table.columns, ID_NAMES, origin)]),
        find_column(table.columns, FORMULA_NAMES, origin),
    )
    columns = {"e_form": require_column(table.columns, E_FORM_NAMES, origin)}
    if not has_hull:
        columns["e_above_hull"] = require_column(
            table.columns, _E_ABOVE_HULL_NAMES, origin, "Give --hull to compute it."
        )
    rows = pl.DataFrame({"material_id": ids} | {name: numbers(table, c, origin) for name, c in columns.items()})
    complete = (
        rows.select(pl.all_horizontal(pl.col(pl.Float64).is_finite().fill_null(False))).to_series() & ids.is_not_null()
    )
    rows = rows.with_columns(formula=texts(table[formula]) if formula else pl.lit(None, pl.String))
    if unique := find_column(table.columns, [_UNIQUE], origin):
        rows = rows.with_columns(truths(table[unique]).alias(_UNIQUE))
    if not complete.all():
        log.warning(
            "%s: left out %d rows that lack an id or an energy, from %s",
            origin,
            (~complete).sum(),
            row_name(table, (~complete).arg_true()[0]),
        )
    rows = rows.filter(complete).unique(maintain_order=True)
    _refuse_repeats(rows, f"{origin}: has different rows for")
    return rows, origin


def _refuse_repeats(rows: pl.DataFrame, message: str) -> None:
    if len(repeated := rows["material_id"].filter(rows["material_id"].is_duplicated())):
        raise InputError(f"{message} the id {repeated[0]!r}")


def metrics_table(results: dict[str, Any]) -> str:
    """The results, for a terminal."""
    groups = {"all": results} | {name: value for name, value in results.items() if isinstance(value, dict)}
    lines = [" " * 18 + "".join(f"{name:>19}" for name in groups)]
    for key in (key for key in results if key not in groups):
        values = (group.get(key) for group in groups.values())
        cells = ("-" if v is None else f"{v:,}" if isinstance(v, int) else f"{v:.3f}" for v in values)
        lines.append(f"{key:<18}" + "".join(f"{cell:>19}" for cell in cells))
    return "\n".join(lines)
