"""The edges of one block of `train.networks.site_irnet`, forward and back."""

from typing import Any, NamedTuple

from llvmlite import ir
from numba.core import cgutils

from featurize.crystals.arrays import Floats, Ints
from featurize.graphs.site_graph import DEGREES, EDGE_WIDTH, N_HARMONICS
from featurize.runtime.compiling import inlined, subroutine
from featurize.runtime.simd import SINGLE_WIDTH, instruction, intrinsic, load, single_zeros, store
from train.fitting.cpu.layers import clear, hard_silu
from train.networks.site_irnet import MOMENT_CHANNELS, MOMENT_FLOOR

assert MOMENT_CHANNELS == SINGLE_WIDTH


class Edges(NamedTuple):
    """Those of a few crystals, with their nodes counted from 0."""

    n_nodes: int
    receiver: Ints
    sender: Ints
    features: Floats


class Passing(NamedTuple):
    """What a block's messages are made of, or the gradients by those."""

    as_receiver: Floats
    as_sender: Floats
    filters: Floats
    moments: Floats  #: (nodes, harmonics × channels)
    messages: Floats  #: followed by the moments' norms, if edges carry moments


@intrinsic
def _root(_: Any, lanes: Any) -> Any:
    def emit(builder: Any, lanes: Any) -> Any:
        kind = ir.FunctionType(lanes.type, [lanes.type])
        return builder.call(cgutils.get_or_insert_function(builder.module, kind, "llvm.sqrt.v16f32"), [lanes])

    return lanes(lanes), instruction(lanes, emit)


@inlined
def _add(values: Floats, at: int, lanes: Any) -> None:
    store(values, at, load(values, at) + lanes)


@inlined
def _gate(kept: Passing, receiver: int, sender: int, column: int) -> tuple[Any, Any]:
    width = kept.as_receiver.shape[1]
    return hard_silu(load(kept.as_receiver, receiver * width + column) + load(kept.as_sender, sender * width + column))


@inlined
def _gate_back(by: Passing, receiver: int, sender: int, column: int, slope: Any) -> None:
    width = by.as_receiver.shape[1]
    _add(by.as_receiver, receiver * width + column, slope)
    _add(by.as_sender, sender * width + column, slope)


@subroutine
def send(edges: Edges, kept: Passing) -> None:
    """Set `messages` and `moments` from the rest."""
    width, pair_width = kept.filters.shape[1], kept.messages.shape[1]
    clear(kept.messages, edges.n_nodes)
    clear(kept.moments, edges.n_nodes)
    for edge in range(len(edges.receiver)):
        receiver, sender = edges.receiver[edge], edges.sender[edge]
        for column in range(0, width, SINGLE_WIDTH):
            gate, _ = _gate(kept, receiver, sender, column)
            _add(kept.messages, receiver * pair_width + column, gate * load(kept.filters, edge * width + column))
        if pair_width > width:
            push, _ = _gate(kept, receiver, sender, width)
            pull, _ = _gate(kept, receiver, sender, width + MOMENT_CHANNELS)
            for order in range(N_HARMONICS):
                pushed = push * edges.features[edge, EDGE_WIDTH + order]
                pulled = pull * edges.features[edge, EDGE_WIDTH + N_HARMONICS + order]
                _add(kept.moments, (receiver * N_HARMONICS + order) * MOMENT_CHANNELS, pushed + pulled)
    for node in range(edges.n_nodes):
        for degree in range((pair_width - width) // MOMENT_CHANNELS):
            squares = single_zeros() + MOMENT_FLOOR
            for order in range(DEGREES[degree], DEGREES[degree + 1]):
                moment = load(kept.moments[node], order * MOMENT_CHANNELS)
                squares = squares + moment * moment
            store(kept.messages[node], width + degree * MOMENT_CHANNELS, _root(squares))


@subroutine
def send_back(edges: Edges, kept: Passing, by: Passing) -> None:
    """Set the rest of `by` from `by.messages`."""
    width, pair_width = kept.filters.shape[1], kept.messages.shape[1]
    clear(by.as_receiver, edges.n_nodes)
    clear(by.as_sender, edges.n_nodes)
    for node in range(edges.n_nodes):
        for degree in range((pair_width - width) // MOMENT_CHANNELS):
            at = width + degree * MOMENT_CHANNELS
            factor = load(by.messages[node], at) / load(kept.messages[node], at)
            for order in range(DEGREES[degree], DEGREES[degree + 1]):
                at = order * MOMENT_CHANNELS
                store(by.moments[node], at, factor * load(kept.moments[node], at))
    for edge in range(len(edges.receiver)):
        receiver, sender = edges.receiver[edge], edges.sender[edge]
        for column in range(0, width, SINGLE_WIDTH):
            gate, slope = _gate(kept, receiver, sender, column)
            by_message = load(by.messages, receiver * pair_width + column)
            store(by.filters, edge * width + column, by_message * gate)
            _gate_back(by, receiver, sender, column, by_message * load(kept.filters, edge * width + column) * slope)
        for side in range((pair_width - width) // MOMENT_CHANNELS):
            by_gate = single_zeros()
            for order in range(N_HARMONICS):
                by_moment = load(by.moments, (receiver * N_HARMONICS + order) * MOMENT_CHANNELS)
                by_gate = by_gate + by_moment * edges.features[edge, EDGE_WIDTH + side * N_HARMONICS + order]
            _, slope = _gate(kept, receiver, sender, width + side * MOMENT_CHANNELS)
            _gate_back(by, receiver, sender, width + side * MOMENT_CHANNELS, by_gate * slope)
