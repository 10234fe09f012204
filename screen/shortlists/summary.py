"""What a run and a selection say when they end."""

from collections import Counter
from typing import Any

import polars as pl

from featurize.io.counting import listed_counts
from screen.predictions.stability import BLIND_SHARE, p_stable_if_blind
from screen.shortlists.cutting import Cut, best_formulas

_BEST = Cut(top=10)
_SHOWN = {"e_form_pred": "e_form", "e_above_hull_pred": "above hull", "p_stable": "p_stable"}


class Tally:
    """Counts and the best ten, kept up as the rows go by."""

    def __init__(self) -> None:
        self.statuses, self.flags, self.n_stable = Counter[str](), Counter[str](), 0
        self.best: pl.DataFrame | None = None

    def add(self, frame: pl.DataFrame) -> pl.DataFrame:
        """Count a frame's flags and hits, and hand it back."""
        for flags, count in frame["flags"].value_counts().iter_rows():
            self.flags.update(dict.fromkeys(filter(None, (flags or "").split(",")), count))
        self.n_stable += len(frame.filter(_BEST.trusted() & pl.col("stable_pred")))
        self.best = best_formulas(_BEST, self.best, frame)
        return frame

    def lines(self, record: dict[str, Any]) -> list[str]:
        """The model, the hull and what was found."""
        lines = [f"Model {record['model']} (energy scale {record['energy_scale']}), hull {record['hull']}."]
        if record["hull"] == "embedded":
            lines.append("The embedded hull is Materials Project's of 2019; --hull mp-hull is newer and more complete.")
        if record["hull"] != "none":
            lines.append(f"{self.n_stable:,} unflagged rows are predicted on or below the hull.")
        if self.flags:
            counts = listed_counts(self.flags)
            lines.append(f"Flagged, and kept off shortlists unless --include-flagged: {counts}.")
        return lines


def best_table(rows: pl.DataFrame | None) -> list[str]:
    """The first ten rows, for a terminal."""
    if rows is None or rows.is_empty():
        return []
    shown = [name for name in _SHOWN if rows[name].count()]
    cells = [["material_id", "formula", *(_SHOWN[name] for name in shown)]]
    for name, formula, *values in rows.head(10).select("material_id", "formula", *shown).iter_rows():
        printable = "".join(letter if letter.isprintable() else "?" for letter in (name or "")[:40])
        cells.append([printable, formula, *("" if value is None else f"{value:.3f}" for value in values)])
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return [
        "  " + "  ".join(c.ljust(w) if i < 2 else c.rjust(w) for i, (c, w) in enumerate(zip(row, widths, strict=True)))
        for row in cells
    ]


def expectation(rows: pl.DataFrame) -> list[str]:
    """How many of a shortlist DFT should confirm. That depends on how the candidates were made."""
    chances = rows["p_stable"].drop_nulls().to_numpy()
    if not len(chances):
        return [f"Shortlisted {len(rows):,}."]
    return [
        f"Shortlisted {len(rows):,}. Expect DFT to confirm at most about {chances.sum():,.0f} if the candidates are "
        "substitutions of similar elements into stable crystals, and at most about "
        f"{max(p_stable_if_blind(chances).sum(), 1):,.0f} if they are a blind enumeration ({BLIND_SHARE:.0%} stable)."
    ]
