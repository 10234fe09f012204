"""A network as a pure function of named arrays, which is how it is trained, stored and run."""

from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import jax
import numpy as np
from flax import nnx

from featurize.runtime.compiling import processor_name
from featurize.runtime.resources import cache_folder
from train.networks.architectures import Architecture, IRNetSettings, Precision
from train.networks.irnet import IRNet
from train.networks.layers import Counted, Output
from train.networks.site_irnet import SiteIRNet

#: Arrays by their path in the network, such as "blocks/0/dense/kernel".
Weights = dict[str, Any]


@dataclass(frozen=True)
class Network:
    """An architecture with its number of energy scales."""

    architecture: Architecture
    n_scales: int = 1
    precision: Precision = "float32"

    def _build(self, seed: int) -> nnx.Module:
        rest = self.n_scales, nnx.Rngs(seed), self.precision
        if isinstance(self.architecture, IRNetSettings):
            return IRNet(self.architecture, *rest)
        return SiteIRNet(self.architecture, *rest)

    @property
    def _outline(self) -> Any:
        return _outline(self)

    @cached_property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        """The shape of every array."""
        return {name: array.shape for name, array in _named(self._outline).items()}

    @cached_property
    def trainable(self) -> frozenset[str]:
        """The names of the parameters, as against statistics and tables."""
        return frozenset(_named(self._outline, nnx.Param))

    def initial_weights(self, seed: int) -> Weights:
        """A random start."""
        return jax.tree.map(np.array, _named(self._build(seed)))

    def __call__(self, weights: Weights, batch: Any, counted: Counted = None) -> tuple[Output, Weights]:
        """The output, and the arrays that are not trainable as they stand afterwards."""
        outline, state = nnx.split(self._outline)
        flat = [(path, v.replace(weights[_name(path)])) for path, v in nnx.to_flat_state(state)]
        module = nnx.merge(outline, nnx.from_flat_state(flat))
        output = module(batch, counted)
        return output, _named(module, nnx.Not(nnx.Param))


@cache
def _outline(network: Network) -> Any:
    return nnx.eval_shape(lambda: network._build(0))


def _name(path: tuple[Any, ...]) -> str:
    return "/".join(map(str, path))


def _named(module: nnx.Module, only: Any = ...) -> Weights:
    return {_name(path): v.get_value() for path, v in nnx.to_flat_state(nnx.state(module, only))}


def keep_compiled_programs() -> None:
    """Turn on JAX's persistent cache, unless the user has, in a folder for this kind of processor."""
    if not jax.config.jax_compilation_cache_dir:  # type: ignore[attr-defined]
        jax.config.update("jax_compilation_cache_dir", str(cache_folder() / "xla" / processor_name()))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.05)
