"""A trained model: everything that a prediction depends on, and the record of how it was made."""

import hashlib
import json
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from featurize.crystals.arrays import Bools, Floats, Ints
from featurize.crystals.elements import N_ELEMENTS
from train.networks.architectures import Architecture
from train.storage.seen import Seen

#: A model or hull whose energy scale nobody has stated. It matches no other, itself included.
UNKNOWN_SCALE = "unknown"


@dataclass(frozen=True)
class Model:
    """What a model folder holds."""

    name: str
    architecture: Architecture
    energy_scale: str
    #: the network's arrays by path, then those under "spread/" and, once fine-tuned, "correction/" and "fallback/"
    weights: dict[str, Floats]
    element_counts: Ints  #: training rows that hold each element
    seen: Seen  #: the compositions of all rows that it was fitted to
    #: the sorted composition keys of its data sets' rows, held out or not, whose energy is DFT's or measured
    dft_compositions: Ints
    finetune_elements: tuple[int, ...] | None = None  #: None if its energy scale holds for all that it knows
    card: dict[str, Any] = field(default_factory=dict)
    probes: dict[str, float] = field(default_factory=dict)  #: its energies of the probe crystals when it was trained

    @property
    def fitted_compositions(self) -> Ints:
        """The sorted composition keys of all rows that it was fitted to."""
        return self.seen.keys

    @property
    def outside_domain(self) -> Bools:
        """By element: whether fine-tuning left the model's energy scale unknown for it."""
        return ~np.isin(np.arange(N_ELEMENTS), self.finetune_elements or range(N_ELEMENTS))

    @cached_property
    def digest(self) -> str:
        """A hash of the arrays, the kind of network and what it reads.

        The architecture's other settings are left out, so that a release may add some. The arrays'
        shapes and the probes hold a model to those.
        """
        arrays = {"element_counts": self.element_counts, **dict(sorted(self.weights.items()))}
        shapes = {name: array.shape for name, array in arrays.items()}
        facts = [self.architecture.kind, self.architecture.reads, self.finetune_elements, shapes]
        hashed = hashlib.sha256(json.dumps(facts).encode())
        for array in arrays.values():
            hashed.update(np.ascontiguousarray(array).data)
        return hashed.hexdigest()[:16]


def scale_name(text: str | None) -> str:
    """An energy scale's name, whatever its letter case."""
    return (text or "").strip().lower() or UNKNOWN_SCALE
