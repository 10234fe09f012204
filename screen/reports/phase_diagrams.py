"""The hulls of the best binary and ternary systems, with their candidates."""

from typing import NamedTuple

import numpy as np
import polars as pl
from scipy.spatial import ConvexHull

from featurize.crystals.arrays import Floats, Ints
from featurize.crystals.compositions import Compositions
from featurize.crystals.elements import N_ELEMENTS, SYMBOLS
from featurize.crystals.formulas import parse_formulas, reduced_formulas
from screen.competitors.completed import MARK, CompletedHull
from screen.reports.drawing import Labels, path, svg
from screen.reports.markup import figure, section, shortened, text

_DIAGRAMS = 4  # each of binaries and ternaries
_MOST_CANDIDATES = 5  # formulas in one diagram
_LONGEST_LABEL = 24
_SIZE = (360, 320)
_TRIANGLE = np.array([[180.0, 26.0], [28.0, 289.0], [332.0, 289.0]])
_AROUND = [0, 1, 2, 0]  # a triangle's corners
#: The edges of a binary's axes.
_LEFT, _RIGHT, _TOP, _BOTTOM = 50, 345, 30, 295
#: eV/atom, between the ticks of its energy axis. The first that gives few enough is taken.
_TICK_STEPS = (0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 5)
_MOST_TICKS = 6
_LEGEND = (
    '<p class="legend"><span class="known">●</span> a known phase on the DFT hull &nbsp; '
    '<span class="predicted">○</span> a phase that a force field predicts and DFT lacks, marked * &nbsp; '
    '<span class="candidate">★</span> the best candidate of a formula. '
    "The lines are the hull of both kinds of phase. "
    "Under each diagram are the candidates' predicted distances to their competitors, in eV/atom.</p>"
)


class _Phases(NamedTuple):
    """In one chemical system."""

    shares: Floats  #: (phases, elements)
    e_form: Floats
    names: list[str]


def phase_diagrams(hull: CompletedHull, small: pl.DataFrame) -> str:
    """The section about rows as `Survey.best_small` gives them."""
    groups = (small.filter(n_elements=n).partition_by("system")[:_DIAGRAMS] for n in (2, 3))
    figures = (_diagram(hull, rows[:_MOST_CANDIDATES]) for group in groups for rows in group)
    return section("The best binaries and ternaries", figures, _LEGEND, "diagrams")


def _diagram(hull: CompletedHull, candidates: pl.DataFrame) -> str:
    elements = parse_formulas(candidates["formula"][:1]).elements
    symbols = [SYMBOLS[z] for z in elements]
    assert hull.dft is not None
    compounds, energies = hull.whole.stable_in(elements)
    marks = np.where(hull.dft.has_formula(compounds), "", MARK)
    known = _Phases(
        shares=np.vstack([np.eye(len(elements)), _shares(compounds, elements)]),
        e_form=np.concatenate([np.zeros(len(elements)), energies]),
        names=[*symbols, *(reduced_formulas(compounds) + pl.Series(marks))],
    )
    new = _Phases(
        shares=_shares(parse_formulas(candidates["formula"]), elements),
        e_form=candidates["e_form_pred"].to_numpy(),
        names=candidates["formula"].to_list(),
    )
    dots, stars, frame, labels = (_binary if len(elements) == 2 else _ternary)(known, new)

    wanted = [(name, star, "candidate") for name, star in zip(new.names, stars, strict=True)]
    for name, dot in list(zip(known.names, dots, strict=True))[len(elements) :]:
        formula = name.removesuffix(MARK)
        is_starred = formula in new.names and np.abs(stars[new.names.index(formula)] - dot).max() < 8
        if not is_starred:
            wanted.append((name, dot, _kind(name)))
    middle = np.array([_SIZE[0] / 2, _TOP if len(elements) == 2 else _TRIANGLE[:, 1].mean()])
    unlabelled = []
    for name, point, kind in wanted:
        if not labels.put_near(shortened(name, _LONGEST_LABEL), point, kind, point - middle):
            unlabelled.append(name)

    markers = [*map(_star, stars, new.names), *map(_dot, dots, known.names)]
    title = "–".join(symbols)
    distances = candidates.select("formula", "e_above_competitors").iter_rows()
    caption = ", ".join(f"{text(formula, _LONGEST_LABEL)}&nbsp;{above:+.3f}" for formula, above in distances)
    if unlabelled:
        caption += f". No room to label {text(', '.join(unlabelled))}; point at a marker for its name."
    return figure(title, svg([*frame, *labels.shapes, *markers], _SIZE, f"The hull of {title}"), caption, "diagram")


