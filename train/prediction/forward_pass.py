"""A network run over any number of rows, in fixed shapes, on all local devices."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from itertools import islice

import jax
import numpy as np

from featurize.graphs.encoding import Inputs
from train.networks.architectures import Blueprint
from train.networks.batching import Batch
from train.networks.interface import DEVICES, Output, Weights
from train.networks.program_cache import CachedProgram
from train.prediction.devices import Devices, accelerator, borrowed, local_devices
from train.prediction.traces import traced, weight_shapes

# On a CPU, activations should stay in the second-level cache. An accelerator wants much more.
_CPU_ROWS, _ACCELERATOR_ROWS = 1024, 32_768
_CPU_OPTIONS = {
    # The default order computes all blocks' edge filters first, which overflows the caches.
    "xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED",
    # This pass would cut each loop into a task for every core of the machine.
    "xla_disable_hlo_passes": "cpu-parallel-task-assigner",
}


class ForwardPass:
    """A network with its weights in place. With `one_core`, each thread that calls it keeps to one CPU core."""

    def __init__(self, network: Blueprint, weights: Weights, one_core: bool = False):
        self._network = network
        self._one_core = one_core
        self._n_devices = len(local_devices())
        self._placed: dict[Devices, Weights] = {}
        self._weights = {name: weights[name] for name in weight_shapes(network)}
        if one_core:  # Arrays that XLA has aligned are shared by all CPU clients, not copied for each.
            self._weights = jax.device_get(jax.device_put(self._weights))

    def __call__(self, inputs: Inputs, shaped_like: Inputs | None = None) -> Output:
        """The output for each row, as NumPy arrays. There must be at least one row.

        With `shaped_like`, batches take the shape that those inputs get, which spares a compilation.
        """
        with borrowed(self._one_core) as devices:
            if devices not in self._placed:
                everywhere = jax.NamedSharding(jax.sharding.Mesh(np.array(devices), (DEVICES,)), jax.P())
                self._placed[devices] = jax.device_put(self._weights, everywhere)
            program = _program(self._network, devices)
            weights = self._placed[devices]
            # Dispatch everything before reading anything, so that an accelerator never waits.
            started = [(program(weights, b.inputs), b.rows >= 0) for b in self._batches(inputs, shaped_like)]
            return _joined([jax.tree.map(lambda x, m=used: np.asarray(x)[m], out) for out, used in started])

    def over(self, pieces: Iterable[Inputs]) -> Output:
        """The output for several runs of rows, as one."""
        return _joined([self(piece) for piece in pieces])

    def _batches(self, inputs: Inputs, shaped_like: Inputs | None) -> Iterator[Batch]:
        batching = self._network.architecture.batching
        size = batch_rows()
        room = batching.prediction_room(inputs if shaped_like is None else shaped_like, size)
        parts = batching.cut(inputs, room)
        while group := list(islice(parts, self._n_devices)):
            group += [slice(0, 0)] * (self._n_devices - len(group))
            need = batching.needed(inputs, group)
            if shaped_like is not None:
                need = need._replace(rows=room.rows)
            yield batching.pack(inputs, group, batching.prediction_shape(room, need, size))


def batch_rows() -> int:
    """Feature rows, or graph nodes, in one device's batch."""
    return _ACCELERATOR_ROWS if accelerator() else _CPU_ROWS


def _joined(outputs: Sequence[Output]) -> Output:
    return jax.tree.map(lambda *parts: np.concatenate(parts), *outputs)


@cache
def _program(network: Blueprint, devices: Devices) -> CachedProgram:
    everywhere = jax.pmap(traced(network), DEVICES, in_axes=(None, 0), devices=devices)
    jitted = jax.jit(everywhere, compiler_options=None if accelerator() else _CPU_OPTIONS)
    return CachedProgram(jitted, f"prediction by {network}", n_fixed=1)
