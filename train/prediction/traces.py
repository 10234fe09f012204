"""A network's traced program, kept between runs so that they need neither import Flax nor trace it again."""

import hashlib
import json
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jax

from featurize.graphs import encoding
from featurize.runtime.files import WriteError, read_checked, write_checked
from featurize.runtime.resources import cache_folder
from train.networks import interface
from train.networks.architectures import Blueprint
from train.networks.interface import Output, Weights

if TYPE_CHECKING:
    from train.networks.functional import Network

jax.export.register_namedtuple_serialization(Output, serialized_name="irnet_screen.Output")
_SETTINGS = ("jax_enable_x64", "jax_default_matmul_precision")  # those of the user's that change a trace
_lock = threading.RLock()


@cache
def weight_shapes(blueprint: Blueprint) -> dict[str, tuple[int, ...]]:
    """The shape of every array of the network."""
    text = _kept(blueprint, "shapes", lambda: json.dumps(_network(blueprint).shapes).encode())
    return {name: tuple(shape) for name, shape in json.loads(text).items()}


@cache
def traced(blueprint: Blueprint) -> Callable[[Weights, Any], Output]:
    """The network's output from its weights and one device's batch. It is jitted, so all workers share one trace."""

    def forward(weights: Weights, batch: Any) -> Output:
        leaves, tree = jax.tree.flatten((weights, batch))
        shapes = [jax.ShapeDtypeStruct(leaf.shape, leaf.dtype) for leaf in leaves]

        def export() -> bytes:
            flat = jax.jit(lambda *arrays: _network(blueprint)(*jax.tree.unflatten(tree, arrays))[0])
            return bytes(jax.export.export(flat)(*shapes).serialize())

        return jax.export.deserialize(bytearray(_kept(blueprint, repr(shapes), export))).call(*leaves)

    return jax.jit(forward)


def _network(blueprint: Blueprint) -> "Network":
    from train.networks.functional import Network

    return Network(blueprint.architecture, blueprint.n_scales, blueprint.precision)


def _kept(blueprint: Blueprint, what: str, make: Callable[[], bytes]) -> bytes:
    settings = (jax.default_backend(), *(getattr(jax.config, name) for name in _SETTINGS))
    identity = (_code_stamp(), settings, blueprint.architecture, blueprint.n_scales, blueprint.precision, what)
    file = cache_folder() / "traces" / hashlib.sha256(repr(identity).encode()).hexdigest()[:32]
    with _lock:
        data = read_checked(file)
        if data is None:
            data = make()
            with suppress(OSError, WriteError):  # On a full disk, the next run traces again.
                file.parent.mkdir(parents=True, exist_ok=True)
                write_checked(file, data)
    return data


@cache
def _code_stamp() -> str:
    """Of the networks' source, the encodings' that sizes them, and the libraries."""
    folders = (Path(interface.__file__).parent, Path(encoding.__file__).parent)
    source = b"".join(file.read_bytes() for folder in folders for file in sorted(folder.glob("*.py")))
    return f"{hashlib.sha256(source).hexdigest()} {jax.__version__} {version('flax')}"
