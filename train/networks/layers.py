"""What the networks share: their interface, a dense layer and batch normalisation."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

from featurize.graphs.encoding import Inputs
from train.networks.interface import DEVICES, Output
from train.networks.recipes import Precision

#: 1 for each row that counts toward batch statistics and 0 for padding; None to use stored ones.
Counted = Float[Array, " rows"] | None


class EnergyModule(nnx.Module):
    """What training and prediction ask of every network."""

    blocks: nnx.List[nnx.Module]  #: from the input on; fine-tuning may freeze the first ones
    energy: nnx.Linear  #: the last layer, with an output for each energy scale

    def __call__(self, batch: Any, counted: Counted = None) -> Output:
        """The output for one device's batch, as the architecture's `Batching` pads it."""
        raise NotImplementedError

    def centre_on(self, mean_energy: float, sample: Callable[[], Inputs]) -> None:
        """Before training: start from the training rows' mean energy, and from a sample of their inputs."""
        raise NotImplementedError


def rounded_product(left: Array, right: Array) -> Array:
    """A matrix product with bfloat16 factors and float32 sums."""
    return jnp.dot(left.astype(jnp.bfloat16), right.astype(jnp.bfloat16), preferred_element_type="f4")


@jax.custom_vjp
def _fast_product(x: Array, kernel: Array) -> Array:
    """Left to autodiff, the way back would run in float32."""
    return rounded_product(x, kernel)


_fast_product.defvjp(
    lambda x, kernel: (rounded_product(x, kernel), (x, kernel)),
    # XLA's CPU kernels for a transposed left factor are no faster in bfloat16.
    lambda saved, grad: (rounded_product(grad, saved[1].T), saved[0].T @ grad),
)


def dense(n_in: int, n_out: int, rngs: nnx.Rngs, precision: Precision = "float32", **options: Any) -> nnx.Linear:
    """A linear layer. "float32" means it on accelerators too, whose default is coarser."""
    if precision == "bfloat16":
        options["dot_general"] = _fast_dot_general
    return nnx.Linear(n_in, n_out, precision="highest", rngs=rngs, **options)


def _fast_dot_general(x: Array, kernel: Array, *_: Any, **__: Any) -> Array:
    return _fast_product(x, kernel)


class Fixed(nnx.Variable[Array]):
    """Set once from the training rows, stored with the weights, and never optimised."""


class BatchNorm(nnx.Module):
    """Statistics over the real rows of all devices together.

    Flax's layer averages each device's own mean, which is wrong once padding makes their counts
    differ, and so would tie the result to the number of devices.
    """

    def __init__(self, width: int):
        self.scale, self.bias = nnx.Param(jnp.ones(width)), nnx.Param(jnp.zeros(width))
        self.mean, self.var = nnx.BatchStat(jnp.zeros(width)), nnx.BatchStat(jnp.ones(width))

    def __call__(self, x: Float[Array, "rows width"], counted: Counted) -> Float[Array, "rows width"]:
        mean, var = self.mean[...], self.var[...]
        if counted is not None:
            count, total, squares = jax.lax.psum((counted.sum(), counted @ x, counted @ (x * x)), DEVICES)
            mean = total / count
            var = jnp.maximum(squares / count - mean * mean, 0)
            pace = 0.1 * count / jax.lax.psum(len(counted), DEVICES)  # A short batch says less.
            self.mean[...] += pace * (mean - self.mean[...])
            self.var[...] += pace * (var - self.var[...])
        gain = self.scale[...] * jax.lax.rsqrt(var + 1e-3)
        return x * gain + (self.bias[...] - mean * gain)
