"""A network as a pure function of named arrays, which is how it is trained, stored and run."""

from collections.abc import Callable, Iterable
from functools import cache, cached_property
from typing import Any

import jax
import numpy as np
from flax import nnx

from featurize.graphs.encoding import Inputs
from train.networks.architectures import Blueprint
from train.networks.interface import Output, Weights
from train.networks.layers import Counted, EnergyModule


class Network(Blueprint):
    """A blueprint, with Flax to build it."""

    def build(self, seed: int) -> EnergyModule:
        """The Flax module, with random weights."""
        return self.architecture.build(self.n_scales, nnx.Rngs(seed), self.precision)

    @cached_property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        """The shape of every array."""
        return {name: array.shape for name, array in _named(_outline(self)).items()}

    @cached_property
    def trainable(self) -> frozenset[str]:
        """The names of the parameters, as against statistics and tables."""
        return frozenset(_named(_outline(self), nnx.Param))

    def in_first_blocks(self, n_blocks: int) -> frozenset[str]:
        """The names of the arrays of the blocks nearest the input."""
        return self._names_in(list(_outline(self).blocks)[:n_blocks])

    @cached_property
    def block_matrices(self) -> frozenset[str]:
        """The names of the blocks' matrices, which are nearly all of a model."""
        return frozenset(name for name in self._names_in(_outline(self).blocks) if len(self.shapes[name]) == 2)

    def first_scale(self, weights: Weights) -> Weights:
        """The weights of the network that gives the first energy scale alone."""
        return weights | {name: weights[name][..., :1] for name in self._names_in([_outline(self).energy])}

    def as_stored(self, weights: Weights) -> Weights:
        """With the blocks' matrices rounded to half precision, so that scores are of what a folder will hold."""
        rounded = {name: np.asarray(weights[name]).astype(np.float16) for name in self.block_matrices}
        return {name: np.asarray(array, np.float32) for name, array in (weights | rounded).items()}

    def initial_weights(self, seed: int, mean_energy: float, sample: Callable[[], Inputs]) -> Weights:
        """A random start, centred on the training rows as `EnergyModule.centre_on` says."""
        module = self.build(seed)
        module.centre_on(mean_energy, sample)
        return jax.tree.map(np.array, _named(module))

    def __call__(self, weights: Weights, batch: Any, counted: Counted = None) -> tuple[Output, Weights]:
        """The output, and the arrays that are not trainable as they stand afterwards."""
        outline, state = nnx.split(_outline(self))
        flat = [(path, variable.replace(weights[_name(path)])) for path, variable in nnx.to_flat_state(state)]
        module = nnx.merge(outline, nnx.from_flat_state(flat))
        output = module(batch, counted)
        return output, _named(module, nnx.Not(nnx.Param))

    def _names_in(self, parts: Iterable[nnx.Module]) -> frozenset[str]:
        inside = {id(node) for part in parts for _, node in nnx.iter_graph(part) if isinstance(node, nnx.Variable)}
        return frozenset(_name(path) for path, node in nnx.iter_graph(_outline(self)) if id(node) in inside)


@cache
def _outline(network: Network) -> EnergyModule:
    """The module with shapes in place of its arrays."""
    return nnx.eval_shape(lambda: network.build(0))


def _name(path: tuple[Any, ...]) -> str:
    return "/".join(map(str, path))


def _named(module: nnx.Module, only: Any = ...) -> Weights:
    return {_name(path): variable.get_value() for path, variable in nnx.to_flat_state(nnx.state(module, only))}
