"""The compositions that a model was fitted to.

A hash takes eight bytes, which for millions of force-field labels would be most of a model's folder. Those are
kept as a sorted and compressed table of their elements and fractions, in about one byte each.
"""

import lzma
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from featurize.crystals.arrays import Bools, Ints, offsets_of
from featurize.crystals.compositions import KEY_STEPS, Compositions
from featurize.errors import InputError, first_line

#: Elements in a row of the table. Compositions with more are kept as hashes.
_WIDTH = 5
_MOST_BYTES = 1 << 30


@dataclass(frozen=True)
class Seen:
    """A set of compositions."""

    hashed: Ints  #: sorted composition keys
    packed: bytes = b""  #: the table of the others

    @cached_property
    def keys(self) -> Ints:
        """The sorted keys of both kinds."""
        return np.union1d(self.hashed, _keys_of(self._table()))

    def with_keys(self, keys: Ints) -> Self:
        """With a few more."""
        return type(self)(np.union1d(self.hashed, keys), self.packed)

    def with_rows(self, compositions: Compositions, is_label: Bools) -> Self:
        """With those of a data set."""
        is_packed = is_label & (compositions.n_elements <= _WIDTH)
        labels = compositions.take(np.flatnonzero(is_packed))
        steps = labels.padded(np.rint(labels.fractions * KEY_STEPS).astype("<u2"), _WIDTH)
        table = np.vstack([self._table(), np.column_stack([steps, labels.padded(labels.elements, _WIDTH)])])
        keys, first = np.unique(_keys_of(table), return_index=True)
        table = table[first]
        # Sorted and taken column by column, the table is mostly long runs.
        columns = table[np.lexsort(table.T[::-1])].T.astype("<u2")
        hashed = np.setdiff1d(np.union1d(self.hashed, compositions.keys()[~is_packed]), keys, assume_unique=True)
        return type(self)(hashed, lzma.compress(columns.tobytes(), preset=3) if len(table) else b"")

    def _table(self) -> Ints:
        """(rows, 2 · `_WIDTH`): the fractions in `KEY_STEPS`, then the elements; both filled up with zeros."""
        try:
            content = lzma.LZMADecompressor().decompress(self.packed, _MOST_BYTES)
            return np.frombuffer(content, "<u2").reshape(2 * _WIDTH, -1).T
        except (lzma.LZMAError, ValueError) as error:
            raise InputError(f"damaged model folder: its table of compositions: {first_line(error)}") from None


def _keys_of(table: Ints) -> Ints:
    steps, elements = table[:, :_WIDTH], table[:, _WIDTH:]
    present = elements > 0
    return Compositions(elements[present], steps[present], offsets_of(present.sum(axis=1))).keys_at(steps[present])
