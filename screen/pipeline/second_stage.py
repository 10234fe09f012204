"""The second stage of a run: which rows the force field relaxes, and what that changes in them."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
import polars as pl

from featurize.crystals.arrays import Ints, offsets_of, runs
from featurize.crystals.batch import Crystals
from featurize.crystals.elements import SYMBOLS
from featurize.crystals.status import Status, status_column
from featurize.io.structures.columnar import native_columns
from featurize.symmetry.space_groups import space_groups
from featurize.voronoi import tessellate
from screen.hulls.hull import Hull
from screen.predictions.stability import hull_columns, parse_flags
from screen.relaxation.checks import OnePass
from screen.relaxation.optimizer import CONVERGED, TOO_LARGE
from screen.relaxation.relaxer import Relaxer, Result

#: The one pass's `p_stable` from which `run --relax` relaxes a row. `scripts/fit_stability.py` finds it.
REAL_CHANCE = 0.02
#: Sites to relax in one piece: a fraction of a second with symmetry, some seconds without.
_PIECE_SITES = 1024
_SHAKEN_PIECE_SITES = 16  # Shaking takes about a second a crystal.
#: Pieces for each worker in one part, so that a small input uses every core. Each piece costs 10 ms by
#: itself, so there are fewer where they would be tiny.
_PIECES_A_WORKER, _FEWEST_PIECES_A_WORKER, _TINY_PIECE_SITES = 8, 2, 200
#: Doubts about the one pass, which a relaxed row is rid of.
_ONE_PASS_FLAGS = ("volume", "distorted", "outside_finetune_domain")


class Piece(NamedTuple):
    """Consecutive rows of predictions, and the structures of those to relax."""

    frame: pl.DataFrame
    chosen: Ints
    crystals: Crystals | None


def worth_relaxing(every_row: bool) -> pl.Expr:
    """The rows of the one pass that have a structure and, unless all are wanted, a real chance or no telling."""
    possible = pl.col("e_form_pred").is_not_null() & pl.col("n_sites").is_not_null()
    is_open = (pl.col("p_stable") >= REAL_CHANCE) | pl.col("flags").str.contains("distorted")
    return possible if every_row else possible & is_open.fill_null(False)


def most_likely(frames: Iterable[pl.DataFrame], every_row: bool, count: int) -> pl.DataFrame:
    """The `count` rows most worth relaxing, in the input's order. Those that would stay flagged come last."""
    order = [~pl.col("flags").is_in(["", "distorted"]), -pl.col("p_stable"), "e_above_hull_pred", "e_form_pred", "row"]
    best: list[pl.DataFrame] = []
    for frame in frames:
        best.append(frame.filter(worth_relaxing(every_row)))
        if sum(map(len, best)) > 2 * count:
            best = [pl.concat(best).sort(order, nulls_last=True).head(count)]
    return pl.concat(best).sort(order, nulls_last=True).head(count).sort("row") if best else pl.DataFrame()


