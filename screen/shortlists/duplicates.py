"""Matching structures among ranked candidates."""

from collections import defaultdict
from typing import Any

import numpy as np
import polars as pl

from featurize.crystals.arrays import Floats, Ints
from featurize.crystals.batch import Crystals
from featurize.graphs.site_environment import FINGERPRINT_WIDTH
from featurize.runtime.compiling import kernel

#: Two candidates of one formula match if their fingerprints and energies (eV/atom) are this close.
SAME_FINGERPRINT, SAME_ENERGY = 0.004, 0.005


def leaders_by_fingerprint(ranked: pl.DataFrame, most: int | None) -> Ints:
    """For each row, the best-ranked row that it matches; -1 once its formula has `most` leaders."""
    columns = (pl.col("fingerprint").list.get(i, null_on_oob=True).alias(str(i)) for i in range(FINGERPRINT_WIDTH))
    points = ranked.select(pl.col("e_form_pred") / SAME_ENERGY, *(c / SAME_FINGERPRINT for c in columns))
    formula = ranked["formula"].rank("dense").to_numpy().astype(np.int64)
    order = np.argsort(formula, kind="stable")
    return np.asarray(_lead(np.array(points.to_numpy(), float, order="C"), formula, order, most or len(ranked)))


@kernel
def _lead(points: Floats, formula: Ints, order: Ints, most: int) -> Ints:
    """A NaN, as of a row without a structure, matches nothing."""
    leader, known, n_known = np.full(len(order), -1), np.empty(len(order), np.int64), 0
    for row in order:
        if n_known and formula[known[0]] != formula[row]:
            n_known = 0
        for other in known[:n_known]:
            axis = 0
            while axis < points.shape[1] and abs(points[row, axis] - points[other, axis]) < 1:
                axis += 1
            if axis == points.shape[1]:
                leader[row] = other
                break
        if leader[row] < 0 and n_known < most:
            leader[row], known[n_known], n_known = row, row, n_known + 1
    return leader


def leaders_by_matcher(ranked: pl.DataFrame, crystals: Crystals, most: int | None) -> Ints:
    """The same by pymatgen's `StructureMatcher`, which is slower and forgives larger distortions."""
    from pymatgen.analysis.structure_matcher import StructureMatcher

    matcher, leader = StructureMatcher(), np.arange(len(ranked))
    known: dict[str, list[tuple[int, Any]]] = defaultdict(list)
    for row in ranked["formula"].is_duplicated().arg_true():
        structure, rivals = crystals.to_pymatgen(row), known[ranked["formula"][row]]
        leader[row] = next((other for other, rival in rivals if matcher.fit(structure, rival)), -1)
        if leader[row] < 0 and len(rivals) < (most or len(ranked)):
            leader[row] = row
            rivals.append((row, structure))
    return leader


def collapsed(ranked: pl.DataFrame, leader: Ints) -> pl.DataFrame:
    """The leaders, with the others added to their `n_duplicates` and their `e_lowest`."""
    groups = ranked.with_columns(leader=leader).group_by("leader")
    totals = groups.agg((pl.col("n_duplicates") + 1).sum() - 1, pl.col("e_lowest").min())
    totals = totals.filter(pl.col("leader") >= 0).sort("leader")
    return ranked[totals["leader"]].with_columns(totals.drop("leader"))
