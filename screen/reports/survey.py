"""What the report needs to know of all the rows, gathered in one pass."""

from collections import Counter

import numpy as np
import polars as pl

from featurize.crystals.elements import N_ELEMENTS
from featurize.crystals.formulas import parse_formulas
from screen.competitors.completed import CompletedHull
from screen.predictions.schema import is_relaxed
from screen.shortlists.cutting import Cut
from screen.shortlists.summary import Tally

#: eV/atom. Bin i of a histogram holds the energies above i − 1 and up to i of these from its origin.
BIN_WIDTH = 0.005
#: Energies further from the origin count towards this bin, or its negative.
LAST_BIN = 1000
#: Formulas each of two and of three elements, for the phase diagrams.
_BEST_SMALL = 100


class Survey:
    """Counts, histograms, and the best rows of two and of three elements."""

    def __init__(self, cut: Cut, threshold: float, hull: CompletedHull):
        self._hull = hull
        self.cut = cut
        self.threshold = threshold
        self.tally = Tally()
        self.n_rows = 0
        self.n_shown = 0  #: the rows that the figures count
        self.n_hits = 0
        self.by_hull_distance = Counter[int]()  #: from the threshold, so that no bin mixes hits with others
        self.by_energy = Counter[int]()
        self.hits_by_element = np.zeros(N_ELEMENTS, int)
        self.rows_by_element = np.zeros(N_ELEMENTS, int)
        self._small: list[pl.DataFrame] = []
        self._relaxed: list[pl.DataFrame] = []

    def add(self, frame: pl.DataFrame) -> None:
        """Take in the next rows. The energies of failed relaxations mean nothing, so no figure shows them."""
        self.tally.add(frame)
        self.tally.statuses.update(dict(frame["status"].value_counts().iter_rows()))
        self.n_rows += len(frame)
        rows = self.cut.eligible(frame).filter(~pl.col("__failed") & pl.col("e_form_pred").is_finite())
        self.n_shown += len(rows)
        self.by_hull_distance.update(_binned(rows["e_above_hull_pred"] - self.threshold))
        self.by_energy.update(_binned(rows["e_form_pred"]))
        relaxed = rows.filter(is_relaxed(rows))
        if len(relaxed) and "e_form_one_pass" in rows.columns:
            self._relaxed.append(relaxed.select("e_form_pred", "e_form_one_pass", "e_hull_ref"))

        content = parse_formulas(rows["formula"])
        is_hit = (rows["e_above_hull_pred"] <= self.threshold).fill_null(False).to_numpy()
        self.n_hits += int(is_hit.sum())
        self.rows_by_element += np.bincount(content.elements, minlength=N_ELEMENTS)
        self.hits_by_element += np.bincount(content.elements[is_hit[content.rows]], minlength=N_ELEMENTS)

        rows = rows.with_columns(n_elements=content.n_elements, system=content.system_keys())
        small = self.cut.ranked(rows.filter(pl.col("n_elements").is_between(2, 3)), self._hull)
        small = small.select(
            "formula", "e_form_pred", "e_above_hull_pred", "e_above_competitors", "__rank", "n_elements", "system"
        ).drop_nulls()
        ranked = pl.concat([*self._small, small]).sort("__rank", maintain_order=True)
        ranked = ranked.unique("formula", keep="first", maintain_order=True)
        self._small = [ranked.filter(pl.int_range(pl.len()).over("n_elements") < _BEST_SMALL)]

    @property
    def has_distances(self) -> bool:
        """Whether a row that counts was measured against a hull."""
        return bool(self.by_hull_distance)

    def best_small(self) -> pl.DataFrame:
        """The best row of each of the best binaries and ternaries, in order, with its `n_elements` and `system`."""
        return self._small[0]

    def relaxed(self) -> pl.DataFrame:
        """`e_form_pred`, `e_form_one_pass` and `e_hull_ref` of the relaxed rows that have both energies."""
        if not self._relaxed:
            return pl.DataFrame()
        return pl.concat(self._relaxed).filter(pl.col("e_form_one_pass").is_finite())


def _binned(energies: pl.Series) -> dict[int, int]:
    bins = (energies.drop_nulls().drop_nans() / BIN_WIDTH).ceil().clip(-LAST_BIN, LAST_BIN).cast(pl.Int64)
    return dict(bins.value_counts().iter_rows())
