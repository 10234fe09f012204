"""What a run and a selection say when they end."""

from collections import Counter
from typing import Any

import polars as pl

from featurize.io.counting import listed_counts
from featurize.options import option
from screen.competitors.completed import CompletedHull
from screen.predictions.schema import RELAXATION_FAILED, has_relaxation, is_relaxed
from screen.shortlists.cutting import Cut, Leaders, Shortlist, most_wanted

_BEST = Cut(top=10)
_WIDEST_TEXT = 40
_REASONS = 5
_HEADINGS = {
    "e_form_pred": "e_form",
    "e_above_hull_pred": "above hull",
    "p_stable": "p_stable",
    "e_above_competitors": "above competitors",
    "p_ground_state": "p_ground_state",
}


class Tally:
    """Counts, kept up as the rows go by."""

    def __init__(self) -> None:
        self.statuses = Counter[str]()
        self.flags = Counter[str]()
        self.not_relaxed = Counter[str]()
        self.n_stable = 0
        self.n_relaxed = 0
        self.expected_unrelaxed = 0.0

    def add(self, frame: pl.DataFrame) -> pl.DataFrame:
        """Count a frame's flags and hits, and hand it back."""
        for flags, count in frame["flags"].value_counts().iter_rows():
            self.flags.update(dict.fromkeys(filter(None, (flags or "").split(",")), count))
        self.n_stable += len(frame.filter(_BEST.trusted() & pl.col("stable_pred")))
        if has_relaxation(frame.columns):
            self.n_relaxed += int(frame["relaxed"].sum())
            self.expected_unrelaxed += float(frame.filter(_BEST.trusted() & ~pl.col("relaxed"))["p_stable"].sum())
            self.not_relaxed.update(frame.filter(pl.col("status") == "ok")["detail"].drop_nulls())
        return frame

    def lines(self, record: dict[str, Any]) -> list[str]:
        """The model, the hull and what was found."""
        lines = [f"Model {record['model']} (energy scale {record['energy_scale']}), hull {record['hull']}."]
        if record["hull"] == "embedded":
            newer = option("hull", "mp-hull")
            lines.append(f"The embedded hull is Materials Project's of 2019; {newer} is newer and more complete.")
        if "potential" in record:
            lines += self._relaxation_lines(record)
        if record["hull"] != "none":
            lines.append(f"{self.n_stable:,} unflagged rows are predicted on or below the hull.")
        if self.flags:
            counts = listed_counts(self.flags)
            lines.append(f"Flagged, and kept off shortlists unless {option('include_flagged', True)}: {counts}.")
        if self.flags["distorted"]:
            lines.append(f"One pass cannot judge the distorted rows; {option('relax', True)} relaxes them all.")
        return lines

    def _relaxation_lines(self, record: dict[str, Any]) -> list[str]:
        n_left = self.statuses["ok"] - self.n_relaxed
        line = f"Relaxed {self.n_relaxed:,} rows with {record['potential']}."
        if n_left and record["hull"] != "none":
            line += f" Expect about {self.expected_unrelaxed:,.0f} hits among the other {n_left:,}."
        return [line, *(f"{count:,} {reason}." for reason, count in self.not_relaxed.most_common(_REASONS))]


class BestTen:
    """The best formulas of a run that makes no shortlist."""

    def __init__(self, hull: CompletedHull):
        self._hull = hull
        self._leaders = Leaders(_BEST, hull)

    def add(self, frame: pl.DataFrame) -> pl.DataFrame:
        """Take note of a frame's best rows, and hand it back."""
        self._leaders.add(frame)
        return frame

    def lines(self) -> list[str]:
        """Their table, and the competitors that matter to them."""
        wanted = most_wanted(self._hull, self._leaders.best, self._leaders.best_by_dft)
        return [*_best_table(self._leaders.best), *competitors_remark(wanted)]


def shortlist_lines(chosen: Shortlist) -> list[str]:
    """What was left off, the first rows, how many should hold, and the competitors that matter."""
    return [
        *chosen.left_off,
        *_best_table(chosen.rows),
        *expectation(chosen.rows),
        *competitors_remark(chosen.most_wanted),
    ]


def competitors_remark(formulas: list[str]) -> list[str]:
    """From `most_wanted`."""
    if not formulas:
        return []
    return [
        f"Compute first these competitors, which a force field predicts and the hull lacks: {', '.join(formulas)}. "
        "`screen search` on their elements gives their structures."
    ]


def _best_table(rows: pl.DataFrame) -> list[str]:
    if rows.is_empty():
        return []
    best = rows[: _BEST.top]
    texts = [["material_id", *map(_printable, best["material_id"])], ["formula", *map(_printable, best["formula"])]]
    numbers = [
        [heading, *("" if value is None else f"{value:.3f}" for value in best[name])]
        for name, heading in _HEADINGS.items()
        if rows[name].count()
    ]
    columns = [_padded(cells, "<") for cells in texts] + [_padded(cells, ">") for cells in numbers]
    return ["  " + "  ".join(cells) for cells in zip(*columns, strict=True)]


def _printable(text: str | None) -> str:
    return "".join(letter if letter.isprintable() else "?" for letter in (text or "")[:_WIDEST_TEXT])


def _padded(cells: list[str], alignment: str) -> list[str]:
    width = max(map(len, cells))
    return [f"{cell:{alignment}{width}}" for cell in cells]


def expectation(rows: pl.DataFrame) -> list[str]:
    """How many of a shortlist DFT should confirm."""
    chances = rows.filter(~RELAXATION_FAILED)["p_stable"].drop_nulls().to_numpy()
    if not len(chances):
        return [f"Shortlisted {len(rows):,}."]
    return [f"Shortlisted {len(rows):,}. Expect DFT to confirm about {chances.sum():,.0f}."]


def unmatched_remark(rows: pl.DataFrame) -> list[str]:
    """For a shortlist that was cut without its structures, how many rows could still be copies."""
    n_shared = rows.filter(~is_relaxed(rows))["formula"].is_duplicated().sum()
    if not n_shared:
        return []
    return [f"{n_shared:,} rows share a formula with another; give {option('structures')} to collapse any that match."]
