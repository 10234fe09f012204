"""The model folder. It holds only JSON and plain arrays, so loading one never runs code."""

import json
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, fields
from pathlib import Path
from typing import Any

import numpy as np

from featurize.crystals.arrays import Floats, Ints
from featurize.crystals.elements import N_ELEMENTS, NUMBERS, SYMBOLS
from featurize.errors import InputError, first_line
from featurize.graphs.encoding import ENCODINGS
from featurize.runtime.files import replacing
from train.networks.architectures import ARCHITECTURES, Architecture
from train.storage import version_1
from train.storage.model import Model
from train.storage.seen import Seen

FORMAT, FORMAT_VERSION = "irnet-screen model", 2
MANIFEST, WEIGHTS, COMPOSITIONS = "model.json", "weights.npz", "seen.npz"
#: The folder, inside a model's, of a training run that has not finished.
SCRATCH = ".training"
SHIPPED = Path(__file__).parents[1] / "weights"
#: Bytes of arrays in one folder, decompressed. IRNet-17 has 12 MB.
MAX_MODEL_BYTES = 1 << 30
_DAMAGE = (
    OSError,
    ValueError,
    LookupError,
    TypeError,
    AttributeError,
    EOFError,
    RuntimeError,
    MemoryError,
    zipfile.BadZipFile,
    zlib.error,
)


def save_model(model: Model, folder: Path) -> None:
    """Write the arrays, then the manifest whose presence marks the folder as finished."""
    arrays = {name: _narrowed(array) for name, array in model.weights.items()}
    tuned = model.finetune_elements
    manifest = {
        "format": FORMAT,
        "format_version": FORMAT_VERSION,
        "architecture": {"kind": model.architecture.kind, **asdict(model.architecture)},
        "encoding_version": model.architecture.encoding.version,
        "probes": model.probes,
        "energy_scale": model.energy_scale,
        "elements": {SYMBOLS[z]: int(n) for z, n in enumerate(model.element_counts) if n},
        "finetune_elements": None if tuned is None else [SYMBOLS[z] for z in tuned],
        "digest": model.digest,
        "card": model.card,
    }
    with (
        replacing(folder / MANIFEST) as manifest_path,
        replacing(folder / WEIGHTS) as weights_path,
        replacing(folder / COMPOSITIONS) as compositions_path,
    ):
        np.savez(weights_path, allow_pickle=False, **arrays)
        packed = np.frombuffer(model.seen.packed, np.uint8)
        np.savez(
            compositions_path, allow_pickle=False, keys=model.seen.hashed, labels=packed, dft=model.dft_compositions
        )
        manifest_path.write_text(json.dumps(manifest, indent=1) + "\n", "utf-8")


def shipped_models() -> list[str]:
    """The names of the models inside the package."""
    return sorted(path.parent.name for path in SHIPPED.glob(f"*/{MANIFEST}"))


def load_model(model: str | Path | Model) -> Model:
    """Read a model of this release or of any earlier one. JAX is not imported.

    Args:
        model: A shipped model's name, or a folder. `./expt` is the folder; `expt` may be either.
            A loaded model is given back as it is.
    """
    if isinstance(model, Model):
        return model
    name = str(model)
    folder = _find_folder(model)
    with _reading(name, MANIFEST):
        manifest = _read_manifest(folder / MANIFEST, name)
    with _reading(name, COMPOSITIONS):
        arrays = _read_arrays(folder / COMPOSITIONS)
        seen = Seen(arrays["keys"], bytes(arrays.get("labels", b"")))
    with _reading(name, WEIGHTS):
        weights = {key: _widened(array) for key, array in _read_arrays(folder / WEIGHTS).items()}
    with _reading(name, MANIFEST):
        stored = _model_from(manifest, name, weights, seen, arrays.get("dft", seen.hashed))
        is_first = manifest["format_version"] == 1
        digest = version_1.digest(stored, manifest["architecture"]) if is_first else stored.digest
        if digest != manifest["digest"]:
            raise InputError(f"{name}: damaged model folder: {WEIGHTS}: it does not match {MANIFEST}")
    return version_1.migrated(stored) if is_first else stored


