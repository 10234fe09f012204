"""IRNet (Jha et al., KDD 2019): every layer has a residual connection of its own."""

from collections.abc import Callable
from itertools import pairwise

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float

from featurize.graphs.encoding import Inputs
from train.networks.layers import BatchNorm, Counted, EnergyModule, Fixed, Output, dense
from train.networks.recipes import Precision

#: A feature that varies less than this holds only rounding noise, which is not magnified.
_LEAST_SPREAD = 1e-4


class Layer(nnx.Module):
    """dense → batch norm → ReLU, plus the input, projected where the width changes."""

    def __init__(self, n_in: int, n_out: int, shortcut: bool, rngs: nnx.Rngs, precision: Precision):
        self.dense = dense(n_in, n_out, rngs, precision, use_bias=False)
        self.norm = BatchNorm(n_out)
        self.shortcut = shortcut
        projected = shortcut and n_in != n_out
        self.project = dense(n_in, n_out, rngs, precision, use_bias=False) if projected else None

    def __call__(self, x: Float[Array, "rows n_in"], counted: Counted) -> Float[Array, "rows n_out"]:
        y = jax.nn.relu(self.norm(self.dense(x), counted))
        if not self.shortcut:
            return y
        return y + (x if self.project is None else self.project(x))


class IRNet(EnergyModule):
    """Batch statistics are used only while they are being learned, never to predict."""

    def __init__(
        self,
        n_features: int,
        widths: tuple[int, ...],
        shortcuts: bool,
        n_scales: int,
        rngs: nnx.Rngs,
        precision: Precision,
    ):
        self.centre = Fixed(jnp.zeros(n_features))
        self.spread = Fixed(jnp.ones(n_features))
        self.blocks = nnx.List(
            Layer(n_in, n_out, shortcuts, rngs, precision) for n_in, n_out in pairwise((n_features, *widths))
        )
        self.energy = dense(widths[-1], n_scales, rngs, kernel_init=nnx.initializers.zeros)

    def centre_on(self, mean_energy: float, sample: Callable[[], Inputs]) -> None:
        features = np.asarray(sample())
        spread = features.std(axis=0, dtype=float)
        self.centre[...] = jnp.asarray(features.mean(axis=0, dtype=float), "f4")
        self.spread[...] = jnp.asarray(np.where(spread > _LEAST_SPREAD, spread, 1), "f4")
        self.energy.bias = nnx.Param(jnp.full(self.energy.out_features, mean_energy, "f4"))

    def __call__(self, features: Float[Array, "rows features"], counted: Counted = None) -> Output:
        # Sparse features have rows at 30 standard deviations; beyond 4 they grow as a root.
        x = (features - self.centre[...]) / self.spread[...]
        x = x * jax.lax.rsqrt(jnp.maximum(jnp.abs(x) / 4, 1))
        for block in self.blocks:
            x = block(x, counted)
        return Output(self.energy(x), x)
