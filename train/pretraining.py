"""`train pretrain`: a network trained at full rate, from scratch or from an earlier one."""

import logging
import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from featurize.crystals.arrays import Floats, Ints
from featurize.crystals.chunk import Chunk
from featurize.errors import InputError
from featurize.io.layouts import Layout
from featurize.io.source import Source
from featurize.io.tables.reading import Data
from featurize.options import option
from featurize.runtime.resources import usable_cores
from train.data.dataset import BOUND, Cleaning, Dataset, among, build_dataset, describe_dropped
from train.data.exclusions import excluded_keys
from train.data.relaxations import before_relaxation
from train.data.splits import split_rows
from train.data.targets import layout_with_target, with_target
from train.fitting.training_run import HeldOut, TrainingRun, finish, recipe_as_run
from train.fitting.workspace import workspace
from train.networks.architectures import Architecture, architecture_named, parse_widths
from train.options import PretrainOptions
from train.prediction.spread import fit_spread
from train.signatures import command_line, each, function_taking
from train.storage.card import base_for_card, scores
from train.storage.folder import load_model
from train.storage.model import Model, scale_name
from train.storage.seen import Seen

log = logging.getLogger(__name__)
_DEFAULT_ARCH = "irnet17"


@function_taking(PretrainOptions)
def pretrain(options: PretrainOptions) -> Model:
    """Train on one data set or a list of them, write the model to the folder `output`, and return it.

    The first data set gives the model its energy scale, and its validation and test rows. Called
    again after a kill, it resumes.
    """
    folder = Path(options.output)
    workers = options.workers or usable_cores()
    base = None if options.base is None else load_model(options.base)
    architecture = _architecture(options, base)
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
    named = replace(named, base=base.name) if base else replace(named, arch=options.arch or _DEFAULT_ARCH)

    with workspace(folder, options.overwrite) as space:
        cleaning = Cleaning(excluded=excluded_keys(exclude, sources, workers))
        chunks = [(source.name, _chunks(source, options.target, workers)) for source in sources]
        dataset = build_dataset(chunks, architecture, space.data_folder, cleaning, workers)
        described = _describe(dataset, names, scales, weights)
        fractions = float(options.validation_fraction), float(options.test_fraction)
        rows = split_rows(dataset, options.split, recipe.seed, *fractions)
        sizes = {name: len(part) for name, part in rows._asdict().items()}
        log.info("Split by %s: %s.", options.split, ", ".join(f"{n:,} {name}" for name, n in sizes.items()))
        heads = tuple(list(dict.fromkeys(scales)).index(scale) for scale in scales)
        if np.isnan(dataset.column("target_std")).mean() < 0.5:  # Real unrelaxed cells do the work of borrowed ones.
            recipe = replace(recipe, borrow=0.0)
        run = TrainingRun(recipe, dataset, rows, weights, heads)
        trained, history = run.fit(run.weights_from(base.weights) if base else run.initial_weights(), space)

        no_keys = np.zeros(0, np.uint64)
        is_label = ~np.isnan(dataset.column("target_std")[rows.train])
        seen = (base.seen if base else Seen(no_keys)).with_rows(dataset.compositions.take(rows.train), is_label)
        by_dft = np.union1d(dataset.dft_compositions(), base.dft_compositions if base else no_keys)
        held_out = run.held_out(trained)
        new_keys = dataset.column("key")[rows.test] if options.split == "random" or base else None
        card = ({"note": options.note} if options.note else {}) | {
            "command": command_line("pretrain", named),
            "data": described,
            "split": {"by": options.split, "seed": recipe.seed, **sizes},
            "recipe": recipe_as_run(recipe, history),
            "scores": _scores(held_out, run.errors(trained, rows.test), new_keys, seen.keys),
            **({"base": base_for_card(base)} if base else {}),
        }
        model = Model(
            name=str(folder),
            architecture=architecture,
            energy_scale=scales[0],
            weights=trained | fit_spread(held_out.output, held_out.errors, held_out.target_std),
            element_counts=np.maximum(dataset.element_counts(rows.train), base.element_counts if base else 0),
            seen=seen,
            dft_compositions=by_dft,
            card=card,
        )
        return finish(model, history, folder)


def _architecture(options: PretrainOptions, base: Model | None) -> Architecture:
    if base is None:
        return architecture_named(options.arch or _DEFAULT_ARCH, options.widths, options.shortcuts)
    if options.arch or not options.shortcuts:
        others = f"{option('arch')} and {option('shortcuts')}"
        raise InputError(f"{base.name}, the model to start from, decides the network; leave out {others}")
    return base.architecture if options.widths is None else base.architecture.shortened(parse_widths(options.widths))


def _chunks(source: Source, target: str | None, workers: int) -> Iterator[Chunk]:
    return (before_relaxation(with_target(chunk, target), with_relaxed=True) for chunk in source.chunks(workers))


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


def _scores(held_out: HeldOut, test: Floats, test_keys: Ints | None, fitted: Ints) -> dict[str, Any]:
    """From the errors. Given the test rows' compositions, those that training lacked are also scored apart."""
    results = {"validation": scores(held_out.errors[held_out.source == 0]), "test": scores(test)}
    for source in np.unique(held_out.source)[1:]:
        results[f"validation_of_data_set_{source + 1}"] = scores(held_out.errors[held_out.source == source])
    if test_keys is not None:
        results["test_new_compositions"] = scores(test[~among(test_keys, fitted)])
    for name, result in results.items():
        if result["rows"]:
            log.info("MAE, %s: %.4f eV/atom on %d rows.", name.replace("_", " "), result["mae"], result["rows"])
    return results