def _find_folder(model: str | Path) -> Path:
    folder = Path(model)
    if isinstance(model, str) and model in shipped_models():
        if (folder / MANIFEST).exists() and not folder.samefile(SHIPPED / model):
            raise InputError(f"'{model}' is both a shipped model and a folder here; write ./{model} for the folder")
        folder = SHIPPED / model
    if not folder.is_dir():
        raise InputError(f"{model}: neither a model folder nor a shipped model ({', '.join(shipped_models())})")
    if not (folder / MANIFEST).exists():
        cause = "its training has not finished" if (folder / SCRATCH).exists() else f"it has no {MANIFEST}"
        raise InputError(f"{model}: not a model folder: {cause}")
    return folder


@contextmanager
def _reading(name: str, file: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except _DAMAGE as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else first_line(error)
        raise InputError(f"{name}: damaged model folder: {file}: {cause}") from None


def _read_manifest(path: Path, name: str) -> dict[str, Any]:
    manifest = json.loads(path.read_bytes())
    if not isinstance(manifest, dict) or manifest.get("format") != FORMAT:
        raise InputError(f"{name}: not an irnet-screen model: its {MANIFEST} is another program's")
    if manifest["format_version"] > FORMAT_VERSION:
        raise InputError(
            f"{name}: model format version {manifest['format_version']} is newer than this release's "
            f"{FORMAT_VERSION}; upgrade irnet-screen"
        )
    if manifest["format_version"] == 1:
        return manifest | {"encoding_version": version_1.ENCODING_VERSION, "probes": {}}
    return manifest


def _model_from(manifest: dict[str, Any], name: str, weights: dict[str, Floats], seen: Seen, dft: Ints) -> Model:
    counts = np.zeros(N_ELEMENTS, np.int64)
    for symbol, count in manifest["elements"].items():
        counts[NUMBERS[symbol]] = count
    tuned = manifest["finetune_elements"]
    return Model(
        name=name,
        architecture=_architecture_from(manifest, name),
        energy_scale=str(manifest["energy_scale"]),
        weights=weights,
        element_counts=counts,
        seen=seen,
        dft_compositions=dft,
        finetune_elements=tuned and tuple(NUMBERS[symbol] for symbol in tuned),
        card=dict(manifest["card"]),
        probes={probe: float(energy) for probe, energy in manifest["probes"].items()},
    )


def _architecture_from(manifest: dict[str, Any], name: str) -> Architecture:
    """A field that the folder lacks takes its default. Anything that this release lacks is refused."""
    settings = dict(manifest["architecture"])
    kind = settings.pop("kind")
    classes = {architecture.kind: type(architecture) for architecture in ARCHITECTURES.values()}
    encoding = ENCODINGS.get(settings["reads"])
    if kind not in classes:
        lacking = f"the network {kind!r}"
    elif unknown := settings.keys() - {field.name for field in fields(classes[kind])}:
        lacking = f"the setting {min(unknown)!r}"
    elif encoding is None or encoding.version != manifest["encoding_version"]:
        lacking = f"version {manifest['encoding_version']} of the encoding {settings['reads']!r}"
    else:
        settings["widths"] = tuple(settings["widths"])
        return classes[kind](**settings)
    raise InputError(f"{name}: needs {lacking}, which this release lacks; upgrade irnet-screen")


def _narrowed(array: Floats) -> Floats:
    """In half precision if that loses nothing, as with the blocks' matrices once trained."""
    if array.dtype != np.float32:
        return array
    with np.errstate(over="ignore"):
        half = array.astype(np.float16)
    return half if np.array_equal(half, array) else array


def _widened(array: Floats) -> Floats:
    return array.astype(np.float32) if array.dtype == np.float16 else array


def _read_arrays(path: Path) -> dict[str, Floats]:
    with zipfile.ZipFile(path) as archive:
        if sum(info.file_size for info in archive.infolist()) > MAX_MODEL_BYTES:
            raise ValueError(f"over the limit of {MAX_MODEL_BYTES >> 30} GB")
    with np.load(path, allow_pickle=False) as arrays:
        return dict(arrays)
