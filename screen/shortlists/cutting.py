"""Cutting a ranked shortlist from any number of predictions, in memory that only it needs."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Literal

import numpy as np
import polars as pl

from featurize.crystals.batch import Crystals
from featurize.crystals.formulas import parse_formulas
from featurize.errors import InputError
from featurize.io.tables.columns import LINE
from screen.hulls.hull import Hull
from screen.shortlists.duplicates import collapsed, leaders_by_fingerprint, leaders_by_matcher

RankBy = Literal["p_stable", "e_above_hull_pred", "e_form_pred"]
Frames = Callable[[], Iterable[pl.DataFrame]]
_ON_HULL = 1e-6


@dataclass(frozen=True)
class Cut:
    """What a shortlist holds."""

    top: int | None = None
    max_e_above_hull: float | None = None
    max_per_formula: int | None = None
    include_flagged: bool = False
    keep_duplicates: bool = False
    rank_by: RankBy = "p_stable"

    def __post_init__(self) -> None:
        if any(n is not None and n < 1 for n in (self.top, self.max_per_formula)):
            raise InputError("--top and --max-per-formula must be at least 1")
        if self.max_e_above_hull is not None and np.isnan(self.max_e_above_hull):
            raise InputError("--max-e-above-hull must be a number")

    @property
    def limits(self) -> bool:
        """Whether it asks for less than everything."""
        return (self.top, self.max_e_above_hull, self.max_per_formula) != (None, None, None)

    def check_hull(self, has_hull: bool) -> None:
        """A cutoff means nothing without a hull."""
        if self.max_e_above_hull is not None and not has_hull:
            raise InputError("--max-e-above-hull needs a hull; give --hull, or use --top to rank by formation energy")

    def trusted(self) -> pl.Expr:
        """Rows with a prediction and, unless asked, without a flag."""
        unflagged = pl.col("flags").fill_null("") == ""
        return pl.col("e_form_pred").is_not_null() & (unflagged | self.include_flagged)

    def eligible(self, frame: pl.DataFrame) -> pl.DataFrame:
        """The rows that may be listed, with a `rank` that is lowest for the best."""
        limit = self.max_e_above_hull
        near = pl.lit(True) if limit is None else pl.col("e_above_hull_pred") <= limit
        # p_stable is a falling function of this ratio, which unlike it never rounds to 0 or 1.
        by_chance = pl.col("e_above_hull_pred") / pl.col("e_form_std")
        keys = {
            "p_stable": by_chance,
            "e_above_hull_pred": pl.col("e_above_hull_pred"),
            "e_form_pred": pl.col("e_form_pred"),
        }
        rank = pl.coalesce(list(keys.values())[list(keys).index(self.rank_by) :])
        return frame.filter(self.trusted() & near).with_columns(__rank=rank)


def best_formulas(cut: Cut, so_far: pl.DataFrame | None, frame: pl.DataFrame) -> pl.DataFrame:
    """The best row of each of the `cut.top` best formulas, after one more frame."""
    rows = cut.eligible(frame)
    if so_far is not None:
        full = len(so_far) == cut.top
        rows = pl.concat(
            [so_far, rows.filter(pl.col("__rank") < so_far["__rank"][-1]) if full else rows], how="diagonal_relaxed"
        )
    return rows.sort("__rank", maintain_order=True).unique("formula", keep="first", maintain_order=True)[: cut.top]


def shortlist(
    frames: Frames,
    cut: Cut,
    hull: Hull | None,
    compete: bool = False,
    structures: Callable[[pl.DataFrame], Crystals] | None = None,
) -> pl.DataFrame:
    """The ranked rows, matching structures collapsed, with what the hull says of each.

    Each formula gives at least one row, so the best N rows lie among the best N formulas. One pass
    finds those formulas and a second gathers their rows.
    """
    wanted = pl.lit(True)
    if cut.top:
        best = None
        for frame in frames():
            best = best_formulas(cut, best, frame)
        assert best is not None
        wanted = pl.col("formula").is_in(best["formula"].implode())
    rows = pl.concat([cut.eligible(frame.filter(wanted)) for frame in frames()], how="diagonal_relaxed")
    rows = rows.sort("__rank", maintain_order=True).with_columns(e_lowest="e_form_pred")
    if "n_duplicates" not in rows.columns:
        rows = rows.with_columns(n_duplicates=pl.lit(0, pl.Int64))
    if not cut.keep_duplicates:
        most = min(filter(None, (cut.top, cut.max_per_formula)), default=None)
        rows = collapsed(rows, leaders_by_fingerprint(rows, None if structures else most))
        if structures and len(rows):
            rows = collapsed(rows, leaders_by_matcher(rows, structures(rows), most))
    if cut.max_per_formula:
        rows = rows.filter(pl.int_range(pl.len()).over("formula") < cut.max_per_formula)
    rows = rows[: cut.top].drop("stable_competing", strict=False)
    phases = parse_formulas(rows["formula"])
    rows = rows.with_columns(
        decomposes_to=hull.decomposition(phases) if hull else pl.lit(None, pl.String),
        in_reference=hull.has_formula(phases) if hull else pl.lit(None, pl.Boolean),
    )
    if compete and hull:
        floor = with_candidates(hull, frames, cut).energy(phases)
        rows = rows.with_columns(stable_competing=rows["e_lowest"] <= pl.Series(floor + _ON_HULL))
    return rows.select(pl.exclude("__rank", "e_lowest", LINE, "fingerprint"), "fingerprint")


def with_candidates(hull: Hull, frames: Frames, cut: Cut) -> Hull:
    """The hull once every trusted candidate below it, listed or not, has joined it."""
    below = (f.filter(cut.trusted() & (pl.col("e_above_hull_pred") < 0)) for f in frames())
    lowest = pl.concat(f.group_by("formula").agg(pl.col("e_form_pred").min()) for f in below)
    lowest = lowest.group_by("formula").min().sort("formula")
    candidates = Hull(
        "candidates", hull.energy_scale, parse_formulas(lowest["formula"]), lowest["e_form_pred"].to_numpy()
    )
    return Hull.combined([hull, candidates])
