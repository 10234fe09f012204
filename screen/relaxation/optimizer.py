"""Damped L-BFGS in a trust region, over positions and strain, starting from the springs' Hessian.

A step is laid out as `Cells.geometry`: a displacement for each site, then a symmetric strain. A crystal
is done when the quadratic model promises safely less than the tolerance. It then takes that last step without
evaluating it, and gains what was promised.
"""

from typing import NamedTuple

import numpy as np

from featurize.crystals.arrays import Floats, Ints
from featurize.runtime.compiling import inlined, kernel
from screen.relaxation.potential.cells import Cells, rows_of
from screen.relaxation.potential.graph import Graph
from screen.relaxation.springs import Springs, combine, dot, empty_springs, fill_springs, push, row_times, scale, solve

RUNNING, CONVERGED, OUT_OF_STEPS, COLLAPSED, TOO_LARGE = range(5)
_MEMORY = 24  # steps
_FIRST_RADIUS = 0.4  # Å
_MAX_RADIUS = 1.0
_BOND = 3.0  # Å; a strain counts as the change that it makes to a bond this long
#: Of the sum of two covalent radii. The shortest real bonds have about 0.65.
_COLLAPSE = 0.5
_NOISE = 2e-6  # eV/atom, of float32
_DAMPING = 0.15  # the least share of the model's curvature that one step may leave
_ADAPTATION = 0.7  # how far one step moves the springs' scale, in its logarithm
# A valley that bends holds more than a quadratic model promises, and shows it by slow progress. These say how
# many times the promise may be left. They were set on substituted Materials Project crystals.
_FIRST_MARGIN = 3.0
_SLOW_MARGIN = 20.0
_MAX_MARGIN = 5.0


class Search(NamedTuple):
    """The optimizer's state for every crystal of some `Cells`."""

    tolerance: float
    max_steps: int
    outcome: Ints
    n_steps: Ints  #: evaluations so far
    geometry: Floats  #: the lowest point so far, or the result
    energy: Floats
    gradient: Floats
    shortest: Floats  #: edge there, as a share of its two covalent radii
    radius: Floats  #: Å, of the trust region
    shortening: Floats  #: the share of the Newton step that was last taken
    softness: Floats  #: what the springs' inverse is scaled by
    steps: Floats  #: (memory, rows, 3), a ring
    changes: Floats  #: of the gradient over each step


def start_search(cells: Cells, tolerance: float, max_steps: int) -> Search:
    """The state before any evaluation."""
    n_crystals = len(cells.energy)
    return Search(
        tolerance=float(tolerance),
        max_steps=int(max_steps),
        outcome=np.full(n_crystals, RUNNING),
        n_steps=np.zeros(n_crystals, int),
        geometry=cells.geometry.copy(),
        energy=np.full(n_crystals, np.nan),
        gradient=np.zeros_like(cells.gradient),
        shortest=np.zeros(n_crystals),
        radius=np.full(n_crystals, _FIRST_RADIUS),
        shortening=np.ones(n_crystals),
        softness=np.ones(n_crystals),
        steps=np.zeros((_MEMORY, *cells.geometry.shape)),
        changes=np.zeros((_MEMORY, *cells.geometry.shape)),
    )


def advance(search: Search, cells: Cells, graph: Graph, crystals: Ints) -> None:
    """Take in the evaluation of a graph's crystals, and move each to its next trial or give it an outcome."""
    max_sites = (cells.offsets[crystals + 1] - cells.offsets[crystals]).max()
    _advance(
        search, cells, graph, crystals, empty_springs(graph, max_sites), np.empty((max_sites + 3, 3)), np.empty(_MEMORY)
    )


@inlined
def _size(step: Floats) -> float:
    """Å: the largest displacement, or what the strain does to a bond."""
    strain = len(step) - 3
    largest = _BOND**2 * dot(step[strain:], step[strain:])
    for site in range(strain):
        largest = max(largest, step[site, 0] ** 2 + step[site, 1] ** 2 + step[site, 2] ** 2)
    return np.sqrt(largest)


@inlined
def _learn(search: Search, cells: Cells, crystal: int, springs: Springs, scratch: Floats) -> None:
    """Remember how the last step changed the gradient, and set the trust radius by how well it was foreseen."""
    rows = rows_of(cells, crystal)
    slot = (search.n_steps[crystal] - 2) % _MEMORY
    step = search.steps[slot, rows]
    change = search.changes[slot, rows]
    before = search.gradient[rows]
    combine(change, 1.0, cells.gradient[rows], -1.0, before)
    share = search.shortening[crystal]
    slope = dot(step, before)
    gain = search.energy[crystal] - cells.energy[crystal]

    curvature = dot(step, change)
    if curvature > 50 * _NOISE * len(step):
        # The cubic through both energies and slopes gives the curvature at the new point (Zhang, Deng and Chen, 1999).
        at_end = 4 * curvature + 6 * (gain + slope)
        scale(change, min(max(at_end / curvature, 0.5), 2.0), change)
        curvature = dot(step, change)
    # The model's Hessian times the step is -share × before. Powell's damping keeps the update positive.
    modelled = -share * slope
    if curvature < _DAMPING * modelled:
        kept = (1 - _DAMPING) * modelled / (modelled - curvature)
        combine(change, kept, change, -(1 - kept) * share, before)

    push(springs, cells, crystal, step, scratch)
    softness = min(max(dot(step, scratch) / dot(step, change), 0.1), 10.0)
    search.softness[crystal] *= (softness / search.softness[crystal]) ** _ADAPTATION

    foreseen = -slope - modelled / 2
    if gain < 0.25 * foreseen - _NOISE * len(step):
        search.radius[crystal] = _size(step) / 2
    elif gain > 0.6 * foreseen:
        search.radius[crystal] = min(max(search.radius[crystal], 2 * _size(step)), _MAX_RADIUS)


