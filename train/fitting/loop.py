"""The one training loop."""

import logging
import math
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path

import jax
import numpy as np

from featurize.errors import InputError
from featurize.options import option
from featurize.runtime.progress import progress_bar
from featurize.runtime.workers import parallel_map
from train.data.sampling import Sampler
from train.fitting.step import compiled_step, initial_state
from train.networks.functional import Network, Weights
from train.storage.history import History

log = logging.getLogger(__name__)
_WARM_UP = 0.03
#: eV/atom. No energy that survives cleaning can be missed by this much.
_DIVERGED = 100.0


def fit(
    network: Network,
    weights: Weights,
    sampler: Sampler,
    validate: Callable[[Weights], float],
    checkpoint_folder: Path | None = None,
) -> tuple[Weights, History]:
    """Train from `weights`, or from the folder's checkpoint, and give the best epoch's weights."""
    recipe = sampler.recipe
    history = History()
    best = weights
    state = initial_state(network, recipe, weights)
    step = compiled_step(network, recipe)
    checkpoints = None
    if checkpoint_folder is not None:
        from train.fitting.checkpoints import Checkpoints  # Orbax is slow to import.

        checkpoints = Checkpoints(checkpoint_folder)
        if saved := checkpoints.restore((state, best)):
            (state, best), notes = saved
            history = History(**notes)
            log.info("Resuming in epoch %d, after step %d.", history.epoch + 1, len(history.step_mae))

    with progress_bar("Training", recipe.epochs, "epochs") as show:
        while history.epoch < recipe.epochs and not _stalled(history, recipe.patience):
            epoch = history.epoch
            blocks = sampler.blocks(epoch)
            ahead = [(epoch, block, blocks[block]) for block in range(history.block, len(blocks))]
            for batches in parallel_map(lambda place: sampler.batches(*place), ahead, workers=1):
                errors = []
                for index, (batch, targets) in enumerate(batches):
                    done = (epoch + (history.block + (index + 0.5) / len(batches)) / len(blocks)) / recipe.epochs
                    rate = recipe.learning_rate * min(done / _WARM_UP, (1 - done) / (1 - _WARM_UP))
                    state, error = step(state, batch.inputs, targets, np.float32(rate))
                    errors.append(error)
                history.step_mae += map(float, errors)
                _check(max(history.step_mae[-len(errors) :], key=_nan_first), history)
                history.block += 1
                if history.block == len(blocks):
                    current = jax.tree.map(np.array, state.learned | state.held)
                    _end_epoch(history, validate(current))
                    best = current if history.best_epoch == history.epoch else best
                if checkpoints:
                    checkpoints.offer(len(history.step_mae), (state, best), asdict(history), history.block == 0)
                latest = f"validation MAE {history.validation_mae[-1]:.4f}" if history.epoch else ""
                show(history.epoch + history.block / len(blocks), latest)
    return best, history


def _nan_first(error: float) -> float:
    return math.inf if math.isnan(error) else error


def _check(error: float, history: History) -> None:
    if not error < _DIVERGED:
        raise InputError(
            f"training diverged in epoch {history.epoch + 1}: the error reached {error:.3g} eV/atom. "
            f"Lower {option('learning_rate')}, and check the energies' unit."
        )


def _end_epoch(history: History, validation_mae: float) -> None:
    # Early on, stored batch statistics can lag far behind; only a non-finite error is divergence.
    _check(0 if math.isfinite(validation_mae) else validation_mae, history)
    history.validation_mae.append(validation_mae)
    history.epoch_ends.append(len(history.step_mae))
    history.epoch += 1
    history.block = 0


def _stalled(history: History, patience: int) -> bool:
    return history.epoch > 0 and history.epoch - history.best_epoch >= patience
