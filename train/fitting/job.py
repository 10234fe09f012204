"""The steps that pretraining and fine-tuning share, on either side of the loop."""

import hashlib
import logging
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import jax
import numpy as np

from featurize.crystals.arrays import Floats, Ints
from featurize.crystals.batch import Crystals
from train.data.borrowing import find_donors
from train.data.dataset import TARGET, Dataset
from train.data.sampling import Sampler
from train.data.splits import Split
from train.fitting.loop import History, fit
from train.fitting.recipes import Recipe
from train.fitting.workspace import checkpoint_folder
from train.networks.architectures import Architecture
from train.networks.batching import Inputs
from train.networks.layers import Output
from train.networks.network import Network, Weights
from train.prediction.runner import Runner, joined
from train.storage.card import write_card
from train.storage.folder import as_stored, save_model
from train.storage.model import Model

log = logging.getLogger(__name__)
_MAX_VALIDATION_ROWS = 10_000


def outputs(architecture: Architecture, weights: Weights, pieces: Iterator[Inputs] | list[Inputs]) -> Output:
    """A one-scale network's float32 output."""
    return joined(list(map(Runner(Network(architecture), _first_scale(weights)), pieces)))


def _first_scale(weights: Weights) -> Weights:
    return weights | {name: weights[name][..., :1] for name in ("energy/kernel", "energy/bias")}


@dataclass(frozen=True)
class Job:
    """One run of the loop."""

    architecture: Architecture
    recipe: Recipe
    data: Dataset
    split: Split
    source_weights: tuple[float, ...] = (1.0,)
    source_scales: tuple[int, ...] = (0,)

    @property
    def network(self) -> Network:
        """As trained, with an output for each energy scale."""
        return Network(self.architecture, max(self.source_scales) + 1, self.recipe.precision)

    @cached_property
    def _sampler(self) -> Sampler:
        borrows = self.recipe.borrow > 0 and isinstance(self.data.store, Crystals)
        donors = find_donors(self.data, self.split.train) if borrows else None
        return Sampler(self.data, self.split.train, self.recipe, self.source_weights, self.source_scales, donors)

    @cached_property
    def _validation(self) -> tuple[list[Inputs], Floats]:
        """The validation rows as candidates would come: on borrowed geometry, where there is any."""
        rows, donors = self.split.validation, self._sampler.donors
        rows, rng = (rows[:: -(-len(rows) // _MAX_VALIDATION_ROWS)], np.random.default_rng(self.recipe.seed))
        pieces = [donors.graphs(self.data, rows, 1, rng)] if donors else list(self.data.pieces(rows))
        return pieces, self.data.column(TARGET)[rows]  # type: ignore[return-value]

    def validate(self, weights: Weights) -> tuple[Output, Floats]:
        """The output and errors on the validation rows."""
        pieces, energies = self._validation
        output = outputs(self.architecture, weights, pieces)
        return output, np.asarray(output.e_form[:, 0]) - energies

    def errors(self, weights: Weights, rows: Ints) -> Floats:
        """Predicted less true energy, on the rows' own geometry."""
        if not len(rows):
            return np.zeros(0)
        predicted = outputs(self.architecture, weights, self.data.pieces(rows)).e_form[:, 0]
        return np.asarray(predicted - self.data.column(TARGET)[rows])

    def run(self, weights: Weights, scratch: Path | None, overwrite: bool = False) -> tuple[Weights, History]:
        """Train, with checkpoints in `scratch`, and give the best weights as they will be stored."""
        folder = scratch and checkpoint_folder(scratch, self._identity(weights), overwrite)
        best, history = fit(
            self.network, weights, self._sampler, lambda w: float(np.abs(self.validate(w)[1]).mean()), folder
        )
        return as_stored(_first_scale(best)), history

    def _identity(self, weights: Weights) -> dict[str, Any]:
        """All that the result depends on; the data by content, so that files may move."""
        store, hashed = self.data.store, hashlib.sha256()
        stored = (store.lattice, store.species, store.frac_coords) if isinstance(store, Crystals) else (store,)
        for array in (*stored, self.data.column(TARGET), *self.split, *(weights[k] for k in sorted(weights))):
            hashed.update(np.ascontiguousarray(array).data)
        settings = self.architecture, asdict(self.recipe), self.source_weights, self.source_scales
        return {"settings": settings, "data": hashed.hexdigest()}


def finish(model: Model, history: History, folder: Path) -> Model:
    """Write the folder; with several hosts, the first one does."""
    if jax.process_index() == 0:
        write_card(model, history, folder)
        save_model(model, folder)
        log.info("Wrote %s (energy scale %s).", folder, model.energy_scale)
    return model
