"""`train pretrain`: a network from scratch."""

import logging
import os
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from featurize.errors import InputError
from featurize.io.layouts import Layout
from featurize.io.source import Source
from featurize.io.tables.reading import Data
from featurize.runtime.resources import usable_cores
from train.data.dataset import BOUND, TARGET, Cleaning, Dataset, build_dataset, describe_dropped
from train.data.exclusions import excluded_keys
from train.data.splits import SplitBy, split_rows
from train.data.targets import layout_with_target, with_target
from train.fitting import recipes
from train.fitting.job import Job, finish
from train.fitting.workspace import data_folder, workspace
from train.networks.architectures import Precision, architecture_named
from train.networks.network import Weights
from train.prediction.spread import fit_spread
from train.storage.card import command_line, scores
from train.storage.model import Model, scale_name

log = logging.getLogger(__name__)
_SCALING_ROWS = 100_000


def pretrain(
    data: Data,
    output: str | Path,
    *,
    target: str | None = None,
    arch: str = "irnet17",
    widths: str | None = None,
    shortcuts: bool = True,
    epochs: int | None = None,
    batch_size: int | None = None,
    learning_rate: float | None = None,
    optimizer: recipes.Optimizer | None = None,
    seed: int = 0,
    exclude: Data = (),
    energy_scale: str | Sequence[str] = (),
    weight: Sequence[float] = (),
    split: SplitBy = "composition",
    test_fraction: float = 0.1,
    validation_fraction: float = 0.05,
    precision: Precision = "float32",
    note: str | None = None,
    overwrite: bool = False,
    workers: int | None = None,
    id_column: str | None = None,
    structure_column: str | None = None,
) -> Model:
    """Train on one data set or a list of them, and write the model to the folder `output`.

    The first data set gives the model its energy scale, and its validation and test rows. Called
    again after a kill, it resumes. `docs/training.md` describes the options.
    """
    folder, workers = Path(output), workers or usable_cores()
    architecture = architecture_named(arch, widths, shortcuts)
    recipe = recipes.pretraining(architecture).changed(
        epochs=epochs,
        batch_size=batch_size,
        learning_rate=learning_rate,
        optimizer=optimizer,
        seed=seed,
        precision=precision,
    )
    layout = layout_with_target(Layout(id_column, structure_column, look_for=(BOUND,)), target)
    sources, exclude = [Source(one, layout) for one in _data_sets(data)], _data_sets(exclude)
    given_scales = [energy_scale] if isinstance(energy_scale, str) else list(energy_scale)
    scales = [scale_name(name) for name in _one_each(given_scales or [""], len(sources), "--energy-scale")]
    weights = tuple(map(float, _one_each(weight or [1], len(sources), "--weight")))
    if not all(0 < one <= 100 for one in weights):
        raise InputError("--weight must be above 0 and at most 100")
    options = {
        "-o": folder,
        "--target": target,
        "--arch": arch,
        "--widths": widths,
        "--no-shortcuts": not shortcuts,
        "--epochs": recipe.epochs,
        "--batch-size": batch_size,
        "--learning-rate": learning_rate,
        "--optimizer": optimizer,
        "--seed": seed,
        "--exclude": [Path(Source(one).name) for one in exclude],
        "--energy-scale": given_scales,
        "--weight": list(weight),
        "--split": split,
        "--test-fraction": test_fraction,
        "--validation-fraction": validation_fraction,
        "--precision": precision,
        "--id-column": id_column,
        "--structure-column": structure_column,
    }

    with workspace(folder, overwrite) as scratch:
        cleaning = Cleaning(excluded=excluded_keys(exclude, sources, workers))
        chunks = [(s.name, (with_target(c, target) for c in s.chunks(workers))) for s in sources]
        dataset = build_dataset(chunks, architecture.reads, data_folder(scratch), cleaning, workers)
        described = _describe(dataset, sources, scales, weights)
        rows = split_rows(dataset, split, seed, float(validation_fraction), float(test_fraction))
        sizes = {name: len(part) for name, part in rows._asdict().items()}
        log.info("Split by %s: %s.", split, ", ".join(f"{n:,} {name}" for name, n in sizes.items()))
        heads = tuple(list(dict.fromkeys(scales)).index(scale) for scale in scales)
        job = Job(architecture, recipe, dataset, rows, weights, heads)
        trained, history = job.run(_starting_weights(job), scratch, overwrite)

        seen, errors = np.unique(dataset.column("key")[rows.train]), job.errors(trained, rows.test)
        validation = job.validate(trained)
        results = {"validation": scores(validation[1]), "test": scores(errors)}
        if split == "random":
            results["test_new_compositions"] = scores(errors[~np.isin(dataset.column("key")[rows.test], seen)])
        for name, result in results.items():
            if result["rows"]:
                log.info("MAE, %s: %.4f eV/atom on %d rows.", name.replace("_", " "), result["mae"], result["rows"])
        card = ({"note": note} if note else {}) | {
            "command": command_line("pretrain", [source.name for source in sources], options),
            "data": described,
            "split": {"by": split, "seed": seed, **sizes},
            "recipe": asdict(recipe) | {"epochs_run": history.epoch, "best_epoch": history.best_epoch},
            "scores": results,
        }
        trained |= fit_spread(*validation)
        model = Model(
            str(folder), architecture, scales[0], trained, dataset.element_counts(rows.train), seen, None, card
        )
        return finish(model, history, folder)


def _data_sets(data: Data) -> list[Data]:
    """A list of files or frames is several data sets; a list of structures is one."""
    tables = isinstance(data, list | tuple) and all(
        isinstance(one, str | os.PathLike | list) or hasattr(one, "columns") for one in data
    )
    return list(data) if tables else [data]


def _one_each(values: Sequence[Any], n: int, option: str) -> list[Any]:
    if len(values) not in (1, n):
        raise InputError(f"give {option} once, or once for each of the {n} data sets")
    return list(values) * (n // len(values))


def _describe(dataset: Dataset, sources: list[Source], scales: list[str], weights: Sequence[float]) -> list[Any]:
    described = []
    for index, (source, dropped) in enumerate(zip(sources, dataset.dropped, strict=True)):
        kept = int((dataset.column("source") == index).sum())
        log.info("%s: kept %s rows, %s.", source.name, f"{kept:,}", describe_dropped(dropped))
        facts = {"rows": kept, "dropped": dropped, "energy_scale": scales[index], "weight": weights[index]}
        described.append({"name": Path(source.name).name, **facts})
    return described


def _starting_weights(job: Job) -> Weights:
    """Random, but centred on the training rows' energies and scaled to their features."""
    weights, rows = job.network.initial_weights(job.recipe.seed), job.split.train
    first = rows[job.data.column("source")[rows] == 0]
    weights["energy/bias"][: 1 if job.architecture.reads == "sites" else None] = job.data.column(TARGET)[first].mean()
    if "centre" in weights:
        features = np.asarray(job.data.inputs(rows[:: -(-len(rows) // _SCALING_ROWS)]))
        spread = features.std(axis=0, dtype=float)
        weights["centre"][:] = features.mean(axis=0, dtype=float)
        weights["spread"][:] = np.where(spread > 1e-4, spread, 1)  # Rounding noise is no signal.
    return weights
