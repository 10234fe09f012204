"""`screen report`: one self-contained page, whose size does not grow with the run."""

import html
import logging
from collections.abc import Iterable, Sequence
from pathlib import Path
from string import Template
from typing import Any

import numpy as np
import polars as pl
from plotly.offline import get_plotlyjs

from featurize.crystals.elements import N_ELEMENTS
from featurize.crystals.formulas import parse_formulas
from featurize.io.counting import listed_counts
from featurize.io.output import check_output
from featurize.io.tables.reading import Data
from featurize.runtime.files import replacing
from screen.evaluation.comparison import compare, metrics_table
from screen.evaluation.metrics import discovery_metrics
from screen.hulls.hull import Hull
from screen.hulls.loading import HullSpec, hull_paths
from screen.predictions.reading import Predictions
from screen.reports import figures
from screen.shortlists.cutting import Cut, shortlist
from screen.shortlists.selection import open_with_hull
from screen.shortlists.summary import Tally, expectation

log = logging.getLogger(__name__)
_TEMPLATE = Path(__file__).parents[1] / "data" / "report.html"
_COLUMNS = (
    "rank",
    "material_id",
    "formula",
    "e_form_pred",
    "e_above_hull_pred",
    "e_form_std",
    "p_stable",
    "n_duplicates",
    "in_reference",
    "decomposes_to",
    "flags",
)
_DIAGRAMS = 4  # each of binaries and ternaries


def report(
    predictions: Data,
    output: str | Path = "report.html",
    *,
    truth: Data = None,
    top: int = 200,
    include_flagged: bool = False,
    threshold: float = 0.0,
    hull: HullSpec = None,
    hull_scale: str | Sequence[str] = (),
    energy_scale: str | None = None,
) -> Path:
    """Write the page and give its path. With `truth`, it also shows how the predictions fared."""
    scored, reference = open_with_hull(predictions, hull, hull_scale, energy_scale)
    check_output(output := Path(output), [*scored.paths, truth, *hull_paths(hull)], None)
    cut = Cut(top, include_flagged=include_flagged)
    tally, overview, small = _survey(scored, cut, threshold)
    chosen = shortlist(scored.frames, cut, reference)
    counts = listed_counts(tally.statuses)
    lines = [f"{tally.statuses.total():,} candidates in {Path(scored.name).name}: {counts}."]
    lines += [*(tally.lines(scored.record) if "model" in scored.record else ()), *expectation(chosen)]
    if version := scored.record.get("version"):
        lines.append(f"Predicted by irnet-screen {version}.")
    sections = []
    if reference and (diagrams := _diagrams(reference, small)):
        sections.append(f'<h2>The best binaries and ternaries</h2><div class="figures">{_divs(diagrams)}</div>')
    if truth is not None:
        sections.append(_against_dft(compare(scored, truth, "e_form_pred", hull, hull_scale), threshold))
    page = Template(_TEMPLATE.read_text("utf-8")).substitute(
        plotly=get_plotlyjs(),
        summary=f"<p>{'<br>'.join(map(html.escape, lines))}</p>",
        overview=_divs(overview),
        table=_table(chosen.with_row_index("rank", 1) if "rank" not in chosen else chosen),
        sections="\n".join(sections),
    )
    with replacing(output) as temporary:
        temporary.write_text(page, "utf-8")
    log.info("Wrote %s.", output)
    return output


def _survey(scored: Predictions, cut: Cut, threshold: float) -> tuple[Tally, list[Any], pl.DataFrame]:
    """One pass for the counts, the overview figures, and the best rows of two and of three elements."""
    tally, edges, small = Tally(), np.linspace(-5, 5, 501), list[pl.DataFrame]()
    by_hull, by_energy = np.zeros((2, len(edges) - 1), int)
    hits, totals = np.zeros((2, N_ELEMENTS), int)
    for frame in scored.frames():
        tally.statuses.update(dict(tally.add(frame)["status"].value_counts().iter_rows()))
        rows = cut.eligible(frame)
        for counts, column in ((by_hull, "e_above_hull_pred"), (by_energy, "e_form_pred")):
            counts += np.histogram(rows[column].drop_nulls().clip(edges[0], edges[-1]), edges)[0]
        content = parse_formulas(rows["formula"])
        stable = (rows["e_above_hull_pred"] <= threshold).fill_null(False).to_numpy()
        totals += np.bincount(content.elements, minlength=N_ELEMENTS)
        hits += np.bincount(content.elements[stable[content.rows]], minlength=N_ELEMENTS)
        rows = rows.select(
            "formula", "e_form_pred", "e_above_hull_pred", "__rank", n=content.n_elements, system=content.system_keys()
        )
        rows = pl.concat([*small, rows.filter(pl.col("n").is_between(2, 3)).drop_nulls()]).sort("__rank")
        small = [rows.group_by("n", maintain_order=True).head(100).select(rows.columns)]
    if not by_hull.any():
        return (tally, [figures.histogram(by_energy, edges, "predicted formation energy", None)], small[0])
    histogram = figures.histogram(by_hull, edges, "predicted distance to the hull", threshold)
    return tally, [histogram, figures.periodic_table(hits, totals)], small[0]


def _diagrams(hull: Hull, small: pl.DataFrame) -> list[Any]:
    groups = (small.filter(n=n).partition_by("system")[:_DIAGRAMS] for n in (2, 3))
    systems = [rows for group in groups for rows in group]
    return [figures.phase_diagram(hull, parse_formulas(rows["formula"][:1]).elements, rows) for rows in systems]


def _against_dft(rows: pl.DataFrame, threshold: float) -> str:
    rows = rows.with_columns(pl.col("predicted").fill_nan(None))
    rows = rows.sort("p_stable", "predicted", descending=[True, False], nulls_last=True)
    true, predicted = rows["true"].to_numpy(), rows["predicted"].to_numpy()
    plots = [
        figures.parity(true, predicted),
        figures.confusion(true <= threshold, predicted <= threshold),
        figures.precision_curve(true <= threshold),
    ]
    scores = html.escape(metrics_table(discovery_metrics(true, predicted, threshold)))
    return f'<h2>Against DFT</h2><div class="figures">{_divs(plots)}<pre>{scores}</pre></div>'


def _divs(plots: Iterable[Any]) -> str:
    config = {"displaylogo": False, "responsive": True, "showSendToCloud": False}
    return "".join(plot.to_html(full_html=False, include_plotlyjs=False, config=config) for plot in plots)


def _table(rows: pl.DataFrame) -> str:
    names = [name for name in _COLUMNS if rows[name].cast(pl.String).replace("", None).count() or name == "rank"]
    head = "".join(f"<th><button>{name}</button></th>" for name in names)
    body = "\n".join(f"<tr>{''.join(map(_cell, row))}</tr>" for row in rows.select(names).iter_rows())
    return f"<thead><tr>{head}</tr></thead><tbody>{body}</tbody>"


def _cell(value: Any) -> str:
    if isinstance(value, bool):
        value = "yes" if value else "no"
    if isinstance(value, int | float):
        return f'<td class="number">{value:{".3f" if isinstance(value, float) else "d"}}</td>'
    return f"<td>{html.escape((value or '')[:120])}</td>"
