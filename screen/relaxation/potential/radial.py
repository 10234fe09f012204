"""A few functions of distance that span all of a layer's radial functions.

A layer has a thousand radial functions, but they lie close to a space of low rank. In a basis of that
space the periodic images of a pair can be summed before the network sees them.
"""

from typing import NamedTuple

import numpy as np

from featurize.crystals.arrays import Floats
from featurize.runtime.simd import SINGLE_WIDTH
from screen.relaxation.potential.nequix import Layer, Nequix

N_INTERVALS = 128
#: The part of the radial functions, by weighted norm, that the basis may miss.
_MISSED = 2e-3
_SHORT_BOND = 1.5  # Å. Closer pairs are rare and their functions large, so they count for less.
_DIFFERENCE = 1e-5  # Å


class RadialBasis(NamedTuple):
    """Each layer's basis as cubic splines over equal intervals, and what makes its radial functions of it."""

    splines: Floats  #: (intervals, 4 powers, functions), layer after layer
    mixing: list[Floats]  #: for each layer, (rank, radial functions)


def radial_basis(network: Nequix) -> RadialBasis:
    """For each layer, the best basis of the lowest rank that is good enough."""
    knots = np.linspace(0, network.cutoff, N_INTERVALS + 1)
    projections, mixing = zip(*(_principal_directions(network, layer, knots) for layer in network.layers), strict=True)

    def functions(distances: Floats) -> Floats:
        layers = zip(network.layers, projections, strict=True)
        return np.hstack([_hidden(network, layer, distances) @ projection for layer, projection in layers])

    values = functions(knots)
    slopes = (functions(knots + _DIFFERENCE) - functions(knots - _DIFFERENCE)) / (2 * _DIFFERENCE) * knots[1]
    rise = np.diff(values, axis=0)
    square = 3 * rise - 2 * slopes[:-1] - slopes[1:]
    cube = slopes[:-1] + slopes[1:] - 2 * rise
    splines = np.stack([values[:-1], slopes[:-1], square, cube], axis=1)
    return RadialBasis(splines, list(mixing))


def _hidden(network: Nequix, layer: Layer, distances: Floats) -> Floats:
    """The radial network up to its last matrix: Bessel functions under a polynomial envelope, then SiLU layers."""
    x = distances[:, None] / network.cutoff
    orders = np.arange(1, network.n_bessel + 1)
    bessel = 2 * np.pi * orders * np.sinc(orders * x) / network.cutoff**2
    p = network.envelope_power
    envelope = 1 - np.abs(x) ** p * ((p + 1) * (p + 2) / 2 - p * (p + 2) * x + p * (p + 1) / 2 * x**2)
    hidden = bessel * envelope
    for matrix in layer.radial[:-1]:
        hidden = hidden @ matrix
        hidden = hidden * (1 + np.tanh(hidden / 2)) / 2
    return hidden


def _importance(layer: Layer) -> Floats:
    """How strongly each radial function reaches the update."""
    sent = np.concatenate([np.linalg.norm(layer.before[path[0]], axis=0) for path in layer.paths])
    scaled = [matrix * affine for matrix, affine in zip(layer.after, layer.affine, strict=True)]
    received = np.concatenate([np.linalg.norm(matrix, axis=1) for matrix in scaled])
    return sent * received + 1e-12


def _principal_directions(network: Nequix, layer: Layer, knots: Floats) -> tuple[Floats, Floats]:
    """The matrices from hidden units to the basis and from the basis to the radial functions.

    The rank is rounded up to whole vectors, with zeros if the network has no more directions.
    """
    importance = _importance(layer)
    functions = layer.radial[-1] * importance
    weights = np.minimum(knots / _SHORT_BOND, 1) ** 4 * knots
    # The right singular vectors of the weighted functions, through the few left ones.
    hidden = np.linalg.qr(_hidden(network, layer, knots) * weights[:, None], mode="r")
    sampled = hidden @ functions
    squares, left = np.linalg.eigh(sampled @ sampled.T)
    missed = np.cumsum(squares.clip(0))
    needed = max(1, int(np.count_nonzero(missed > _MISSED**2 * missed[-1])))
    rank = needed + -needed % SINGLE_WIDTH
    directions = np.linalg.qr(sampled.T @ left[:, ::-1][:, :rank])[0]
    directions = np.pad(directions, [(0, 0), (0, rank - directions.shape[1])])
    return functions @ directions, directions.T / importance
