"""`train finetune`: the pretraining loop, started from a trained model."""

import logging
from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from featurize.crystals.arrays import Bools, Floats, Ints
from featurize.crystals.formulas import reduced_formulas
from featurize.errors import InputError
from featurize.io.output import check_output, write_table
from featurize.io.source import Source
from featurize.io.tables.reading import Data
from featurize.runtime.files import replacing
from featurize.runtime.resources import usable_cores
from train.data.dataset import TARGET, Cleaning, Dataset, among, build_dataset, describe_dropped
from train.data.measurements import NOTES_FILE, Measurements
from train.data.splits import SplitBy, fold_numbers, split_rows
from train.data.units import PLAUSIBLE, unit_named
from train.fitting import recipes
from train.fitting.job import Job, finish, outputs
from train.fitting.loop import History
from train.fitting.workspace import data_folder, workspace
from train.networks.network import Network, Weights
from train.prediction.correction import MAX_ROWS, fit_correction, predict_correction
from train.prediction.predictor import Predictor
from train.prediction.spread import fit_spread
from train.storage.card import command_line, scores
from train.storage.model import Model, scale_name

log = logging.getLogger(__name__)
HELD_OUT_FILE = "held_out.csv"
_VALIDATION = 0.1
#: Without `folds`, one fold of this many is scored first, if there are as many compositions.
_HOLD_OUT_ONE_IN = 10


class Tuned(NamedTuple):
    """One fine-tuning's result."""

    weights: Weights
    history: History
    validation_errors: Floats


def finetune(
    data: Data,
    output: str | Path,
    *,
    base: str | Path | Model,
    target: str | None = None,
    structures: Data = None,
    unit: str = "eV/atom",
    epochs: int | None = None,
    batch_size: int | None = None,
    learning_rate: float | None = None,
    seed: int = 0,
    folds: int | None = None,
    energy_scale: str | None = None,
    split: SplitBy = "composition",
    note: str | None = None,
    overwrite: bool = False,
    workers: int | None = None,
    id_column: str | None = None,
    structure_column: str | None = None,
) -> Model:
    """Adapt `base` to a table of energies, and write the model to the folder `output`.

    Held-out rows are scored first (each row once, with `folds`); the final fit then uses them all.
    `docs/training.md` describes the options.
    """
    folder, workers, predictor = Path(output), workers or usable_cores(), Predictor(base)
    start = predictor.model
    if folds is not None and folds < 2:
        raise InputError("--folds must be at least 2")
    table = Measurements(data, predictor, target, unit_named(unit), structures, id_column, structure_column, workers)
    options = {
        "--from": Path(start.name),
        "-o": folder,
        "--target": target,
        "--unit": table.unit,
        "--structures": None if structures is None else Path(Source(structures).name),
        "--epochs": epochs,
        "--batch-size": batch_size,
        "--learning-rate": learning_rate,
        "--seed": seed,
        "--folds": folds,
        "--energy-scale": energy_scale,
        "--split": split,
        "--id-column": id_column,
        "--structure-column": structure_column,
    }
    with workspace(folder, overwrite) as scratch:
        for name in (HELD_OUT_FILE, NOTES_FILE):
            check_output(folder / name, table.source.paths, None)
        try:
            chunks = [(table.source.name, table.chunks())]
            dataset = build_dataset(
                chunks, start.architecture.reads, data_folder(scratch), Cleaning(PLAUSIBLE), workers
            )
        finally:
            table.report()
        log.info("%s: kept %s rows, %s.", table.source.name, f"{len(dataset):,}", describe_dropped(dataset.dropped[0]))
        recipe = recipes.finetuning(start.architecture)
        recipe = recipe.changed(epochs=epochs, batch_size=batch_size, learning_rate=learning_rate, seed=seed)
        held_out = _held_out(start, recipe, dataset, split, folds)
        results = _describe_held_out(held_out, folds)
        tuned = tune(start, recipe, dataset, split, np.zeros(len(dataset), bool), scratch, overwrite)

        counts, history = dataset.element_counts(np.arange(len(dataset))), tuned.history
        card = ({"note": note} if note else {}) | {
            "command": command_line("finetune", [table.source.name], options),
            "data": {"rows": len(dataset), "dropped": dataset.dropped[0]} | {k: len(v) for k, v in table.notes.items()},
            "split": {"by": split, "seed": seed, "folds": folds},
            "recipe": asdict(recipe) | {"epochs_run": history.epoch, "best_epoch": history.best_epoch},
            "scores": results,
            "base": {"name": Path(start.name).name, "digest": start.digest, "card": start.card},
        }
        write_table([held_out], folder / HELD_OUT_FILE)
        with replacing(folder / NOTES_FILE) as path:
            path.write_text("".join(f"{kind}: {row}\n" for kind, rows in table.notes.items() for row in rows), "utf-8")
        model = Model(
            str(folder),
            start.architecture,
            scale_name(energy_scale),
            tuned.weights,
            start.element_counts + counts,
            np.union1d(start.seen, dataset.column("key")),
            tuple(np.flatnonzero(counts).tolist()),
            card,
        )
        return finish(model, history, folder)


