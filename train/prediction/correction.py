"""The last step of fine-tuning: a Gaussian process on what the network still gets wrong.

A few hundred rows cannot move a network far without harming it, but they do show smooth offsets
between energy scales. The kernel is a sum of five: a constant and a slope in the predicted energy,
a linear one in the elements' fractions, one radial kernel each on Ward's features of the composition
and on the network's last hidden state, and a further slope for each element that is present. Its sizes
are set by marginal likelihood.

Each fine-tuning adds one correction to those that its base model has.
"""

from collections.abc import Iterator
from itertools import count, takewhile
from types import ModuleType
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from featurize.crystals.arrays import Floats
from featurize.crystals.compositions import Compositions
from featurize.crystals.elements import N_ELEMENTS, SIMILARITY
from featurize.ward.composition_features import composition_features
from train.networks.interface import Output, Weights

#: With more rows than this the network learns the offsets itself, and no correction is fitted.
MAX_ROWS = 3000
_ROWS_FOR_SIZES, _ROWS_IN_CACHE = 700, 96
#: Similar elements stand in for each other in part: rows of a root of their similarity matrix.
_values, _vectors = np.linalg.eigh(0.5 * np.eye(N_ELEMENTS) + 0.5 * SIMILARITY)
_ELEMENT_VECTORS = (_vectors * np.sqrt(_values)) @ _vectors.T
#: ln of: the amplitudes of the five kernels (eV/atom), the two radial lengths, and the noise.
_PRIOR = np.log([0.05, 0.05, 0.04, 0.04, 0.1, 0.5, 1.0, 0.05])
_FEATURE_LENGTH, _STATE_LENGTH, _NOISE = 5, 6, 7
#: Measurements have outliers, so each row's noise is re-estimated as a Student's t would have it.
_DEGREES_OF_FREEDOM, _NOISE_ROUNDS = 3, 6


class _Points(NamedTuple):
    energy: Floats
    content: Floats
    features: Floats
    state: Floats
    slopes: Floats


class _Comparisons(NamedTuple):
    """Between two sets of points: the three linear kernels, and two squared distances."""

    trend: Floats
    overlap: Floats
    features: Floats
    state: Floats
    slopes: Floats


class Correction(NamedTuple):
    """A fitted Gaussian process. A model keeps its fields under "correction/0/", "correction/1/" and so on."""

    sizes: Floats  #: as `_PRIOR`
    scale: Floats  #: of the hidden state
    feature_scale: Floats  #: of `_descriptors`; infinite for one that is not used
    coefficients: Floats  #: of each fitted row's kernel
    energy: Floats
    content: Floats
    features: Floats
    state: Floats
    slopes: Floats

    def __call__(self, output: Output, compositions: Compositions) -> Floats:
        """What to add to the network's energies."""
        known = _Points(self.energy, self.content, self.features, self.state, self.slopes)
        points = _points(output, compositions, self.scale, self.feature_scale)
        shifts = []
        for start in range(0, len(compositions), _ROWS_IN_CACHE):
            some = _Points(*(array[start : start + _ROWS_IN_CACHE] for array in points))
            shifts.append(sum(kernel @ self.coefficients for kernel in _kernels(self.sizes, _compared(some, known))))
        return np.concatenate(shifts)


def corrections_in(weights: Weights) -> Iterator[Correction]:
    """A model's corrections, oldest first."""
    for index in takewhile(lambda index: f"correction/{index}/sizes" in weights, count()):
        yield Correction(*(weights[f"correction/{index}/{name}"] for name in Correction._fields))


def as_weights(corrections: list[Correction]) -> Weights:
    """The arrays that `corrections_in` reads."""
    return {
        f"correction/{index}/{name}": array
        for index, correction in enumerate(corrections)
        for name, array in correction._asdict().items()
    }


def corrected_energies(weights: Weights, output: Output, compositions: Compositions) -> Floats:
    """The network's energies plus all of a model's corrections."""
    return np.asarray(output.e_form[:, 0] + sum(one(output, compositions) for one in corrections_in(weights)))


def fit_correction(output: Output, compositions: Compositions, errors: Floats) -> tuple[Correction, Floats]:
    """The correction that undoes these errors, and each row's error had the correction not seen it."""
    from scipy.linalg import cho_solve, cholesky, solve_triangular

    spread = output.state.std(axis=0)
    scale = (spread + 0.1 * spread.mean() + 1e-3) * np.sqrt(len(spread))
    feature_scale = _feature_scale(compositions)
    points = _points(output, compositions, scale, feature_scale)
    comparisons = _compared(points, points)
    residuals = -errors.astype(float)
    sizes = _likeliest_sizes(comparisons, residuals)
    signal = sum(_kernels(sizes, comparisons))
    typical_noise = np.exp(2 * sizes[_NOISE])
    noise = np.full(len(errors), typical_noise)
    for _ in range(_NOISE_ROUNDS):
        factor = cholesky(signal + np.diag(noise), lower=True)
        coefficients = cho_solve((factor, True), residuals)
        precision = np.square(solve_triangular(factor, np.eye(len(errors)), lower=True)).sum(axis=0)
        expected_square = np.square(noise * coefficients) + noise - noise**2 * precision
        noise = (_DEGREES_OF_FREEDOM * typical_noise / 2 + expected_square) / (_DEGREES_OF_FREEDOM + 1)
    # Leave-one-out errors in closed form: Rasmussen and Williams (2006), equation 5.12.
    return Correction(sizes, scale, feature_scale, coefficients, *points), -coefficients / precision


