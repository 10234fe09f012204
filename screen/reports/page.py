"""`screen report`: one self-contained page, whose size does not grow with the run."""

import logging
from collections.abc import Sequence
from pathlib import Path
from string import Template

import polars as pl
from plotly.offline import get_plotlyjs

from featurize.io.layouts import Layout
from featurize.io.output import check_output
from featurize.io.source import Source
from featurize.io.tables.reading import Data
from featurize.options import check_number, option
from featurize.runtime.files import replacing
from screen.competitors.opening import open_with_hull
from screen.evaluation.comparison import compare
from screen.hulls.loading import HullSpec, hull_paths
from screen.predictions.reading import Predictions
from screen.reports.against_dft import against_dft
from screen.reports.markup import script_data, section
from screen.reports.overview import one_pass_against_relaxed, overview, summary
from screen.reports.phase_diagrams import phase_diagrams
from screen.reports.pictures import gallery
from screen.reports.survey import Survey
from screen.reports.table import own_columns, table, table_data
from screen.shortlists.cutting import Cut
from screen.shortlists.knowledge import Knowledge, worth_computing
from screen.shortlists.novelty import recorded_model
from screen.shortlists.structures import Screened

log = logging.getLogger(__name__)
_PARTS = Path(__file__).parents[1] / "data" / "report"
#: Of the shortlist; a browser sorts this many at once.
MOST_ROWS = 2_000


def report(
    predictions: Data,
    output: str | Path = "report.html",
    *,
    truth: Data | None = None,
    top: int = 200,
    include_flagged: bool = False,
    threshold: float = 0.0,
    hull: HullSpec = None,
    hull_scale: str | Sequence[str] = (),
    energy_scale: str | None = None,
    structures: Data | None = None,
    id_column: str | None = None,
    structure_column: str | None = None,
) -> Path:
    """Write one page about a run.

    Args:
        predictions: An output of `screen.run` as a frame or a file, or all its shards.
        output: The HTML file to write.
        truth: DFT results, as `screen.evaluate` takes them. The page then shows how the predictions fared.
        top: The rows of its shortlist.
        include_flagged: Show flagged rows too.
        threshold: Stable means at most this far above the hull, in eV/atom.
        hull: Another hull to measure against, in any form that `screen.load_hull` takes.
        hull_scale: The energy scale of hull files that do not record theirs.
        energy_scale: That of predictions that do not record theirs.
        structures: The candidates that were screened. With them, rows that were not relaxed get a picture
            and a space group, and distorted copies collapse.
        id_column: The column of ids in `structures`, if its name does not give it away.
        structure_column: Its column of CIF text or structure dicts, likewise.

    Returns:
        The page's path.
    """
    check_number("top", top or 0, least=1, most=MOST_ROWS, whole=True)
    check_number("threshold", threshold)
    cut = Cut(top, include_flagged=include_flagged)
    screened = None if structures is None else Screened(Source(structures, Layout(id_column, structure_column)))
    scored, completed = open_with_hull(predictions, hull, hull_scale, energy_scale)
    output = Path(output)
    hull_files = [*hull_paths(hull), *scored.record.get("hull_files", ())]
    check_output(output, [*scored.paths, truth, *hull_files, *(screened.source.paths if screened else ())], None)
    survey = Survey(cut, threshold, completed)
    for frame in scored.frames():
        survey.add(frame)
    knowledge = Knowledge(recorded_model(scored.record), completed, hull)
    listed = worth_computing(scored.frames, cut, knowledge, screened)
    chosen = listed.rows

    sections = [
        section("All rows", overview(survey)),
        _shortlist(own_columns(chosen), scored, screened) if len(chosen) else _no_shortlist(survey, listed.left_off),
        phase_diagrams(completed, survey.best_small()) if completed.dft else "",
        section("Relaxation", one_pass_against_relaxed(survey.relaxed())),
    ]
    if truth is not None:
        sections.append(against_dft(compare(scored, truth, "e_form_pred", hull, hull_scale), survey))
    page = Template(_part("page.html")).substitute(
        style=_part("style.css"),
        plotly=get_plotlyjs() if survey.n_shown or truth is not None else "",
        summary=summary(scored, survey, listed),
        sections="\n".join(sections),
    )
    with replacing(output) as temporary:
        temporary.write_text(page, "utf-8")
    log.info("Wrote %s.", output)
    return output


def _part(name: str) -> str:
    return (_PARTS / name).read_text("utf-8")


def _shortlist(chosen: pl.DataFrame, scored: Predictions, screened: Screened | None) -> str:
    cards = gallery(chosen, screened)
    return Template(_part("shortlist.html")).substitute(
        gallery=cards,
        advice="" if cards or screened else f"For pictures of the crystals, give {option('structures')}.",
        table=table(chosen),
        data=script_data(table_data(chosen, scored.record)),
        script=_part("shortlist.js"),
    )


def _no_shortlist(survey: Survey, left_off: Sequence[str]) -> str:
    if not survey.n_rows:
        reason = "The run has no rows."
    elif left_off:
        reason = "Every row that could be listed has a DFT result already."
    elif survey.tally.flags and not survey.cut.include_flagged:
        reason = f"Every prediction is flagged; give {option('include_flagged', True)} to see them."
    else:
        reason = "No row has a prediction."
    return f'<p id="nothing">There is no shortlist. {reason}</p>'
