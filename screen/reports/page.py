"""`screen report`: one self-contained page, whose size does not grow with the run."""

import html
import logging
from collections.abc import Iterable, Sequence
from pathlib import Path
from string import Template

import polars as pl
from plotly.graph_objects import Figure
from plotly.offline import get_plotlyjs

from featurize.crystals.formulas import parse_formulas
from featurize.io.counting import listed_counts
from featurize.io.output import check_output
from featurize.io.tables.reading import Data
from featurize.options import check_number
from featurize.runtime.files import replacing
from screen.evaluation.comparison import compare, metrics_table
from screen.evaluation.metrics import discovery_metrics
from screen.hulls.hull import Hull
from screen.hulls.loading import HullSpec, hull_paths
from screen.predictions.reading import Predictions
from screen.predictions.schema import has_relaxation
from screen.reports import figures
from screen.reports.survey import Survey
from screen.shortlists.cutting import Cut, shortlist
from screen.shortlists.selection import open_with_hull
from screen.shortlists.summary import expectation

log = logging.getLogger(__name__)
_TEMPLATE = Path(__file__).parents[1] / "data" / "report.html"
_OF_RELAXATION = ("relaxed", "e_form_one_pass", "space_group")
_COLUMNS = (
    "rank",
    "material_id",
    "formula",
    "e_form_pred",
    "e_above_hull_pred",
    "e_form_std",
    "p_stable",
    *_OF_RELAXATION,
    "n_duplicates",
    "in_reference",
    "decomposes_to",
    "flags",
)
_DIAGRAMS = 4  # each of binaries and ternaries
_LONGEST_TEXT = 120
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

    Returns:
        The page's path.
    """
    check_number("top", top or 0, least=1, most=MOST_ROWS, whole=True)
    check_number("threshold", threshold)
    cut = Cut(top, include_flagged=include_flagged)
    scored, reference = open_with_hull(predictions, hull, hull_scale, energy_scale)
    output = Path(output)
    check_output(output, [*scored.paths, truth, *hull_paths(hull)], None)
    survey = Survey(cut, threshold)
    for frame in scored.frames():
        survey.add(frame)
    chosen = shortlist(scored.frames, cut, reference)
    sections = []
    if reference and (diagrams := _diagrams(reference, survey.best_small())):
        sections.append(f'<h2>The best binaries and ternaries</h2><div class="figures">{_divs(diagrams)}</div>')
    if truth is not None:
        sections.append(_against_dft(compare(scored, truth, "e_form_pred", hull, hull_scale), threshold))
    page = Template(_TEMPLATE.read_text("utf-8")).substitute(
        plotly=get_plotlyjs(),
        summary=_summary(scored, survey, chosen),
        overview=_divs(survey.overview()),
        table=_table(chosen),
        sections="\n".join(sections),
    )
    with replacing(output) as temporary:
        temporary.write_text(page, "utf-8")
    log.info("Wrote %s.", output)
    return output


def _summary(scored: Predictions, survey: Survey, chosen: pl.DataFrame) -> str:
    statuses = survey.tally.statuses
    lines = [f"{statuses.total():,} candidates in {Path(scored.name).name}: {listed_counts(statuses)}."]
    if survey.n_relaxed:
        lines.append(f"{survey.n_relaxed:,} were relaxed with a force field.")
    if "model" in scored.record:
        lines += survey.tally.lines(scored.record)
    lines += expectation(chosen)
    if "version" in scored.record:
        lines.append(f"Predicted by irnet-screen {scored.record['version']}.")
    return f"<p>{'<br>'.join(map(html.escape, lines))}</p>"


def _diagrams(hull: Hull, small: pl.DataFrame) -> list[Figure]:
    groups = (small.filter(n_elements=n).partition_by("system")[:_DIAGRAMS] for n in (2, 3))
    systems = [rows for group in groups for rows in group]
    return [figures.phase_diagram(hull, parse_formulas(rows["formula"][:1]).elements, rows) for rows in systems]


def _against_dft(rows: pl.DataFrame, threshold: float) -> str:
    rows = rows.with_columns(pl.col("predicted").fill_nan(None))
    rows = rows.sort("p_stable", "predicted", descending=[True, False], nulls_last=True)
    true = rows["true"].to_numpy()
    predicted = rows["predicted"].to_numpy()
    plots = [
        figures.parity(true, predicted),
        figures.confusion(true <= threshold, predicted <= threshold),
        figures.precision_curve(true <= threshold),
    ]
    scores = html.escape(metrics_table(discovery_metrics(true, predicted, threshold)))
    return f'<h2>Against DFT</h2><div class="figures">{_divs(plots)}<pre>{scores}</pre></div>'


def _divs(plots: Iterable[Figure]) -> str:
    config = {"displaylogo": False, "responsive": True, "showSendToCloud": False}
    return "".join(plot.to_html(full_html=False, include_plotlyjs=False, config=config) for plot in plots)


def _table(rows: pl.DataFrame) -> str:
    """Columns without a value are left out."""
    rows = rows.with_columns(rank=pl.int_range(1, pl.len() + 1))
    if not has_relaxation(rows.columns):
        rows = rows.drop(_OF_RELAXATION, strict=False)
    filled = (name for name in _COLUMNS if name in rows.columns and rows[name].cast(pl.String).ne("").any())
    names = list(filled) or ["rank"]
    head = "".join(f"<th><button>{name}</button></th>" for name in names)
    body = "\n".join(f"<tr>{''.join(map(_cell, row))}</tr>" for row in rows.select(names).iter_rows())
    return f"<thead><tr>{head}</tr></thead><tbody>{body}</tbody>"


def _cell(value: bool | float | str | None) -> str:
    if isinstance(value, bool):
        value = "yes" if value else "no"
    if isinstance(value, int | float):
        return f'<td class="number">{value:{".3f" if isinstance(value, float) else "d"}}</td>'
    return f"<td>{html.escape((value or '')[:_LONGEST_TEXT])}</td>"
