"""The last step of fine-tuning: a Gaussian process on what the network still gets wrong.

A few hundred rows cannot move a network far without harming it, but they do show smooth offsets
between energy scales. The kernel is a sum of four: a constant and a slope in the predicted energy,
a linear one in the elements' fractions, and one radial kernel each on the composition and on the
network's last hidden state. Its sizes are set by marginal likelihood.
"""

from typing import Any, NamedTuple

import numpy as np

from featurize.crystals.arrays import Floats
from featurize.crystals.compositions import Compositions
from featurize.crystals.elements import N_ELEMENTS, SIMILARITY
from train.networks.layers import Output
from train.networks.network import Weights

#: With more rows than this the network learns the offsets itself, and no correction is fitted.
MAX_ROWS = 3000
_ROWS_FOR_SIZES, _ROWS_IN_CACHE = 700, 96
#: Similar elements stand in for each other in part: rows of a root of their similarity matrix.
_values, _vectors = np.linalg.eigh(0.5 * np.eye(N_ELEMENTS) + 0.5 * SIMILARITY)
_ELEMENT_VECTORS = (_vectors * np.sqrt(_values)) @ _vectors.T
#: ln of: the amplitudes of the four kernels (eV/atom), the two radial lengths, and the noise.
_PRIOR = np.log([0.05, 0.05, 0.04, 0.04, 0.5, 1.0, 0.05])


class _Points(NamedTuple):
    energy: Floats
    content: Floats
    state: Floats


def _points(output: Output, compositions: Compositions, state_scale: Floats) -> _Points:
    fractions = np.zeros((len(compositions), N_ELEMENTS))
    fractions[compositions.rows, compositions.elements] = compositions.fractions
    return _Points(
        np.asarray(output.e_form[:, 0], float),
        fractions @ _ELEMENT_VECTORS,
        np.asarray(output.state, float) / state_scale,
    )


def _comparisons(a: _Points, b: _Points) -> tuple[Floats, ...]:
    def apart(x: Floats, y: Floats) -> Floats:
        return np.asarray((x * x).sum(axis=1)[:, None] + (y * y).sum(axis=1) - 2 * x @ y.T)

    return (
        1 + np.outer(a.energy, b.energy),
        a.content @ b.content.T,
        apart(a.content, b.content),
        apart(a.state, b.state),
    )


def _kernels(sizes: Floats, comparisons: tuple[Floats, ...]) -> list[Floats]:
    squares, (trend, overlap, content, state) = np.exp(2 * sizes.astype(float)), comparisons
    radial = np.exp(-content / (2 * squares[4])), np.exp(-state / (2 * squares[5]))
    return [square * kernel for square, kernel in zip(squares, (trend, overlap, *radial), strict=False)]


def _surprise(sizes: Floats, comparisons: tuple[Floats, ...], misses: Floats) -> tuple[float, Floats]:
    """The negative log posterior of the sizes, and its gradient."""
    kernels, squares = _kernels(sizes, comparisons), np.exp(2 * sizes)
    covariance = sum(kernels) + squares[6] * np.eye(len(misses))
    inverse = np.linalg.inv(covariance)
    pull = inverse @ misses
    slope = inverse - np.outer(pull, pull)
    by_length = (kernels[2] * comparisons[2] / (2 * squares[4]), kernels[3] * comparisons[3] / (2 * squares[5]))
    gradient = [*(np.vdot(slope, k) for k in (*kernels, *by_length)), squares[6] * np.trace(slope)]
    value = (misses @ pull + np.linalg.slogdet(covariance)[1] + np.square(sizes - _PRIOR).sum()) / 2
    return value, np.array(gradient) + sizes - _PRIOR


def fit_correction(output: Output, compositions: Compositions, errors: Floats) -> tuple[Weights, Floats]:
    """The arrays under "correction/", and each row's error had the correction not seen it."""
    from scipy.optimize import minimize

    if len(errors) > MAX_ROWS:
        return {}, errors
    spread = output.state.std(axis=0)
    scale = (spread + 0.1 * spread.mean() + 1e-3) * np.sqrt(len(spread))
    points, step = _points(output, compositions, scale), -(-len(errors) // _ROWS_FOR_SIZES)
    comparisons = _comparisons(points, points)
    few = tuple(c[::step, ::step] for c in comparisons), -errors[::step].astype(float)
    bounds = [(centre - 3, centre + 3) for centre in _PRIOR]
    sizes = minimize(_surprise, _PRIOR, few, jac=True, bounds=bounds, options={"maxiter": 15}).x
    signal, noise = sum(_kernels(sizes, comparisons)), np.full(len(errors), np.exp(2 * sizes[6]))
    for _ in range(6):  # Measurements have outliers: give each the noise of a Student's t.
        inverse = np.linalg.inv(signal + np.diag(noise))
        pull = inverse @ -errors
        noise = (1.5 * np.exp(2 * sizes[6]) + np.square(noise * pull) + noise - noise**2 * inverse.diagonal()) / 4
    arrays: dict[str, Any] = {"sizes": sizes, "scale": scale, "pull": pull, **points._asdict()}
    return {f"correction/{name}": array for name, array in arrays.items()}, -pull / inverse.diagonal()


def predict_correction(weights: Weights, output: Output, compositions: Compositions) -> Floats | float:
    """What to add to the network's energies."""
    if "correction/pull" not in weights:
        return 0.0
    known = _Points(*(weights[f"correction/{name}"] for name in _Points._fields))
    points, corrections = _points(output, compositions, weights["correction/scale"]), []
    for start in range(0, len(compositions), _ROWS_IN_CACHE):
        some = _Points(*(array[start : start + _ROWS_IN_CACHE] for array in points))
        kernels = _kernels(weights["correction/sizes"], _comparisons(some, known))
        corrections.append(sum(kernel @ weights["correction/pull"] for kernel in kernels))
    return np.concatenate(corrections)
