"""SVG shapes, and labels that keep clear of each other. A drawing scales as a whole, so they do at any width."""

from itertools import pairwise

import numpy as np

from featurize.crystals.arrays import Floats
from screen.reports.markup import text

#: Of a label, in a drawing's units. The style sheet sets the font's size, and `textLength` holds it to the width.
_LETTER_WIDTH = 6.8
_LINE_HEIGHT = 15
_MARKER_RADIUS = 5
#: The gaps between a point and its label that are tried, in order. All but the first get a line.
_GAPS = (7, 16, 26, 38, 52, 68, 86)
_DIRECTIONS = 16


def svg(shapes: list[str], size: tuple[int, int], description: str) -> str:
    """A drawing of this width and height in its own units."""
    box = f"0 0 {size[0]} {size[1]}"
    return f'<svg viewBox="{box}" role="img" aria-label="{text(description)}">{"".join(shapes)}</svg>'


def path(lines: list[Floats] | Floats, name: str) -> str:
    """Lines through points, each an array of (points, 2). `name` is their class."""
    steps = "".join("M" + "L".join(f"{x:.1f} {y:.1f}" for x, y in line) for line in lines)
    return f'<path class="{name}" d="{steps}"/>'


class Labels:
    """The labels of one drawing. Each takes the nearest place that is still free."""

    def __init__(self, size: tuple[int, int], markers: Floats):
        self.shapes: list[str] = []
        self._size = np.array(size)
        self._markers = markers
        self._centres = markers
        self._halves = np.full(markers.shape, float(_MARKER_RADIUS))

    def keep_clear(self, line: Floats) -> None:
        """Let no later label cross the line through these points."""
        points = np.vstack([_along(start, end) for start, end in pairwise(line)])
        self._centres = np.vstack([self._centres, points])
        self._halves = np.vstack([self._halves, np.zeros(points.shape)])

    def put(self, label: str, centre: Floats | tuple[float, float], name: str = "axis") -> None:
        """Write a label just here."""
        half = _half_size(label)
        self._centres = np.vstack([self._centres, centre])
        self._halves = np.vstack([self._halves, half])
        place = f'x="{centre[0]:.1f}" y="{centre[1]:.1f}" textLength="{_LETTER_WIDTH * len(label):.1f}"'
        self.shapes.append(f'<text class="{name}" {place}>{text(label)}</text>')

    def put_near(self, label: str, point: Floats, name: str, towards: Floats) -> bool:
        """Write a label beside its point, as nearly in the given direction as can be. False if there is no room."""
        half = _half_size(label)
        angles = np.linspace(0, 2 * np.pi, _DIRECTIONS, endpoint=False)
        directions = np.column_stack([np.cos(angles), np.sin(angles)])
        directions = directions[np.argsort(-directions @ towards, kind="stable")]
        to_edge = 1 / np.abs(directions / half).max(axis=1, keepdims=True)
        for gap in _GAPS:
            centres = point + directions * (to_edge + gap)
            is_inside = ((centres >= half) & (centres <= self._size - half)).all(axis=1)
            is_apart = (np.abs(centres[:, None] - self._centres) >= half + self._halves).any(axis=2).all(axis=1)
            for free in np.flatnonzero(is_inside & is_apart):
                if gap > _GAPS[0]:
                    leader = np.array([point, point + directions[free] * gap])
                    if self._crosses_a_label(leader):
                        continue
                    self.keep_clear(leader)
                    self.shapes.append(path([leader], "leader"))
                elif self._is_nearer_another(centres[free], half, point):
                    continue
                self.put(label, centres[free], name)
                return True
        return False

    def _is_nearer_another(self, centre: Floats, half: Floats, point: Floats) -> bool:
        """A label without a line is taken for that of the nearest marker."""
        outside = np.maximum(np.abs(np.vstack([point, self._markers]) - centre) - half, 0)
        distances = np.linalg.norm(outside, axis=1)
        return bool(distances.min() < distances[0] - 1)

    def _crosses_a_label(self, line: Floats) -> bool:
        is_label = self._halves[:, 1] > _MARKER_RADIUS
        offsets = np.abs(_along(*line)[:, None] - self._centres[is_label])
        return bool((offsets < self._halves[is_label]).all(axis=2).any())


def _along(start: Floats, end: Floats) -> Floats:
    """Points so close that no label fits between them."""
    return np.linspace(start, end, int(np.linalg.norm(end - start) / _MARKER_RADIUS) + 2)


def _half_size(label: str) -> Floats:
    return np.array([_LETTER_WIDTH * len(label) + 4, _LINE_HEIGHT]) / 2
