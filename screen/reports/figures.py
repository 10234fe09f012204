"""The report's figures. Each takes data already reduced to a size that a page can hold."""

import html
from typing import Any

import numpy as np
import plotly.graph_objects as go
import polars as pl
from scipy.spatial import ConvexHull

from featurize.crystals.arrays import Floats, Ints
from featurize.crystals.compositions import Compositions
from featurize.crystals.elements import MAGPIE, MAGPIE_NAMES, SYMBOLS
from featurize.crystals.formulas import parse_formulas, reduced_formulas
from screen.hulls.hull import Hull

_BLUE, _GREY, _ORANGE = "#1f6fb2", "#a9b4bf", "#d9620f"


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
    counts, labels, notes = (np.full((10, 18), np.nan), np.full((10, 18), "", object), np.full((10, 18), "", object))
    for z in range(1, 104):
        row, column = (int(MAGPIE[z, MAGPIE_NAMES.index(name)]) - 1 for name in ("Row", "Column"))
        if 57 <= z <= 71 or z >= 89:
            row, column = (8, z - 55) if z <= 71 else (9, z - 87)
        labels[row, column], notes[row, column] = (SYMBOLS[z], f"{SYMBOLS[z]}: {hits[z]:,} of {totals[z]:,}")
        counts[row, column] = hits[z] if totals[z] else np.nan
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


def phase_diagram(hull: Hull, elements: Ints, candidates: pl.DataFrame) -> go.Figure:
    """A binary or ternary system's DFT hull, with the candidates in it."""
    phases, energies = hull.stable_in(elements)
    symbols = [SYMBOLS[z] for z in elements]
    names = [*symbols, *reduced_formulas(phases)]
    known, energies = (
        np.vstack([np.eye(len(elements)), _shares(phases, elements)]),
        np.r_[np.zeros(len(elements)), energies],
    )
    new = _shares(parse_formulas(candidates["formula"]), elements)
    rows = candidates.select("formula", "e_above_hull_pred").iter_rows()
    star = {
        "mode": "markers",
        "marker": {"symbol": "star", "size": 14, "color": _ORANGE},
        "hoverinfo": "text",
        "text": [f"{html.escape(formula)}: {above:+.3f} eV/atom" for formula, above in rows],
    }
    dots = {
        "mode": "markers+text",
        "marker_color": _BLUE,
        "textfont_size": 10,
        "hoverinfo": "text",
        "cliponaxis": False,
    }
    title = f"{'–'.join(symbols)}: {html.escape(candidates['formula'][0][:40])} ★"
    if len(elements) == 2:
        order = np.argsort(known[:, 1])
        line = dots | {"mode": "lines+markers+text", "text": np.array(names)[order], "textposition": "top center"}
        traces = [
            go.Scatter(x=known[order, 1], y=energies[order], **line),
            go.Scatter(x=new[:, 1], y=candidates["e_form_pred"].to_numpy(), **star),
        ]
        return _figure(title, traces, f"share of {symbols[1]}", "formation energy (eV/atom)")
    # A point above the middle closes the solid; the facets without it are the lower hull.
    facets = ConvexHull(
        np.vstack([np.column_stack([known[:, 1:], energies]), [1 / 3, 1 / 3, 1]]), qhull_options="QJ"
    ).simplices
    paths = [np.vstack([known[[*facet, facet[0]]], np.full(3, np.nan)]) for facet in facets if facet.max() < len(known)]
    traces = [
        _ternary(np.vstack(paths), mode="lines", line={"color": _GREY, "width": 1}, hoverinfo="skip"),
        _ternary(known, text=["", "", "", *names[3:]], textposition="top center", **dots),
        _ternary(new, **star),
    ]
    axes = {f"{a}axis": {"title": s, "showticklabels": False, "ticks": ""} for a, s in zip("abc", symbols, strict=True)}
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


def confusion(stable: Any, called: Any) -> go.Figure:
    """A missing prediction counts as unstable."""
    counts, classes = (
        [[int((a & b).sum()) for a in (stable, ~stable)] for b in (called, ~called)],
        ["stable", "unstable"],
    )
    cells = go.Heatmap(z=counts, x=classes, y=classes, texttemplate="%{z:,}", colorscale="Blues", showscale=False)
    return _figure("Confusion matrix", [cells], "DFT", "predicted").update_yaxes(autorange="reversed")


def precision_curve(stable_by_rank: Any) -> go.Figure:
    """The share of hits after each number of DFT runs, against picking at random."""
    runs = np.unique(np.geomspace(1, len(stable_by_rank), 400).round().astype(int))
    curve = go.Scatter(x=runs, y=np.cumsum(stable_by_rank)[runs - 1] / runs, mode="lines", line_color=_BLUE)
    figure = _figure(
        "Precision against DFT runs spent", [curve], "DFT runs", "precision", xaxis_type="log", yaxis_range=[0, 1.02]
    )
    return figure.add_hline(
        stable_by_rank.mean(), line={"dash": "dash", "color": _GREY, "width": 2}, opacity=1, annotation_text="at random"
    )