@inlined
def _newton_step(search: Search, cells: Cells, crystal: int, springs: Springs, step: Floats, weights: Floats) -> None:
    """The two loops of L-BFGS (Nocedal and Wright, algorithm 7.4)."""
    rows = rows_of(cells, crystal)
    scale(step, -1.0, search.gradient[rows])
    n_taken = search.n_steps[crystal] - 1
    oldest = max(n_taken - _MEMORY, 0)
    for taken in range(n_taken - 1, oldest - 1, -1):
        past = search.steps[taken % _MEMORY, rows]
        change = search.changes[taken % _MEMORY, rows]
        weights[taken % _MEMORY] = dot(past, step) / dot(past, change)
        combine(step, 1.0, step, -weights[taken % _MEMORY], change)
    solve(springs, cells, crystal, step)
    scale(step, search.softness[crystal], step)
    for taken in range(oldest, n_taken):
        past = search.steps[taken % _MEMORY, rows]
        change = search.changes[taken % _MEMORY, rows]
        combine(step, 1.0, step, weights[taken % _MEMORY] - dot(change, step) / dot(past, change), past)


@inlined
def _move(geometry: Floats, step: Floats, moved: Floats, scratch: Floats) -> None:
    """Displace the sites, then stretch sites and lattice by exp(strain), to second order."""
    n_sites = len(step) - 3
    strain = step[n_sites:]
    for row in range(len(step)):
        for axis in range(3):
            scratch[0, axis] = geometry[row, axis] + (step[row, axis] if row < n_sites else 0.0)
        for axis in range(3):
            scratch[1, axis] = row_times(scratch[0], strain, axis)
        for axis in range(3):
            moved[row, axis] = scratch[0, axis] + scratch[1, axis] + row_times(scratch[1], strain, axis) / 2


@kernel
def _advance(
    search: Search, cells: Cells, graph: Graph, crystals: Ints, springs: Springs, scratch: Floats, weights: Floats
) -> None:
    for index, crystal in enumerate(crystals):
        rows = rows_of(cells, crystal)
        n_sites = cells.offsets[crystal + 1] - cells.offsets[crystal]
        step = scratch[: n_sites + 3]
        search.n_steps[crystal] += 1
        is_first = search.n_steps[crystal] == 1
        shortest = fill_springs(springs, graph, index, cells, crystal)
        gain = search.energy[crystal] - cells.energy[crystal]
        if not is_first:
            _learn(search, cells, crystal, springs, step)
        is_lower = is_first or cells.energy[crystal] < search.energy[crystal] + _NOISE * n_sites
        # Sites that start too close may be on their way apart.
        is_closing = is_lower and shortest < min(search.shortest[crystal], _COLLAPSE)
        if is_lower:
            search.shortest[crystal] = shortest
            search.energy[crystal] = cells.energy[crystal]
            scale(search.geometry[rows], 1.0, cells.geometry[rows])
            scale(search.gradient[rows], 1.0, cells.gradient[rows])

        _newton_step(search, cells, crystal, springs, step, weights)
        promised = -dot(search.gradient[rows], step) / 2
        if not np.isfinite(promised) or is_closing:
            search.outcome[crystal] = COLLAPSED
            continue
        share = min(1.0, search.radius[crystal] / _size(step))
        search.shortening[crystal] = share
        taken = search.steps[(search.n_steps[crystal] - 1) % _MEMORY, rows]
        scale(taken, share, step)
        margin = _FIRST_MARGIN if is_first else min(1 + _SLOW_MARGIN * promised / max(gain, _NOISE), _MAX_MARGIN)
        if promised * margin <= search.tolerance * n_sites:
            search.outcome[crystal] = COLLAPSED if search.shortest[crystal] < _COLLAPSE else CONVERGED
            search.energy[crystal] -= promised * share * (2 - share)
            _move(search.geometry[rows], taken, search.geometry[rows], scratch)
        elif search.n_steps[crystal] >= search.max_steps:
            search.outcome[crystal] = OUT_OF_STEPS
        else:
            _move(search.geometry[rows], taken, cells.geometry[rows], scratch)
