"""The steps that pretraining and fine-tuning share, on either side of the loop."""

import hashlib
import json
import logging
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from featurize.crystals.arrays import Floats, Ints
from featurize.graphs.encoding import Inputs
from train.data.borrowing import find_donors
from train.data.dataset import TARGET, Dataset
from train.data.sampling import Sampler
from train.data.splits import Split
from train.fitting.loop import fit
from train.fitting.workspace import Workspace
from train.networks.functional import Network, Weights
from train.networks.layers import Output
from train.networks.recipes import Recipe
from train.prediction.forward_pass import ForwardPass
from train.prediction.predictor import Predictor
from train.storage.card import write_card
from train.storage.folder import save_model
from train.storage.history import History
from train.storage.model import Model

log = logging.getLogger(__name__)
_MAX_VALIDATION_ROWS = 10_000
_MAX_CALIBRATION_ROWS = 50_000
_SCALING_ROWS = 100_000


def outputs(data: Dataset, weights: Weights, rows: Ints) -> Output:
    """A one-scale network's float32 output for these rows."""
    return ForwardPass(Network(data.architecture), weights).over(data.pieces(rows))


class HeldOut(NamedTuple):
    """The rows that the spread is calibrated on."""

    output: Output
    errors: Floats
    source: Ints
    target_std: Floats  #: NaN unless a force field gave the energy


@dataclass(frozen=True)
class TrainingRun:
    """One run of the loop."""

    recipe: Recipe
    data: Dataset
    split: Split
    source_weights: tuple[float, ...] = (1.0,)
    source_scales: tuple[int, ...] = (0,)

    @property
    def network(self) -> Network:
        """As trained, with an output for each energy scale."""
        return Network(self.data.architecture, max(self.source_scales) + 1, self.recipe.precision)

    @cached_property
    def _sampler(self) -> Sampler:
        donors = find_donors(self.data, self.split.train) if self.recipe.borrow > 0 else None
        return Sampler(self.data, self.split.train, self.recipe, self.source_weights, self.source_scales, donors)

    @cached_property
    def _validation(self) -> tuple[list[Inputs], Floats]:
        """The validation rows as candidates would come: on borrowed geometry, where there is any."""
        rows = _at_most(self.split.validation, _MAX_VALIDATION_ROWS)
        donors = self._sampler.donors
        rng = np.random.default_rng(self.recipe.seed)
        pieces = [donors.graphs(self.data, rows, 1, rng)] if donors else list(self.data.pieces(rows))
        return pieces, self.data.column(TARGET)[rows]

    def initial_weights(self) -> Weights:
        """Random, but centred on the training rows' energies and scaled to their features."""
        rows = self.split.train
        first = rows[self.data.column("source")[rows] == 0]
        mean_energy = float(self.data.column(TARGET)[first].mean())
        sample = _at_most(rows, _SCALING_ROWS)
        return self.network.initial_weights(self.recipe.seed, mean_energy, lambda: self.data.inputs(sample))

    def weights_from(self, trained: Weights) -> Weights:
        """A trained model's, with zeros for the outputs of any further energy scales."""
        shapes = self.network.shapes
        gaps = {name: np.subtract(shape, trained[name].shape) for name, shape in shapes.items()}
        return {name: np.pad(trained[name], [(0, n) for n in gap]) for name, gap in gaps.items()}

    def held_out(self, weights: Weights) -> HeldOut:
        """The validation rows, and those of their groups in the other data sets of the first one's scale."""
        output, errors = self.validate(weights)
        rows = _at_most(self.split.validation, _MAX_VALIDATION_ROWS)
        scales = np.array(self.source_scales)[self.data.column("source")[self.split.calibration]]
        if len(others := self.split.calibration[scales == 0]):
            others = _at_most(others, _MAX_CALIBRATION_ROWS)
            further = outputs(self.data, weights, others)
            output = jax.tree.map(lambda *parts: np.concatenate(parts), output, further)
            errors = np.concatenate([errors, further.e_form[:, 0] - self.data.column(TARGET)[others]])
            rows = np.concatenate([rows, others])
        return HeldOut(output, errors, self.data.column("source")[rows], self.data.column("target_std")[rows])

    def validate(self, weights: Weights) -> tuple[Output, Floats]:
        """The output and errors on the validation rows."""
        pieces, energies = self._validation
        output = ForwardPass(Network(self.data.architecture), self.network.first_scale(weights)).over(pieces)
        return output, np.asarray(output.e_form[:, 0]) - energies

    def errors(self, weights: Weights, rows: Ints) -> Floats:
        """Predicted less true energy, on the rows' own geometry."""
        if not len(rows):
            return np.zeros(0)
        return np.asarray(outputs(self.data, weights, rows).e_form[:, 0] - self.data.column(TARGET)[rows])

    def fit(self, weights: Weights, space: Workspace | None = None) -> tuple[Weights, History]:
        """Train, with checkpoints if there is a workspace, and give the best weights as they will be stored."""
        network = self.network
        weights = {name: weights[name] for name in network.shapes}
        folder = space.checkpoint_folder(self._identity(weights)) if space else None
        best, history = fit(network, weights, self._sampler, self._validation_mae, folder)
        return network.as_stored(network.first_scale(best)), history

    def _validation_mae(self, weights: Weights) -> float:
        _, errors = self.validate(weights)
        return float(np.abs(errors).mean())

    def _identity(self, weights: Weights) -> str:
        """A hash of all that the result depends on; the data by content, so that files may move."""
        settings = asdict(self.data.architecture), asdict(self.recipe), self.source_weights, self.source_scales
        hashed = hashlib.sha256(json.dumps(settings, default=str).encode())
        start = (weights[name] for name in sorted(weights))
        for array in (*self.data.store.content(), self.data.column(TARGET), *self.split, *start):
            hashed.update(np.ascontiguousarray(array).data)
        return hashed.hexdigest()[:16]


def _at_most(rows: Ints, n: int) -> Ints:
    return rows[:: -(-len(rows) // n)]


def recipe_as_run(recipe: Recipe, history: History) -> dict[str, Any]:
    """For the card."""
    return asdict(recipe) | {"epochs_run": history.epoch, "best_epoch": history.best_epoch}


def finish(model: Model, history: History, folder: Path) -> Model:
    """Record the probes and write the folder; with several hosts, the first one writes."""
    model = replace(model, probes=Predictor(model).probe())
    if jax.process_index() == 0:
        write_card(model, history, folder)
        save_model(model, folder)
        log.info("Wrote %s (energy scale %s).", folder, model.energy_scale)
    return model
