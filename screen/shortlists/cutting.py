"""Cutting a ranked shortlist from any number of predictions, in memory that only it needs."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import polars as pl

from featurize.crystals.elements import N_ELEMENTS
from featurize.crystals.formulas import parse_formulas
from featurize.errors import InputError
from featurize.io.tables.columns import LINE
from featurize.options import check_choice, check_number, option
from screen.competitors.completed import CompletedHull
from screen.hulls.hull import Hull
from screen.predictions.schema import INITIAL_SCHEMA, RELAXATION_FAILED, STRUCTURE_SCHEMA
from screen.shortlists.duplicates import without_duplicates
from screen.shortlists.orders import DEFAULT_ORDER, WITHOUT_COMPETITORS, RankBy
from screen.shortlists.structures import Screened

Frames = Callable[[], Iterable[pl.DataFrame]]
#: `Cut.eligible` adds the first of these columns and `Cut.ranked` the second. Sorting by them puts the best row first.
ORDER = ("__failed", "__rank")
#: Frames may have this column, which is true for rows that must stay off the list.
UNWANTED = "__unwanted"
#: `Cut.eligible` adds it, with a key for each chemical system, if those are limited.
_SYSTEM = "__system"
#: eV/atom, the rounding error of a hull's energy.
_ON_HULL = 1e-6
#: The missing competitors that a summary names, and the rows of a long shortlist that they are chosen for.
_MOST_WANTED, _ROWS_AT_STAKE = 6, 1000
#: Columns that are not for reading, and so come last.
_BULKY = ("structure_key", "fingerprint", *STRUCTURE_SCHEMA, *INITIAL_SCHEMA)


def check_switch(name: str, value: object) -> None:
    """Refuse anything but true or false: the text "no" would count as true."""
    if value not in (True, False):
        raise InputError(f"{option(name, value)}: must be True or False")


def _by_chance(chance: str, distance: str) -> pl.Expr:
    """Chances that have rounded to 0 or 1 are told apart by the distance in standard deviations."""
    tie_break = pl.when(pl.col(chance).is_in([0.0, 1.0])).then(pl.col(distance) / pl.col("e_form_std"))
    return tie_break.fill_null(0) - pl.col(chance)


def _rank(rank_by: RankBy) -> pl.Expr:
    """Lowest for the best row. Without a hull or a spread, the nearest thing that the rows do have."""
    by_dft = _by_chance("p_stable", "e_above_hull_pred")
    keys: dict[RankBy, list[pl.Expr | str]] = {
        "p_ground_state": [_by_chance("p_ground_state", "e_above_competitors"), by_dft, "e_above_competitors"],
        "e_above_competitors": ["e_above_competitors"],
        "p_stable": [by_dft],
        "e_above_hull_pred": [],
        "e_form_pred": ["e_form_pred"],
    }
    return pl.coalesce(*keys[rank_by], "e_above_hull_pred", "e_form_pred")


@dataclass(frozen=True)
class Cut:
    """What a shortlist holds. `screen.select` documents each field."""

    top: int | None = None
    max_e_above_hull: float | None = None
    max_per_formula: int | None = None
    include_flagged: bool = False
    keep_duplicates: bool = False
    rank_by: RankBy = DEFAULT_ORDER
    max_per_system: int | None = None
    exclude_elements: tuple[int, ...] = ()  #: atomic numbers

    def __post_init__(self) -> None:
        check_number("top", self.top, least=1, whole=True)
        check_number("max_e_above_hull", self.max_e_above_hull)
        check_number("max_per_formula", self.max_per_formula, least=1, whole=True)
        check_number("max_per_system", self.max_per_system, least=1, whole=True)
        check_switch("include_flagged", self.include_flagged)
        check_switch("keep_duplicates", self.keep_duplicates)
        check_choice("rank_by", self.rank_by, RankBy)

    @property
    def limits(self) -> bool:
        """Whether it asks for less than everything."""
        bounds = (self.top, self.max_e_above_hull, self.max_per_formula, self.max_per_system)
        return any(bound is not None for bound in bounds)

    def check_hull(self, has_hull: bool) -> None:
        """A cutoff means nothing without a hull."""
        if self.max_e_above_hull is not None and not has_hull:
            raise InputError(
                f"{option('max_e_above_hull')} needs a hull; give {option('hull')}, "
                f"or use {option('top')} to rank by formation energy"
            )

    def trusted(self) -> pl.Expr:
        """Rows with a prediction and, unless asked, without a flag."""
        unflagged = pl.col("flags").fill_null("") == ""
        return pl.col("e_form_pred").is_not_null() & (unflagged | bool(self.include_flagged))

    def eligible(self, frame: pl.DataFrame) -> pl.DataFrame:
        """The rows that may be listed, with `__failed`."""
        limit = self.max_e_above_hull
        near = pl.lit(True) if limit is None else pl.col("e_above_hull_pred") <= limit
        rows = frame.filter(self.trusted() & near)
        if UNWANTED in rows.columns:
            rows = rows.filter(~pl.col(UNWANTED))
        if self.exclude_elements:
            is_excluded = np.isin(np.arange(N_ELEMENTS), self.exclude_elements)
            rows = rows.filter(~parse_formulas(rows["formula"]).holds_any(is_excluded))
        if self.max_per_system:
            rows = rows.with_columns(pl.Series(_SYSTEM, parse_formulas(rows["formula"]).system_keys()))
        return rows.with_columns(__failed=RELAXATION_FAILED)

    def ranked(self, rows: pl.DataFrame, hull: CompletedHull) -> pl.DataFrame:
        """Eligible rows, measured against the hull and with `__rank`."""
        return hull.measured(rows).with_columns(__rank=_rank(self.rank_by))

    def within_limits(self, ranked: pl.DataFrame) -> pl.DataFrame:
        """The best of some eligible rows, with no more of one formula or system than is allowed."""
        for group, most in (("formula", self.max_per_formula), (_SYSTEM, self.max_per_system)):
            if most:
                ranked = ranked.filter(pl.int_range(pl.len()).over(group) < most)
        return ranked[: self.top]


class Leaders:
    """The best row of each of the `cut.top` best formulas that their systems have room for, as frames go by.

    It also keeps those that would lead against the DFT hull alone, to say which competitors made the difference.
    """

    def __init__(self, cut: Cut, hull: CompletedHull):
        self._cut = cut
        self._hull = hull
        self._by_dft = replace(cut, rank_by=WITHOUT_COMPETITORS.get(cut.rank_by, cut.rank_by))
        self._best: dict[Cut, pl.DataFrame] = {}

    @property
    def best(self) -> pl.DataFrame:
        """In order. No rows before the first frame."""
        return self._best.get(self._cut, pl.DataFrame())

    @property
    def best_by_dft(self) -> pl.DataFrame:
        """Likewise."""
        return self._best.get(self._by_dft, pl.DataFrame())

    def add(self, frame: pl.DataFrame) -> None:
        """Competitors can only lower a row's place, so most rows need never be measured against them."""
        eligible = self._cut.eligible(frame)
        for cut in {self._cut, self._by_dft}:
            so_far = [self._best[cut]] if cut in self._best else []
            rows = eligible
            if so_far and len(so_far[0]) == cut.top and not so_far[0]["__failed"][-1]:
                rows = rows.filter(_rank(self._by_dft.rank_by) < so_far[0]["__rank"][-1])
            rows = pl.concat([*so_far, cut.ranked(rows, self._hull)], how="diagonal_relaxed")
            rows = rows.sort(ORDER, maintain_order=True).unique("formula", keep="first", maintain_order=True)
            self._best[cut] = cut.within_limits(rows)


