"""Inputs cut and padded to a few fixed shapes, with a leading axis over devices."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np

from featurize.crystals.arrays import Floats, Ints, runs
from featurize.graphs.site_graph import SiteGraphs

#: Shapes in 32nds of a batch, each under the most edges a node for which it wastes the least.
_GRAPH_SHAPES = {5.2: (12, 32, 144), 8: (6, 20, 144), 12: (3, 16, 176), np.inf: (2, 12, 192)}
#: A node costs about as much as this many edges.
_NODE_WORK = 8


class Shape(NamedTuple):
    """Room on one device. Feature rows need only `rows`."""

    rows: int
    nodes: int = 0
    edges: int = 0


class Batch(NamedTuple):
    """`rows[device, slot]` is the input row in that slot, or -1 for padding."""

    inputs: Any
    rows: Ints


class GraphBatch(NamedTuple):
    """Graphs side by side, padded to a fixed shape with nodes of no weight and edges of zeros."""

    log_volume: Floats  #: (rows,)
    row: Ints  #: (nodes,)
    element: Ints  #: (nodes,)
    weight: Floats  #: (nodes,)
    nodes: Floats  #: (nodes, node width)
    receiver: Ints  #: (edges,)
    sender: Ints  #: (edges,)
    edges: Floats  #: (edges, edge width)


class Batching(ABC):
    """How one kind of inputs is counted, cut and padded."""

    #: whether a training set keeps the inputs themselves, or else crystals to encode for each epoch
    stores_inputs: ClassVar[bool]

    @abstractmethod
    def offsets(self, inputs: Any) -> tuple[Ints, ...]:
        """Running totals over the rows, for each field of `Shape` that this kind uses."""

    @abstractmethod
    def sizes(self, inputs: Any) -> tuple[Ints, Ints]:
        """Each row's nodes and edges. A row of features counts as one node."""

    @abstractmethod
    def take(self, inputs: Any, rows: Ints) -> Any:
        """Some of the rows."""

    @abstractmethod
    def prediction_room(self, inputs: Any, batch_size: int) -> Shape:
        """One device's batch of about `batch_size` nodes, shaped to suit these inputs."""

    @abstractmethod
    def prediction_shape(self, room: Shape, need: Shape, batch_size: int) -> Shape:
        """What a batch that was cut for `room` is padded to."""

    @abstractmethod
    def training_room(self, batch_size: int, n_rows: int, nodes: float, edges: float) -> Shape:
        """A step's batch over all devices, for an epoch of `n_rows` with these mean sizes."""

    @abstractmethod
    def device_share(self, room: Shape, need: Shape, n_devices: int) -> Shape:
        """One device's part of a step's batch."""

    @abstractmethod
    def _padded_parts(self, inputs: Any, parts: Sequence[slice], shape: Shape) -> Any:
        """What the network is given."""

    def cut(self, inputs: Any, room: Shape) -> Iterator[slice]:
        """Runs of rows that fit in `room`, but for a crystal that is larger by itself."""
        return runs(*zip(self.offsets(inputs), room, strict=False))

    def needed(self, inputs: Any, parts: Sequence[slice]) -> Shape:
        """The least room that holds any one of the parts."""
        return Shape(*(max(int(at[part.stop] - at[part.start]) for part in parts) for at in self.offsets(inputs)))

    def share_out(self, inputs: Any, rows: slice, n_devices: int) -> list[slice]:
        """Divide a run into parts of about equal work."""
        nodes, edges = self.sizes(inputs)
        work = np.concatenate([[0], np.cumsum(_NODE_WORK * nodes[rows] + edges[rows])])
        bounds = rows.start + np.searchsorted(work, np.linspace(0, work[-1], n_devices + 1))
        return [slice(*bounds[device : device + 2]) for device in range(n_devices)]

    def pack(self, inputs: Any, parts: Sequence[slice], shape: Shape) -> Batch:
        """One part a device, each padded to `shape`."""
        rows = np.stack([_padded(np.arange(part.start, part.stop), shape.rows, -1) for part in parts])
        return Batch(self._padded_parts(inputs, parts, shape), rows)


