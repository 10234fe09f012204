"""A network run over any number of rows, in fixed shapes, on all local devices."""

from collections.abc import Iterator, Sequence
from functools import cache
from itertools import islice
from typing import Any

import jax
import numpy as np

from featurize.graphs.site_graph import SiteGraphs
from train.networks.batching import Inputs, Shape, cut, needed, pack
from train.networks.layers import DEVICES, Output
from train.networks.network import Network, Weights, keep_compiled_programs
from train.prediction.devices import Devices, accelerator, borrowed

# On a CPU, activations should stay in the second-level cache. An accelerator wants much more.
_CPU_ROWS, _ACCELERATOR_ROWS = 1024, 32_768
#: Shapes in 32nds of a batch, each under the most edges a node for which it wastes the least.
_GRAPH_SHAPES = {5.2: Shape(12, 32, 144), 8: Shape(6, 20, 144), 12: Shape(3, 16, 176), np.inf: Shape(2, 12, 192)}
_CPU_OPTIONS = {
    # The default order computes all blocks' edge filters first, which overflows the caches.
    "xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED",
    # This pass would cut each loop into a task for every core of the machine.
    "xla_disable_hlo_passes": "cpu-parallel-task-assigner",
}


class Runner:
    """A network with its weights in place. With `one_core`, each thread that calls it keeps to one CPU core."""

    def __init__(self, network: Network, weights: Weights, one_core: bool = False):
        self._network, self._one_core, self._placed = network, one_core, dict[Devices, Weights]()
        self._weights = {name: weights[name] for name in network.shapes}
        if one_core:  # Arrays that XLA has aligned are shared by all CPU clients, not copied for each.
            self._weights = jax.device_get(jax.device_put(self._weights))

    def __call__(self, inputs: Inputs) -> Output:
        """The output for each row, as NumPy arrays. There must be at least one row."""
        with borrowed(self._one_core) as devices:
            if devices not in self._placed:
                everywhere = jax.NamedSharding(jax.sharding.Mesh(np.array(devices), (DEVICES,)), jax.P())
                self._placed[devices] = jax.device_put(self._weights, everywhere)
            program, weights = _program(self._network, devices), self._placed[devices]
            # Dispatch everything before reading anything, so that an accelerator never waits.
            started = [(program(weights, b.inputs), b.rows >= 0) for b in _batches(inputs)]
            return joined([jax.tree.map(lambda x, m=used: np.asarray(x)[m], out) for out, used in started])


def joined(outputs: Sequence[Output]) -> Output:
    """Several outputs as one."""
    return jax.tree.map(lambda *parts: np.concatenate(parts), *outputs)


def batch_rows() -> int:
    """Feature rows, or graph nodes, in one device's batch."""
    return _ACCELERATOR_ROWS if accelerator() else _CPU_ROWS


@cache
def _program(network: Network, devices: Devices) -> Any:
    keep_compiled_programs()
    everywhere = jax.pmap(_forward(network), DEVICES, in_axes=(None, 0), devices=devices)
    return jax.jit(everywhere, compiler_options=None if accelerator() else _CPU_OPTIONS)


@cache
def _forward(network: Network) -> Any:
    """Jitted by itself, so that all workers share one trace."""
    return jax.jit(lambda weights, batch: network(weights, batch)[0])


def _batches(inputs: Inputs) -> Iterator[Any]:
    size, n_devices = batch_rows(), jax.local_device_count()
    room = Shape(size)
    if isinstance(inputs, SiteGraphs):
        density = len(inputs.edges) / len(inputs.nodes)
        shares = next(shape for most, shape in _GRAPH_SHAPES.items() if density <= most)
        room = Shape(*(share * size // 32 for share in shares))
    parts = cut(inputs, room)
    while group := list(islice(parts, n_devices)):
        group += [slice(0, 0)] * (n_devices - len(group))
        shape, need = room, needed(inputs, group)
        while need.nodes > shape.nodes or need.edges > shape.edges:  # one huge cell
            shape = Shape(room.rows, 2 * shape.nodes, 32 * shape.nodes)
        if not shape.nodes:  # The last feature rows are padded only to the next quarter.
            shape = Shape(-(-need.rows // (size // 4)) * (size // 4))
        yield pack(inputs, group, shape)
