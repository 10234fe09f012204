"""`screen enumerate`: prototypes decorated with chosen elements."""

import logging
import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, overload

import numpy as np
import polars as pl

from featurize.crystals.arrays import Bools, Ints
from featurize.crystals.elements import N_ELEMENTS
from featurize.crystals.volumes import estimated_volume
from featurize.errors import InputError
from featurize.io.element_lists import ElementList, excluded_elements
from featurize.io.output import check_output, scan, write_table
from featurize.io.tables.reading import Data, is_path
from featurize.options import check_number, option
from featurize.runtime.progress import progress_bar
from featurize.runtime.workers import parallel_map
from screen.candidates.assignments import Assignments, can_be_neutral
from screen.candidates.balance import AllowedStates, GivenStates
from screen.candidates.choices import GivenElements, as_words, site_choices
from screen.candidates.library import load_library
from screen.candidates.prototypes import Prototype, candidate_columns, load_prototypes
from screen.candidates.systems import GivenSystems, Subsystem, subsystems

log = logging.getLogger(__name__)
MAX_COMBINATIONS = 10**10
DEFAULT_PER_SYSTEM = 3000
_SITES_AT_A_TIME = 200_000
_PROTOTYPES_DESCRIBED = 5


@overload
def enumerate_candidates(
    prototype: Data | None = None,
    elements: GivenElements | None = None,
    output: None = None,
    *,
    system: GivenSystems | None = None,
    max_per_system: int | None = None,
    exclude_elements: ElementList = (),
    charge_balanced: bool = False,
    oxidation_states: GivenStates | None = None,
) -> pl.DataFrame: ...


@overload
def enumerate_candidates(
    prototype: Data | None = None,
    elements: GivenElements | None = None,
    output: str | Path = ...,
    *,
    system: GivenSystems | None = None,
    max_per_system: int | None = None,
    exclude_elements: ElementList = (),
    charge_balanced: bool = False,
    oxidation_states: GivenStates | None = None,
) -> pl.LazyFrame: ...


def enumerate_candidates(
    prototype: Data | None = None,
    elements: GivenElements | None = None,
    output: str | Path | None = None,
    *,
    system: GivenSystems | None = None,
    max_per_system: int | None = None,
    exclude_elements: ElementList = (),
    charge_balanced: bool = False,
    oxidation_states: GivenStates | None = None,
) -> pl.DataFrame | pl.LazyFrame:
    """Every way to put distinct elements on each prototype's sites, at an estimated volume.

    Give either `prototype` and `elements`, or `system`.

    Args:
        prototype: A name from `list_prototypes`, such as `"perovskite"`, or any input of structures, or a list of them.
        elements: The choices for each site in turn (`["Ca,Sr", "Ti,Zr", "O"]`), or by letter or by the
            prototype's element (`{"A": "Ca,Sr"}`, `["Ti=Zr,Hf"]`), or one pool for all sites (`"Mg,Al,Ni"`).
        output: A parquet or CSV file to stream the candidates to.
        system: A chemical system such as `"Li-Y-Cl"` or `"Li-lanthanides-halogens"`, or a list of them. The whole
            library is decorated for it and its subsystems.
        max_per_system: Keep the likeliest so many for each set of elements; by default 3,000.
        exclude_elements: Use none of these symbols, ranges or groups, such as `"radioactive,Pb"`.
        charge_balanced: Keep only the cells that oxidation states known in real compounds can make neutral.
        oxidation_states: Your own states for some elements, such as `{"Fe": [2, 3]}`. Implies `charge_balanced`.

    Returns:
        A frame in the native layout; with `output`, a lazy scan of that file.

    >>> enumerate_candidates("perovskite", ["K,Sr", "Ti", "O"], charge_balanced=True)["formula"].to_list()
    ['SrTiO3']
    """
    if charge_balanced not in (True, False):
        raise InputError(f"{option('charge_balanced', charge_balanced)}: must be True or False")
    states = AllowedStates.of(oxidation_states) if charge_balanced or oxidation_states else None
    check_number("max_per_system", max_per_system, least=1, whole=True)
    excluded = excluded_elements(exclude_elements)
    # Structures in memory are one input, so that each gets its own id.
    specs: list[Any] = [prototype]
    if isinstance(prototype, list | tuple) and any(map(is_path, prototype)):
        specs = list(prototype)
    if system is not None and prototype is None and elements is None:
        frames = _system_frames(subsystems(system, excluded), max_per_system or DEFAULT_PER_SYSTEM, states)
    elif system is not None or prototype is None or elements is None:
        raise InputError(f"give either {option('prototype')} and {option('elements')}, or {option('system')}")
    elif max_per_system is not None:
        raise InputError(f"{option('max_per_system', max_per_system)}: applies only with {option('system')}")
    else:
        frames = _frames(_plans(specs, as_words(elements), excluded, states))
    if output is None:
        return pl.concat(frames)
    path = Path(output)
    check_output(path, specs)
    write_table(frames, path)
    log.info("Wrote %s.", path)
    return scan(path)


