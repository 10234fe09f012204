"""A Nequix file, read into plain matrices with every constant factor multiplied in.

The file is a line of JSON and then `.npy` arrays (Koker, Kotak and Smidt, arXiv 2508.16067).
"""

import hashlib
import io
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import pairwise
from math import sqrt
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from featurize.crystals.arrays import Floats, Ints
from featurize.crystals.elements import N_ELEMENTS
from featurize.errors import InputError, first_line
from featurize.options import option
from screen.downloads import DEFAULT_POTENTIAL, download
from screen.relaxation.potential.harmonics import COUPLINGS, MAX_DEGREE, N_DEGREES

#: e3nn scales SiLU by this, to a unit mean square over a normal distribution.
SILU_GAIN = 1.6765648
ENERGY_SCALE = "mp2020"  #: of a network trained with Materials Project's settings, once it is corrected
_NORM_FLOOR = 1e-12
_MAX_BYTES = 1 << 30


class Layer(NamedTuple):
    """One round of messages. Lists run over the degrees, and a degree that is absent has no channels."""

    paths: list[tuple[int, int, int]]  #: the couplings in use, in the order of the radial functions
    radial: list[Floats]  #: the matrices of the radial network
    before: list[Floats]  #: features to what a site sends
    after: list[Floats]  #: received messages, path after path, to the update
    skip: list[Floats]  #: (1 or elements, channels, updates): features to the update
    affine: list[Floats]  #: each channel's factor after the norm
    norm_weights: Floats  #: the update is divided by √(floor + Σ weight × square)
    norm_floor: float
    channels: list[int]  #: of the new features; the update's scalars are these, then a gate for each other channel


@dataclass(frozen=True)
class Nequix:
    """An equivariant force field."""

    name: str
    digest: str
    energy_scale: str  #: of the calculations that it was last trained on
    cutoff: float
    n_bessel: int
    envelope_power: float
    index_of: Ints  #: by atomic number, an element's channel in the first layer; -1 if it has none
    element_energies: Floats  #: eV, by atomic number: what an atom adds beside the network's output
    layers: list[Layer]
    readout: Floats


def load_nequix(potential: str | Path) -> Nequix:
    """The published force field by its name, which downloads it on first use, or any `.nqx` file."""
    if potential == DEFAULT_POTENTIAL:
        return replace(read_nequix(download(DEFAULT_POTENTIAL)), name=DEFAULT_POTENTIAL)
    if not Path(potential).exists():
        raise InputError(f"{option('potential', str(potential))}: no such file, and not {DEFAULT_POTENTIAL}")
    return read_nequix(Path(potential))


def read_nequix(path: Path) -> Nequix:
    """Read and check a `.nqx` file. Nothing in it is run."""
    try:
        if path.stat().st_size > _MAX_BYTES:
            raise InputError(f"{path}: a force field may have up to {_MAX_BYTES >> 30} GB")
        data = path.read_bytes()
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    stream = io.BytesIO(data)
    try:
        config = json.loads(stream.readline())
        return _assemble(path.name, hashlib.sha256(data).hexdigest()[:16], config, _arrays(stream, len(data)))
    except KeyError as error:
        raise InputError(f"{path}: not a Nequix .nqx file; its first line lacks {error}") from None
    except (ValueError, TypeError, IndexError, EOFError, ArithmeticError, MemoryError) as error:
        raise InputError(f"{path}: not a Nequix .nqx file that can be used ({first_line(error)})") from None


def _arrays(stream: io.BytesIO, size: int) -> Iterator[Floats]:
    """The weights. Single numbers between them repeat the first line."""
    while stream.tell() < size:
        array = np.lib.format.read_array(stream, allow_pickle=False)
        if array.ndim:
            yield array.astype(float)


def _take(arrays: Iterator[Floats], *shape: int) -> Floats:
    if 0 in shape:
        return np.zeros(shape)
    array = next(arrays, None)
    if array is None or array.size != np.prod(shape):
        raise ValueError(f"expected weights of shape {shape}, and found {'none' if array is None else array.shape}")
    if not np.isfinite(array).all():
        raise ValueError("a weight is not a finite number")
    return array.reshape(shape)


