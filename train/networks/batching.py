"""Inputs cut and padded to a few fixed shapes, with a leading axis over devices."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from featurize.crystals.arrays import Floats, Ints, runs
from featurize.graphs.site_graph import SiteGraphs
from train.networks.site_irnet import GraphBatch

Inputs = Floats | SiteGraphs


class Shape(NamedTuple):
    """Room on one device. Feature rows need only `rows`."""

    rows: int
    nodes: int = 0
    edges: int = 0


class Batch(NamedTuple):
    """`rows[device, slot]` is the input row in that slot, or -1 for padding."""

    inputs: Any
    rows: Ints


def n_rows(inputs: Inputs) -> int:
    """Crystals in the inputs."""
    return len(inputs.log_volume if isinstance(inputs, SiteGraphs) else inputs)


def cut(inputs: Inputs, room: Shape) -> Iterator[slice]:
    """Runs of rows that fit in `room`, but for a crystal that is larger by itself."""
    limits = [(np.arange(n_rows(inputs) + 1), room.rows)]
    if isinstance(inputs, SiteGraphs):
        limits += [(inputs.node_offsets, room.nodes), (inputs.edge_offsets, room.edges)]
    return runs(*limits)


def needed(inputs: Inputs, parts: Sequence[slice]) -> Shape:
    """The least room that holds any one of the parts."""
    counted = [np.arange(n_rows(inputs) + 1)]
    if isinstance(inputs, SiteGraphs):
        counted += [inputs.node_offsets, inputs.edge_offsets]
    return Shape(*(max(int(at[part.stop] - at[part.start]) for part in parts) for at in counted))


def share_out(inputs: Inputs, rows: slice, n_devices: int) -> list[slice]:
    """Divide a run into parts of about equal work."""
    work = np.arange(rows.start, rows.stop + 1)
    if isinstance(inputs, SiteGraphs):
        work = 8 * inputs.node_offsets[work] + inputs.edge_offsets[work]
    bounds = rows.start + np.searchsorted(work, np.linspace(work[0], work[-1], n_devices + 1))
    return [slice(*bounds[device : device + 2]) for device in range(n_devices)]


def pack(inputs: Inputs, parts: Sequence[slice], shape: Shape) -> Batch:
    """One part a device, each padded to `shape`."""
    rows = np.stack([_padded(np.arange(part.start, part.stop), shape.rows, -1) for part in parts])
    if isinstance(inputs, SiteGraphs):
        shards: list[Any] = [_pack_graphs(inputs, part, shape) for part in parts]
    else:
        shards = [_padded(inputs[part], shape.rows) for part in parts]
    return Batch(jax.tree.map(_stacked, *shards), rows)


def _stacked(*arrays: Any) -> Any:
    return arrays[0][None] if len(arrays) == 1 else np.stack(arrays)


def _padded(array: Any, length: int, fill: int = 0) -> Any:
    padded = np.empty((length, *array.shape[1:]), array.dtype)
    padded[: len(array)], padded[len(array) :] = array, fill
    return padded


def _pack_graphs(graphs: SiteGraphs, part: slice, shape: Shape) -> GraphBatch:
    node_at = graphs.node_offsets[part.start : part.stop + 1]
    edge_at = graphs.edge_offsets[part.start : part.stop + 1]
    nodes, edges = slice(node_at[0], node_at[-1]), slice(edge_at[0], edge_at[-1])
    row = np.repeat(np.arange(len(node_at) - 1, dtype=np.int32), np.diff(node_at))
    first_node = np.repeat((node_at[:-1] - node_at[0]).astype(np.int32), np.diff(edge_at))
    by_node = row, graphs.element[nodes], graphs.weight[nodes], graphs.nodes[nodes]
    by_edge = (graphs.receiver[edges] + first_node, graphs.sender[edges] + first_node, graphs.edges[edges])
    return GraphBatch(
        _padded(graphs.log_volume[part], shape.rows),
        *(_padded(array, shape.nodes) for array in by_node),
        *(_padded(array, shape.edges) for array in by_edge),
    )