def _system_frames(sets: list[Subsystem], most: int, states: AllowedStates | None) -> Iterator[pl.DataFrame]:
    library = load_library()

    def decorate(elements: Subsystem) -> tuple[int, pl.DataFrame]:
        every = Assignments.of(library, elements)
        allowed = np.flatnonzero(can_be_neutral(elements, every.amounts, states)) if states else np.arange(len(every))
        return len(every), every.take(allowed[:most]).built(library)[0]

    n_possible = 0
    n_made = 0
    with progress_bar("Enumerating", len(sets), "sets of elements") as show:
        for n_done, (n_assignments, frame) in enumerate(parallel_map(decorate, sets), 1):
            n_possible += n_assignments
            n_made += len(frame)
            show(n_done, "")
            yield frame
    if not n_made:
        raise InputError("no candidate: no assignment of these elements is charge-balanced")
    log.info("%s candidates for %s sets of elements.", f"{n_made:,}", f"{len(sets):,}")
    if n_possible > n_made:
        why = "unlikely or not charge-balanced" if states else "unlikely"
        limit = option("max_per_system", most)
        log.info("Skipped %s assignments as %s (%s).", f"{n_possible - n_made:,}", why, limit)


@dataclass(frozen=True)
class _Plan:
    """One prototype's combinations of elements, numbered with the last site changing fastest."""

    prototype: Prototype
    choices: list[Ints]  #: the atomic numbers allowed on each site
    states: AllowedStates | None  #: None keeps charged cells too

    @property
    def shape(self) -> list[int]:
        return [len(allowed) for allowed in self.choices]

    @property
    def n_combinations(self) -> int:
        return math.prod(self.shape)

    def decorate(self, numbers: range) -> pl.DataFrame:
        """The candidates among some of the combinations."""
        places = np.unravel_index(np.arange(numbers.start, numbers.stop), self.shape)
        picks = np.column_stack([allowed[place] for allowed, place in zip(self.choices, places, strict=True)])
        picks = picks[self._is_first_of_its_kind(picks)]
        copies = self.prototype.crystal.take(np.zeros(len(picks), int))
        crystals = copies.substitute(np.broadcast_to(self.prototype.elements, picks.shape), picks)
        if self.states is not None:
            rows = np.flatnonzero(self.states.balance(crystals.compositions))
            picks = picks[rows]
            crystals = crystals.take(rows)
        crystals = crystals.scaled_to(estimated_volume(crystals.compositions))
        return candidate_columns(self.prototype.name, picks, crystals)

    def _is_first_of_its_kind(self, picks: Ints) -> Bools:
        """Whether a combination has distinct elements, and no equivalent one comes before it."""
        keep = (np.diff(np.sort(picks, axis=1), axis=1) != 0).all(axis=1)
        sites = np.arange(len(self.choices))
        strides = np.array([math.prod(self.shape[site + 1 :]) for site in sites])
        place = np.full((len(sites), N_ELEMENTS), -1)
        for site, allowed in enumerate(self.choices):
            place[site, allowed] = np.arange(len(allowed))
        for exchange in self.prototype.symmetries:
            twin = place[sites, picks[:, list(exchange)]]
            is_absent = (twin < 0).any(axis=1)
            keep &= is_absent | (twin @ strides >= place[sites, picks] @ strides)
        return np.asarray(keep)


def _plans(specs: list[Data], words: list[str], excluded: tuple[int, ...], states: AllowedStates | None) -> list[_Plan]:
    plans = [_Plan(one, site_choices(one, words, excluded), states) for spec in specs for one in load_prototypes(spec)]
    for plan in plans[:_PROTOTYPES_DESCRIBED]:
        log.info("Prototype %s has the sites %s.", plan.prototype.name, plan.prototype.sites)
    total = sum(plan.n_combinations for plan in plans)
    if total > MAX_COMBINATIONS:
        raise InputError(f"{total:,} combinations are over the limit of {MAX_COMBINATIONS:,}")
    return plans


def _batches(plans: list[_Plan]) -> Iterator[tuple[_Plan, range]]:
    for plan in plans:
        _ = plan.prototype.symmetries  # once, here, not in each worker
        step = _SITES_AT_A_TIME // len(plan.prototype.crystal.species)
        for start in range(0, plan.n_combinations, step):
            yield plan, range(start, min(start + step, plan.n_combinations))


def _decorate(batch: tuple[_Plan, range]) -> tuple[int, pl.DataFrame]:
    plan, numbers = batch
    return len(numbers), plan.decorate(numbers)


def _frames(plans: list[_Plan]) -> Iterator[pl.DataFrame]:
    total = sum(plan.n_combinations for plan in plans)
    n_tried = 0
    n_made = 0
    with progress_bar("Enumerating", total, "combinations") as show:
        for n_combinations, frame in parallel_map(_decorate, _batches(plans)):
            n_tried += n_combinations
            n_made += len(frame)
            show(n_tried, "")
            yield frame
    if not n_made:
        or_charged = "" if plans[0].states is None else " or is not charge-balanced"
        raise InputError(f"no candidate: each combination repeats an element{or_charged}")
    log.info("%s candidates from %s combinations.", f"{n_made:,}", f"{total:,}")
