"""The report's figures. Each takes data already reduced to a size that a page can hold."""

import html
from typing import Any, NamedTuple

import numpy as np
import plotly.graph_objects as go
import polars as pl
from scipy.spatial import ConvexHull

from featurize.crystals.arrays import Bools, Floats, Ints
from featurize.crystals.compositions import Compositions
from featurize.crystals.elements import MAGPIE, MAGPIE_NAMES, SYMBOLS
from featurize.crystals.formulas import parse_formulas, reduced_formulas
from screen.hulls.hull import Hull

_BLUE = "#1f6fb2"
_GREY = "#a9b4bf"
_ORANGE = "#d9620f"
_STARS = {"mode": "markers", "marker": {"symbol": "star", "size": 14, "color": _ORANGE}, "hoverinfo": "text"}
_DOTS = {
    "marker_color": _BLUE,
    "textfont_size": 10,
    "textposition": "top center",
    "hoverinfo": "text",
    "cliponaxis": False,
}
_TABLE_SHAPE = (10, 18)
_LANTHANIDES = range(57, 72)
_ACTINIDES = range(89, 104)


def _figure(title: str, traces: list[Any], x: str = "", y: str = "", **layout: Any) -> go.Figure:
    frame = {"template": "simple_white", "height": 400, "margin": {"l": 60, "r": 20, "t": 50, "b": 50}}
    return go.Figure(
        traces, {"title": title, "showlegend": False, "xaxis_title": x, "yaxis_title": y, **frame, **layout}
    )


def histogram(counts: Ints, edges: Floats, quantity: str, threshold: float | None) -> go.Figure:
    """The outermost thousandth on each side is left out, so that the rest can be seen."""
    low, high = np.searchsorted(np.cumsum(counts), np.array([0.001, 0.999]) * counts.sum())
    used = slice(low, high + 1)
    middles = ((edges[:-1] + edges[1:]) / 2)[used]
    colours = _BLUE if threshold is None else np.where(middles <= threshold, _BLUE, _GREY)
    bars = go.Bar(x=middles, y=counts[used], marker={"color": colours, "line_width": 0})
    return _figure(quantity.capitalize(), [bars], "eV/atom", "candidates", bargap=0)


def periodic_table(hits: Ints, totals: Ints) -> go.Figure:
    """How many of the candidates with each element are predicted stable."""
    counts = np.full(_TABLE_SHAPE, np.nan)
    labels = np.full(_TABLE_SHAPE, "", object)
    notes = np.full(_TABLE_SHAPE, "", object)
    for z in range(1, _ACTINIDES.stop):
        place = _place_in_table(z)
        counts[place] = hits[z] if totals[z] else np.nan
        labels[place] = SYMBOLS[z]
        notes[place] = f"{SYMBOLS[z]}: {hits[z]:,} of {totals[z]:,}"
    cells = go.Heatmap(
        z=counts,
        text=labels,
        texttemplate="%{text}",
        hovertext=notes,
        hoverinfo="text",
        xgap=2,
        ygap=2,
        colorscale=[[0, "#e8eef4"], [1, _BLUE]],
        zmin=0,
        zmax=max(hits.max(), 1),
    )
    figure = _figure("Hits by element", [cells])
    return figure.update_xaxes(visible=False).update_yaxes(visible=False, autorange="reversed")


def _place_in_table(z: int) -> tuple[int, int]:
    """Row and column from 0. The f block has the last two rows, and starts in the third column."""
    for row, series in ((-2, _LANTHANIDES), (-1, _ACTINIDES)):
        if z in series:
            return row, 2 + series.index(z)
    period = int(MAGPIE[z, MAGPIE_NAMES.index("Row")])
    group = int(MAGPIE[z, MAGPIE_NAMES.index("Column")])
    return period - 1, group - 1


class _Points(NamedTuple):
    """Phases in one chemical system."""

    shares: Floats  #: (phases, elements)
    e_form: Floats
    texts: list[str]


def phase_diagram(hull: Hull, elements: Ints, candidates: pl.DataFrame) -> go.Figure:
    """A binary or ternary system's DFT hull, with the candidates in it."""
    symbols = [SYMBOLS[z] for z in elements]
    phases, energies = hull.stable_in(elements)
    known = _Points(
        shares=np.vstack([np.eye(len(elements)), _shares(phases, elements)]),
        e_form=np.concatenate([np.zeros(len(elements)), energies]),
        texts=[*symbols, *reduced_formulas(phases)],
    )
    distances = candidates.select("formula", "e_above_hull_pred").iter_rows()
    new = _Points(
        shares=_shares(parse_formulas(candidates["formula"]), elements),
        e_form=candidates["e_form_pred"].to_numpy(),
        texts=[f"{html.escape(formula)}: {above:+.3f} eV/atom" for formula, above in distances],
    )
    title = f"{'–'.join(symbols)}: {html.escape(candidates['formula'][0][:40])} ★"
    draw = _binary_diagram if len(elements) == 2 else _ternary_diagram
    return draw(title, symbols, known, new)


