"""The network in JAX, for a GPU or TPU. It reads the same graphs as the processor's, padded to a few sizes.

Frames are padded with zero vectors, so every orbit and pair has all the orders of each degree.
"""

from functools import partial
from itertools import count
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from featurize.crystals.arrays import Bools, Floats, Ints
from screen.relaxation.potential.cells import Cells
from screen.relaxation.potential.graph import ORBITS, PAIRS, SITES, Graph
from screen.relaxation.potential.harmonics import N_DEGREES, coupling
from screen.relaxation.potential.nequix import SILU_GAIN, Layer, Nequix
from screen.relaxation.potential.radial import RadialBasis
from train.prediction.devices import local_devices

_SHAPES = 4 ** np.arange(4, 16)  # pairs
_PAIRS_A_SITE = 2  # so that a shape has room for the sites of small symmetric cells
#: Copies of a layer's widest products that the gradient may hold at once, with a margin.
_COPIES = 24
# TF32 and bfloat16 would put errors of some meV/atom into the energies.
_einsum = partial(jnp.einsum, precision="highest")
_Features = list[Float[Array, "orbits orders channels"]]


class _Padded(NamedTuple):
    element: Int[Array, " orbits"]
    orbit_size: Float[Array, " orbits"]  #: 0 in the padding
    site_orbit: Int[Array, " sites"]
    site_frames: Float[Array, "sites harmonics orders"]
    ends: Int[Array, "pairs 2"]
    frames: Float[Array, "pairs harmonics orders"]


class JaxNetwork:
    """Runs a network on this process's accelerators, each call on the next."""

    graph_pairs = 4096

    def __init__(self, network: Nequix, basis: RadialBasis):
        self._network = network
        self._devices = local_devices()
        self._turns = count()
        self._run = jax.jit(jax.value_and_grad(partial(_energy, network, basis.mixing), has_aux=True))

    def __call__(self, graph: Graph, cells: Cells, n_crystals: int) -> None:
        """Fill the graph's `orbit_energy`, and replace its moments by the energy's gradient by them."""
        n_orbits, n_sites, n_pairs = graph.starts[n_crystals, [ORBITS, SITES, PAIRS]]
        pairs = int(_padded_pairs(graph.starts[n_crystals]))
        sites = pairs // _PAIRS_A_SITE
        leaders = graph.orbit_leader[:n_orbits]
        padded = _Padded(
            element=_pad(self._network.index_of[cells.species[leaders]], sites),
            orbit_size=_pad(cells.orbit_size[leaders].astype(np.float32), sites),
            site_orbit=_pad(graph.site_orbit[:n_sites], sites),
            site_frames=_pad(cells.frames[graph.site_index[:n_sites]], sites),
            ends=_pad(graph.ends[:n_pairs], pairs),
            frames=_pad(graph.frames[:n_pairs], pairs),
        )
        # Rows of the moments that a frame does not use hold whatever an earlier graph left there.
        moments = np.where(graph.frames[:n_pairs].any(axis=2, keepdims=True), graph.moments[:n_pairs], 0)
        device = self._devices[next(self._turns) % len(self._devices)]
        (_, energies), gradient = self._run(*jax.device_put((_pad(moments, pairs), padded), device))
        graph.orbit_energy[:n_orbits] = np.asarray(energies)[:n_orbits]
        graph.moments[:n_pairs] = np.asarray(gradient)[:n_pairs]

    def fits(self, counts: Ints, memory: float) -> Bools:
        """Whether each crystal's activations fit in a device, from its numbers of orbits, sites and pairs."""
        orders = 2 * np.arange(N_DEGREES) + 1
        widest = max(orders @ [len(matrix) for matrix in layer.after] for layer in self._network.layers)
        limit = (self._devices[0].memory_stats() or {}).get("bytes_limit", memory)
        return _padded_pairs(counts) * widest * _COPIES * np.dtype(np.float32).itemsize <= limit


def _padded_pairs(counts: Ints) -> Ints:
    """The smallest shape that holds these numbers of orbits, sites and pairs."""
    needed = np.maximum(counts[..., PAIRS], _PAIRS_A_SITE * counts[..., SITES])
    return _SHAPES[np.searchsorted(_SHAPES, needed)]


