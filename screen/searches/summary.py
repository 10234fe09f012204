"""What a search says when it ends."""

from typing import Any

import polars as pl

from featurize.io.terminal import table_lines
from screen.searches.finds import new_phases
from screen.shortlists.summary import Tally

_LISTED = 20
_HEADINGS = {
    "formula": "formula",
    "space_group": "group",
    "e_form_pred": "e_form",
    "e_above_hull_pred": "above DFT",
    "e_above_competitors": "above all others",
    "material_id": "material_id",
}


class Outcome:
    """A run's tally, and the new phases that have most room under their competitors."""

    def __init__(self) -> None:
        self._tally = Tally()
        self._n_new = 0
        self._best: list[pl.DataFrame] = []

    def add(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Count a wave's rows, and hand them back."""
        self._tally.statuses["ok"] += len(rows)
        new = new_phases(self._tally.add(rows)).select(*_HEADINGS)
        self._n_new += len(new)
        self._best = [pl.concat([*self._best, new]).sort("e_above_competitors", maintain_order=True).head(_LISTED)]
        return rows

    def lines(self, record: dict[str, Any]) -> list[str]:
        """The model, the hull and the new phases."""
        lines = self._tally.lines(record)
        if not self._n_new:
            return [*lines, "No new phase: each new formula lies above known phases."]
        shown = f"; the first {_LISTED} are" if self._n_new > _LISTED else ""
        heading = f"New phases, under the DFT hull and under all other finds: {self._n_new:,}{shown}."
        return [*lines, heading, *(f"  {line}" for line in table_lines(self._best[0].rename(_HEADINGS)))]