def most_wanted(hull: CompletedHull, *lists: pl.DataFrame) -> list[str]:
    """The predicted phases that matter most to the heads of some ranked lists."""
    heads = pl.concat([rows[:_ROWS_AT_STAKE] for rows in lists], how="diagonal_relaxed")
    return hull.most_wanted(heads, _MOST_WANTED)


class Shortlist(NamedTuple):
    """The rows, and what a summary says of them."""

    rows: pl.DataFrame
    most_wanted: list[str]  #: the formulas of missing competitors
    left_off: tuple[str, ...] = ()  #: lines about the rows that were kept from it


def shortlist(
    frames: Frames, cut: Cut, hull: CompletedHull, screened: Screened | None = None, compete: bool = False
) -> Shortlist:
    """The ranked rows, one for each structure, with what the hull says of each.

    Args:
        frames: Gives all the predictions, each time it is called.
        cut: What to list.
        hull: Completes the one that the predictions are measured against, if that can be had.
        screened: The candidates that were scored, if they are at hand.
        compete: Add `stable_competing`.
    """
    rows, best_by_dft = _contenders(frames, cut, hull)
    rows = rows.sort(ORDER, maintain_order=True)
    rows = rows.with_columns(__lowest=pl.when(~pl.col("__failed")).then("e_form_pred"))
    if "n_duplicates" not in rows.columns:
        rows = rows.with_columns(n_duplicates=pl.lit(0, pl.Int64))
    if not cut.keep_duplicates:
        most = min(filter(None, (cut.top, cut.max_per_formula, cut.max_per_system)), default=None)
        rows = without_duplicates(rows, screened, most)
    rows = cut.within_limits(rows).drop("stable_competing", strict=False)
    phases = parse_formulas(rows["formula"])
    rows = rows.with_columns(
        decomposes_to=hull.decomposition(rows) if hull.dft else pl.lit(None, pl.String),
        in_reference=hull.dft.has_formula(phases) if hull.dft else pl.lit(None, pl.Boolean),
    )
    if compete and hull.dft:
        floor = pl.Series(_with_candidates(hull.dft, frames, cut).energy(phases), nan_to_null=True)
        rows = rows.with_columns(stable_competing=(rows["__lowest"] <= floor + _ON_HULL).fill_null(False))
    rows = bulky_last(rows.drop(*ORDER, "__lowest", LINE, UNWANTED, _SYSTEM, strict=False))
    return Shortlist(rows, most_wanted(hull, rows, best_by_dft))


