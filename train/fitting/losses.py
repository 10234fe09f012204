"""What training minimises."""

from typing import Any

import jax
import jax.numpy as jnp

from train.data.sampling import Targets
from train.networks.layers import Output

VOLUME_WEIGHT, SPREAD_WEIGHT = 0.2, 0.01
#: A bound is a guess, which the data of similar crystals should be able to outvote.
BOUND_WEIGHT = 0.2


def row_losses(output: Output, targets: Targets) -> tuple[Any, Any]:
    """Each row's loss and absolute error. The spread learns by Laplace likelihood."""
    excess = jnp.take_along_axis(output.e_form, targets.scale[:, None], axis=1)[:, 0] - targets.e_form
    error = jnp.where(targets.is_lower_bound, BOUND_WEIGHT * jax.nn.relu(-excess), jnp.abs(excess))
    if output.log_spread is None or output.log_volume is None:
        return error, error
    spread_loss = output.log_spread + jax.lax.stop_gradient(error) * jnp.exp(-output.log_spread)
    misfit = jnp.abs(output.log_volume - targets.log_volume)
    relaxed = (targets.scale == 0) & ~targets.is_lower_bound
    return error + relaxed * (VOLUME_WEIGHT * misfit + SPREAD_WEIGHT * spread_loss), error
