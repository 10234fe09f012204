"""Site-IRNet: IRNet's residual layers applied to each site, reading its Voronoi neighbours."""

from collections.abc import Callable
from itertools import pairwise

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float

from featurize.crystals import elements
from featurize.crystals.arrays import Floats, Ints
from featurize.graphs.encoding import Encoding, Inputs
from featurize.graphs.site_graph import DEGREES, EDGE_WIDTH, N_HARMONICS
from train.networks.batching import GraphBatch
from train.networks.layers import Counted, EnergyModule, Fixed, Output, dense
from train.networks.recipes import Precision

STATE_WIDTH, SPREAD_WIDTH = 96, 32
#: Each channel has two gates on an edge, for its push and its pull, and two norms on a node, one a degree.
MOMENT_CHANNELS = 16
#: Added to squares under a root, whose zero would have a kink.
NORM_FLOOR, MOMENT_FLOOR = 1e-4, 0.04
CELL_GAIN = 0.5
LOG_SPREAD_START = -2


def _crystal_mean(x: Float[Array, "nodes width"], graphs: GraphBatch) -> Float[Array, "rows width"]:
    return _sum_into(x * graphs.weight[:, None], graphs.row, len(graphs.log_volume))


def _received(x: Float[Array, "edges width"], graphs: GraphBatch) -> Float[Array, "nodes width"]:
    return _sum_into(x, graphs.receiver, len(graphs.row))


def _sum_into(x: Array, index: Ints, size: int) -> Array:
    return jax.ops.segment_sum(x, index, size, mode="promise_in_bounds")


def _pick(x: Array, index: Ints) -> Array:
    return x.at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)


def _normalised(x: Array) -> Array:
    return x * jax.lax.rsqrt(jnp.mean(x * x, axis=-1, keepdims=True) + NORM_FLOOR)


def _gates(as_receiver: Array, as_sender: Array, columns: slice, graphs: GraphBatch) -> Float[Array, "edges width"]:
    pairs = _pick(as_receiver[:, columns], graphs.receiver) + _pick(as_sender[:, columns], graphs.sender)
    return jax.nn.hard_silu(pairs)


def _moment_norms(as_receiver: Array, as_sender: Array, graphs: GraphBatch) -> Float[Array, "nodes norms"]:
    """How unevenly each node is pushed and pulled, which tells how much a relaxation has to gain."""
    sides = slice(-2 * MOMENT_CHANNELS, -MOMENT_CHANNELS), slice(-MOMENT_CHANNELS, None)
    # Left to itself, XLA computes the gates anew for each harmonic, which takes ten times as long.
    push, pull = jax.lax.optimization_barrier([_gates(as_receiver, as_sender, side, graphs) for side in sides])
    harmonics = jnp.asarray(graphs.edges)[:, EDGE_WIDTH:, None]
    moments = harmonics[:, :N_HARMONICS] * push[:, None] + harmonics[:, N_HARMONICS:] * pull[:, None]
    squares = jnp.unstack(jnp.square(_received(moments, graphs)), axis=1)
    by_degree = [sum(squares[start + 1 : end], squares[start]) for start, end in pairwise(DEGREES)]
    return jnp.sqrt(jnp.concatenate(by_degree, axis=1) + MOMENT_FLOOR)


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

    A message is a function of both sites' states, times a linear function of the edge. Where edges
    carry moments, further such functions weight them, and the norms of their sums join the messages.
    """

    def __init__(self, width: int, message_width: int, edge_width: int, rngs: nnx.Rngs, precision: Precision):
        pair_width = message_width + (2 * MOMENT_CHANNELS if edge_width > EDGE_WIDTH else 0)
        self.as_receiver = dense(width, pair_width, rngs, precision)
        self.as_sender = dense(width, pair_width, rngs, precision, use_bias=False)
        wide = nnx.initializers.normal(0.7)  # An edge's features sum to about one, not to its width.
        self.filter = dense(EDGE_WIDTH, message_width, rngs, use_bias=False, kernel_init=wide)
        self.own = dense(width, width, rngs, precision)
        self.from_messages = dense(pair_width, width, rngs, precision, use_bias=False)
        self.from_crystal = dense(width, width, rngs, precision, use_bias=False)
        self.update = dense(width, width, rngs, precision)

    def __call__(self, h: Float[Array, "nodes width"], graphs: GraphBatch) -> Float[Array, "nodes width"]:
        x = _normalised(h)
        as_receiver, as_sender = self.as_receiver(x), self.as_sender(x)
        filters = self.filter(jnp.asarray(graphs.edges)[:, :EDGE_WIDTH])
        messages = _received(_gates(as_receiver, as_sender, slice(filters.shape[1]), graphs) * filters, graphs)
        if graphs.edges.shape[1] > EDGE_WIDTH:
            messages = jnp.concatenate([messages, _moment_norms(as_receiver, as_sender, graphs)], axis=1)
        crystal = _pick(self.from_crystal(_crystal_mean(x, graphs)), graphs.row)
        return h + self.update(jax.nn.silu(self.own(x) + self.from_messages(messages) + crystal))


class SiteIRNet(EnergyModule):
    """Energy, its spread and the relaxed volume, in one pass over the unrelaxed cell."""

    def __init__(
        self,
        encoding: Encoding,
        widths: tuple[int, ...],
        message_width: int,
        n_scales: int,
        rngs: nnx.Rngs,
        precision: Precision,
    ):
        width = widths[0]
        zeros = nnx.initializers.zeros
        table = _periodic_table()
        self.periodic_table = Fixed(jnp.asarray(table))
        self.embedding = nnx.Param(jnp.zeros((len(table), width)))
        self.from_table = dense(table.shape[1], width, rngs)
        self.from_cell = dense(encoding.width, width, rngs, use_bias=False)
        self.blocks = nnx.List(Block(width, message_width, encoding.edge_width, rngs, precision) for _ in widths)
        self.readout = dense(width, STATE_WIDTH, rngs)
        self.energy = dense(STATE_WIDTH, n_scales, rngs, kernel_init=zeros)
        self.volume = dense(STATE_WIDTH, 1, rngs, kernel_init=zeros)
        self.spread_hidden = dense(width, SPREAD_WIDTH, rngs)
        self.spread = dense(SPREAD_WIDTH, 1, rngs, kernel_init=zeros)

    def centre_on(self, mean_energy: float, sample: Callable[[], Inputs]) -> None:
        self.energy.bias = nnx.Param(jnp.zeros(self.energy.out_features).at[0].set(mean_energy))

    def __call__(self, graphs: GraphBatch, counted: Counted = None) -> Output:
        by_element = self.embedding[...] + self.from_table(self.periodic_table[...])
        h = _pick(by_element, graphs.element) + CELL_GAIN * self.from_cell(jnp.asarray(graphs.nodes))
        for block in self.blocks:
            h = block(h, graphs)
        x = _normalised(h)
        state = _crystal_mean(jax.nn.silu(self.readout(x)), graphs)
        energies = self.energy(state)
        # Other scales are corrections to the first, so their rows teach it too.
        energies = energies.at[:, 1:].add(energies[:, :1])
        spread_state = _crystal_mean(jax.nn.silu(self.spread_hidden(jax.lax.stop_gradient(x))), graphs)
        log_volume = self.volume(state)[:, 0] + graphs.log_volume
        return Output(energies, state, self.spread(spread_state)[:, 0] + LOG_SPREAD_START, log_volume)