def _binary(known: _Phases, new: _Phases) -> tuple[Floats, Floats, list[str], Labels]:
    """Where the known phases and the candidates go, the lines, and the axes' labels."""
    energies = np.r_[known.e_form, new.e_form]
    room = 0.12 * max(np.ptp(energies), 0.05)
    low, high = energies.min() - room, energies.max() + room / 2

    def height(e_form: Floats) -> Floats:
        return np.interp(e_form, [low, high], [_BOTTOM, _TOP])

    dots, stars = (np.column_stack([one.shares @ [_LEFT, _RIGHT], height(one.e_form)]) for one in (known, new))
    labels = Labels(_SIZE, np.vstack([dots, stars]))
    step = next((step for step in _TICK_STEPS if high - low <= _MOST_TICKS * step), (high - low) / 2)
    ticks = np.arange(np.ceil(low / step), np.floor(high / step) + 1) * step + 0.0
    axes = [np.array([[_LEFT, _TOP], [_LEFT, _BOTTOM], [_RIGHT, _BOTTOM]])]
    for tick, y in zip(ticks, height(ticks), strict=True):
        axes.append(np.array([[_LEFT - 4, y], [_LEFT, y]]))
        labels.put(f"{tick:.3g}", (_LEFT / 2 - 2, y))
    labels.put("formation energy (eV/atom)", (95, 10))
    labels.put(f"share of {known.names[1]}", ((_LEFT + _RIGHT) / 2, _BOTTOM + 14))
    for symbol, x in zip(known.names, (_LEFT, _RIGHT), strict=False):
        labels.put(symbol, (x, _BOTTOM + 14), "element")
    ties = dots[np.argsort(dots[:, 0])]
    labels.keep_clear(axes[0])
    labels.keep_clear(ties)
    return dots, stars, [path(axes, "frame"), path([ties], "ties")], labels


def _ternary(known: _Phases, new: _Phases) -> tuple[Floats, Floats, list[str], Labels]:
    """As `_binary`."""
    # A point above the middle closes the solid; the facets without it are the lower hull.
    corners = np.vstack([np.column_stack([known.shares[:, 1:], known.e_form]), [1 / 3, 1 / 3, 1]])
    facets = ConvexHull(corners, qhull_options="QJ").simplices
    lower = facets[facets.max(axis=1) < len(known.shares)]
    dots = known.shares @ _TRIANGLE
    stars = new.shares @ _TRIANGLE
    labels = Labels(_SIZE, np.vstack([dots, stars]))
    for symbol, corner, shift in zip(known.names, _TRIANGLE, ([0, -15], [-10, 15], [10, 15]), strict=False):
        labels.put(symbol, corner + shift, "element")
    labels.keep_clear(_TRIANGLE[_AROUND])
    return dots, stars, [path(dots[lower[:, _AROUND]], "ties"), path([_TRIANGLE[_AROUND]], "frame")], labels


def _kind(name: str) -> str:
    return "predicted" if name.endswith(MARK) else "known"


def _dot(point: Floats, name: str) -> str:
    place = f'cx="{point[0]:.1f}" cy="{point[1]:.1f}"'
    return f'<circle class="{_kind(name)}" {place} r="3"><title>{text(name)}</title></circle>'


def _star(point: Floats, name: str) -> str:
    angles = np.arange(10) * np.pi / 5
    tips = point + np.tile([[8.5], [3.8]], (5, 1)) * np.column_stack([np.sin(angles), -np.cos(angles)])
    outline = " ".join(f"{x:.1f},{y:.1f}" for x, y in tips)
    return f'<polygon class="candidate" points="{outline}"><title>{text(name, _LONGEST_LABEL)}</title></polygon>'


def _shares(compositions: Compositions, elements: Ints) -> Floats:
    return np.column_stack([compositions.mean(1.0 * (np.arange(N_ELEMENTS) == z)) for z in elements])
