"""Cutting a ranked shortlist from any number of predictions, in memory that only it needs."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Literal

import numpy as np
import polars as pl

from featurize.crystals.elements import N_ELEMENTS
from featurize.crystals.formulas import parse_formulas
from featurize.errors import InputError
from featurize.io.tables.columns import LINE
from featurize.options import check_choice, check_number, option
from screen.hulls.hull import Hull
from screen.predictions.schema import INITIAL_SCHEMA, RELAXATION_FAILED, STRUCTURE_SCHEMA
from screen.shortlists.duplicates import without_duplicates
from screen.shortlists.structures import Screened

RankBy = Literal["p_stable", "e_above_hull_pred", "e_form_pred"]
Frames = Callable[[], Iterable[pl.DataFrame]]
#: The columns that `Cut.eligible` adds. Sorting by them puts the best row first.
ORDER = ("__failed", "__rank")
#: Frames may have this column, which is true for rows that must stay off the list.
UNWANTED = "__unwanted"
#: `Cut.eligible` adds it, with a key for each chemical system, if those are limited.
_SYSTEM = "__system"
#: eV/atom, the rounding error of a hull's energy.
_ON_HULL = 1e-6
#: Columns that are not for reading, and so come last.
_BULKY = ("structure_key", "fingerprint", *STRUCTURE_SCHEMA, *INITIAL_SCHEMA)


def check_switch(name: str, value: object) -> None:
    """Refuse anything but true or false: the text "no" would count as true."""
    if value not in (True, False):
        raise InputError(f"{option(name, value)}: must be True or False")


@dataclass(frozen=True)
class Cut:
    """What a shortlist holds. `screen.select` documents each field."""

    top: int | None = None
    max_e_above_hull: float | None = None
    max_per_formula: int | None = None
    include_flagged: bool = False
    keep_duplicates: bool = False
    rank_by: RankBy = "p_stable"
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
        """The rows that may be listed, with the columns of `ORDER`."""
        limit = self.max_e_above_hull
        near = pl.lit(True) if limit is None else pl.col("e_above_hull_pred") <= limit
        chance = pl.col("p_stable")
        # Chances that have rounded to 0 or 1 are told apart by the distance in standard deviations.
        tie_break = pl.when(chance.is_in([0.0, 1.0])).then(pl.col("e_above_hull_pred") / pl.col("e_form_std"))
        keys = {
            "p_stable": tie_break.fill_null(0) - chance,
            "e_above_hull_pred": pl.col("e_above_hull_pred"),
            "e_form_pred": pl.col("e_form_pred"),
        }
        fallbacks = list(keys.values())[list(keys).index(self.rank_by) :]
        rows = frame.filter(self.trusted() & near)
        if UNWANTED in rows.columns:
            rows = rows.filter(~pl.col(UNWANTED))
        if self.exclude_elements:
            is_excluded = np.isin(np.arange(N_ELEMENTS), self.exclude_elements)
            rows = rows.filter(~parse_formulas(rows["formula"]).holds_any(is_excluded))
        if self.max_per_system:
            rows = rows.with_columns(pl.Series(_SYSTEM, parse_formulas(rows["formula"]).system_keys()))
        return rows.with_columns(__failed=RELAXATION_FAILED, __rank=pl.coalesce(fallbacks))

    def within_limits(self, ranked: pl.DataFrame) -> pl.DataFrame:
        """The best of some eligible rows, with no more of one formula or system than is allowed."""
        for group, most in (("formula", self.max_per_formula), (_SYSTEM, self.max_per_system)):
            if most:
                ranked = ranked.filter(pl.int_range(pl.len()).over(group) < most)
        return ranked[: self.top]


def best_formulas(cut: Cut, so_far: pl.DataFrame | None, frame: pl.DataFrame) -> pl.DataFrame:
    """The best row of each of the `cut.top` best formulas that their systems have room for, after one more frame."""
    rows = cut.eligible(frame)
    if so_far is not None:
        if len(so_far) == cut.top and not so_far["__failed"][-1]:
            rows = rows.filter(pl.col("__rank") < so_far["__rank"][-1])
        rows = pl.concat([so_far, rows], how="diagonal_relaxed")
    return cut.within_limits(rows.sort(ORDER, maintain_order=True).unique("formula", keep="first", maintain_order=True))


def shortlist(
    frames: Frames, cut: Cut, hull: Hull | None, screened: Screened | None = None, compete: bool = False
) -> pl.DataFrame:
    """The ranked rows, one for each structure, with what the hull says of each.

    Args:
        frames: Gives all the predictions, each time it is called.
        cut: What to list.
        hull: The one that the predictions are measured against, if it can be had.
        screened: The candidates that were scored, if they are at hand.
        compete: Add `stable_competing`.
    """
    rows = _contenders(frames, cut).sort(ORDER, maintain_order=True)
    rows = rows.with_columns(__lowest=pl.when(~pl.col("__failed")).then("e_form_pred"))
    if "n_duplicates" not in rows.columns:
        rows = rows.with_columns(n_duplicates=pl.lit(0, pl.Int64))
    if not cut.keep_duplicates:
        most = min(filter(None, (cut.top, cut.max_per_formula, cut.max_per_system)), default=None)
        rows = without_duplicates(rows, screened, most)
    rows = cut.within_limits(rows).drop("stable_competing", strict=False)
    phases = parse_formulas(rows["formula"])
    rows = rows.with_columns(
        decomposes_to=hull.decomposition(phases) if hull else pl.lit(None, pl.String),
        in_reference=hull.has_formula(phases) if hull else pl.lit(None, pl.Boolean),
    )
    if compete and hull:
        floor = pl.Series(_with_candidates(hull, frames, cut).energy(phases), nan_to_null=True)
        rows = rows.with_columns(stable_competing=(rows["__lowest"] <= floor + _ON_HULL).fill_null(False))
    return bulky_last(rows.drop(*ORDER, "__lowest", LINE, UNWANTED, _SYSTEM, strict=False))


def bulky_last(rows: pl.DataFrame) -> pl.DataFrame:
    """With the columns that are not for reading at the end."""
    bulky = [name for name in _BULKY if name in rows.columns]
    return rows.select(*(name for name in rows.columns if name not in bulky), *bulky)


def _contenders(frames: Frames, cut: Cut) -> pl.DataFrame:
    """Each formula gives at least one row, so the best N rows lie among the best N formulas.

    One pass finds those formulas and a second gathers their rows.
    """
    wanted = pl.lit(True)
    if cut.top:
        best = None
        for frame in frames():
            best = best_formulas(cut, best, frame)
        assert best is not None
        wanted = pl.col("formula").is_in(best["formula"].implode())
    return pl.concat([cut.eligible(frame.filter(wanted)) for frame in frames()], how="diagonal_relaxed")


def _with_candidates(hull: Hull, frames: Frames, cut: Cut) -> Hull:
    """The hull once every trusted candidate below it, listed or not, has joined it."""
    is_below = cut.trusted() & ~RELAXATION_FAILED & (pl.col("e_above_hull_pred") < 0)
    lowest = pl.concat(frame.filter(is_below).group_by("formula").agg(pl.min("e_form_pred")) for frame in frames())
    lowest = lowest.group_by("formula").min().sort("formula")
    phases = parse_formulas(lowest["formula"])
    candidates = Hull("candidates", hull.energy_scale, phases, lowest["e_form_pred"].to_numpy())
    return Hull.combined([hull, candidates])
