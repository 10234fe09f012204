"""Why a row has no features or prediction, and the limits behind those reasons."""

from enum import IntEnum

import polars as pl

from featurize.crystals.arrays import Ints

MAX_SITES = 10_000
#: Å. Nuclei closer than this are a mistake in the file; H2 has 0.74.
MIN_DISTANCE = 0.5
#: Longest over shortest edge of the reduced cell.
MAX_ASPECT = 2_000.0
#: Å, of the reduced cell.
MAX_EDGE = 10_000.0


class Status(IntEnum):
    """Written to files as its name in lower case."""

    OK = 0
    DISORDERED = 1
    OVERLAPPING_SITES = 2
    DEGENERATE_CELL = 3
    UNSUPPORTED_ELEMENT = 4
    TOO_MANY_SITES = 5
    UNREADABLE = 6


STATUS_NAMES = [status.name.lower() for status in Status]


_MEANINGS = {
    Status.OK: None,
    Status.DISORDERED: "a site is only partly occupied",
    Status.OVERLAPPING_SITES: f"two sites are closer than {MIN_DISTANCE} Å",
    Status.DEGENERATE_CELL: "the cell is missing, flat, or past the limits on its edges or empty space",
    Status.UNSUPPORTED_ELEMENT: "a species is no element, or one that the model never saw",
    Status.TOO_MANY_SITES: f"more than {MAX_SITES:,} sites",
    Status.UNREADABLE: "the structure is damaged or incomplete",
}


def meanings(codes: Ints) -> pl.Series:
    """What each status means, in words; null where it is OK."""
    return pl.Series("detail", [_MEANINGS[status] for status in Status], pl.String).gather(codes)


def status_column(codes: Ints) -> pl.Series:
    """The `status` column for these codes."""
    return pl.Series("status", STATUS_NAMES).gather(codes)
