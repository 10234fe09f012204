"""Compare fine-tuning recipes on validation rows, and fill the table in docs/training.md.

python -m benchmarks.finetuning DATA_FOLDER
"""

import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks.pages import fill, markdown
from benchmarks.paper import FOLDS, TARGET, measured
from featurize.io.layouts import Layout
from featurize.io.source import Source
from featurize.runtime.resources import reuse_freed_memory
from train import load_model
from train.data.dataset import Cleaning, build_dataset
from train.data.splits import fold_numbers
from train.data.targets import with_target
from train.fitting.tuning import Tuning

#: Each is the default with one thing changed.
VARIANTS = {
    "the default": lambda recipe, depth: recipe,
    "the correction alone": lambda recipe, depth: replace(recipe, epochs=1, learning_rate=1e-12),
    "a tenth of the learning rate": lambda recipe, depth: replace(recipe, learning_rate=recipe.learning_rate / 10),
    "ten times the learning rate": lambda recipe, depth: replace(recipe, learning_rate=recipe.learning_rate * 10),
    "frozen layers the other way": lambda recipe, depth: replace(
        recipe, frozen_blocks=0 if recipe.frozen_blocks else depth // 2
    ),
    "batch statistics updated": lambda recipe, depth: replace(recipe, learn_norm=True),
}


def validation_errors(name: str, data: Path) -> list[float | None]:
    """For each variant, the MAE over the validation rows of all folds. Test rows play no part."""
    model, source = load_model(name), Source(measured(data), Layout(keep=(TARGET,)))
    with tempfile.TemporaryDirectory() as folder:
        chunks = [(name, (with_target(chunk, TARGET) for chunk in source.chunks()))]
        dataset = build_dataset(chunks, model.architecture, Path(folder), Cleaning(), 1)
        fold, errors = fold_numbers(dataset, "composition", 0, FOLDS), []
        for label, vary in VARIANTS.items():
            recipe = vary(model.architecture.finetuning(), len(model.architecture.widths))
            if recipe.learn_norm and model.architecture.kind == "site-irnet":  # It has no batch norm.
                errors.append(None)
                continue
            # Another seed for each fold gives it other validation rows.
            runs = (Tuning(model, replace(recipe, seed=k), dataset).fit(fold == k) for k in range(FOLDS))
            errors.append(float(np.abs(np.concatenate([run.validation_errors for run in runs])).mean()))
            print(f"{name}, {label}: {errors[-1]:.4f}", file=sys.stderr)
    return errors


def main(data: str) -> None:
    reuse_freed_memory(huge_blocks=True)
    names = ("irnet-mp", "site-irnet-mp")
    columns = [[error and f"{error:.4f}" for error in validation_errors(name, Path(data))] for name in names]
    fill("training.md", finetuning=markdown(["recipe", *names], list(zip(VARIANTS, *columns, strict=True))))


if __name__ == "__main__":
    main(*sys.argv[1:])
