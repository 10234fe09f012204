"""The plots that a reader can zoom into, as HTML. None grows with the run beyond a few thousand points."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import plotly.graph_objects as go

from featurize.crystals.arrays import Bools, Floats
from screen.reports.markup import BLUE, GREY, counted

_MOST_BARS = 60
_FEWEST_BARS = 10
#: A parity plot of more rows is drawn as a density.
_MOST_POINTS = 2_000
#: eV/atom, around the points of a parity plot.
_MARGIN = 0.02
_DASHED = {"dash": "dash", "color": GREY, "width": 2}
_CONFIG = {"displaylogo": False, "responsive": True, "showSendToCloud": False}


def _plot(traces: list[Any], x: dict[str, Any], y: dict[str, Any]) -> str:
    axis = {"showline": True, "linecolor": "#444", "ticks": "outside", "zeroline": False, "showgrid": False}
    axis |= {"automargin": True, "title_standoff": 10}
    layout = {
        "template": "none",
        "height": 340,
        "margin": {"l": 64, "r": 20, "t": 10, "b": 50},
        "font": {"family": "system-ui, sans-serif", "size": 13},
        "showlegend": False,
        "bargap": 0.05,
        "xaxis": x,
        "yaxis": y,
    }
    plot = go.Figure(traces, layout).update_xaxes(**axis).update_yaxes(**axis)
    return str(plot.to_html(full_html=False, include_plotlyjs=False, config=_CONFIG))


def histogram(counts: Mapping[int, int], bin_width: float, threshold: float | None) -> str:
    """Every row is in a bar. Bin i ends i widths from the threshold, which stays an edge as bins are merged."""
    bins = np.array(list(counts))
    merged = int(np.ptp(bins)) // _MOST_BARS + 1
    bars, bar_of_bin = np.unique(-(-bins // merged), return_inverse=True)
    heights = np.bincount(bar_of_bin, list(counts.values())).astype(int)
    width = merged * bin_width
    middles = (threshold or 0) + (bars - 0.5) * width
    colours = BLUE if threshold is None else np.where(bars <= 0, BLUE, GREY).tolist()
    trace = go.Bar(
        x=middles.tolist(),
        y=heights.tolist(),
        width=width,
        marker={"color": colours, "line": {"color": "white", "width": 0.5}},
        hovertemplate="%{y:,} near %{x:.3f} eV/atom<extra></extra>",
    )
    room = max(1, (_FEWEST_BARS - np.ptp(bars)) / 2) * width
    x = {"title": "eV/atom", "range": [middles[0] - room, middles[-1] + room]}
    y = {"title": "rows", "type": "log", "dtick": 1, "range": np.log10([0.5, max(10, 1.5 * heights.max())])}
    return _plot([trace], x, y)


def parity(x: Floats, y: Floats, x_title: str, y_title: str) -> tuple[str, str]:
    """The plot of at least one pair of finite energies, and a remark on any that it leaves out."""
    is_dense = len(x) > _MOST_POINTS
    low, high = np.quantile(np.r_[x, y], [0.001, 0.999] if is_dense else [0, 1])
    ends = [low - _MARGIN, high + _MARGIN]
    remark = ""
    if is_dense:
        edges = np.linspace(ends[0], ends[1], 121)
        counts = np.histogram2d(y, x, edges)[0]
        trace = go.Heatmap(
            x=edges,
            y=edges,
            z=np.log10(np.where(counts > 0, counts, np.nan)),
            customdata=counts,
            colorscale="Viridis",
            showscale=False,
            hovertemplate="rows: %{customdata}<extra></extra>",
        )
        remark = f" Yellow is densest; {counted(len(x) - int(counts.sum()), 'row lies', 'rows lie')} outside the axes."
    else:
        marker = {"color": BLUE, "opacity": 0.6}
        trace = go.Scatter(x=x, y=y, mode="markers", marker=marker, hovertemplate="%{x:.3f}, %{y:.3f}<extra></extra>")
    diagonal = go.Scatter(x=ends, y=ends, mode="lines", line=_DASHED, hoverinfo="skip")
    return _plot([trace, diagonal], {"title": x_title, "range": ends}, {"title": y_title, "range": ends}), remark


def precision_curve(stable_by_rank: Bools) -> str:
    """The share of hits after each number of DFT runs, against picking at random."""
    runs = np.unique(np.geomspace(1, len(stable_by_rank), 400).round().astype(int))
    mode = "lines" if len(runs) > _FEWEST_BARS else "lines+markers"
    curve = go.Scatter(x=runs, y=np.cumsum(stable_by_rank)[runs - 1] / runs, mode=mode, line_color=BLUE, name="")
    ends = [0.9, max(10, 1.1 * len(stable_by_rank))]
    at_random = go.Scatter(x=ends, y=[stable_by_rank.mean()] * 2, mode="lines", line=_DASHED, hoverinfo="skip")
    x = {"title": "DFT runs", "type": "log", "dtick": 1, "range": np.log10(ends)}
    return _plot([at_random, curve], x, {"title": "precision", "range": [-0.02, 1.02]})