def tune(
    start: Model,
    recipe: recipes.Recipe,
    data: Dataset,
    split: SplitBy,
    tested: Bools,
    scratch: Path | None = None,
    overwrite: bool = False,
) -> Tuned:
    """The loop, then the correction, then the spread, on all rows but the tested ones."""
    job = Job(start.architecture, recipe, data, split_rows(data, split, recipe.seed, _VALIDATION, tested))
    network = {name: start.weights[name] for name in Network(start.architecture).shapes}
    weights, history = job.run(network, scratch, overwrite)
    output, errors = job.validate(weights)
    if len(rows := np.concatenate([job.split.validation, job.split.train])) <= MAX_ROWS:
        everything = outputs(start.architecture, weights, data.pieces(rows))
        misses = everything.e_form[:, 0] - data.column(TARGET)[rows]
        correction, left_out = fit_correction(everything, data.compositions.take(rows), misses)
        weights, errors = weights | correction, left_out[: len(errors)]
    return Tuned(weights | fit_spread(output, errors), history, errors)


def _predict(start: Model, weights: Weights, data: Dataset, rows: Ints) -> Floats:
    output = outputs(start.architecture, weights, data.pieces(rows))
    return np.asarray(output.e_form[:, 0] + predict_correction(weights, output, data.compositions.take(rows)))


def _held_out(start: Model, recipe: recipes.Recipe, data: Dataset, split: SplitBy, folds: int | None) -> pl.DataFrame:
    """Rows with their predictions before fine-tuning, and after one that did not see them."""
    predicted, fold = np.full(len(data), np.nan), np.zeros(len(data), int)
    if folds or data.table["key"].n_unique() >= _HOLD_OUT_ONE_IN:
        fold = fold_numbers(data, split, recipe.seed, folds or _HOLD_OUT_ONE_IN)
        for number in range(folds or 1):
            weights = tune(start, recipe, data, split, fold == number).weights
            predicted[fold == number] = _predict(start, weights, data, np.flatnonzero(fold == number))
    table = data.table.select(
        "material_id",
        formula=reduced_formulas(data.compositions),
        fold=fold,
        e_form=TARGET,
        e_form_pred=predicted,
        e_form_base=_predict(start, start.weights, data, np.arange(len(data))),
        seen_by_base=among(data.column("key"), start.seen),
    )
    return table.filter(pl.col("e_form_pred").is_not_nan())


def _describe_held_out(rows: pl.DataFrame, folds: int | None) -> dict[str, Any]:
    errors, seen = ((rows["e_form_pred"] - rows["e_form"]).to_numpy(), rows["seen_by_base"].to_numpy())
    results = {
        "held_out": scores(errors),
        "held_out_before_finetuning": scores((rows["e_form_base"] - rows["e_form"]).to_numpy()),
        "held_out_new_to_base": scores(errors[~seen]),
        "held_out_seen_by_base": scores(errors[seen]),
    }
    if len(rows):
        title = f"{folds}-fold cross-validated MAE" if folds else "Held-out MAE"
        after, before = results["held_out"]["mae"], results["held_out_before_finetuning"]["mae"]
        log.info("%s: %.4f eV/atom on %d rows (%.4f before fine-tuning).", title, after, len(rows), before)
        parts = [
            f"{np.abs(errors[m]).mean():.4f} on {name}" for m, name in ((seen, "those"), (~seen, "the rest")) if m.any()
        ]
        detail = f": MAE {', '.join(parts)}" if seen.any() else ""
        log.info("The base model was trained on the compositions of %d of these rows%s.", seen.sum(), detail)
    return results