def bulky_last(rows: pl.DataFrame) -> pl.DataFrame:
    """With the columns that are not for reading at the end."""
    bulky = [name for name in _BULKY if name in rows.columns]
    return rows.select(*(name for name in rows.columns if name not in bulky), *bulky)


def _contenders(frames: Frames, cut: Cut, hull: CompletedHull) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The ranked rows that could be listed, and those that would lead against the DFT hull alone.

    Each formula gives at least one row, so the best N rows lie among the best N formulas.
    One pass finds those formulas and a second gathers their rows.
    """

    def gathered(wanted: pl.Expr) -> pl.DataFrame:
        each = [cut.eligible(frame.filter(wanted)) for frame in frames()]
        return cut.ranked(pl.concat(each, how="diagonal_relaxed"), hull)

    if not cut.top:
        rows = gathered(pl.lit(True))
        return rows, rows.bottom_k(_ROWS_AT_STAKE, by=_rank("p_stable"))
    leaders = Leaders(cut, hull)
    for frame in frames():
        leaders.add(frame)
    return gathered(pl.col("formula").is_in(leaders.best["formula"].implode())), leaders.best_by_dft


def _with_candidates(hull: Hull, frames: Frames, cut: Cut) -> Hull:
    """The hull once every trusted candidate below it, listed or not, has joined it."""
    is_below = cut.trusted() & ~RELAXATION_FAILED & (pl.col("e_above_hull_pred") < 0)
    lowest = pl.concat(frame.filter(is_below).group_by("formula").agg(pl.min("e_form_pred")) for frame in frames())
    lowest = lowest.group_by("formula").min().sort("formula")
    return hull.with_phases(parse_formulas(lowest["formula"]), lowest["e_form_pred"].to_numpy())
