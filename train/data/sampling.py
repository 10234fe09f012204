"""The batches of an epoch: a pure function of the seed and the place, which makes resuming exact."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import jax
import numpy as np

from featurize.crystals.arrays import Bools, Floats, Ints
from train.data.borrowing import Donors
from train.data.dataset import BOUND, TARGET, Dataset
from train.networks.batching import Batch, Shape
from train.networks.recipes import Recipe

_BATCHES_PER_BLOCK = 24
#: A crystal with more nodes than this is drawn less often, so that the few large cells do not take
#: most of the time. Those that a force field labelled are not: large ones are few, and were costly.
FULL_RATE_NODES = 4


class Targets(NamedTuple):
    """One for each slot of a batch; padding has no weight."""

    e_form: Floats
    log_volume: Floats
    is_lower_bound: Bools
    scale: Ints
    weight: Floats


@dataclass(frozen=True)
class Sampler:
    """An epoch is a list of blocks; a block is featurized at once and cut into batches."""

    data: Dataset
    rows: Ints
    recipe: Recipe
    source_weights: tuple[float, ...] = (1.0,)  #: how often an epoch draws each data set's rows
    source_scales: tuple[int, ...] = (0,)  #: which of the network's outputs each data set trains
    donors: Donors | None = None

    @cached_property
    def _rates(self) -> Floats:
        sizes = np.where(np.isnan(self.data.column("target_std")), self.data.column("n_nodes"), 1)[self.rows]
        weights = np.array(self.source_weights)[self.data.column("source")[self.rows]]
        return np.asarray(weights * np.minimum(1, FULL_RATE_NODES / sizes))

    def _mean(self, column: str) -> float:
        return float(np.average(self.data.column(column)[self.rows], weights=self._rates))

    @cached_property
    def _room(self) -> Shape:
        """A whole batch. It does not depend on the number of devices, so neither does the result."""
        batching = self.data.architecture.batching
        n_rows = int(self._rates.sum())
        return batching.training_room(self.recipe.batch_size, n_rows, self._mean("n_nodes"), self._mean("n_edges"))

    def blocks(self, epoch: int) -> list[Ints]:
        """The epoch's rows, shuffled."""
        rng = np.random.default_rng([self.recipe.seed, epoch])
        counts = np.maximum(self._rates + rng.random(len(self.rows)), 0).astype(int)
        drawn = rng.permutation(np.repeat(self.rows, counts) if counts.any() else self.rows)
        size = _BATCHES_PER_BLOCK * self._room.rows
        return [drawn[start : start + size] for start in range(0, len(drawn), size)]

    def batches(self, epoch: int, block: int, rows: Ints) -> list[tuple[Batch, Targets]]:
        """This process's share of each of a block's batches."""
        if self.donors is None:
            inputs = self.data.store.drawn(rows)
        else:
            rng = np.random.default_rng([self.recipe.seed, epoch, block])
            inputs = self.donors.graphs(self.data, rows, self.recipe.borrow, rng)
        n_local, n_devices = jax.local_device_count(), jax.device_count()
        local = slice(jax.process_index() * n_local, (jax.process_index() + 1) * n_local)
        batching = self.data.architecture.batching
        batches = []
        for run in batching.cut(inputs, self._room):
            parts = batching.share_out(inputs, run, n_devices)
            shape = batching.device_share(self._room, batching.needed(inputs, parts), n_devices)
            batch = batching.pack(inputs, parts[local], shape)
            batches.append((batch, self._targets(rows[batch.rows], batch.rows >= 0)))
        return batches

    def _targets(self, rows: Ints, used: Bools) -> Targets:
        column = self.data.column
        scale = np.array(self.source_scales, np.int32)[column("source")[rows]]
        return Targets(
            column(TARGET)[rows], column("log_volume")[rows], column(BOUND)[rows], scale, used.astype(np.float32)
        )
