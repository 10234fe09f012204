"""The choices of a search in one set of elements: which candidates get the one pass, and which are relaxed."""

from dataclasses import dataclass, fields
from math import ceil
from typing import Self

import numpy as np
import polars as pl

from featurize.crystals.arrays import Bools, Floats, Ints
from featurize.crystals.batch import Crystals
from featurize.crystals.formulas import reduced_formulas
from featurize.crystals.volumes import estimated_volume
from featurize.io.structures.columnar import native_columns
from screen.candidates.assignments import Assignments, compositions_of, log_charge_factor
from screen.candidates.library import Library
from screen.candidates.systems import Subsystem
from screen.hulls.hull import Hull
from screen.predictions.schema import RELAXATION_FAILED
from screen.searches.effort import Budget, Round, relaxation_cost
from screen.searches.variants import variants
from screen.shortlists.structures import relaxed_structures

# A candidate's worth is a logarithm: of its chance to be stable, over its cost. These four weights were checked on
# Materials Project compounds that were left out of the library and the hull (`benchmarks/search.py`).
_ENERGY_STEP = 0.04  #: eV/atom above the hull that cost one unit of worth
_PRIOR_WEIGHT = 0.5
_COST_WEIGHT = 0.6
_REPEAT_WEIGHT = 2.0  #: of the logarithm of a candidate's place among those of its formula
#: eV/atom. Predictions lower the hull that candidates are judged by only as far as this above themselves.
_DOUBT = 0.03
_NEAR = 0.08  #: in atomic fractions, how far apart similar stoichiometries are
_NEAR_BONUS = 3.0
_LARGEST_CORRECTION = 0.3  # eV/atom
_BEST_FINDS = 8  #: that a further round starts from
_PROMISING = 0.06  #: eV/atom above the hull, up to which a find is one of the best
_LOG_VARIANT = -2.0  #: the prior of a variant, less that of the find that it was made from
_SEED_COST = 2.0  #: It is relaxed already, and must fit in the smallest budget.


@dataclass(frozen=True)
class _Pool:
    """What is known of the candidates before the one pass."""

    fractions: Floats  #: (candidates, elements)
    log_prior: Floats
    cost: Floats

    def joined(self, other: Self) -> Self:
        return type(self)(*(np.concatenate([getattr(self, f.name), getattr(other, f.name)]) for f in fields(self)))


