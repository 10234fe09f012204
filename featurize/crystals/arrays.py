"""Ragged data as flat arrays plus offsets: row `i` owns `offsets[i]:offsets[i + 1]`."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

# The names are for the reader; widths vary, and kernels take several.
Floats = NDArray[Any]
Ints = NDArray[Any]
Bools = NDArray[np.bool_]
#: Each a string or None.
Texts = NDArray[np.object_]


def offsets_of(counts: Ints) -> Ints:
    """Offsets for rows of these lengths."""
    return np.concatenate([[0], np.cumsum(counts, dtype=np.int64)])


def row_of_each(offsets: Ints) -> Ints:
    """For each flat entry, the row that owns it."""
    return np.repeat(np.arange(len(offsets) - 1), np.diff(offsets))


def gather(offsets: Ints, rows: Ints) -> tuple[Ints, Ints]:
    """The flat entries of some rows, and the offsets of those rows once they stand alone."""
    starts = offsets[rows]
    counts = offsets[rows + 1] - starts
    gathered = offsets_of(counts)
    return np.repeat(starts - gathered[:-1], counts) + np.arange(gathered[-1]), gathered


def any_in_row(offsets: Ints, flags: Bools) -> Bools:
    """For each row, whether one of its entries is true."""
    found = np.zeros(len(offsets) - 1, bool)
    found[np.searchsorted(offsets, np.flatnonzero(flags), side="right") - 1] = True
    return found


def runs(*limited: tuple[Ints, int]) -> Iterator[slice]:
    """Cut rows into runs that keep within each (offsets, limit). A larger row runs alone."""
    start, n_rows = 0, len(limited[0][0]) - 1
    while start < n_rows:
        ends = (np.searchsorted(at, at[start] + limit, side="right") - 1 for at, limit in limited)
        stop = max(start + 1, int(min(ends)))
        yield slice(start, stop)
        start = stop
