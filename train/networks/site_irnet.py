"""Site-IRNet: IRNet's residual layers applied to each site, reading its Voronoi neighbours."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float, Int

from featurize.crystals import elements
from featurize.crystals.arrays import Floats
from featurize.graphs.site_graph import EDGE_WIDTH, NODE_WIDTH
from train.networks.architectures import Precision, SiteIRNetSettings
from train.networks.layers import Counted, Fixed, Output, dense

_STATE_WIDTH = 96


class GraphBatch(NamedTuple):
    """Graphs side by side, padded to a fixed shape with nodes of no weight and edges of zeros."""

    log_volume: Float[Array, " rows"]
    row: Int[Array, " nodes"]
    element: Int[Array, " nodes"]
    weight: Float[Array, " nodes"]
    nodes: Float[Array, "nodes node_width"]
    receiver: Int[Array, " edges"]
    sender: Int[Array, " edges"]
    edges: Float[Array, "edges edge_width"]

    def mean(self, x: Float[Array, "nodes width"]) -> Float[Array, "rows width"]:
        """Each crystal's mean over its sites."""
        return _sum_into(x * self.weight[:, None], self.row, len(self.log_volume))

    def received(self, x: Float[Array, "edges width"]) -> Float[Array, "nodes width"]:
        """Each node's sum over its edges."""
        return _sum_into(x, self.receiver, len(self.row))


def _sum_into(x: Array, index: Array, size: int) -> Array:
    return jax.ops.segment_sum(x, index, size, mode="promise_in_bounds")


def _pick(x: Array, index: Array) -> Array:
    return x.at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)


def _normalised(x: Array) -> Array:
    return x * jax.lax.rsqrt(jnp.mean(x * x, axis=-1, keepdims=True) + 1e-4)


def _periodic_table() -> Floats:
    """Standardised properties, then period and group one-hot: what rare elements lean on."""
    magpie = dict(zip(elements.MAGPIE_NAMES, elements.MAGPIE.T, strict=True))
    states = elements.OXIDATION_STATES
    real = np.column_stack([elements.MAGPIE, states[:, 0], states.max(axis=1)])
    real = np.clip((real - real[1:95].mean(axis=0)) / real[1:95].std(axis=0), -3, 3)
    period, group = (np.eye(n)[magpie[name].astype(int) - 1] for name, n in (("Row", 7), ("Column", 18)))
    return np.column_stack([real, 2 * period, 2 * group]).astype(np.float32)


class Block(nnx.Module):
    """h += dense(act(dense(h, messages, the crystal's mean h))).

    A message is a function of both sites' states, times a linear function of the edge.
    """

    def __init__(self, width: int, message_width: int, rngs: nnx.Rngs, precision: Precision):
        self.as_receiver = dense(width, message_width, rngs, precision)
        self.as_sender = dense(width, message_width, rngs, precision, use_bias=False)
        wide = nnx.initializers.normal(0.7)  # An edge's features sum to about one, not to its width.
        self.filter = dense(EDGE_WIDTH, message_width, rngs, use_bias=False, kernel_init=wide)
        self.own = dense(width, width, rngs, precision)
        self.from_messages = dense(message_width, width, rngs, precision, use_bias=False)
        self.from_crystal = dense(width, width, rngs, precision, use_bias=False)
        self.update = dense(width, width, rngs, precision)

    def __call__(self, h: Float[Array, "nodes width"], graphs: GraphBatch) -> Float[Array, "nodes width"]:
        x = _normalised(h)
        pairs = _pick(self.as_receiver(x), graphs.receiver) + _pick(self.as_sender(x), graphs.sender)
        messages = graphs.received(jax.nn.hard_silu(pairs) * self.filter(graphs.edges))
        crystal = _pick(self.from_crystal(graphs.mean(x)), graphs.row)
        return h + self.update(jax.nn.silu(self.own(x) + self.from_messages(messages) + crystal))


class SiteIRNet(nnx.Module):
    """Energy, its spread and the relaxed volume, in one pass over the unrelaxed cell."""

    def __init__(self, settings: SiteIRNetSettings, n_scales: int, rngs: nnx.Rngs, precision: Precision):
        width, zeros, table = settings.widths[0], nnx.initializers.zeros, _periodic_table()
        self.periodic_table = Fixed(jnp.asarray(table))
        self.embedding = nnx.Param(jnp.zeros((len(table), width)))
        self.from_table = dense(table.shape[1], width, rngs)
        self.from_cell = dense(NODE_WIDTH, width, rngs, use_bias=False)
        self.blocks = nnx.List(Block(width, settings.message_width, rngs, precision) for _ in settings.widths)
        self.readout = dense(width, _STATE_WIDTH, rngs)
        self.energy = dense(_STATE_WIDTH, n_scales, rngs, kernel_init=zeros)
        self.volume = dense(_STATE_WIDTH, 1, rngs, kernel_init=zeros)
        self.doubt = dense(width, 32, rngs)
        self.spread = dense(32, 1, rngs, kernel_init=zeros)

    def __call__(self, graphs: GraphBatch, counted: Counted = None) -> Output:
        by_element = self.embedding[...] + self.from_table(self.periodic_table[...])
        h = _pick(by_element, graphs.element) + 0.5 * self.from_cell(graphs.nodes)
        for block in self.blocks:
            h = block(h, graphs)
        x = _normalised(h)
        state = graphs.mean(jax.nn.silu(self.readout(x)))
        energies = self.energy(state)
        # Other scales are corrections to the first, so their rows teach it too.
        energies = energies.at[:, 1:].add(energies[:, :1])
        doubt = graphs.mean(jax.nn.silu(self.doubt(jax.lax.stop_gradient(x))))
        log_volume = graphs.log_volume + self.volume(state)[:, 0]
        return Output(energies, state, self.spread(doubt)[:, 0] - 2, log_volume)