def _descriptors(compositions: Compositions) -> Floats:
    """The elements' fractions, spread over similar elements, and then Ward's features."""
    fractions = np.zeros((len(compositions), N_ELEMENTS))
    fractions[compositions.rows, compositions.elements] = compositions.fractions
    return np.column_stack([fractions @ _ELEMENT_VECTORS, composition_features(compositions)])


def _feature_scale(compositions: Compositions) -> Floats:
    """It gives equal weight to each of Ward's features that varies among these rows."""
    descriptors = _descriptors(compositions)
    spread = descriptors.std(axis=0)
    is_used = spread > 1e-4 * np.abs(descriptors).max(axis=0)
    is_used[:N_ELEMENTS] = False
    return np.where(is_used, spread * np.sqrt(is_used.sum()), np.inf)


def _points(output: Output, compositions: Compositions, state_scale: Floats, feature_scale: Floats) -> _Points:
    descriptors = _descriptors(compositions)
    is_used = np.isfinite(feature_scale)
    energy = np.asarray(output.e_form[:, 0], float)
    presence = np.zeros((len(compositions), N_ELEMENTS))
    presence[compositions.rows, compositions.elements] = (energy / np.sqrt(compositions.n_elements))[compositions.rows]
    return _Points(
        energy,
        descriptors[:, :N_ELEMENTS],
        descriptors[:, is_used] / feature_scale[is_used],
        np.asarray(output.state, float) / state_scale,
        presence @ _ELEMENT_VECTORS,
    )


def squared_distances(a: Floats, b: Floats) -> Floats:
    """Between each row of `a` and each of `b`."""
    return np.asarray((a * a).sum(axis=1)[:, None] + (b * b).sum(axis=1) - 2 * a @ b.T)


def _compared(a: _Points, b: _Points) -> _Comparisons:
    return _Comparisons(
        1 + np.outer(a.energy, b.energy),
        a.content @ b.content.T,
        squared_distances(a.features, b.features),
        squared_distances(a.state, b.state),
        a.slopes @ b.slopes.T,
    )


def _kernels(sizes: Any, comparisons: _Comparisons, xp: ModuleType = np) -> list[Any]:
    """The five terms of the covariance, by NumPy or by `jax.numpy`."""
    squares = xp.exp(2 * sizes.astype(float))
    by_features = xp.exp(-comparisons.features / (2 * squares[_FEATURE_LENGTH]))
    by_state = xp.exp(-comparisons.state / (2 * squares[_STATE_LENGTH]))
    kernels = comparisons.trend, comparisons.overlap, by_features, by_state, comparisons.slopes
    return [squares[index] * kernel for index, kernel in enumerate(kernels)]


def _negative_log_posterior(sizes: jax.Array, comparisons: _Comparisons, residuals: Floats) -> jax.Array:
    """Of the sizes, up to a constant: Rasmussen and Williams (2006), algorithm 2.1, with a log-normal prior."""
    noise = jnp.exp(2 * sizes[_NOISE]) * jnp.eye(len(residuals))
    factor = jnp.linalg.cholesky(sum(_kernels(sizes, comparisons, jnp)) + noise)
    whitened = jax.scipy.linalg.solve_triangular(factor, residuals, lower=True)
    return whitened @ whitened / 2 + jnp.log(factor.diagonal()).sum() + jnp.square(sizes - _PRIOR).sum() / 2


_value_and_gradient = jax.jit(jax.value_and_grad(_negative_log_posterior))


def _likeliest_sizes(comparisons: _Comparisons, residuals: Floats) -> Floats:
    from scipy.optimize import minimize

    step = -(-len(residuals) // _ROWS_FOR_SIZES)
    few = _Comparisons(*(matrix[::step, ::step] for matrix in comparisons))
    bounds = [(centre - 3, centre + 3) for centre in _PRIOR]
    # The covariance needs double precision, which not every accelerator has.
    with jax.enable_x64(True), jax.default_device(jax.local_devices(backend="cpu")[0]):
        given = jax.device_put((few, residuals[::step]))
        found = minimize(
            lambda sizes: jax.device_get(_value_and_gradient(sizes, *given)),
            _PRIOR,
            jac=True,
            bounds=bounds,
            options={"maxiter": 15},
        )
    return np.asarray(found.x)
