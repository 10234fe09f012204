"""Looking for a lower minimum of less symmetry, such as a perovskite's tilts."""

from dataclasses import replace
from itertools import product

import numpy as np

from featurize.crystals.arrays import Ints
from featurize.crystals.batch import Crystals
from featurize.symmetry.operations import find_symmetry
from featurize.symmetry.primitive import primitive_cells
from screen.relaxation.force_field import ForceField
from screen.relaxation.optimizer import CONVERGED
from screen.relaxation.options import Relaxation
from screen.relaxation.relaxing import SAME_SITE, Relaxed, relax_crystals

#: An edge shorter than this, in Å, is doubled, so that neighbouring polyhedra can turn against each other.
_SHORT_EDGE = 7.0
_MAX_SITES = 64  # No edge is doubled past this.
#: The slope is slight near the saddle that a shaken cell starts from, so its tolerance is this much tighter.
_CARE = 10
_NEAR_SYMMETRY = 0.15  # Å


def shaken(force_field: ForceField, relaxed: Relaxed, options: Relaxation) -> Relaxed:
    """Displace the sites of a supercell of each converged crystal, relax again, and keep what is lower."""
    rows = np.flatnonzero(relaxed.outcome == CONVERGED)
    if not len(rows):
        return relaxed
    tolerance = options.tolerance / _CARE
    primitive = primitive_cells(relaxed.crystals.take(rows), SAME_SITE).crystals
    alone = (primitive.take(np.array([row])) for row in range(len(primitive)))
    rattled = Crystals.concat([_rattled_supercell(crystal, options.shake) for crystal in alone])
    loose = relax_crystals(force_field, rattled, tolerance, options.max_steps)

    # The new minimum has a symmetry of its own, which the optimizer only comes near to.
    settled = np.flatnonzero(loose.outcome == CONVERGED)
    if len(settled):
        smallest = primitive_cells(loose.crystals.take(settled), _NEAR_SYMMETRY).crystals
        symmetric = find_symmetry(smallest, _NEAR_SYMMETRY).crystals
        tidy = relax_crystals(force_field, symmetric, tolerance, options.max_steps)
        loose = _lower(loose, settled, tidy, margin=-tolerance)
    return _lower(relaxed, rows, loose, margin=options.tolerance)


def _rattled_supercell(crystal: Crystals, shake: float) -> Crystals:
    """Every crystal gets the same random numbers, so its result does not depend on its batch."""
    (lattice,) = crystal.lattice
    lengths = np.linalg.norm(lattice, axis=1)
    repeats = np.ones(3, int)
    for axis in np.argsort(lengths.round(3), stable=True):
        if lengths[axis] < _SHORT_EDGE and 2 * repeats.prod() * len(crystal.species) <= _MAX_SITES:
            repeats[axis] = 2
    shifts = np.array(list(product(*map(range, repeats))))
    frac_coords = (crystal.frac_coords + shifts[:, None]).reshape(-1, 3) / repeats
    lattice = lattice * repeats[:, None]
    moves = np.random.default_rng(0).normal(0, shake / np.sqrt(3), frac_coords.shape)
    return replace(
        crystal,
        lattice=lattice[None],
        species=np.tile(crystal.species, len(shifts)),
        frac_coords=frac_coords + moves @ np.linalg.inv(lattice),
        offsets=np.array([0, len(frac_coords)]),
    )


def _lower(old: Relaxed, rows: Ints, new: Relaxed, margin: float) -> Relaxed:
    """`old`, with those of its `rows` replaced whose new try converged and gained more than `margin`."""
    better = (new.outcome == CONVERGED) & (new.energy < old.energy[rows] - margin)
    source = np.arange(len(old.energy))
    source[rows[better]] = len(source) + np.flatnonzero(better)
    n_steps = old.n_steps.copy()
    n_steps[rows] += new.n_steps
    return old._replace(
        crystals=Crystals.concat([old.crystals, new.crystals]).take(source),
        energy=np.concatenate([old.energy, new.energy])[source],
        n_steps=n_steps,
        shaken=source >= len(source),
    )
