"""Model folders of format version 1, which open for ever."""

import hashlib
from dataclasses import replace
from typing import Any

import numpy as np

from featurize.ward.composition_features import LABELS
from train.storage.model import Model

#: Version 1 recorded no encoding. All were then in their first version.
ENCODING_VERSION = 1
#: The text that version 1 hashed for each kind of architecture.
_SETTINGS = {
    "irnet": "IRNetSettings(widths={widths}, shortcuts={shortcuts}, reads='{reads}')",
    "site-irnet": "SiteIRNetSettings(widths={widths}, message_width={message_width}, reads='{reads}')",
}
_RENAMED = {
    "doubt/kernel": "spread_hidden/kernel",
    "doubt/bias": "spread_hidden/bias",
    "correction/pull": "correction/0/coefficients",
    **{f"correction/{name}": f"correction/0/{name}" for name in ("sizes", "scale", "energy", "content", "state")},
}


def digest(stored: Model, fields: dict[str, Any]) -> str:
    """The digest that version 1 gave a model, whose manifest has these fields for its architecture."""
    settings = _SETTINGS[fields["kind"]].format_map(fields | {"widths": tuple(fields["widths"])})
    hashed = hashlib.sha256(f"({settings}, {stored.finetune_elements})".encode())
    for array in (stored.element_counts, *(stored.weights[name] for name in sorted(stored.weights))):
        hashed.update(np.ascontiguousarray(array).data)
    return hashed.hexdigest()[:16]


def migrated(stored: Model) -> Model:
    """The model with its arrays under today's names."""
    weights = {_RENAMED.get(name, name): array for name, array in stored.weights.items()}
    if (content := weights.get("correction/0/content")) is not None:  # Its radial kernel was on these alone.
        weights["correction/0/features"] = content
        weights["correction/0/feature_scale"] = np.r_[np.ones(content.shape[1]), np.full(len(LABELS), np.inf)]
        # Nor had it slopes by element, whose amplitude comes fifth.
        weights["correction/0/slopes"] = np.zeros_like(content)
        weights["correction/0/sizes"] = np.insert(weights["correction/0/sizes"], 4, 0)
    return replace(stored, weights=weights)