class Hunt:
    """Call `propose`, `add_scored`, `choose` and `add_relaxed` in turn for each round.

    A candidate is known by its `row`, which counts from 0 in the order that they were proposed.
    `seeds` are the package's predicted phases of these elements. They come first, and are relaxed first.
    """

    def __init__(self, elements: Subsystem, library: Library, base: Hull, budget: Budget, seeds: pl.DataFrame | None):
        self.elements = elements
        self._base = base  #: DFT, and the phases that were predicted before
        self._seeds = seeds
        self._library = library
        self._budget = budget
        self._every = Assignments.of(library, elements)
        n_atoms = self._every.amounts.sum(axis=1)
        cost = relaxation_cost(n_atoms, library.table["n_orbits"].to_numpy()[self._every.families])
        self._prospects = _Pool(self._every.amounts / n_atoms[:, None], self._every.log_prior, cost)
        self._is_proposed = np.zeros(len(self._every), bool)
        self._pool = _Pool(np.empty((0, len(elements))), np.empty(0), np.empty(0))
        self._crystals: list[Crystals] = []
        self._scored: list[pl.DataFrame] = []
        self._tried: Ints = np.empty(0, int)
        self._frames: list[pl.DataFrame] = []
        self._varied: set[int] = set()

    @property
    def n_skipped(self) -> int:
        """The assignments that never got the one pass."""
        return int((~self._is_proposed).sum())

    @property
    def n_scored(self) -> int:
        """The candidates that got it."""
        return len(self._pool.cost)

    @property
    def relaxed(self) -> pl.DataFrame:
        """The rows so far. A row that was relaxed twice is its last result."""
        return pl.concat(self._frames).unique("row", keep="last", maintain_order=True)

    def propose(self, stage: Round) -> pl.DataFrame:
        """Candidates for the one pass: the likeliest that are left, with a leaning to the best finds."""
        sown = [] if self._seeds is None or self.n_scored else [self._sown(self._seeds)]
        best = self.best_finds(_BEST_FINDS)
        prospects = self._prospects
        worth = prospects.log_prior - _COST_WEIGHT * np.log(prospects.cost)
        if len(best):
            worth = worth + _NEAR_BONUS * _nearness(prospects.fractions, self._pool.fractions[best]).max(axis=1)
        n_atoms = self._every.amounts.sum(axis=1)
        room = stage.one_pass * self._budget.atoms - n_atoms[self._is_proposed].sum()
        chosen = _best_within(worth, ~self._is_proposed, n_atoms, room)
        self._is_proposed[chosen] = True
        table, crystals = self._every.take(chosen).built(self._library)
        self._add(crystals, _Pool(prospects.fractions[chosen], prospects.log_prior[chosen], prospects.cost[chosen]))
        return pl.concat([*sown, table, *self._variants_of(best)])

    def add_scored(self, rows: pl.DataFrame) -> None:
        """The one pass's rows for the last proposal."""
        self._scored.append(rows.with_columns(row=pl.int_range(self.n_scored - len(rows), self.n_scored)))

    def choose(self, stage: Round) -> Ints:
        """The rows to relax next. They are spread over the formulas."""
        one_pass = pl.concat(rows.select("e_form_pred", "e_form_std") for rows in self._scored)
        e_form, std = one_pass.to_numpy().T
        is_open = ~np.isnan(e_form)
        is_open[self._tried] = False
        formulas, formula_of = _distinct(self._pool.fractions)
        estimate = e_form + self._correction(e_form, formulas)[formula_of]
        rows, energies = self._sound_results()
        ceiling = np.where(is_open, estimate + np.nan_to_num(std), np.nan)
        ceiling[rows] = energies
        above = estimate - self._floor(formulas, formula_of, ceiling + _DOUBT)[formula_of]

        worth = -np.maximum(above, -_DOUBT) / _ENERGY_STEP + _PRIOR_WEIGHT * self._pool.log_prior
        worth = np.where(is_open, worth - _COST_WEIGHT * np.log(self._pool.cost), -np.inf)
        n_before = np.bincount(formula_of[self._tried], minlength=len(formulas))[formula_of]
        worth -= _REPEAT_WEIGHT * np.log1p(n_before + _place_among(formula_of, worth))
        worth[: 0 if self._seeds is None else len(self._seeds)] = np.inf
        room = stage.relaxation * self._budget.cost - self._pool.cost[self._tried].sum()
        chosen = _best_within(worth, is_open, self._pool.cost, room)
        if np.isfinite(self._budget.n_relaxed):
            chosen = chosen[: ceil(stage.relaxation * self._budget.n_relaxed) - len(self._tried)]
        self._tried = np.concatenate([self._tried, chosen])
        return chosen

    def candidates(self, rows: Ints) -> tuple[pl.DataFrame, Crystals]:
        """The one pass's rows and their structures."""
        return pl.concat(self._scored)[rows], Crystals.concat(self._crystals).take(rows)

    def add_relaxed(self, rows: pl.DataFrame) -> None:
        """The second stage's rows. Those that it could not relax are dropped."""
        self._frames.append(rows.filter("relaxed"))

    def best_finds(self, count: int) -> Ints:
        """The lowest row of each formula that is on or near the hull of all finds, the lowest first."""
        rows, energies = self._sound_results()
        if not len(rows):
            return rows
        formulas, formula_of = _distinct(self._pool.fractions[rows])
        above = energies - self._floor(formulas, formula_of, energies + _DOUBT)[formula_of]
        is_lowest = _place_among(formula_of, -energies) == 0
        return rows[_best_within(-above, is_lowest & (above < _PROMISING), np.ones(len(rows)), count)]

    def _sound_results(self) -> tuple[Ints, Floats]:
        if not self._frames:
            return np.empty(0, int), np.empty(0)
        sound = self.relaxed.select("row", "e_form_pred", "flags").filter(~RELAXATION_FAILED)
        return sound["row"].to_numpy(), sound["e_form_pred"].to_numpy()

    def _floor(self, formulas: Floats, formula_of: Ints, energies: Floats) -> Floats:
        """By formula, the hull's energy once candidates have joined it at these energies."""
        lowest = np.full(len(formulas), np.nan)
        np.fmin.at(lowest, formula_of, energies)
        phases = compositions_of(self.elements, formulas)
        return self._base.with_phases(phases, lowest).energy(phases)

    def _correction(self, one_pass: Floats, formulas: Floats) -> Floats:
        """By formula, what relaxing has added to the one pass's energies at similar stoichiometries."""
        rows, energies = self._sound_results()
        errors = np.clip(energies - one_pass[rows], -_LARGEST_CORRECTION, _LARGEST_CORRECTION)
        weights = _nearness(formulas, self._pool.fractions[rows])
        return weights @ errors / (1 + weights.sum(axis=1))

    def _sown(self, seeds: pl.DataFrame) -> pl.DataFrame:
        crystals = relaxed_structures(seeds)
        fractions = crystals.compositions.fractions.reshape(len(seeds), -1)
        log_prior = np.full(len(seeds), self._prospects.log_prior[:_BEST_FINDS].min())
        self._add(crystals, _Pool(fractions, log_prior, np.full(len(seeds), _SEED_COST)))
        about = seeds.select("material_id", "formula", "prototype")
        return about.hstack(native_columns(crystals))

    def _variants_of(self, best: Ints) -> list[pl.DataFrame]:
        fresh = list(set(best.tolist()) - self._varied)
        if not fresh:
            return []
        self._varied.update(fresh)
        parents = self.relaxed.filter(pl.col("row").is_in(fresh))
        ids = []
        cells: list[Crystals] = []
        origins = []
        n_orbits = []
        structures = relaxed_structures(parents)
        for index, name in enumerate(parents["material_id"]):
            found, count = variants(structures.take(np.array([index])))
            ids += [f"{name}_{label}" for label in found]
            cells += found.values()
            origins += [index] * len(found)
            n_orbits += [count] * len(found)
        if not cells:
            return []
        crystals = Crystals.concat(cells)
        content = crystals.compositions
        crystals = crystals.scaled_to(estimated_volume(content))
        log_prior = self._pool.log_prior[parents["row"].to_numpy()[origins]] + _LOG_VARIANT
        log_prior += log_charge_factor(self.elements, content.amounts.astype(int).reshape(len(cells), -1))
        cost = relaxation_cost(crystals.n_sites, np.array(n_orbits))
        self._add(crystals, _Pool(content.fractions.reshape(len(cells), -1), log_prior, cost))
        about = {"material_id": ids, "formula": reduced_formulas(content), "prototype": parents["prototype"][origins]}
        return [pl.DataFrame(about).hstack(native_columns(crystals))]

    def _add(self, crystals: Crystals, pool: _Pool) -> None:
        self._crystals.append(crystals)
        self._pool = self._pool.joined(pool)


def _nearness(fractions: Floats, others: Floats) -> Floats:
    """(rows, others): from 1 for the same stoichiometry, down to 0."""
    squares = np.square(fractions).sum(axis=1)[:, None] + np.square(others).sum(axis=1) - 2 * fractions @ others.T
    return np.exp(-squares / (2 * _NEAR**2))


def _distinct(fractions: Floats) -> tuple[Floats, Ints]:
    """The distinct rows, and which of them each row is."""
    return np.unique(fractions, axis=0, return_inverse=True)


def _place_among(groups: Ints, worth: Floats) -> Ints:
    """Each row's place in its group, from 0 for the worthiest."""
    order = np.lexsort((-worth, groups))
    places = np.empty(len(groups), int)
    places[order] = np.arange(len(groups)) - np.searchsorted(groups[order], groups[order])
    return places


def _best_within(worth: Floats, allowed: Bools, sizes: Floats, room: float) -> Ints:
    """The worthiest of the allowed rows whose sizes fit in the room, the worthiest first."""
    rows = np.flatnonzero(allowed & (sizes <= room))
    rows = rows[np.argsort(-worth[rows], stable=True)]
    return rows[np.cumsum(sizes[rows]) <= room]
