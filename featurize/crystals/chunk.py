"""A run of input rows, whatever file they came from."""

from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl

from featurize.crystals.arrays import Floats, Ints
from featurize.crystals.batch import Crystals
from featurize.crystals.compositions import Compositions
from featurize.crystals.status import meanings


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

    def __len__(self) -> int:
        return len(self.status)

    def details(self, status: Ints) -> pl.Series:
        """The `detail` column: why each row has this final status, in words; null where it is OK."""
        return meanings(status)

    def take(self, rows: Ints) -> "Chunk":
        """Some of the rows."""
        crystals = None if self.crystals is None else self.crystals.take(rows)
        features = None if self.features is None else self.features[rows]
        taken = self.columns[rows], self.compositions.take(rows), self.status[rows]
        return Chunk(self.origin, *taken, crystals, features, self.header)
