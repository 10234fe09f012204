"""From candidates and what the one pass said of them to relaxed formation energies."""

import threading
from typing import Any, NamedTuple

import numpy as np

from featurize.crystals.arrays import Bools, Floats
from featurize.crystals.batch import Crystals
from screen.energies.corrections import mp2020_corrections
from screen.energies.references import elemental_energies
from screen.relaxation.checks import relaxation_flags
from screen.relaxation.force_field import ForceField
from screen.relaxation.options import Relaxation
from screen.relaxation.potential.nequix import Nequix
from screen.relaxation.relaxing import Relaxed, relax_crystals
from screen.relaxation.shaking import shaken
from screen.relaxation.spread import force_field_std


class Result(NamedTuple):
    """Relaxations on the `mp2020` scale."""

    relaxed: Relaxed
    e_form: Floats
    e_form_std: Floats
    flags: dict[str, Bools]


class Relaxer:
    """A force field and its options. It starts at the first relaxation, in whichever process makes it."""

    def __init__(self, nequix: Nequix, options: Relaxation, workers: int = 1, elements: Floats | None = None):
        self._nequix = nequix
        self._options = options
        self._workers = workers
        self._elements = elemental_energies() if elements is None else elements
        self._lock = threading.Lock()
        self._built: ForceField | None = None
        #: By atomic number, whether the force field and the elemental references both have an element.
        self.covered: Bools = (nequix.index_of >= 0) & ~np.isnan(self._elements)

    def __reduce__(self) -> tuple[Any, ...]:
        return Relaxer, (self._nequix, self._options, self._workers, self._elements)

    def start(self) -> ForceField:
        """Build the force field, unless it stands already."""
        from train.prediction.devices import accelerator

        with self._lock:
            self._built = self._built or ForceField(self._nequix, "jax" if accelerator() else "numba", self._workers)
        return self._built

    def __call__(self, start: Crystals, e_form_one_pass: Floats, one_pass_std: Floats) -> Result:
        """Relax crystals that are at their predicted volumes, and whose elements are `covered`."""
        options = self._options
        relaxed = relax_crystals(self.start(), start, options.tolerance, options.max_steps)
        if options.shake:
            relaxed = shaken(self.start(), relaxed, options)
        corrections = mp2020_corrections(relaxed.crystals)
        e_form = relaxed.energy + corrections.per_atom - start.compositions.mean(self._elements)
        flags = relaxation_flags(start, relaxed, e_form_one_pass - e_form, one_pass_std)
        std = np.hypot(force_field_std(start.compositions), options.tolerance)
        return Result(relaxed, e_form, std, flags | {"excess_anion": corrections.excess_anion})
