"""`train finetune`: the pretraining loop, started from a trained model."""

import logging
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from featurize.crystals.arrays import Bools
from featurize.crystals.formulas import reduced_formulas
from featurize.io.output import check_output, write_table
from featurize.io.source import Source
from featurize.runtime.files import replacing
from train.data.dataset import TARGET, Cleaning, among, build_dataset, describe_dropped, in_pieces
from train.data.measurements import NOTES_FILE, Measurements
from train.data.plausibility import PLAUSIBLE
from train.data.splits import fold_numbers
from train.fitting.training_run import finish, recipe_as_run
from train.fitting.tuning import Tuning
from train.fitting.workspace import workspace
from train.options import FinetuneOptions
from train.prediction.fallback import Fallback
from train.prediction.predictor import RARE_ELEMENT_ROWS, Predictor
from train.signatures import command_line, function_taking
from train.storage.card import base_for_card, scores
from train.storage.model import UNKNOWN_SCALE, Model

log = logging.getLogger(__name__)
HELD_OUT_FILE = "held_out.csv"
#: Without `folds`, one fold of this many is scored first, if there are as many compositions.
_HOLD_OUT_ONE_IN = 10


@function_taking(FinetuneOptions)
def finetune(options: FinetuneOptions) -> Model:
    """Adapt `base` to a table of energies, write the model to the folder `output`, and return it.

    Held-out rows are scored first (each row once, with `folds`); the final fit then uses them all.
    """
    folder = Path(options.output)
    predictor = Predictor(options.base)
    base = predictor.model
    table = Measurements(options, predictor)
    recipe = options.applied_to(base.architecture.finetuning())
    structures = None if options.structures is None else Source(options.structures).name
    named = replace(options, data=table.source.name, base=base.name, structures=structures)

    with workspace(folder, options.overwrite) as space:
        for name in (HELD_OUT_FILE, NOTES_FILE):
            check_output(folder / name, table.source.paths, None)
        try:
            chunks = [(table.source.name, table.chunks())]
            dataset = build_dataset(chunks, base.architecture, space.data_folder, Cleaning(PLAUSIBLE), table.workers)
        finally:
            table.report()
        log.info("%s: kept %s rows, %s.", table.source.name, f"{len(dataset):,}", describe_dropped(dataset.dropped[0]))
        scale = table.energy_scale
        tuning = Tuning(base, recipe, dataset, options.split)
        held_out = _held_out(tuning, predictor, options.folds)
        results = _describe_held_out(held_out, options.folds)
        tuned = tuning.fit(np.zeros(len(dataset), bool), space)

        noted = {kind: len(rows) for kind, rows in table.notes.items()}
        card = ({"note": options.note} if options.note else {}) | {
            "command": command_line("finetune", named),
            "data": {"rows": len(dataset), "dropped": dataset.dropped[0], **noted},
            "split": {"by": options.split, "seed": recipe.seed, "folds": options.folds},
            "recipe": recipe_as_run(recipe, tuned.history),
            "scores": results,
            "base": base_for_card(base),
        }
        write_table([held_out], folder / HELD_OUT_FILE)
        with replacing(folder / NOTES_FILE) as path:
            path.write_text("".join(f"{kind}: {row}\n" for kind, rows in table.notes.items() for row in rows), "utf-8")
        counts = dataset.element_counts(np.arange(len(dataset)))
        model = Model(
            name=str(folder),
            architecture=base.architecture,
            energy_scale=scale,
            weights=tuned.weights,
            element_counts=base.element_counts + counts,
            seen=base.seen.with_keys(dataset.column("key")),
            dft_compositions=np.union1d(base.dft_compositions, dataset.dft_compositions()),
            finetune_elements=tuple(np.flatnonzero(counts).tolist()),
            card=card,
        )
        if scale == base.energy_scale != UNKNOWN_SCALE:
            model = _falling_back(model, base, counts > 0)
        return finish(model, tuned.history, folder)


def _falling_back(model: Model, base: Model, tuned: Bools) -> Model:
    """With the base model answering for other elements than the tuned ones, and its domain added."""
    new_to_base = tuned & ((base.element_counts < RARE_ELEMENT_ROWS) | base.outside_domain)
    weights = model.weights | Fallback(~tuned, new_to_base, base.weights).as_weights()
    domain = base.finetune_elements and tuple(np.flatnonzero(tuned | ~base.outside_domain).tolist())
    return replace(model, weights=weights, finetune_elements=domain)


def _held_out(tuning: Tuning, base: Predictor, folds: int | None) -> pl.DataFrame:
    """Rows with their predictions before fine-tuning, and after one that did not see them."""
    data = tuning.data
    predicted = np.full(len(data), np.nan)
    fold = np.zeros(len(data), int)
    if folds or data.table["key"].n_unique() >= _HOLD_OUT_ONE_IN:
        fold = fold_numbers(data, tuning.split, tuning.recipe.seed, folds or _HOLD_OUT_ONE_IN)
        for number in range(folds or 1):
            tested = fold == number
            predicted[tested] = tuning.predict(tuning.fit(tested).weights, np.flatnonzero(tested))
    before = [
        base.numbers(data.inputs(rows), data.compositions.take(rows))[0] for rows in in_pieces(np.arange(len(data)))
    ]
    table = data.table.select(
        "material_id",
        formula=reduced_formulas(data.compositions),
        fold=fold,
        e_form=TARGET,
        e_form_pred=predicted,
        e_form_base=np.concatenate(before),
        seen_by_base=among(data.column("key"), tuning.base.fitted_compositions),
    )
    return table.filter(pl.col("e_form_pred").is_not_nan())


def _describe_held_out(rows: pl.DataFrame, folds: int | None) -> dict[str, Any]:
    errors = (rows["e_form_pred"] - rows["e_form"]).to_numpy()
    known_to_base = rows["seen_by_base"].to_numpy()
    results = {
        "held_out": scores(errors),
        "held_out_before_finetuning": scores((rows["e_form_base"] - rows["e_form"]).to_numpy()),
        "held_out_new_to_base": scores(errors[~known_to_base]),
        "held_out_seen_by_base": scores(errors[known_to_base]),
    }
    if len(rows):
        title = f"{folds}-fold cross-validated MAE" if folds else "Held-out MAE"
        after = results["held_out"]["mae"]
        before = results["held_out_before_finetuning"]["mae"]
        log.info("%s: %.4f eV/atom on %d rows (%.4f before fine-tuning).", title, after, len(rows), before)
        groups = {"those": results["held_out_seen_by_base"], "the rest": results["held_out_new_to_base"]}
        parts = [f"{group['mae']:.4f} on {name}" for name, group in groups.items() if group["rows"]]
        detail = f": MAE {', '.join(parts)}" if known_to_base.any() else ""
        log.info("The base model was trained on the compositions of %d of these rows%s.", known_to_base.sum(), detail)
    return results
