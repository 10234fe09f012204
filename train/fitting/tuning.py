"""One fine-tuning of a trained model: the loop, then the correction, then the spread."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import jax
import numpy as np
import polars as pl

from featurize.crystals.arrays import Bools, Floats, Ints
from train.data.dataset import TARGET, Dataset
from train.data.splits import split_rows
from train.fitting.training_run import TrainingRun, outputs
from train.fitting.workspace import Workspace
from train.networks.functional import Weights
from train.networks.recipes import Recipe
from train.options import SplitBy
from train.prediction.correction import MAX_ROWS, as_weights, corrected_energies, corrections_in, fit_correction
from train.prediction.spread import fit_spread
from train.storage.history import History
from train.storage.model import Model

_VALIDATION = 0.1


class Tuned(NamedTuple):
    """One fine-tuning's result."""

    weights: Weights
    history: History
    validation_errors: Floats


@dataclass(frozen=True)
class Tuning:
    """A base model, and the rows to adapt it to."""

    base: Model
    recipe: Recipe
    data: Dataset
    split: SplitBy = "composition"

    def fit(self, tested: Bools, space: Workspace | None = None) -> Tuned:
        """Fit to all rows but the tested ones."""
        split = split_rows(self.data, self.split, self.recipe.seed, _VALIDATION, tested)
        weights, history = TrainingRun(self.recipe, self._for_network, split).fit(self.base.weights, space)
        corrections = list(corrections_in(self.base.weights))
        rows = np.concatenate([split.validation, split.train])
        is_few = len(rows) <= MAX_ROWS
        rows = rows if is_few else split.validation
        output = outputs(self.data, weights, rows)
        compositions = self.data.compositions.take(rows)
        errors = corrected_energies(as_weights(corrections), output, compositions) - self.data.column(TARGET)[rows]
        if is_few:
            correction, errors = fit_correction(output, compositions, errors)
            corrections.append(correction)
        validated = slice(len(split.validation))
        output = jax.tree.map(lambda array: array[validated], output)
        target_std = self.data.column("target_std")[split.validation]
        weights |= as_weights(corrections) | fit_spread(output, errors[validated], target_std)
        return Tuned(weights, history, errors[validated])

    def predict(self, weights: Weights, rows: Ints) -> Floats:
        """The energies that a model with these weights gives the rows."""
        return corrected_energies(weights, outputs(self.data, weights, rows), self.data.compositions.take(rows))

    @cached_property
    def _for_network(self) -> Dataset:
        """The base model's corrections stay, so the network learns only what they leave."""
        if not any(corrections_in(self.base.weights)):
            return self.data
        output = outputs(self.data, self.base.weights, np.arange(len(self.data)))
        shifts = corrected_energies(self.base.weights, output, self.data.compositions) - output.e_form[:, 0]
        return replace(self.data, table=self.data.table.with_columns(pl.col(TARGET) - shifts.astype(np.float32)))
