"""Finished predictions, opened together with the hull that they are to be measured against."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import replace

import polars as pl

from featurize.crystals.formulas import parse_formulas
from featurize.errors import InputError
from featurize.io.tables.columns import require_column
from featurize.io.tables.reading import Data
from featurize.options import option
from screen.competitors.completed import CompletedHull
from screen.competitors.phases import phases_among
from screen.hulls.hull import Hull
from screen.hulls.loading import HullSpec, hull_record, load_hull
from screen.hulls.scales import check_scales
from screen.predictions.reading import Predictions
from screen.predictions.schema import RELAXED_SCHEMA, SCHEMA
from screen.predictions.stability import hull_columns, parse_flags

log = logging.getLogger(__name__)


def open_with_hull(
    data: Data, hull: HullSpec, hull_scale: str | Sequence[str], energy_scale: str | None
) -> tuple[Predictions, CompletedHull]:
    """Predictions with every column of the contract, and their hull. The finds of a search compete too."""
    scored, dft = _with_dft_hull(data, hull, hull_scale, energy_scale)
    completed = CompletedHull.shipped(dft)
    if "search_effort" in scored.record:
        whole = (frame for frame in scored.frames() if set(RELAXED_SCHEMA) <= set(frame.columns))
        completed = completed.with_phases(phases_among(whole))
    return scored, completed


def _with_dft_hull(
    data: Data, hull: HullSpec, hull_scale: str | Sequence[str], energy_scale: str | None
) -> tuple[Predictions, Hull | None]:
    given = Predictions.open(data)

    def filled_up() -> Iterator[pl.DataFrame]:
        empty = True
        for frame in given.frames():
            for name in ("formula", "e_form_pred"):
                require_column(frame.columns, [name], given.name, "Is it an output of screen run?")
            empty = False
            yield frame.with_columns(
                pl.lit(None, kind).alias(name) for name, kind in SCHEMA.items() if name not in frame
            )
        if empty:
            yield pl.DataFrame(schema=SCHEMA)

    if hull is None:
        return replace(given, frames=filled_up), _recorded_hull(given)
    reference = load_hull(hull, hull_scale)
    scale = given.energy_scale(energy_scale)
    check_scales(given.name, scale, reference, can_state=True)
    record = given.record | hull_record(reference) | {"energy_scale": scale}
    return replace(given, record=record, frames=lambda: (_against(f, reference) for f in filled_up())), reference


def _recorded_hull(predictions: Predictions) -> Hull | None:
    record, hull = predictions.record, None
    if record.get("hull") == "none":
        return None
    try:
        if files := record.get("hull_files"):
            hull = load_hull(files, predictions.energy_scale())
    except InputError as error:
        log.warning("%s", error)
    if hull is None or hull.digest != record["hull_digest"]:
        remedy = f"give {option('hull')} to see competing phases"
        log.warning("The hull of %s is unknown, gone or changed; %s.", predictions.name, remedy)
        return None
    return hull


def _against(frame: pl.DataFrame, hull: Hull | None) -> pl.DataFrame:
    compositions = parse_formulas(frame["formula"])
    e_form = frame["e_form_pred"].to_numpy()
    std = frame["e_form_std"].to_numpy()
    return frame.with_columns(**hull_columns(compositions, e_form, std, parse_flags(frame["flags"]), hull))
