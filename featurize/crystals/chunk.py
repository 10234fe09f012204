"""A run of input rows, whatever file they came from."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from featurize.crystals.arrays import Floats, Ints, Texts
from featurize.crystals.batch import Crystals
from featurize.crystals.compositions import Compositions
from featurize.crystals.status import MAX_ASPECT, MAX_EDGE, MAX_SITES, MIN_DISTANCE, Status

#: Why a row has a status, where no reader said: the tessellation or the model found it.
_MEANINGS = {
    Status.OK: None,
    Status.DISORDERED: "a site is only partly occupied",
    Status.OVERLAPPING_SITES: f"two sites are closer than {MIN_DISTANCE} Å",
    Status.DEGENERATE_CELL: (
        f"the cell is flat or nearly empty, or has an edge under {MIN_DISTANCE} Å, "
        f"over {MAX_EDGE:,.0f} Å or over {MAX_ASPECT:,.0f} times another"
    ),
    Status.UNSUPPORTED_ELEMENT: "it has an element that the model never saw",
    Status.TOO_MANY_SITES: f"it has more than {MAX_SITES:,} sites",
    Status.UNREADABLE: "the structure is damaged or incomplete",
}


@dataclass(frozen=True)
class Chunk:
    """Rows hold structures, or finished features, or nothing but a composition."""

    origin: str  #: the input's name, for messages
    columns: pl.DataFrame  #: `material_id`, and any columns asked for
    compositions: Compositions
    status: Ints
    crystals: Crystals | None = None
    features: Floats | None = None
    header: Sequence[str] = ()  #: all the table's columns, for messages
    refusals: Texts | None = None  #: why the reader gave each row its `status`

    def __len__(self) -> int:
        return len(self.status)

    def details(self, status: Ints) -> pl.Series:
        """The `detail` column: why each row has this final status, in words; null where it is OK."""
        details = pl.Series("detail", [_MEANINGS[code] for code in Status], pl.String).gather(status)
        if self.refusals is None:
            return details
        refused = np.flatnonzero((self.status != Status.OK) & (self.status == status))
        rows = [row for row in refused.tolist() if self.refusals[row]]
        return details.scatter(rows, self.refusals[rows].tolist()) if rows else details

    def take(self, rows: Ints) -> "Chunk":
        """Some of the rows."""
        return Chunk(
            self.origin,
            self.columns[rows],
            self.compositions.take(rows),
            self.status[rows],
            None if self.crystals is None else self.crystals.take(rows),
            None if self.features is None else self.features[rows],
            self.header,
            None if self.refusals is None else self.refusals[rows],
        )
