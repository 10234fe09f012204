"""Relaxations that are not to be trusted, by the names of their flags."""

from typing import NamedTuple

import numpy as np

from featurize.crystals.arrays import Bools, Floats
from featurize.crystals.batch import Crystals
from featurize.crystals.volumes import estimated_volume
from featurize.graphs.vacuum import has_vacuum
from featurize.voronoi import tessellate
from screen.energies.corrections import Corrections
from screen.relaxation.optimizer import COLLAPSED, OUT_OF_STEPS
from screen.relaxation.relaxing import Relaxed

#: Relaxed volumes, as shares of both the starting one and the one that is usual for the composition.
_COLLAPSED_VOLUME = 0.4
_BURST_VOLUME = 2.5
#: Å³ per atom. Caesium, the roomiest solid, has 116. Well beyond that its neighbours leave the force field's
#: cutoff, and the energy falls where it should rise.
_ROOMIEST = 140.0
_SWOLLEN_VOLUME = 1.2  # of the starting one; from here on, a gap of vacuum is looked for
#: A dive is implausible if it ends this far below the hull, in eV/atom, ...
_UNDER_HULL = 0.05
#: ... and below the one pass by this much and this many of its standard deviations.
_DIVE = 0.3
_DIVE_IN_STDS = 4.0


class OnePass(NamedTuple):
    """What was known of some crystals before they were relaxed. NaN where it was not."""

    e_form: Floats
    e_form_std: Floats
    volume: Floats
    e_hull: Floats


def relaxation_flags(
    start: Crystals, relaxed: Relaxed, e_form: Floats, one_pass: OnePass, corrections: Corrections
) -> dict[str, Bools]:
    """The rows that carry each flag, from where they started, where they ended and their formation energies there."""
    usual = estimated_volume(start.compositions)
    before = start.volume_per_atom
    after = relaxed.crystals.volume_per_atom
    collapsed = (relaxed.outcome == COLLAPSED) | (after < _COLLAPSED_VOLUME * np.minimum(before, usual))
    fell_apart = (after > _BURST_VOLUME * np.maximum(before, usual)) | (after > _ROOMIEST)
    swollen = np.flatnonzero((after > _SWOLLEN_VOLUME * before) & ~fell_apart)
    if len(swollen):
        fell_apart[swollen] = _has_vacuum(relaxed.crystals.take(swollen)) & ~_has_vacuum(start.take(swollen))
    # A rough guess at a structure may well fall a long way, but not through the hull.
    dived = e_form < one_pass.e_form - _DIVE - _DIVE_IN_STDS * np.nan_to_num(one_pass.e_form_std)
    overcorrected = corrections.dilute_hubbard & (e_form < one_pass.e_hull - _UNDER_HULL)
    return {
        "unconverged": relaxed.outcome == OUT_OF_STEPS,
        "collapsed": collapsed,
        "fell_apart": fell_apart,
        "implausible": dived & ~(e_form > one_pass.e_hull - _UNDER_HULL) | overcorrected,
        "excess_anion": corrections.excess_anion,
    }


def _has_vacuum(crystals: Crystals) -> Bools:
    return has_vacuum(crystals, tessellate(crystals))