def cut_up(whole: Piece, workers: int, most_sites: int) -> Iterator[Piece]:
    """Pieces that are quick to relax. They share the work out evenly, and a kill loses little."""
    if whole.crystals is None or not len(whole.chosen):
        yield whole
        return
    n_sites = whole.crystals.n_sites
    share = n_sites.sum() // workers
    budget = min(most_sites, np.clip(_TINY_PIECE_SITES, share // _PIECES_A_WORKER, share // _FEWEST_PIECES_A_WORKER))
    bounds = [0, *whole.chosen[1:], len(whole.frame)]
    for run in runs((offsets_of(n_sites), budget)):
        first = bounds[run.start]
        crystals = whole.crystals.take(np.arange(run.start, run.stop))
        yield Piece(whole.frame[first : bounds[run.stop]], whole.chosen[run] - first, crystals)


class SecondStage:
    """The chunk function: a piece to its final rows, in a thread or on Dask."""

    def __init__(self, relaxer: Relaxer, hull: Hull | None):
        self._relaxer = relaxer
        self._hull = hull
        self.piece_sites = _SHAKEN_PIECE_SITES if relaxer.options.shake else _PIECE_SITES
        self.covered = relaxer.covered

    def __call__(self, piece: Piece) -> pl.DataFrame:
        if piece.crystals is None or not len(piece.chosen):
            return piece.frame
        rows = piece.frame[piece.chosen]
        obstacles = self._obstacles(piece.crystals, tessellated=not rows["fingerprint"].has_nulls())
        blocked = obstacles.is_not_null()
        changed = [rows.with_columns(detail="not relaxed: " + obstacles).filter(blocked)]
        if not blocked.all():
            changed += self._relaxed(rows.filter(~blocked), piece.crystals.take(np.flatnonzero(~blocked.to_numpy())))
        others = piece.frame.filter(~pl.col("row").is_in(rows["row"].implode()))
        return pl.concat([others, *changed], how="vertical_relaxed").sort("row")

    def _obstacles(self, crystals: Crystals, tessellated: bool) -> pl.Series:
        """Why a row cannot be relaxed; null where it can."""
        # A model of composition alone has not looked for overlapping sites or a flat cell.
        status = np.full(len(crystals), Status.OK) if tessellated else tessellate(crystals).status
        obstacles = status_column(status).replace("ok", None).str.replace_all("_", " ")
        for row in np.flatnonzero(crystals.compositions.holds_any(~self._relaxer.covered)):
            elements = np.unique(crystals.species[crystals.offsets[row] : crystals.offsets[row + 1]])
            lacking = ", ".join(SYMBOLS[z] for z in elements if not self._relaxer.covered[z])
            obstacles[int(row)] = f"the force field lacks {lacking}"
        return obstacles

    def _relaxed(self, rows: pl.DataFrame, given: Crystals) -> list[pl.DataFrame]:
        """The rows with the force field's numbers, and those that keep the one pass's."""
        one_pass = OnePass(
            *(rows[name].to_numpy() for name in ("e_form_pred", "e_form_std", "volume_pred", "e_hull_ref"))
        )
        result = self._relaxer(given, one_pass)
        outcome = result.relaxed.outcome
        # A collapsed cell has no energy worth the name.
        usable = (outcome != TOO_LARGE) & ~result.flags["collapsed"]

        flags = parse_flags(rows["flags"])
        flags |= {name: flags[name] & ~usable for name in _ONE_PASS_FLAGS if name in flags}
        flags |= {name: marked & (usable | (name == "collapsed")) for name, marked in result.flags.items()}
        e_form = np.where(usable, result.e_form, one_pass.e_form)
        std = np.where(usable, result.e_form_std, one_pass.e_form_std)
        rows = rows.with_columns(
            **hull_columns(given.compositions, e_form, std, flags, self._hull),
            e_form_pred=e_form,
            e_form_std=pl.Series(std, nan_to_null=True),
            relaxed=usable,
            n_steps=pl.Series(result.relaxed.n_steps).replace(0, None),
            converged=pl.when(pl.Series(outcome != TOO_LARGE)).then(pl.Series(usable & (outcome == CONVERGED))),
            detail=pl.when(pl.Series(outcome == TOO_LARGE)).then(pl.lit("not relaxed: too large for the memory")),
        )
        kept = np.flatnonzero(usable)
        return [_with_structures(rows.filter(usable), given.take(kept), result, kept), rows.filter(~usable)]


def _with_structures(rows: pl.DataFrame, given: Crystals, result: Result, kept: Ints) -> pl.DataFrame:
    crystals = result.relaxed.crystals.take(kept)
    initial = native_columns(given)
    is_same_cell = pl.Series(~result.relaxed.shaken[kept])
    return rows.with_columns(
        *native_columns(crystals),
        n_sites=crystals.n_sites,
        volume_pred=crystals.volume_per_atom,
        space_group=space_groups(crystals),
        initial_lattice=pl.when(is_same_cell).then(initial["lattice"]),
        initial_frac_coords=pl.when(is_same_cell).then(initial["frac_coords"]),
    )