def _binary_diagram(title: str, symbols: list[str], known: _Points, new: _Points) -> go.Figure:
    order = np.argsort(known.shares[:, 1])
    texts = np.array(known.texts)[order]
    traces = [
        go.Scatter(x=known.shares[order, 1], y=known.e_form[order], text=texts, mode="lines+markers+text", **_DOTS),
        go.Scatter(x=new.shares[:, 1], y=new.e_form, text=new.texts, **_STARS),
    ]
    return _figure(title, traces, f"share of {symbols[1]}", "formation energy (eV/atom)")


def _ternary_diagram(title: str, symbols: list[str], known: _Points, new: _Points) -> go.Figure:
    # A point above the middle closes the solid; the facets without it are the lower hull.
    corners = np.vstack([np.column_stack([known.shares[:, 1:], known.e_form]), [1 / 3, 1 / 3, 1]])
    facets = ConvexHull(corners, qhull_options="QJ").simplices
    lower = facets[facets.max(axis=1) < len(known.shares)]
    pen_up = np.full(3, np.nan)
    outlines = np.vstack([np.vstack([known.shares[[*facet, facet[0]]], pen_up]) for facet in lower])
    traces = [
        _ternary(outlines, mode="lines", line={"color": _GREY, "width": 1}, hoverinfo="skip"),
        _ternary(known.shares, text=["", "", "", *known.texts[3:]], mode="markers+text", **_DOTS),
        _ternary(new.shares, text=new.texts, **_STARS),
    ]
    axes = {
        f"{axis}axis": {"title": symbol, "showticklabels": False, "ticks": ""}
        for axis, symbol in zip("abc", symbols, strict=True)
    }
    return _figure(title, traces, ternary=axes, margin={"l": 40, "r": 40, "t": 80, "b": 40})


def _ternary(points: Floats, **style: Any) -> go.Scatterternary:
    return go.Scatterternary(a=points[:, 0], b=points[:, 1], c=points[:, 2], **style)


def _shares(compositions: Compositions, elements: Ints) -> Floats:
    return np.column_stack([compositions.mean(1.0 * (np.arange(len(SYMBOLS)) == z)) for z in elements])


def parity(true: Floats, predicted: Floats) -> go.Figure:
    """As a density, so that its size does not grow with the rows."""
    known = ~np.isnan(predicted)
    low, high = np.quantile(np.r_[true, predicted[known]], [0.001, 0.999])
    edges = np.linspace(low - 0.02, high + 0.02, 121)
    counts = np.histogram2d(predicted[known], true[known], edges)[0]
    density = go.Heatmap(
        x=edges,
        y=edges,
        z=np.log10(np.where(counts > 0, counts, np.nan)),
        customdata=counts,
        colorscale="Viridis",
        showscale=False,
        hovertemplate="%{customdata} rows<extra></extra>",
    )
    diagonal = go.Scatter(x=edges[[0, -1]], y=edges[[0, -1]], mode="lines", line={"color": _GREY, "dash": "dash"})
    return _figure("Parity", [density, diagonal], "DFT distance to the hull (eV/atom)", "predicted")


def confusion(stable: Bools, called: Bools) -> go.Figure:
    """A missing prediction counts as unstable."""
    counts = [[int((truth & call).sum()) for truth in (stable, ~stable)] for call in (called, ~called)]
    classes = ["stable", "unstable"]
    cells = go.Heatmap(z=counts, x=classes, y=classes, texttemplate="%{z:,}", colorscale="Blues", showscale=False)
    return _figure("Confusion matrix", [cells], "DFT", "predicted").update_yaxes(autorange="reversed")


def precision_curve(stable_by_rank: Bools) -> go.Figure:
    """The share of hits after each number of DFT runs, against picking at random."""
    runs = np.unique(np.geomspace(1, len(stable_by_rank), 400).round().astype(int))
    curve = go.Scatter(x=runs, y=np.cumsum(stable_by_rank)[runs - 1] / runs, mode="lines", line_color=_BLUE)
    figure = _figure(
        "Precision against DFT runs spent", [curve], "DFT runs", "precision", xaxis_type="log", yaxis_range=[0, 1.02]
    )
    dashed = {"dash": "dash", "color": _GREY, "width": 2}
    return figure.add_hline(stable_by_rank.mean(), line=dashed, opacity=1, annotation_text="at random")
