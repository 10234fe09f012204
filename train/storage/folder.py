"""The model folder. It holds only JSON and plain arrays, so loading one never runs code."""

import json
import zipfile
import zlib
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from featurize.crystals.elements import N_ELEMENTS, NUMBERS, SYMBOLS
from featurize.errors import InputError, first_line
from featurize.runtime.files import replacing
from train.networks.architectures import Architecture, IRNetSettings, SiteIRNetSettings
from train.storage.model import Model

FORMAT, FORMAT_VERSION = "irnet-screen model", 1
MANIFEST, WEIGHTS, SEEN = "model.json", "weights.npz", "seen.npz"
SHIPPED = Path(__file__).parents[1] / "weights"
#: Bytes of arrays in one folder, decompressed. IRNet-17 has 12 MB.
MAX_MODEL_BYTES = 1 << 30
_KINDS: dict[str, Any] = {settings.kind: settings for settings in (IRNetSettings, SiteIRNetSettings)}


def as_stored(weights: dict[str, Any]) -> dict[str, Any]:
    """The network's weights as a folder will give them back, so that scores are of what is saved."""
    return {name: _narrowed(name, np.asarray(array)).astype(np.float32) for name, array in weights.items()}


def _narrowed(name: str, array: Any) -> Any:
    """The blocks' matrices, which are nearly all of a model, are kept in half precision."""
    return array.astype(np.float16) if name.startswith("blocks/") and array.ndim == 2 else array


def save_model(model: Model, folder: Path) -> None:
    """Write the arrays, then the manifest whose presence marks the folder as finished."""
    arrays = {name: _narrowed(name, array) for name, array in model.weights.items()}
    tuned = model.finetune_elements
    manifest = {
        "format": FORMAT,
        "format_version": FORMAT_VERSION,
        "architecture": {"kind": model.architecture.kind, **asdict(model.architecture)},
        "energy_scale": model.energy_scale,
        "elements": {SYMBOLS[z]: int(n) for z, n in enumerate(model.element_counts) if n},
        "finetune_elements": None if tuned is None else [SYMBOLS[z] for z in tuned],
        "digest": model.digest,
        "card": model.card,
    }
    with (
        replacing(folder / MANIFEST) as manifest_path,
        replacing(folder / WEIGHTS) as weights_path,
        replacing(folder / SEEN) as seen_path,
    ):
        np.savez(weights_path, allow_pickle=False, **arrays)
        np.savez(seen_path, allow_pickle=False, keys=model.seen)
        manifest_path.write_text(json.dumps(manifest, indent=1) + "\n", "utf-8")


def shipped_models() -> list[str]:
    """The names of the models inside the package."""
    return sorted(path.parent.name for path in SHIPPED.glob(f"*/{MANIFEST}"))


def load_model(model: "str | Path | Model") -> Model:
    """A shipped model by its name, or a folder. `./expt` is the folder; `expt` may be either."""
    if isinstance(model, Model):
        return model
    name, folder = str(model), Path(model)
    if isinstance(model, str) and model in shipped_models():
        if (folder / MANIFEST).exists() and not folder.samefile(SHIPPED / model):
            raise InputError(f"'{model}' is both a shipped model and a folder here; write ./{model} for the folder")
        folder = SHIPPED / model
    if not folder.is_dir():
        raise InputError(f"{name}: neither a model folder nor a shipped model ({', '.join(shipped_models())})")
    if not (folder / MANIFEST).exists():
        cause = "its training has not finished" if (folder / ".training").exists() else f"it has no {MANIFEST}"
        raise InputError(f"{name}: not a model folder: {cause}")
    part = MANIFEST
    try:
        manifest = _read_manifest(folder / MANIFEST, name)
        architecture, counts = (_architecture(manifest["architecture"]), np.zeros(N_ELEMENTS, np.int64))
        counts[[NUMBERS[symbol] for symbol in manifest["elements"]]] = list(manifest["elements"].values())
        tuned, scale, card = (manifest["finetune_elements"], str(manifest["energy_scale"]), dict(manifest["card"]))
        tuned, digest = tuned and tuple(NUMBERS[symbol] for symbol in tuned), manifest["digest"]
        part = SEEN
        seen = _read_arrays(folder / SEEN)["keys"]
        part = WEIGHTS
        weights = {
            k: v.astype(np.float32) if v.dtype == np.float16 else v for k, v in _read_arrays(folder / WEIGHTS).items()
        }
        loaded = Model(name, architecture, scale, weights, counts, seen, tuned, card)
        if loaded.digest != digest:
            raise ValueError(f"it does not match {MANIFEST}")
    except InputError:
        raise
    except (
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
    ) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else first_line(error)
        raise InputError(f"{name}: damaged model folder: {part}: {cause}") from None
    return loaded


def _read_manifest(path: Path, name: str) -> dict[str, Any]:
    manifest = json.loads(path.read_bytes())
    if not isinstance(manifest, dict) or manifest.get("format") != FORMAT:
        raise InputError(f"{name}: not an irnet-screen model: its {MANIFEST} is another program's")
    if manifest["format_version"] > FORMAT_VERSION:
        raise InputError(
            f"{name}: model format version {manifest['format_version']} is newer than this release's "
            f"{FORMAT_VERSION}; upgrade irnet-screen"
        )
    return manifest


def _architecture(fields: dict[str, Any]) -> Architecture:
    rest = {name: value for name, value in fields.items() if name != "kind"}
    return _KINDS[fields["kind"]](**rest | {"widths": tuple(fields["widths"])})


def _read_arrays(path: Path) -> dict[str, Any]:
    with zipfile.ZipFile(path) as archive:
        if sum(info.file_size for info in archive.infolist()) > MAX_MODEL_BYTES:
            raise ValueError(f"over the limit of {MAX_MODEL_BYTES >> 30} GB")
    with np.load(path, allow_pickle=False) as arrays:
        return dict(arrays)
