"""Why a row has no features or prediction, and the limits behind those reasons."""

from enum import IntEnum
from typing import TYPE_CHECKING

from featurize.crystals.arrays import Ints

if TYPE_CHECKING:
    import polars as pl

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
#: The flags of a relaxation that went wrong, and a pattern that finds any of them in a `flags` cell.
RELAXATION_FLAGS = ("unconverged", "collapsed", "fell_apart", "implausible", "excess_anion")
ANY_RELAXATION_FLAG = rf"\b({'|'.join(RELAXATION_FLAGS)})\b"


def status_column(codes: Ints) -> "pl.Series":
    """The `status` column for these codes."""
    import polars as pl  # The parsers' processes import this module, and start sooner without it.

    return pl.Series("status", STATUS_NAMES).gather(codes)
