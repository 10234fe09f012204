"""From named weights and a batch to the gradient, with the batch shared out among the cores."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np

from featurize.crystals.arrays import Floats, Ints, offsets_of, runs
from featurize.runtime.simd import aligned_zeros
from train.data.sampling import Targets
from train.fitting.cpu.layers import Layers, pack_kernels
from train.fitting.cpu.passes import INNER, OUTER, Work, add_gradient, empty_work, in_tiles
from train.fitting.cpu.products import TILE_COLUMNS, has_instructions
from train.networks.architectures import SiteIRNetArchitecture
from train.networks.batching import GraphBatch, Shape
from train.networks.functional import Network, Weights

#: Nodes and edges in one pass: enough to repay reading the weights, few enough to stay in the cache.
_PIECE = Shape(rows=192, nodes=192, edges=1536)


class CpuGradient:
    """The gradient of a batch's mean loss, as JAX gives it but for the rounding to bfloat16."""

    def __init__(self, network: Network, workers: int):
        self._shapes = network.shapes | {"by_element/kernel": network.shapes["embedding"]}
        self._n_blocks = len(network.architecture.widths)
        self._names = [*OUTER, *(f"blocks/{block}/{name}" for block in range(self._n_blocks) for name in INNER)]
        n_in, n_out = np.array([self._shapes[f"{name}/kernel"] for name in self._names]).T
        n_in = np.array([in_tiles(n) for n in n_in])
        starts = offsets_of(np.array([in_tiles(size) for size in (n_in + 1) * n_out]))
        self._layers = Layers(np.column_stack([starts[:-1], n_in, n_out]), *aligned_zeros(4, starts[-1]))
        self._gradients = aligned_zeros(workers, starts[-1])
        self._pool = ThreadPoolExecutor(workers, thread_name_prefix="gradient")
        self._room = Shape(0)
        self._work: list[Work] = []

    @staticmethod
    def suits(network: Network) -> bool:
        """Whether this network can be trained so on this processor."""
        architecture = network.architecture
        if not isinstance(architecture, SiteIRNetArchitecture) or network.precision != "bfloat16":
            return False
        whole = architecture.widths[0] % TILE_COLUMNS == architecture.message_width % TILE_COLUMNS == 0
        return whole and has_instructions()

    def __call__(self, weights: Weights, graphs: GraphBatch, targets: Targets) -> tuple[Weights, float]:
        """The gradient by name and the mean absolute error, for one device's batch."""
        weights = {name: np.asarray(array) for name, array in weights.items()}
        table = weights["periodic_table"]
        by_element = weights["embedding"] + table @ weights["from_table/kernel"] + weights["from_table/bias"]
        self._set_weights(weights | {"by_element/kernel": by_element})
        places = _places(graphs)
        self._make_room(Shape(*np.diff(places, axis=0).max(axis=0)))
        shares = targets._replace(weight=targets.weight / targets.weight.sum())
        bounds = np.searchsorted(places[:, 1], np.linspace(0, places[-1, 1], len(self._work) + 1))

        def add_share(worker: int) -> float:
            layers = self._layers._replace(gradient=self._gradients[worker])
            layers.gradient[:] = 0
            own = places[bounds[worker] : bounds[worker + 1] + 1]
            return float(add_gradient(layers, graphs, shares, own, self._work[worker]))

        error = sum(self._pool.map(add_share, range(len(self._work))))
        gradient = self._named(self._gradients.sum(axis=0))
        by_table = gradient.pop("by_element/kernel")
        chained = {"embedding": by_table, "from_table/kernel": table.T @ by_table, "from_table/bias": by_table.sum(0)}
        return gradient | chained, error

    def _named(self, flat: Floats) -> Weights:
        """Views of the arrays that the network has."""
        views = {}
        for name, (start, n_in, n_out) in zip(self._names, self._layers.places.tolist(), strict=True):
            rows = flat[start : start + (n_in + 1) * n_out].reshape(-1, n_out)
            views[f"{name}/kernel"] = rows[: self._shapes[f"{name}/kernel"][0]]
            if f"{name}/bias" in self._shapes:
                views[f"{name}/bias"] = rows[-1]
        return views

    def _set_weights(self, weights: Weights) -> None:
        layers = self._layers
        for name, view in self._named(layers.weights).items():
            view[:] = weights[name]
        pack_kernels(
            layers.places, *(flat.view(np.uint32) for flat in (layers.weights, layers.forward, layers.backward))
        )

    def _make_room(self, need: Shape) -> None:
        if np.any(np.greater(need, self._room)):
            self._room = Shape(*np.max([need, self._room, _PIECE], axis=0))
            width, pair_width = self._shapes["blocks/0/as_receiver/kernel"]
            _, message_width = self._shapes["blocks/0/filter/kernel"]
            sizes = self._n_blocks, width, message_width, pair_width
            self._work = [empty_work(self._room, *sizes) for _ in self._gradients]


def _places(graphs: GraphBatch) -> Ints:
    """The row, node and edge at which each piece starts, and at which the padding does."""
    n_nodes = np.count_nonzero(graphs.weight)
    node_offsets = offsets_of(np.bincount(graphs.row[:n_nodes]))
    n_edges = np.flatnonzero(graphs.receiver == n_nodes - 1)[-1] + 1
    edge_offsets = np.searchsorted(graphs.receiver[:n_edges], node_offsets)
    pieces = runs((node_offsets, _PIECE.nodes), (edge_offsets, _PIECE.edges))
    rows = np.array([0, *(piece.stop for piece in pieces)])
    return np.column_stack([rows, node_offsets[rows], edge_offsets[rows]])