def _pad(array: Floats, length: int) -> Array:
    return np.pad(array, [(0, length - len(array))] + [(0, 0)] * (array.ndim - 1))  # type: ignore[return-value]


def _of_degree(frames: Array, degree: int) -> Float[Array, "rows vectors orders"]:
    return frames[:, degree**2 : (degree + 1) ** 2, : 2 * degree + 1]


def _energy(network: Nequix, mixing: list[Floats], moments: Array, graph: _Padded) -> tuple[Array, Array]:
    """The energy of all cells, and of one site of each orbit."""
    first = network.layers[0]
    features = [jax.nn.one_hot(graph.element, len(first.before[0]))[:, None]]
    features += [jnp.zeros((len(graph.element), 2 * degree + 1, 0)) for degree in range(1, N_DEGREES)]
    by_layer = jnp.split(moments, np.cumsum([len(matrix) for matrix in mixing[:-1]]), axis=2)
    for index, layer in enumerate(network.layers):
        features = jax.checkpoint(partial(_layer, layer, mixing[index], graph))(features, by_layer[index])
    energies = _einsum("oc,c->o", features[0][:, 0], network.readout)
    return (energies * graph.orbit_size).sum(), energies


def _layer(layer: Layer, mixing: Floats, graph: _Padded, features: _Features, moments: Array) -> _Features:
    received = _messages(layer, mixing, graph, features, moments)
    updates = []
    for degree in range(N_DEGREES):
        skip = layer.skip[degree]
        if len(skip) > 1:
            kept = _einsum("odc,oce->ode", features[degree], jnp.asarray(skip)[graph.element])
        else:
            kept = _einsum("odc,ce->ode", features[degree], skip[0])
        updates.append(kept + _einsum("odc,ce->ode", received[degree], layer.after[degree]))

    squares = sum(weight * (x**2).sum(axis=(1, 2)) for weight, x in zip(layer.norm_weights, updates, strict=True))
    inverse = jax.lax.rsqrt(squares + layer.norm_floor)[:, None, None]
    scalars, *tensors = (x * inverse * affine for x, affine in zip(updates, layer.affine, strict=True))
    activated, *gates = jnp.split(SILU_GAIN * jax.nn.silu(scalars), np.cumsum(layer.channels[:-1]), axis=2)
    return [activated, *(gate * x for gate, x in zip(gates, tensors, strict=True))]


def _messages(layer: Layer, mixing: Floats, graph: _Padded, features: _Features, moments: Array) -> _Features:
    """What each orbit receives, path after path."""
    n_orbits = len(graph.element)
    sent = []
    filters = []
    for degree in range(N_DEGREES):
        by_orbit = _einsum("odc,ce->ode", features[degree], layer.before[degree])
        by_site = _einsum("sdm,sdc->smc", _of_degree(graph.site_frames, degree), by_orbit[graph.site_orbit])
        sent.append(by_site[graph.ends[:, ::-1]])
        in_frame = moments[:, degree**2 : (degree + 1) ** 2]
        filters.append(_einsum("pdm,pdk->pmk", _of_degree(graph.frames, degree), in_frame))

    received = [[jnp.zeros((n_orbits, 2 * degree + 1, 0))] for degree in range(N_DEGREES)]
    widths = [len(layer.before[path[0]]) for path in layer.paths]
    for path, radial in zip(layer.paths, np.split(mixing, np.cumsum(widths[:-1]), axis=1), strict=True):
        of_feature, of_filter, degree = path
        filter_ = _einsum("pjk,kc->pjc", filters[of_filter], radial)
        # The second end of a pair sees the reversed vectors.
        table = np.multiply.outer([1, (-1) ** of_filter], coupling(*path))
        products = sent[of_feature][:, :, :, None] * filter_[:, None, None]
        messages = _einsum("peijc,eijk->pekc", products, table)
        by_site = jnp.zeros((len(graph.site_orbit), *messages.shape[2:])).at[graph.ends].add(messages)
        in_frame = _einsum("sdm,smc->sdc", _of_degree(graph.site_frames, degree), by_site)
        summed = jax.ops.segment_sum(in_frame, graph.site_orbit, n_orbits)
        received[degree].append(summed / jnp.maximum(graph.orbit_size, 1)[:, None, None])
    return [jnp.concatenate(paths, axis=2) for paths in received]
