"""A trained model: everything that a prediction depends on, and the record of how it was made."""

import hashlib
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from featurize.crystals.arrays import Ints
from train.networks.architectures import Architecture

#: A model or hull whose energy scale nobody has stated. It matches no other, itself included.
UNKNOWN_SCALE = "unknown"


@dataclass(frozen=True)
class Model:
    """What a model folder holds."""

    name: str
    architecture: Architecture
    energy_scale: str
    #: the network's arrays by path, then those under "spread/" and, once fine-tuned, "correction/"
    weights: dict[str, Any]
    element_counts: Ints  #: training rows that hold each element
    seen: Ints  #: the sorted composition keys of all rows that it was fitted to
    finetune_elements: tuple[int, ...] | None = None
    card: dict[str, Any] = field(default_factory=dict)

    @cached_property
    def digest(self) -> str:
        """Changes with anything that a prediction depends on."""
        hashed = hashlib.sha256(repr((self.architecture, self.finetune_elements)).encode())
        for array in (self.element_counts, *(self.weights[name] for name in sorted(self.weights))):
            hashed.update(np.ascontiguousarray(array).data)
        return hashed.hexdigest()[:16]


def scale_name(text: str | None) -> str:
    """An energy scale's name, whatever its letter case."""
    return (text or "").strip().lower() or UNKNOWN_SCALE
