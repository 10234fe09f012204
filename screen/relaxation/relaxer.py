"""From candidates and what the one pass said of them to relaxed formation energies."""

import threading
from typing import Any, NamedTuple

import numpy as np

from featurize.crystals.arrays import Bools, Floats
from featurize.crystals.batch import Crystals
from featurize.crystals.volumes import estimated_volume
from screen.energies.corrections import mp2020_corrections
from screen.energies.references import elemental_energies
from screen.relaxation.checks import OnePass, relaxation_flags
from screen.relaxation.force_field import ForceField
from screen.relaxation.options import Relaxation
from screen.relaxation.potential.nequix import Nequix
from screen.relaxation.relaxing import Relaxed, relax_crystals
from screen.relaxation.shaking import shaken
from screen.relaxation.spread import force_field_std

#: A predicted volume that is off the composition's usual one by more than this factor is in doubt.
_ODD_VOLUME = 1.4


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
        self.options = options
        self._workers = workers
        self._elements = elemental_energies() if elements is None else elements
        self._lock = threading.Lock()
        self._built: ForceField | None = None
        #: By atomic number, whether the force field and the elemental references both have an element.
        self.covered: Bools = (nequix.index_of >= 0) & ~np.isnan(self._elements)

    def __reduce__(self) -> tuple[Any, ...]:
        return Relaxer, (self._nequix, self.options, self._workers, self._elements)

    def start(self) -> ForceField:
        """Build the force field, unless it stands already."""
        from train.prediction.devices import accelerator

        with self._lock:
            self._built = self._built or ForceField(self._nequix, "jax" if accelerator() else "numba", self._workers)
        return self._built

    def __call__(self, given: Crystals, one_pass: OnePass) -> Result:
        """Relax crystals whose elements are `covered`."""
        options = self.options
        start = given.scaled_to(_starting_volumes(given, one_pass.volume))
        relaxed = relax_crystals(self.start(), start, options.tolerance, options.max_steps)
        if options.shake:
            relaxed = shaken(self.start(), relaxed, options)
        corrections = mp2020_corrections(relaxed.crystals)
        e_form = relaxed.energy + corrections.per_atom - start.compositions.mean(self._elements)
        flags = relaxation_flags(start, relaxed, e_form, one_pass, corrections)
        std = np.hypot(force_field_std(start.compositions), options.tolerance)
        return Result(relaxed, e_form, std, flags)


def _starting_volumes(given: Crystals, predicted: Floats) -> Floats:
    """The predicted volumes, unless one comes from the composition alone, or is odd and the given one less so.

    The one pass sizes a cell by its bonds, so two sites that start too close would blow it up.
    """
    usual = estimated_volume(given.compositions)
    allowed = np.maximum(np.abs(np.log(given.volume_per_atom / usual)), np.log(_ODD_VOLUME))
    trusted = ~np.isclose(predicted, usual, rtol=1e-6) & (np.abs(np.log(predicted / usual)) <= allowed)
    return np.where(trusted, predicted, given.volume_per_atom)