class RowBatching(Batching):
    """A row of features for each crystal."""

    stores_inputs = True

    def offsets(self, inputs: Floats) -> tuple[Ints, ...]:
        return (np.arange(len(inputs) + 1),)

    def sizes(self, inputs: Floats) -> tuple[Ints, Ints]:
        return np.ones(len(inputs), int), np.zeros(len(inputs), int)

    def take(self, inputs: Floats, rows: Ints) -> Floats:
        return inputs[rows]

    def prediction_room(self, inputs: Floats, batch_size: int) -> Shape:
        return Shape(min(batch_size, _rounded_up(len(inputs), batch_size // 4)))

    def prediction_shape(self, room: Shape, need: Shape, batch_size: int) -> Shape:
        """The last rows are padded only to the next quarter of a batch."""
        return Shape(_rounded_up(need.rows, batch_size // 4))

    def training_room(self, batch_size: int, n_rows: int, nodes: float, edges: float) -> Shape:
        size = min(batch_size, n_rows)
        return Shape(size // 8 * 8 or max(size, 1))

    def device_share(self, room: Shape, need: Shape, n_devices: int) -> Shape:
        rows = -(-room.rows // n_devices)
        return Shape(rows if rows >= need.rows else room.rows)

    def _padded_parts(self, inputs: Floats, parts: Sequence[slice], shape: Shape) -> Floats:
        return _stacked([_padded(inputs[part], shape.rows) for part in parts])


class GraphBatching(Batching):
    """A graph for each crystal. Graphs are far larger than their crystals, and training alters the crystals."""

    stores_inputs = False

    def offsets(self, inputs: SiteGraphs) -> tuple[Ints, ...]:
        return np.arange(len(inputs.node_offsets)), inputs.node_offsets, inputs.edge_offsets

    def sizes(self, inputs: SiteGraphs) -> tuple[Ints, Ints]:
        return np.diff(inputs.node_offsets), np.diff(inputs.edge_offsets)

    def take(self, inputs: SiteGraphs, rows: Ints) -> SiteGraphs:
        return inputs.take(rows)

    def prediction_room(self, inputs: SiteGraphs, batch_size: int) -> Shape:
        density = len(inputs.edges) / len(inputs.nodes)
        shares = next(shape for most, shape in _GRAPH_SHAPES.items() if density <= most)
        return Shape(*(share * batch_size // 32 for share in shares))

    def prediction_shape(self, room: Shape, need: Shape, batch_size: int) -> Shape:
        """The room itself, unless the batch is one huge cell."""
        shape = room
        while need.nodes > shape.nodes or need.edges > shape.edges:
            shape = Shape(room.rows, 2 * shape.nodes, 32 * shape.nodes)
        return shape

    def training_room(self, batch_size: int, n_rows: int, nodes: float, edges: float) -> Shape:
        """Rows and edges get spare room, so that the nodes are what fills a batch."""
        most_rows = 1.2 * batch_size / nodes
        most_edges = 1.05 * batch_size * edges / nodes
        return Shape(int(most_rows / 8 + 1) * 8, batch_size, int(most_edges / 64 + 1) * 64)

    def device_share(self, room: Shape, need: Shape, n_devices: int) -> Shape:
        """Graphs never divide evenly, so each device gets more than an equal share, as needed."""
        slack = 1.0 if n_devices == 1 else 1.125
        while True:
            rows, nodes, edges = (int(np.ceil(slack * n / n_devices)) for n in room)
            if nodes >= need.nodes and edges >= need.edges:
                rows = min(room.rows, rows * 5 // 4)
                return Shape(rows if rows >= need.rows else room.rows, nodes, edges)
            slack *= 2

    def _padded_parts(self, inputs: SiteGraphs, parts: Sequence[slice], shape: Shape) -> GraphBatch:
        shards = [_padded_graphs(inputs, part, shape) for part in parts]
        return GraphBatch(*map(_stacked, zip(*shards, strict=True)))


def _rounded_up(n: int, step: int) -> int:
    return -(-n // step) * step


def _stacked(arrays: Sequence[Floats]) -> Floats:
    return arrays[0][None] if len(arrays) == 1 else np.stack(arrays)


def _padded(array: Floats, length: int, fill: int = 0) -> Floats:
    padded = np.empty((length, *array.shape[1:]), array.dtype)
    padded[: len(array)] = array
    padded[len(array) :] = fill
    return padded


def _padded_graphs(graphs: SiteGraphs, part: slice, shape: Shape) -> GraphBatch:
    node_at = graphs.node_offsets[part.start : part.stop + 1]
    edge_at = graphs.edge_offsets[part.start : part.stop + 1]
    nodes = slice(node_at[0], node_at[-1])
    edges = slice(edge_at[0], edge_at[-1])
    row = np.repeat(np.arange(len(node_at) - 1, dtype=np.int32), np.diff(node_at))
    first_node = np.repeat((node_at[:-1] - node_at[0]).astype(np.int32), np.diff(edge_at))
    by_node = row, graphs.element[nodes], graphs.weight[nodes], graphs.nodes[nodes]
    by_edge = graphs.receiver[edges] + first_node, graphs.sender[edges] + first_node, graphs.edges[edges]
    return GraphBatch(
        _padded(graphs.log_volume[part], shape.rows),
        *(_padded(array, shape.nodes) for array in by_node),
        *(_padded(array, shape.edges) for array in by_edge),
    )
