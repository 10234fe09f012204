"""IRNet (Jha et al., KDD 2019): every layer has a residual connection of its own."""

from itertools import pairwise

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

from featurize.ward.composition_features import LABELS as COMPOSITION_LABELS
from featurize.ward.features import FEATURE_LABELS
from train.networks.architectures import IRNetSettings, Precision
from train.networks.layers import BatchNorm, Counted, Fixed, Output, dense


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


class IRNet(nnx.Module):
    """Batch statistics are used only while they are being learned, never to predict."""

    def __init__(self, settings: IRNetSettings, n_scales: int, rngs: nnx.Rngs, precision: Precision):
        n_features = len(FEATURE_LABELS if settings.reads == "ward" else COMPOSITION_LABELS)
        self.centre, self.spread = Fixed(jnp.zeros(n_features)), Fixed(jnp.ones(n_features))
        self.blocks = nnx.List(
            Layer(n_in, n_out, settings.shortcuts, rngs, precision)
            for n_in, n_out in pairwise((n_features, *settings.widths))
        )
        self.energy = dense(settings.widths[-1], n_scales, rngs, kernel_init=nnx.initializers.zeros)

    def __call__(self, features: Float[Array, "rows features"], counted: Counted = None) -> Output:
        # Sparse features have rows at 30 standard deviations; beyond 4 they grow as a root.
        x = (features - self.centre[...]) / self.spread[...]
        x = x * jax.lax.rsqrt(jnp.maximum(jnp.abs(x) / 4, 1))
        for block in self.blocks:
            x = block(x, counted)
        return Output(self.energy(x), x)
