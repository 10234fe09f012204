"""Hits by element, as a grid of cells that a narrow page can wrap."""

import numpy as np

from featurize.crystals.arrays import Ints
from featurize.crystals.elements import MAGPIE, MAGPIE_NAMES, SYMBOLS
from screen.reports.markup import figure

_LANTHANIDES = range(57, 72)
_ACTINIDES = range(89, 104)
_CAPTION = (
    "Each cell gives the hits that hold its element. The shade goes by the rank of that count, "
    "so that one common element does not pale the rest."
)


def periodic_table(hits: Ints, totals: Ints) -> str:
    """Both arrays are by atomic number: the hits with an element, and all the rows with it."""
    levels, rank = np.unique(np.r_[0, hits], return_inverse=True)
    shades = rank[1:] / max(len(levels) - 1, 1)
    cells = []
    for z in range(1, _ACTINIDES.stop):
        row, column = _place_in_table(z)
        place = f"--row:{row};--column:{column}"
        if totals[z]:
            cells.append(
                f'<div style="{place};--shade:{shades[z]:.2f}" title="{SYMBOLS[z]}: {hits[z]:,} of {totals[z]:,}">'
                f"<b>{SYMBOLS[z]}</b><span>{_short(hits[z])}</span></div>"
            )
        else:
            cells.append(f'<div class="absent" style="{place}"><b>{SYMBOLS[z]}</b></div>')
    return figure("Hits by element", f'<div class="cells">{"".join(cells)}</div>', _CAPTION, "elements")


def _short(count: int) -> str:
    """In four characters.

    >>> _short(9999), _short(12_345), _short(999_600), _short(12_345_678)
    ('9999', '12k', '1.0M', '12M')
    """
    if count < 10_000:
        return str(count)
    if count < 999_500:
        return f"{count / 1e3:.0f}k"
    return f"{count / 1e6:.{1 if count < 9_950_000 else 0}f}M"


def _place_in_table(z: int) -> tuple[int, int]:
    """Row and column from 1. The f block has two rows of its own, and starts in the third column."""
    for row, series in ((9, _LANTHANIDES), (10, _ACTINIDES)):
        if z in series:
            return row, 3 + series.index(z)
    return int(MAGPIE[z, MAGPIE_NAMES.index("Row")]), int(MAGPIE[z, MAGPIE_NAMES.index("Column")])
