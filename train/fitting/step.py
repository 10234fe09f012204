"""One optimiser step, pmapped: gradients and batch statistics are shared across all devices."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from featurize.runtime.resources import usable_cores
from train.data.sampling import Targets
from train.fitting.cpu.gradient import CpuGradient
from train.fitting.losses import row_losses
from train.networks.functional import Network, Weights
from train.networks.layers import DEVICES, rounded_product
from train.networks.program_cache import CachedProgram
from train.networks.recipes import Precision, Recipe
from train.prediction.devices import accelerator

#: Of the Newton–Schulz iteration in Jordan et al., "Muon" (2024).
_NEWTON_SCHULZ, _ITERATIONS = (3.4445, -4.7750, 2.0315), 5
Step = Callable[["State", Any, Targets, Any], tuple["State", Any]]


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
    return State(learned, held, _programs(network, _as_compiled(recipe)).start(learned))


def _optimizer(network: Network, recipe: Recipe) -> optax.GradientTransformation:
    """Unit-rate updates. Muon orthogonalises those of the blocks' matrices; Adam does the rest."""
    adam = optax.scale_by_adam(b2=0.99)
    if recipe.optimizer == "muon":
        muon = optax.chain(
            optax.trace(0.9, nesterov=True),
            optax.stateless_with_tree_map(lambda update, _: _orthogonalised(update, recipe.precision)),
        )
        adam = optax.partition(
            {True: muon, False: adam},
            lambda tree: {name: name in network.block_matrices for name in tree},
        )
    return optax.chain(adam, optax.add_decayed_weights(recipe.weight_decay, _which_are_matrices))


def _which_are_matrices(tree: Any) -> Any:
    return jax.tree.map(lambda array: array.ndim == 2, tree)


def _orthogonalised(update: Any, precision: Precision) -> Any:
    """With its singular values near 1, and then scaled to the RMS of Adam's updates, about 0.2."""
    product = rounded_product if precision == "bfloat16" else jnp.matmul
    is_tall = update.shape[0] > update.shape[1]
    x = (update.T if is_tall else update) / (jnp.linalg.norm(update) + 1e-12)
    a, b, c = _NEWTON_SCHULZ
    for _ in range(_ITERATIONS):
        gram = product(x, x.T)
        x = a * x + product(b * gram + c * product(gram, gram), x)
    return 0.2 * max(update.shape) ** 0.5 * (x.T if is_tall else x)


def compiled_step(network: Network, recipe: Recipe) -> Step:
    """(state, inputs, targets, learning rate) → (state, the batch's mean absolute error)."""
    programs = _programs(network, _as_compiled(recipe))
    if jax.device_count() > 1 or accelerator() or not CpuGradient.suits(network):
        return programs.step
    gradient = CpuGradient(network, usable_cores())

    def step(state: State, inputs: Any, targets: Targets, rate: Any) -> tuple[State, Any]:
        graphs, targets = jax.tree.map(lambda array: array[0], (inputs, targets))
        grads, mae = gradient(state.learned | state.held, graphs, targets)
        return programs.update(state, {name: grads[name] for name in state.learned}, rate), mae

    return step


def _as_compiled(recipe: Recipe) -> Recipe:
    """Without the settings that no compiled program depends on."""
    return replace(recipe, epochs=0, learning_rate=0, seed=0)


class _Programs(NamedTuple):
    start: CachedProgram  #: of the optimiser
    update: CachedProgram  #: given the gradient
    step: CachedProgram


@cache
def _programs(network: Network, recipe: Recipe) -> _Programs:
    optimizer = _optimizer(network, recipe)

    def update(state: State, grads: Weights, rate: Any) -> State:
        updates, moments = optimizer.update(grads, state.optimizer, state.learned)
        learned = jax.tree.map(lambda weight, update: weight - rate * update, state.learned, updates)
        return State(learned, state.held, moments)

    def step(state: State, inputs: Any, targets: Targets, rate: Any) -> tuple[State, Any]:
        share = targets.weight / jax.lax.psum(targets.weight.sum(), DEVICES)

        def objective(learned: Weights) -> tuple[Any, tuple[Any, Weights]]:
            counted = jnp.asarray(targets.weight) if recipe.learn_norm else None
            output, held = network(learned | state.held, inputs, counted)
            loss, error = row_losses(output, targets)
            return loss @ share, (error @ share, held)

        grads, (mae, held) = jax.grad(objective, has_aux=True)(state.learned)
        grads, mae = jax.lax.psum((grads, mae), DEVICES)
        return update(state._replace(held=state.held | held), grads, rate), mae

    everywhere = jax.pmap(step, DEVICES, in_axes=(None, 0, 0, None), out_axes=None, donate_argnums=0)
    name = f"training of {network} by {recipe}"
    return _Programs(
        start=CachedProgram(jax.jit(optimizer.init), name),
        update=CachedProgram(jax.jit(update), name, n_fixed=3),
        step=CachedProgram(everywhere, name, n_fixed=1),
    )
