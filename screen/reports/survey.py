"""What the report needs to know of all the rows, gathered in one pass."""

import numpy as np
import polars as pl
from plotly.graph_objects import Figure

from featurize.crystals.arrays import Ints
from featurize.crystals.elements import N_ELEMENTS
from featurize.crystals.formulas import parse_formulas
from screen.predictions.schema import is_relaxed
from screen.reports import figures
from screen.shortlists.cutting import Cut
from screen.shortlists.summary import Tally

#: eV/atom, the bins of the histograms.
_EDGES = np.linspace(-5, 5, 501)
#: Each of binaries and ternaries, for the phase diagrams.
_BEST_SMALL = 100


class Survey:
    """Counts, histograms, and the best rows of two and of three elements."""

    def __init__(self, cut: Cut, threshold: float):
        self._cut = cut
        self._threshold = threshold
        self.tally = Tally()
        self.n_relaxed = 0
        self._by_hull_distance = np.zeros(len(_EDGES) - 1, int)
        self._by_energy = np.zeros(len(_EDGES) - 1, int)
        self._hits_by_element = np.zeros(N_ELEMENTS, int)
        self._rows_by_element = np.zeros(N_ELEMENTS, int)
        self._small: list[pl.DataFrame] = []

    def add(self, frame: pl.DataFrame) -> None:
        """Take in the next rows. The energies of failed relaxations mean nothing, so no figure shows them."""
        self.tally.add(frame)
        self.tally.statuses.update(dict(frame["status"].value_counts().iter_rows()))
        self.n_relaxed += int(is_relaxed(frame).sum())
        rows = self._cut.eligible(frame).filter(~pl.col("__failed"))
        self._by_hull_distance += _binned(rows["e_above_hull_pred"])
        self._by_energy += _binned(rows["e_form_pred"])
        content = parse_formulas(rows["formula"])
        stable = (rows["e_above_hull_pred"] <= self._threshold).fill_null(False).to_numpy()
        self._rows_by_element += np.bincount(content.elements, minlength=N_ELEMENTS)
        self._hits_by_element += np.bincount(content.elements[stable[content.rows]], minlength=N_ELEMENTS)
        rows = rows.select("formula", "e_form_pred", "e_above_hull_pred", "__rank")
        rows = rows.with_columns(n_elements=content.n_elements, system=content.system_keys())
        small = rows.filter(pl.col("n_elements").is_between(2, 3)).drop_nulls()
        ranked = pl.concat([*self._small, small]).sort("__rank")
        self._small = [ranked.filter(pl.int_range(pl.len()).over("n_elements") < _BEST_SMALL)]

    def best_small(self) -> pl.DataFrame:
        """The best binaries and ternaries, best first, with their `n_elements` and `system`."""
        return self._small[0]

    def overview(self) -> list[Figure]:
        """The figures at the top of the page."""
        if not self._by_hull_distance.any():
            return [figures.histogram(self._by_energy, _EDGES, "predicted formation energy", None)]
        return [
            figures.histogram(self._by_hull_distance, _EDGES, "predicted distance to the hull", self._threshold),
            figures.periodic_table(self._hits_by_element, self._rows_by_element),
        ]


def _binned(energies: pl.Series) -> Ints:
    return np.histogram(energies.drop_nulls().clip(_EDGES[0], _EDGES[-1]), _EDGES)[0]
