"""The top of the page: the run in words, and the figures that count all its rows."""

from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from featurize.io.counting import listed_counts
from featurize.options import option
from screen.predictions.reading import Predictions
from screen.reports import plots
from screen.reports.markup import counted, definitions, figure
from screen.reports.periodic_table import periodic_table
from screen.reports.survey import BIN_WIDTH, LAST_BIN, Survey
from screen.shortlists.cutting import Shortlist
from screen.shortlists.summary import competitors_remark, expectation


def hit_rule(threshold: float) -> str:
    """Where a hit lies, in words."""
    if threshold == 0:
        return "on or below the hull"
    if threshold > 0:
        return f"at most {threshold:g} eV/atom above the hull"
    return f"at least {-threshold:g} eV/atom below the hull"


def summary(scored: Predictions, survey: Survey, listed: Shortlist) -> str:
    """The run and its shortlist."""
    chosen, most_wanted, left_off = listed
    tally = survey.tally
    statuses = listed_counts(tally.statuses)
    facts = {"Candidates": f"{survey.n_rows:,} in {Path(scored.name).name}{': ' * bool(statuses)}{statuses}."}
    facts |= _provenance(scored.record)
    if tally.n_relaxed:
        potential = scored.record.get("potential", "a force field")
        facts["Relaxed"] = f"{counted(tally.n_relaxed, 'was', 'were')} relaxed with {potential}."
        if tally.n_relaxed < tally.statuses["ok"] and survey.has_distances:
            expected = f"{tally.expected_unrelaxed:,.0f}"
            facts["Relaxed"] += f" Of the other unflagged rows, expect about {expected} on or below the hull."
    if tally.flags:
        facts["Flagged"] = f"{listed_counts(tally.flags)}. " + (
            "These rows are included; failed relaxations are only in the shortlist, at its end."
            if survey.cut.include_flagged
            else f"These rows are left out unless you give {option('include_flagged', True)}."
        )
    if survey.has_distances:
        among = counted(survey.n_shown, "row" if survey.cut.include_flagged else "unflagged row")
        facts["Hits"] = f"{survey.n_hits:,} of {among}, predicted {hit_rule(survey.threshold)}."
    if len(chosen) or left_off:
        lines = expectation(chosen)
        if survey.threshold and chosen["p_stable"].count():
            lines.append("That number and p_stable are for lying on or below the hull, whatever the threshold.")
        facts["Shortlist"] = " ".join([*lines, *left_off])
    if most_wanted:
        facts["Competitors"] = " ".join(competitors_remark(most_wanted)).replace("`", "")
    return definitions(facts, "summary")


def _provenance(record: dict[str, Any]) -> dict[str, str]:
    facts = {}
    if "model" in record:
        release = f", irnet-screen {record['version']}" if "version" in record else ""
        facts["Model"] = f"{record['model']}, energy scale {record['energy_scale']}{release}."
    if record.get("hull") == "embedded":
        facts["Hull"] = f"embedded (Materials Project of 2019; {option('hull', 'mp-hull')} is newer and more complete)."
    elif "hull" in record:
        facts["Hull"] = f"{record['hull']}."
    return facts


def overview(survey: Survey) -> list[str]:
    """The histogram and, with a hull, the hits by element. Nothing, if no row counts."""
    if not survey.n_shown:
        return []
    if not survey.has_distances:
        bars = plots.histogram(survey.by_energy, BIN_WIDTH, None)
        caption = f"{counted(survey.n_shown, 'row')}.{_remark_on_ends(list(survey.by_energy))}"
        return [figure("Predicted formation energy", bars, caption, "histogram")]
    n_others = survey.by_hull_distance.total() - survey.n_hits
    caption = (
        f'<span class="key hit"></span> {counted(survey.n_hits, "hit")} '
        f'<span class="key other"></span> {counted(n_others, "other row")}. '
        f"The scale is logarithmic, so that a single row shows.{_remark_on_ends(list(survey.by_hull_distance))}"
    )
    bars = plots.histogram(survey.by_hull_distance, BIN_WIDTH, survey.threshold)
    return [
        figure("Predicted distance to the hull", bars, caption, "histogram"),
        periodic_table(survey.hits_by_element, survey.rows_by_element),
    ]


def _remark_on_ends(bins: list[int]) -> str:
    if LAST_BIN not in map(abs, bins):
        return ""
    return f" Rows over {LAST_BIN * BIN_WIDTH:g} eV/atom away count towards the outermost bar."


def one_pass_against_relaxed(rows: pl.DataFrame) -> list[str]:
    """From `Survey.relaxed`. Distances to the hull spread less than formation energies, so errors show better."""
    if rows.is_empty():
        return []
    has_hull = not rows["e_hull_ref"].has_nulls()
    origin = rows["e_hull_ref"].to_numpy() if has_hull else 0.0
    relaxed = rows["e_form_pred"].to_numpy() - origin
    one_pass = rows["e_form_one_pass"].to_numpy() - origin
    points, remark = plots.parity(relaxed, one_pass, "relaxed (eV/atom)", "one pass (eV/atom)")
    caption = (
        f"The {'distance to the hull' if has_hull else 'formation energy'} of {counted(len(rows), 'relaxed row')}. "
        f"The two differ by {np.abs(one_pass - relaxed).mean():.3f} eV/atom on average. "
        f"Below the dashed line, one pass gave the lower energy.{remark}"
    )
    return [figure("One pass against relaxed", points, caption, "relaxation")]
