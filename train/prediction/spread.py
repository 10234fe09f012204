"""`e_form_std`, calibrated on held-out errors.

Errors follow a Laplace distribution well, so ln(its scale) is fitted by maximum likelihood as a
linear function of the network's last hidden state and, where it has one, its own spread head.
"""

import numpy as np

from featurize.crystals.arrays import Floats
from train.networks.interface import Output, Weights

# Priors on the standardised slopes. A few dozen rows move little but the intercept.
_STATE_PRIOR, _HEAD_PRIOR = 0.02, 0.25
_SMALLEST_ERROR = 1e-3


def fit_spread(output: Output, errors: Floats, target_std: Floats | None = None) -> Weights:
    """The arrays under "spread/". Errors are counted from DFT, so those of any labels are drawn and added.

    `target_std` is NaN for a row whose energy is DFT's own.
    """
    inputs = _inputs(output).astype(float)
    if target_std is not None:
        errors = errors + np.random.default_rng(0).laplace(scale=np.nan_to_num(target_std) / np.sqrt(2))
    errors = np.maximum(np.abs(errors), _SMALLEST_ERROR)
    centre = inputs.mean(axis=0)
    scale = inputs.std(axis=0) + 1e-2
    design = np.column_stack([np.ones(len(errors)), (inputs - centre) / scale])
    precision = np.array([0, _HEAD_PRIOR**-2, *[_STATE_PRIOR**-2] * (inputs.shape[1] - 1)])
    prior = np.zeros(design.shape[1])
    prior[:2] = np.log(errors.mean()), 0.5 * inputs[:, 0].std()
    fitted = prior.copy()
    information = design.T @ design + np.diag(precision)
    for _ in range(60):  # Fisher scoring, damped
        excess = np.minimum(errors * np.exp(-design @ fitted), 20) - 1
        fitted += 0.5 * np.linalg.solve(information, design.T @ excess - precision * (fitted - prior))
    slopes = fitted[1:] / scale
    reached = design @ fitted
    arrays = {
        "slopes": slopes,
        "intercept": [fitted[0] - centre @ slopes],
        # Far from the held-out rows a line would promise errors smaller than any that were seen.
        "limits": [np.quantile(reached, 0.005), reached.max() + 1],
    }
    return {f"spread/{name}": np.array(array, np.float32) for name, array in arrays.items()}


def predict_spread(weights: Weights, output: Output) -> Floats:
    """The standard deviation, which is √2 times the Laplace scale."""
    log_scale = np.einsum("rk,k->r", _inputs(output), weights["spread/slopes"]) + weights["spread/intercept"]
    return np.asarray(np.sqrt(2) * np.exp(np.clip(log_scale, *weights["spread/limits"])))


def _inputs(output: Output) -> Floats:
    head = np.zeros(len(output.state), np.float32) if output.log_spread is None else output.log_spread
    return np.column_stack([head, output.state])
