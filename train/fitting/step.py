"""One optimiser step, pmapped: gradients and batch statistics are shared across all devices."""

from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from train.data.sampling import Targets
from train.networks.functional import Network, Weights
from train.networks.layers import DEVICES, Output
from train.networks.program_cache import CachedProgram
from train.networks.recipes import Recipe

_VOLUME_WEIGHT, _SPREAD_WEIGHT = 0.2, 0.01
#: A bound is a guess, which the data of similar crystals should be able to outvote.
_BOUND_WEIGHT = 0.2


class State(NamedTuple):
    """Everything that a step changes."""

    learned: Weights
    held: Weights  #: statistics, tables and frozen layers
    optimizer: Any


def initial_state(network: Network, recipe: Recipe, weights: Weights) -> State:
    """Set the weights that will learn apart from the rest."""
    learning = network.trainable - network.in_first_blocks(recipe.frozen_blocks)
    learned = {name: array for name, array in weights.items() if name in learning}
    held = {name: array for name, array in weights.items() if name not in learning}
    start, _ = _programs(network, _as_compiled(recipe))
    return State(learned, held, start(learned))


def _optimizer(network: Network, recipe: Recipe) -> optax.GradientTransformation:
    """Unit-rate updates. Muon orthogonalises those of the blocks' matrices; Adam does the rest."""
    adam = optax.scale_by_adam(b2=0.99)
    if recipe.optimizer == "muon":
        muon = optax.chain(
            optax.contrib.scale_by_muon(beta=0.9, weight_dimension_numbers=_as_matrices),
            # An orthogonal update has an RMS of 1/√(longer side), and Adam's has about 0.2.
            optax.stateless_with_tree_map(lambda update, _: 0.2 * max(update.shape) ** 0.5 * update),
        )
        adam = optax.partition(
            {True: muon, False: adam},
            lambda tree: {name: name in network.block_matrices for name in tree},
        )
    return optax.chain(adam, optax.add_decayed_weights(recipe.weight_decay, _which_are_matrices))


def _which_are_matrices(tree: Any) -> Any:
    return jax.tree.map(lambda array: array.ndim == 2, tree)


def _as_matrices(tree: Any) -> Any:
    return jax.tree.map(lambda _: optax.contrib.MuonDimensionNumbers(), tree)


def _losses(output: Output, targets: Targets) -> tuple[Any, Any]:
    """Each row's loss and absolute error. The spread learns by Laplace likelihood."""
    excess = jnp.take_along_axis(output.e_form, targets.scale[:, None], axis=1)[:, 0] - targets.e_form
    error = jnp.where(targets.is_lower_bound, _BOUND_WEIGHT * jax.nn.relu(-excess), jnp.abs(excess))
    if output.log_spread is None or output.log_volume is None:
        return error, error
    spread_loss = output.log_spread + jax.lax.stop_gradient(error) * jnp.exp(-output.log_spread)
    misfit = jnp.abs(output.log_volume - targets.log_volume)
    relaxed = (targets.scale == 0) & ~targets.is_lower_bound
    return error + relaxed * (_VOLUME_WEIGHT * misfit + _SPREAD_WEIGHT * spread_loss), error


def compiled_step(network: Network, recipe: Recipe) -> CachedProgram:
    """(state, inputs, targets, learning rate) → (state, the batch's mean absolute error)."""
    _, step = _programs(network, _as_compiled(recipe))
    return step


def _as_compiled(recipe: Recipe) -> Recipe:
    """Without the settings that no compiled program depends on."""
    return replace(recipe, epochs=0, learning_rate=0, seed=0)


@cache
def _programs(network: Network, recipe: Recipe) -> tuple[CachedProgram, CachedProgram]:
    """The optimiser's start, and the step."""
    optimizer = _optimizer(network, recipe)

    def step(state: State, inputs: Any, targets: Targets, rate: Any) -> tuple[State, Any]:
        share = targets.weight / jax.lax.psum(targets.weight.sum(), DEVICES)

        def objective(learned: Weights) -> tuple[Any, tuple[Any, Weights]]:
            counted = jnp.asarray(targets.weight) if recipe.learn_norm else None
            output, held = network(learned | state.held, inputs, counted)
            loss, error = _losses(output, targets)
            return loss @ share, (error @ share, held)

        grads, (mae, held) = jax.grad(objective, has_aux=True)(state.learned)
        grads, mae = jax.lax.psum((grads, mae), DEVICES)
        updates, moments = optimizer.update(grads, state.optimizer, state.learned)
        learned = jax.tree.map(lambda weight, update: weight - rate * update, state.learned, updates)
        return State(learned, state.held | held, moments), mae

    everywhere = jax.pmap(step, DEVICES, in_axes=(None, 0, 0, None), out_axes=None, donate_argnums=0)
    name = f"training of {network} by {recipe}"
    return CachedProgram(jax.jit(optimizer.init), name), CachedProgram(everywhere, name, n_fixed=1)
