"""`train pretrain`: a network from scratch."""

import logging
import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from featurize.crystals.arrays import Floats, Ints
from featurize.errors import InputError
from featurize.io.layouts import Layout
from featurize.io.source import Source
from featurize.io.tables.reading import Data
from featurize.options import option
from featurize.runtime.resources import usable_cores
from train.data.dataset import BOUND, Cleaning, Dataset, among, build_dataset, describe_dropped
from train.data.exclusions import excluded_keys
from train.data.splits import split_rows
from train.data.targets import layout_with_target, with_target
from train.fitting.training_run import TrainingRun, finish, recipe_as_run
from train.fitting.workspace import workspace
from train.networks.architectures import architecture_named
from train.options import PretrainOptions
from train.prediction.spread import fit_spread
from train.signatures import command_line, each, function_taking
from train.storage.card import scores
from train.storage.model import Model, scale_name

log = logging.getLogger(__name__)


@function_taking(PretrainOptions)
def pretrain(options: PretrainOptions) -> Model:
    """Train on one data set or a list of them, write the model to the folder `output`, and return it.

    The first data set gives the model its energy scale, and its validation and test rows. Called
    again after a kill, it resumes.
    """
    folder = Path(options.output)
    workers = options.workers or usable_cores()
    architecture = architecture_named(options.arch, options.widths, options.shortcuts)
    recipe = options.applied_to(architecture.pretraining())
    recipe = recipe.changed(optimizer=options.optimizer, precision=options.precision)
    layout = layout_with_target(Layout(options.id_column, options.structure_column, look_for=(BOUND,)), options.target)
    sources = [Source(one, layout) for one in _data_sets(options.data)]
    if not sources:
        raise InputError("no data set was given")
    exclude = _data_sets(options.exclude)
    scales = [scale_name(name) for name in _one_each("energy_scale", each(options.energy_scale) or [""], len(sources))]
    weights = tuple(map(float, _one_each("weight", each(options.weight) or [1], len(sources))))
    names = [source.name for source in sources]
    named = replace(options, data=names, exclude=[Source(one).name for one in exclude], epochs=recipe.epochs)

    with workspace(folder, options.overwrite) as space:
        cleaning = Cleaning(excluded=excluded_keys(exclude, sources, workers))
        chunks = [(s.name, (with_target(chunk, options.target) for chunk in s.chunks(workers))) for s in sources]
        dataset = build_dataset(chunks, architecture, space.data_folder, cleaning, workers)
        described = _describe(dataset, names, scales, weights)
        fractions = float(options.validation_fraction), float(options.test_fraction)
        rows = split_rows(dataset, options.split, recipe.seed, *fractions)
        sizes = {name: len(part) for name, part in rows._asdict().items()}
        log.info("Split by %s: %s.", options.split, ", ".join(f"{n:,} {name}" for name, n in sizes.items()))
        heads = tuple(list(dict.fromkeys(scales)).index(scale) for scale in scales)
        run = TrainingRun(recipe, dataset, rows, weights, heads)
        trained, history = run.fit(run.initial_weights(), space)

        fitted = np.unique(dataset.column("key")[rows.train])
        validation_output, validation_errors = run.validate(trained)
        new_keys = dataset.column("key")[rows.test] if options.split == "random" else None
        card = ({"note": options.note} if options.note else {}) | {
            "command": command_line("pretrain", named),
            "data": described,
            "split": {"by": options.split, "seed": recipe.seed, **sizes},
            "recipe": recipe_as_run(recipe, history),
            "scores": _scores(validation_errors, run.errors(trained, rows.test), new_keys, fitted),
        }
        model = Model(
            name=str(folder),
            architecture=architecture,
            energy_scale=scales[0],
            weights=trained | fit_spread(validation_output, validation_errors),
            element_counts=dataset.element_counts(rows.train),
            fitted_compositions=fitted,
            card=card,
        )
        return finish(model, history, folder)


def _data_sets(data: "Data | None") -> list[Data]:
    """A list of files or frames is several data sets; a list of structures is one."""
    if data is None:
        return []
    if isinstance(data, list | tuple) and all(
        isinstance(one, str | os.PathLike | list) or hasattr(one, "columns") for one in data
    ):
        return list(data)
    return [data]


def _one_each(name: str, values: Sequence[Any], n: int) -> list[Any]:
    if len(values) not in (1, n):
        raise InputError(f"give {option(name)} once, or once for each of the {n} data sets")
    return list(values) * (n // len(values))


def _describe(dataset: Dataset, names: list[str], scales: list[str], weights: Sequence[float]) -> list[Any]:
    described = []
    for index, (name, dropped) in enumerate(zip(names, dataset.dropped, strict=True)):
        kept = int((dataset.column("source") == index).sum())
        log.info("%s: kept %s rows, %s.", name, f"{kept:,}", describe_dropped(dropped))
        facts = {"rows": kept, "dropped": dropped, "energy_scale": scales[index], "weight": weights[index]}
        described.append({"name": Path(name).name, **facts})
    return described


def _scores(validation: Floats, test: Floats, test_keys: Ints | None, fitted: Ints) -> dict[str, Any]:
    """From the errors. Given the test rows' compositions, those that training lacked are also scored apart."""
    results = {"validation": scores(validation), "test": scores(test)}
    if test_keys is not None:
        results["test_new_compositions"] = scores(test[~among(test_keys, fitted)])
    for name, result in results.items():
        if result["rows"]:
            log.info("MAE, %s: %.4f eV/atom on %d rows.", name.replace("_", " "), result["mae"], result["rows"])
    return results
