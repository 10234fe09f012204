"""Which ranked rows are one structure. Numbers only say which pairs to compare; structures decide."""

from collections.abc import Callable

import numpy as np
import polars as pl

from featurize.crystals.arrays import Ints
from screen.predictions.schema import fingerprints_of, is_relaxed
from screen.shortlists.matching import leaders_by_matching
from screen.shortlists.structures import Screened, is_sound, relaxed_structures

#: Relaxed rows are compared if their energies (eV/atom) and the logarithms of their volumes are this close.
#: That is several times what a relaxation leaves ungained.
NEAR_ENERGY = 0.02
NEAR_VOLUME = 0.05


def without_duplicates(ranked: pl.DataFrame, screened: Screened | None, most: int | None) -> pl.DataFrame:
    """The best row of each structure, with the others added to its `n_duplicates` and its `__lowest` energy.

    Args:
        ranked: The rows, best first.
        screened: The structures of the rows that were not relaxed. Without it, only equal keys collapse them.
        most: Structures of a formula beyond this many may be left out.
    """
    most = most or len(ranked)
    ranked = _collapsed(ranked, ~is_relaxed(ranked) & pl.col("structure_key").is_not_null(), _by_key)
    ranked = _collapsed(ranked, is_relaxed(ranked), lambda rows: _by_relaxed_structure(rows, most))
    if screened is None:
        return ranked
    unrelaxed = ~is_relaxed(ranked) & screened.covers()
    return _collapsed(ranked, unrelaxed, lambda rows: _by_screened_structure(rows, screened, most))


def _collapsed(ranked: pl.DataFrame, among: pl.Expr | pl.Series, lead: Callable[[pl.DataFrame], Ints]) -> pl.DataFrame:
    """`lead` gets those rows `among` that share a formula. It gives each one's leader, or -1 to drop it."""
    chosen = ranked.select("formula", among=among, place=pl.int_range(pl.len())).filter("among")
    places = chosen.filter(pl.col("formula").is_duplicated())["place"].to_numpy()
    if not len(places):
        return ranked
    found = lead(ranked[places])
    leader = np.arange(len(ranked))
    leader[places] = np.where(found < 0, -1, places[found])
    groups = ranked.select("n_duplicates", "__lowest", leader=leader).group_by("leader")
    totals = groups.agg((pl.col("n_duplicates") + 1).sum() - 1, pl.col("__lowest").min())
    totals = totals.filter(pl.col("leader") >= 0).sort("leader")
    return ranked[totals["leader"]].with_columns(totals.drop("leader"))


def _by_key(rows: pl.DataFrame) -> Ints:
    places = rows.select("formula", "structure_key", place=pl.int_range(pl.len()))
    return places.select(pl.col("place").min().over("formula", "structure_key")).to_series().to_numpy()


def _by_relaxed_structure(rows: pl.DataFrame, most: int) -> Ints:
    """Their keys and fingerprints are those of the starting points, and say nothing of where they ended."""
    crystals = relaxed_structures(rows)
    volume = crystals.volume_per_atom
    sound = np.flatnonzero(is_sound(crystals))
    leader = np.arange(len(rows))
    if len(sound):
        energy = rows["e_form_pred"].to_numpy()
        points = np.column_stack([energy[sound] / NEAR_ENERGY, np.log(volume[sound]) / NEAR_VOLUME])
        found = leaders_by_matching(crystals.take(sound), _formula_numbers(rows)[sound], points, 1.0, most)
        leader[sound] = np.where(found < 0, -1, sound[found])
    return leader


def _by_screened_structure(rows: pl.DataFrame, screened: Screened, most: int) -> Ints:
    """A distortion can move the fingerprint further than another ordering does, so it only orders the tries."""
    crystals = screened.structures(rows)
    return leaders_by_matching(crystals, _formula_numbers(rows), fingerprints_of(rows["fingerprint"]), np.inf, most)


def _formula_numbers(rows: pl.DataFrame) -> Ints:
    return rows["formula"].rank("dense").fill_null(0).to_numpy().astype(np.int64)
