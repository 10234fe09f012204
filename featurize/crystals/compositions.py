"""A batch of compositions, which is all that the hull and 145 of the features need."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from featurize.crystals.arrays import Bools, Floats, Ints, any_in_row, gather, offsets_of, row_of_each
from featurize.crystals.elements import FORMULA_RANK, N_ELEMENTS
from featurize.runtime.compiling import kernel

#: A composition's key tells fractions apart that differ by one in so many.
KEY_STEPS = 10_000


@dataclass(frozen=True)
class Compositions:
    """Each row's distinct elements, in formula order, with their amounts. A row may be empty."""

    elements: Ints
    amounts: Floats
    offsets: Ints

    @classmethod
    def tally(cls, species: Ints, offsets: Ints, amounts: Floats | None = None) -> Self:
        """Add up each row's atoms by element. A row with an unknown element (0) is left empty."""
        amounts = np.ones(len(species)) if amounts is None else np.array(amounts, np.float64)
        return cls(*_tally(np.array(species, np.uint8), amounts, np.array(offsets), FORMULA_RANK))

    @classmethod
    def concat(cls, batches: Sequence[Self]) -> Self:
        """Several batches as one."""
        return cls(
            np.concatenate([batch.elements for batch in batches]),
            np.concatenate([batch.amounts for batch in batches]),
            offsets_of(np.concatenate([batch.n_elements for batch in batches])),
        )

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def take(self, rows: Ints) -> Self:
        """Some of the rows."""
        entries, offsets = gather(self.offsets, rows)
        return type(self)(self.elements[entries], self.amounts[entries], offsets)

    @property
    def n_elements(self) -> Ints:
        """Distinct elements in each row."""
        return np.diff(self.offsets)

    @cached_property
    def rows(self) -> Ints:
        """The row of each entry."""
        return row_of_each(self.offsets)

    @cached_property
    def n_atoms(self) -> Floats:
        """Each row's total amount."""
        return np.bincount(self.rows, self.amounts, len(self)).astype(float)

    @cached_property
    def fractions(self) -> Floats:
        """Amounts that sum to one in each row."""
        return self.amounts / self.n_atoms[self.rows]

    def padded(self, values: Ints | Floats, width: int) -> Any:
        """One value an entry, as a (rows, width) table filled up with zeros and cut at `width`."""
        table = np.zeros((len(self), width), values.dtype)
        column = np.arange(len(values)) - self.offsets[self.rows]
        table[self.rows[column < width], column[column < width]] = values[column < width]
        return table

    def mean(self, by_element: Floats) -> Floats:
        """Each row's atom-weighted mean of an elemental property."""
        weighted = self.fractions * by_element[self.elements]
        return np.bincount(self.rows, weighted, len(self)).astype(float)

    def holds_any(self, marked: Bools) -> Bools:
        """Whether each row has one of the marked elements."""
        return any_in_row(self.offsets, marked[self.elements])

    def holds_only(self, elements: Sequence[int] | Ints) -> Bools:
        """Whether each row lies within a chemical system."""
        return ~self.holds_any(~np.isin(np.arange(N_ELEMENTS), elements))

    def keys(self) -> Ints:
        """A 64-bit hash, equal where atomic fractions agree to four decimals. Models store it."""
        return self.keys_at(np.rint(self.fractions * KEY_STEPS))

    def keys_at(self, steps: Ints | Floats) -> Ints:
        """The same from each entry's fraction in whole `KEY_STEPS`."""
        return self._hash(steps.astype(np.uint64) * np.uint64(256) + self.elements.astype(np.uint64))

    def system_keys(self) -> Ints:
        """A 64-bit hash of the set of elements."""
        return self._hash(self.elements.astype(np.uint64))

    def _hash(self, entries: Ints) -> Ints:
        sums = np.zeros(len(entries) + 1, np.uint64)
        np.cumsum(scramble(entries), out=sums[1:])
        return np.diff(sums[self.offsets])


def scramble(numbers: Ints) -> Ints:
    """The SplitMix64 finalizer: a fixed bijection on uint64 whose output looks random."""
    mixed = numbers.astype(np.uint64) + np.uint64(0x9E3779B97F4A7C15)
    mixed = (mixed ^ (mixed >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    mixed = (mixed ^ (mixed >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return mixed ^ (mixed >> np.uint64(31))


@kernel
def _tally(species: Ints, amounts: Floats, offsets: Ints, rank: Ints) -> tuple[Ints, Floats, Ints]:
    elements = np.empty(len(species), np.uint8)
    totals = np.empty(len(species))
    ends = np.zeros(len(offsets), np.int64)
    running = np.zeros(N_ELEMENTS)
    end = 0
    for row in range(len(offsets) - 1):
        start = end
        for atom in range(offsets[row], offsets[row + 1]):
            z = species[atom]
            if running[z] == 0 and amounts[atom] > 0:
                place = end
                while place > start and rank[elements[place - 1]] > rank[z]:
                    elements[place] = elements[place - 1]
                    place -= 1
                elements[place] = z
                end += 1
            running[z] += amounts[atom]
        unknown = running[0] > 0
        for entry in range(start, end):
            totals[entry] = running[elements[entry]]
            running[elements[entry]] = 0
        if unknown:
            end = start
        ends[row + 1] = end
    return elements[:end], totals[:end], ends
