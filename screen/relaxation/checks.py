"""Relaxations that are not to be trusted, by the names of their flags."""

import numpy as np

from featurize.crystals.arrays import Bools, Floats
from featurize.crystals.batch import Crystals
from featurize.graphs.vacuum import has_vacuum
from featurize.voronoi import tessellate
from screen.relaxation.optimizer import COLLAPSED, OUT_OF_STEPS
from screen.relaxation.relaxing import Relaxed

#: Volumes after relaxing, as shares of the one that the one pass predicted.
_COLLAPSED_VOLUME = 0.4
_SWOLLEN_VOLUME = 1.2  # from here on, a gap of vacuum is looked for
_BURST_VOLUME = 2.5
#: How far a relaxed energy may lie below the one pass's: this many eV/atom, and this many of its standard deviations.
_DIVE = 0.75
_DIVE_IN_STDS = 4.0


def relaxation_flags(start: Crystals, relaxed: Relaxed, drop: Floats, one_pass_std: Floats) -> dict[str, Bools]:
    """The rows that carry each flag.

    Args:
        start: The crystals at their predicted volumes.
        relaxed: What became of them.
        drop: The one pass's formation energy less the relaxed one, in eV/atom.
        one_pass_std: The standard deviation of the former.
    """
    growth = relaxed.crystals.volume_per_atom / start.volume_per_atom
    collapsed = (relaxed.outcome == COLLAPSED) | (growth < _COLLAPSED_VOLUME)
    fell_apart = growth > _BURST_VOLUME
    swollen = np.flatnonzero((growth > _SWOLLEN_VOLUME) & ~fell_apart)
    if len(swollen):
        fell_apart[swollen] = _has_vacuum(relaxed.crystals.take(swollen)) & ~_has_vacuum(start.take(swollen))
    return {
        "unconverged": relaxed.outcome == OUT_OF_STEPS,
        "collapsed": collapsed,
        "fell_apart": fell_apart,
        "implausible": (drop > _DIVE + _DIVE_IN_STDS * one_pass_std) & ~collapsed,
    }


def _has_vacuum(crystals: Crystals) -> Bools:
    return has_vacuum(crystals, tessellate(crystals))
