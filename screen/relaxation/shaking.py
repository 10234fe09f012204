"""Looking for a lower minimum of less symmetry, such as a perovskite's tilts.

Such distortions mostly alternate from one cell to the next. There are seven ways to double a cell and
seven to double it twice, whatever its basis, and each of the latter admits two such patterns together.
"""

from dataclasses import replace
from itertools import product

import numpy as np

from featurize.crystals.arrays import Ints, offsets_of
from featurize.crystals.batch import Crystals
from featurize.symmetry.operations import find_symmetry
from featurize.symmetry.primitive import primitive_cells
from screen.relaxation.force_field import ForceField
from screen.relaxation.optimizer import CONVERGED
from screen.relaxation.options import Relaxation
from screen.relaxation.relaxing import SAME_SITE, Relaxed, relax_crystals

_MAX_SITES = 32  # No cell is doubled past this.
#: A shaken cell starts near a saddle, where the slope is slight. These divide the tolerance: for every
#: trial, and for the best one.
_CARE = 10
_FINAL_CARE = 100
_NEAR_SYMMETRY = 0.15  # Å
_CORNERS = np.array(list(product(range(2), repeat=3)))


def shaken(force_field: ForceField, relaxed: Relaxed, options: Relaxation) -> Relaxed:
    """Displace the sites of some supercells of each converged crystal, relax again, and keep what is lower."""
    rows = np.flatnonzero(relaxed.outcome == CONVERGED)
    if not len(rows):
        return relaxed

    def relax(crystals: Crystals, care: int) -> Relaxed:
        return relax_crystals(force_field, crystals, options.tolerance / care, options.max_steps)

    primitive = primitive_cells(relaxed.crystals.take(rows), SAME_SITE).crystals
    trials = [_trials(primitive.take(np.array([row])), options.shake) for row in range(len(rows))]
    offsets = offsets_of(np.array([len(own) for own in trials]))
    tried = relax(Crystals.concat(trials), _CARE)
    energy = np.where(tried.outcome == CONVERGED, tried.energy, np.inf)
    best = offsets[:-1] + [own.argmin() for own in np.split(energy, offsets[1:-1])]
    n_steps = relaxed.n_steps.copy()
    n_steps[rows] += np.add.reduceat(tried.n_steps, offsets[:-1])
    relaxed = relaxed._replace(n_steps=n_steps)

    promising = energy[best] < relaxed.energy[rows] - options.tolerance / _CARE
    if not promising.any():
        return relaxed
    loose = relax(tried.crystals.take(best[promising]), _FINAL_CARE)
    # The new minimum has a symmetry of its own, which the optimizer only comes near to.
    settled = np.flatnonzero(loose.outcome == CONVERGED)
    if len(settled):
        smallest = primitive_cells(loose.crystals.take(settled), _NEAR_SYMMETRY).crystals
        tidy = relax(find_symmetry(smallest, _NEAR_SYMMETRY).crystals, _FINAL_CARE)
        loose = _lower(loose, settled, tidy, margin=-options.tolerance / _CARE)
    return _lower(relaxed, rows[promising], loose, margin=options.tolerance)


def _supercells(n_sites: int) -> list[Ints]:
    """Integer matrices whose rows span each supercell to try."""
    if 2 * n_sites > _MAX_SITES:
        return [np.eye(3, dtype=int)]
    matrices = []
    for corner in _CORNERS[1:]:
        axis = corner.argmax()
        if 4 * n_sites <= _MAX_SITES:  # the doubled lattice, and this corner
            matrix = 2 * np.eye(3, dtype=int)
            matrix[axis] = corner
        else:  # the points whose product with this corner is even
            matrix = np.eye(3, dtype=int)
            matrix[:, axis] += corner
        matrices.append(matrix)
    return matrices


def _trials(crystal: Crystals, shake: float) -> Crystals:
    """Rattled supercells. Every crystal gets the same random numbers, so its result does not depend on its batch."""
    random = np.random.default_rng(0)
    trials = []
    for matrix in _supercells(len(crystal.species)):
        inverse = np.linalg.inv(matrix)
        shifts = np.unique(_CORNERS @ inverse % 1, axis=0)
        frac_coords = (crystal.frac_coords @ inverse + shifts[:, None]).reshape(-1, 3)
        lattice = matrix @ crystal.lattice
        frac_coords += random.normal(0, shake / np.sqrt(3), frac_coords.shape) @ np.linalg.inv(lattice[0])
        species = np.tile(crystal.species, len(shifts))
        offsets = np.array([0, len(species)])
        trials.append(replace(crystal, lattice=lattice, species=species, frac_coords=frac_coords, offsets=offsets))
    return Crystals.concat(trials)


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