def _linear(arrays: Iterator[Floats], inputs: list[int], outputs: list[int], *copies: int) -> list[Floats]:
    """e3nn's linear map: a matrix for each degree, divided by the root of its number of inputs."""
    shapes = zip(inputs, outputs, strict=True)
    return [_take(arrays, *copies, n_in, n_out) / sqrt(max(n_in, 1)) for n_in, n_out in shapes]


def _channels(irreps: str, max_degree: int) -> list[int]:
    channels = [0] * N_DEGREES
    for term in irreps.split("+"):
        match = re.fullmatch(r"\s*(?:(\d+)x)?(0e|1o|2e|3o)\s*", term)
        if not match or any(channels[int(match[2][0]) :]) or max_degree > MAX_DEGREE:
            raise ValueError(f"it has {irreps} and lmax {max_degree}; 0e, 1o, 2e and 3o in that order are supported")
        channels[int(match[2][0])] = int(match[1] or 1)
    return channels


def _layer(config: dict[str, Any], arrays: Iterator[Floats], inputs: list[int], outputs: list[int]) -> Layer:
    used = [path for path in COUPLINGS if inputs[path[0]] and path[1] <= config["lmax"] and outputs[path[2]]]
    paths = sorted(used, key=lambda path: path[2])
    messages = [sum(inputs[path[0]] for path in paths if path[2] == degree) for degree in range(N_DEGREES)]
    updates = [sum(outputs), *outputs[1:]]

    sizes = [config["radial_basis_size"], *[config["radial_mlp_size"]] * config["radial_mlp_layers"], sum(messages)]
    radial = [_take(arrays, *shape) for shape in pairwise(sizes)]
    before = _linear(arrays, inputs, inputs)
    after = [matrix / sqrt(config["avg_n_neighbors"]) for matrix in _linear(arrays, messages, updates)]
    skip = _linear(arrays, inputs, updates, len(config["atomic_numbers"]) if config["index_weights"] else 1)
    if not config["layer_norm"]:
        ones = [np.ones(count) for count in updates]
        return Layer(paths, radial, before, after, skip, ones, np.zeros(N_DEGREES), 1.0, outputs)
    affine = [_take(arrays, count) for count in updates]
    weights = 1 / ((2 * np.arange(N_DEGREES) + 1) ** 2 * np.count_nonzero(updates))
    return Layer(paths, radial, before, after, skip, affine, weights, _NORM_FLOOR, outputs)


def _energy_scale(config: dict[str, Any]) -> str:
    """OMat24 has other pseudopotentials than Materials Project, whose settings MPtrj and sAlex share."""
    data = str(config.get("train_path", "")).lower()
    return "omat24" if "omat" in data and "mptrj" not in data and "salex" not in data else ENERGY_SCALE


def _assemble(name: str, digest: str, config: dict[str, Any], arrays: Iterator[Floats]) -> Nequix:
    numbers = sorted(config["atomic_numbers"])
    index_of = np.full(N_ELEMENTS, -1)
    index_of[numbers] = range(len(numbers))
    element_energies = np.full(N_ELEMENTS, np.nan)
    element_energies[numbers] = _take(arrays, len(numbers)) + config["shift"]

    hidden = _channels(config["hidden_irreps"], config["lmax"])
    no_tensors = [0] * MAX_DEGREE
    layers: list[Layer] = []
    for index in range(config["n_layers"]):
        inputs = hidden if index else [len(numbers), *no_tensors]
        outputs = hidden if index < config["n_layers"] - 1 else [hidden[0], *no_tensors]
        layers.append(_layer(config, arrays, inputs, outputs))
    readout = _take(arrays, hidden[0]) * config["scale"] / sqrt(hidden[0])
    if next(arrays, None) is not None:
        raise ValueError("it has more weights than its first line describes")
    return Nequix(
        name=name,
        digest=digest,
        energy_scale=_energy_scale(config),
        cutoff=float(config["cutoff"]),
        n_bessel=config["radial_basis_size"],
        envelope_power=config["radial_polynomial_p"],
        index_of=index_of,
        element_energies=element_energies,
        layers=layers,
        readout=readout,
    )
