"""Site-IRNet: IRNet's residual layers applied to each site, reading its Voronoi neighbours."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float

from featurize.crystals import elements
from featurize.crystals.arrays import Floats, Ints
from featurize.graphs.encoding import Encoding, Inputs
from train.networks.batching import GraphBatch
from train.networks.layers import Counted, EnergyModule, Fixed, Output, dense
from train.networks.recipes import Precision

_STATE_WIDTH, _SPREAD_WIDTH = 96, 32


def _crystal_mean(x: Float[Array, "nodes width"], graphs: GraphBatch) -> Float[Array, "rows width"]:
    return _sum_into(x * graphs.weight[:, None], graphs.row, len(graphs.log_volume))


def _received(x: Float[Array, "edges width"], graphs: GraphBatch) -> Float[Array, "nodes width"]:
    return _sum_into(x, graphs.receiver, len(graphs.row))


def _sum_into(x: Array, index: Ints, size: int) -> Array:
    return jax.ops.segment_sum(x, index, size, mode="promise_in_bounds")


def _pick(x: Array, index: Ints) -> Array:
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

    def __init__(self, width: int, message_width: int, edge_width: int, rngs: nnx.Rngs, precision: Precision):
        self.as_receiver = dense(width, message_width, rngs, precision)
        self.as_sender = dense(width, message_width, rngs, precision, use_bias=False)
        wide = nnx.initializers.normal(0.7)  # An edge's features sum to about one, not to its width.
        self.filter = dense(edge_width, message_width, rngs, use_bias=False, kernel_init=wide)
        self.own = dense(width, width, rngs, precision)
        self.from_messages = dense(message_width, width, rngs, precision, use_bias=False)
        self.from_crystal = dense(width, width, rngs, precision, use_bias=False)
        self.update = dense(width, width, rngs, precision)

    def __call__(self, h: Float[Array, "nodes width"], graphs: GraphBatch) -> Float[Array, "nodes width"]:
        x = _normalised(h)
        pairs = _pick(self.as_receiver(x), graphs.receiver) + _pick(self.as_sender(x), graphs.sender)
        messages = _received(jax.nn.hard_silu(pairs) * self.filter(jnp.asarray(graphs.edges)), graphs)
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
        self.readout = dense(width, _STATE_WIDTH, rngs)
        self.energy = dense(_STATE_WIDTH, n_scales, rngs, kernel_init=zeros)
        self.volume = dense(_STATE_WIDTH, 1, rngs, kernel_init=zeros)
        self.spread_hidden = dense(width, _SPREAD_WIDTH, rngs)
        self.spread = dense(_SPREAD_WIDTH, 1, rngs, kernel_init=zeros)

    def centre_on(self, mean_energy: float, sample: Callable[[], Inputs]) -> None:
        self.energy.bias = nnx.Param(jnp.zeros(self.energy.out_features).at[0].set(mean_energy))

    def __call__(self, graphs: GraphBatch, counted: Counted = None) -> Output:
        by_element = self.embedding[...] + self.from_table(self.periodic_table[...])
        h = _pick(by_element, graphs.element) + 0.5 * self.from_cell(jnp.asarray(graphs.nodes))
        for block in self.blocks:
            h = block(h, graphs)
        x = _normalised(h)
        state = _crystal_mean(jax.nn.silu(self.readout(x)), graphs)
        energies = self.energy(state)
        # Other scales are corrections to the first, so their rows teach it too.
        energies = energies.at[:, 1:].add(energies[:, :1])
        spread_state = _crystal_mean(jax.nn.silu(self.spread_hidden(jax.lax.stop_gradient(x))), graphs)
        log_volume = self.volume(state)[:, 0] + graphs.log_volume
        return Output(energies, state, self.spread(spread_state)[:, 0] - 2, log_volume)
