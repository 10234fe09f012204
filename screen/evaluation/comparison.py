"""`screen evaluate`: predictions against DFT."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

import numpy as np
import polars as pl

from featurize.crystals.formulas import parse_formulas
from featurize.errors import InputError
from featurize.io.output import check_output
from featurize.io.tables.columns import ID_NAMES, require_column, texts
from featurize.io.tables.reading import Data
from featurize.io.tables.units import energies_per_atom
from featurize.options import check_choice, check_number, option
from screen.evaluation.alignment import References, Scales, aligned
from screen.evaluation.metrics import calibration_error, discovery_metrics, hull_distances
from screen.evaluation.submission import SUBMITTED, write_submission
from screen.evaluation.truth import UNIQUE, read_truth, refuse_repeats
from screen.hulls.embedded import MP2020
from screen.hulls.hull import Hull
from screen.hulls.loading import HullSpec, hull_paths, load_hull, stated_scales
from screen.hulls.scales import check_scales
from screen.hulls.simplex import MAX_ELEMENTS
from screen.predictions.reading import Predictions
from train.storage.model import UNKNOWN_SCALE

TopKOrder = Literal["e_above_hull_pred", "p_stable"]
#: The energies that our models write. A column that was only kept from the input is someone else's.
_OUR_COLUMNS = ("e_form_pred", "e_form_one_pass")


def evaluate(
    predictions: Data,
    truth: "Data | None" = None,
    *,
    column: str = "e_form_pred",
    top_k: int = 10_000,
    rank_by: TopKOrder = "e_above_hull_pred",
    threshold: float = 0.0,
    hull: HullSpec = None,
    hull_scale: str | Sequence[str] = (),
    submission: str | Path | None = None,
) -> dict[str, Any]:
    """Score predictions on the truth's rows under Matbench Discovery's rules.

    Args:
        predictions: An output of `run` or all its shards, or any table with ids and predicted energies.
        truth: A table with `material_id`, `e_form` and, unless a `hull` is given, `e_above_hull`.
        column: The column of predicted formation energies.
        top_k: How many of the best ranked rows are also scored on their own.
        rank_by: The order for `top_k`.
        threshold: Stable means at most this far above the hull, in eV/atom.
        hull: Measure the truth's distances to this hull, as `load_hull` takes it.
        hull_scale: The energy scale of the truth, and of the `hull` if one is given.
        submission: A CSV file to write all the predictions to, as the leaderboard takes them.

    Returns:
        Each metric by name, and the same again under "top_k" and, if the truth marks them,
        "unique_prototypes". Empty without a truth.
    """
    if truth is None and submission is None:
        raise InputError(f"give {option('truth')}, or {option('submission')}")
    check_choice("rank_by", rank_by, TopKOrder)
    check_number("top_k", top_k, least=1, whole=True)
    check_number("threshold", threshold)
    if not isinstance(column, str):
        raise InputError(f"{option('column', column)}: must be a column's name")
    scored = Predictions.open(predictions, [column, *ID_NAMES])
    if submission is not None:
        check_output(Path(submission), [*scored.paths, truth, *hull_paths(hull)], ["csv"])
    results = {}
    if truth is not None:
        rows = compare(scored, truth, column, hull, hull_scale)
        if rank_by == "p_stable" and not rows["p_stable"].count():
            raise InputError(f"{scored.name}: has no p_stable to rank by")
        results = _scores(rows, top_k, rank_by, threshold)
        if column == "e_form_pred" and len(given := rows.drop_nulls("p_stable")):
            stable = (given["true"] <= 0).cast(pl.Float64)
            results["calibration_error"] = calibration_error(given["p_stable"].to_numpy(), stable.to_numpy())
    if submission is not None:
        _submit(scored, column, Path(submission))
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
    scales = _scales(scored, column, reference, hull_scale)
    rows, origin = read_truth(truth, reference is not None, scales.may_be_mp2020)
    scales.check(scored.name, origin)

    wanted = pl.col("material_id").is_in(rows["material_id"].implode())
    parts = [_predicted(frame, column, scored.name).filter(wanted) for frame in scored.frames()]
    if not sum(map(len, parts)):
        raise InputError(f"{scored.name} and {origin} have no material_id in common")
    found = pl.concat(parts).unique(["material_id", "e_form_pred"])
    refuse_repeats(found, f"{scored.name}: has different predictions for")
    rows = rows.join(found, on="material_id", how="left", maintain_order="left")
    # A truth's own formula may be a label that does not parse.
    is_readable = pl.Series(parse_formulas(rows["formula"]).n_elements > 0)
    rows = rows.with_columns(formula=rows["formula"].zip_with(is_readable, rows["formula_right"]))
    rows = aligned(rows.drop("formula_right"), scales, scored.name, origin)

    e_form = rows["e_form"].to_numpy()
    e_above_hull = rows["e_above_hull"].to_numpy()
    if reference is not None:
        e_above_hull = e_form - reference.energy(parse_formulas(rows["formula"]))
        if len(unknown := np.flatnonzero(np.isnan(e_above_hull))):
            row = rows["material_id"][int(unknown[0])]
            raise InputError(f"{origin}: no readable formula of at most {MAX_ELEMENTS} elements for {row!r}")
    true, predicted = hull_distances(e_above_hull, e_form, rows["e_form_pred"].to_numpy())
    return rows.with_columns(true=true, predicted=predicted)


def _scales(scored: Predictions, column: str, hull: Hull | None, hull_scale: str | Sequence[str]) -> Scales:
    recorded = scored.energy_scale()
    stated = set(filter(None, stated_scales(hull_scale)))
    references = _references(scored, column)
    if hull is None:
        if len(stated) > 1:
            raise InputError(f"without a hull, {option('hull_scale')} names the truth's scale; give it once")
        return Scales(recorded, next(iter(stated), None), references)
    if recorded != UNKNOWN_SCALE:
        check_scales(scored.name, recorded, hull)
    is_stated = bool(stated) or hull.energy_scale != MP2020
    return Scales(hull.energy_scale, hull.energy_scale if is_stated else None, references)


def _references(scored: Predictions, column: str) -> References:
    if scored.energy_scale() == MP2020 and column in _OUR_COLUMNS:
        return "ours"
    columns = _columns(scored)
    header = _energy_header(columns, column, scored.name) if columns else ""
    return "the truth's" if header.startswith(SUBMITTED) else "unknown"


def _columns(scored: Predictions) -> list[str]:
    return next(iter(scored.frames()), pl.DataFrame()).columns


def _energy_header(columns: Sequence[str], column: str, name: str) -> str:
    names = [column, SUBMITTED] if column == "e_form_pred" else [column]
    return require_column(columns, names, name, f"Name it with {option('column')}.")


def _scores(rows: pl.DataFrame, top_k: int, rank_by: TopKOrder, threshold: float) -> dict[str, Any]:
    true, predicted = rows["true"].to_numpy(), rows["predicted"].to_numpy()
    results = discovery_metrics(true, predicted, threshold)
    order = -rows["p_stable"].to_numpy() if rank_by == "p_stable" else predicted
    best = np.argsort(np.where(np.isnan(predicted), np.nan, order), kind="stable")[:top_k]
    results["top_k"] = discovery_metrics(true[best], predicted[best], threshold, (true <= threshold).mean())
    if UNIQUE in rows.columns:
        unique = rows[UNIQUE].to_numpy()
        results["unique_prototypes"] = discovery_metrics(true[unique], predicted[unique], threshold)
    return results


def _submit(scored: Predictions, column: str, path: Path) -> None:
    if (scale := scored.energy_scale()) not in (MP2020, UNKNOWN_SCALE):
        raise InputError(f"the energy scale of {scored.name} is '{scale}', and the leaderboard's is {MP2020}")
    # A table that was read into a frame has lost its record, but still has our columns.
    looks_ours = not scored.record and {column, "formula"} <= set(_columns(scored))
    convert = column in _OUR_COLUMNS and (scale == MP2020 or looks_ours)
    frames = (_predicted(frame, column, scored.name) for frame in scored.frames())
    write_submission(frames, path, scored.name, convert)


def _predicted(frame: pl.DataFrame, column: str, name: str) -> pl.DataFrame:
    header = _energy_header(frame.columns, column, name)
    optional = {"p_stable": pl.Float64, "formula": pl.String}
    return frame.select(
        *(c if c in frame.columns else pl.lit(None, kind).alias(c) for c, kind in optional.items()),
        material_id=texts(frame[require_column(frame.columns, ID_NAMES, name)]),
        e_form_pred=energies_per_atom(frame, header, name),
    )


def metrics_table(results: dict[str, Any]) -> str:
    """The results, for a terminal."""
    groups = {"all": results} | {name: value for name, value in results.items() if isinstance(value, dict)}
    lines = [" " * 18 + "".join(f"{name:>19}" for name in groups)]
    for key in (key for key in results if key not in groups):
        values = (group.get(key) for group in groups.values())
        cells = ("-" if v is None else f"{v:,}" if isinstance(v, int) else f"{v:.3f}" for v in values)
        lines.append(f"{key:<18}" + "".join(f"{cell:>19}" for cell in cells))
    return "\n".join(lines)
