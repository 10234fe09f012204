"""The batch of crystal structures that flows through everything."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Self

import numpy as np

from featurize.crystals.arrays import Floats, Ints, gather, offsets_of, row_of_each, runs
from featurize.crystals.compositions import Compositions
from featurize.crystals.elements import N_ELEMENTS

if TYPE_CHECKING:
    from pymatgen.core import Structure


@dataclass(frozen=True)
class Crystals:
    """Flat arrays plus offsets. A row whose `status` is not OK may have any content, or none."""

    lattice: Floats  #: (crystals, 3, 3), rows a, b, c in Å
    species: Ints  #: (sites,), atomic numbers; 0 if unknown
    frac_coords: Floats  #: (sites, 3)
    offsets: Ints  #: (crystals + 1,)
    status: Ints  #: (crystals,), what the reader found

    def __post_init__(self) -> None:
        # One memory layout, so that each kernel is compiled once.
        kinds = {"lattice": "f8", "species": "u1", "frac_coords": "f8", "offsets": "i8", "status": "u1"}
        for name, kind in kinds.items():
            object.__setattr__(self, name, np.require(getattr(self, name), kind, ["C", "W"]))

    @classmethod
    def concat(cls, batches: Sequence[Self]) -> Self:
        """Several batches as one."""
        return cls(
            np.concatenate([batch.lattice for batch in batches]),
            np.concatenate([batch.species for batch in batches]),
            np.concatenate([batch.frac_coords for batch in batches]),
            offsets_of(np.concatenate([batch.n_sites for batch in batches])),
            np.concatenate([batch.status for batch in batches]),
        )

    def __len__(self) -> int:
        return len(self.lattice)

    @property
    def n_sites(self) -> Ints:
        """Sites in each cell."""
        return np.diff(self.offsets)

    @cached_property
    def compositions(self) -> Compositions:
        """The content of each cell."""
        return Compositions.tally(self.species, self.offsets)

    @property
    def volume_per_atom(self) -> Floats:
        """Å³; not finite for a row without sites."""
        a, b, c = self.lattice.transpose(1, 0, 2)
        with np.errstate(all="ignore"):
            return np.asarray(np.abs((np.cross(a, b) * c).sum(axis=1)) / self.n_sites)

    def take(self, rows: Ints) -> Self:
        """Some of the rows, in any order, with repeats."""
        sites, offsets = gather(self.offsets, rows)
        return type(self)(self.lattice[rows], self.species[sites], self.frac_coords[sites], offsets, self.status[rows])

    def pieces(self, max_sites: int) -> Iterator[Self]:
        """The rows in order, about `max_sites` at a time."""
        for rows in runs((self.offsets, max_sites)):
            yield self.take(np.arange(rows.start, rows.stop))

    def substitute(self, old: Ints, new: Ints) -> Self:
        """Replace, all at once, element `old[i, k]` by `new[i, k]` in crystal `i`."""
        table = np.tile(np.arange(N_ELEMENTS, dtype=np.uint8), (len(self), 1))
        np.put_along_axis(table, old, new, axis=1)
        return replace(self, species=table[row_of_each(self.offsets), self.species])

    def to_pymatgen(self, row: int) -> "Structure":
        """One crystal as a pymatgen `Structure`."""
        from pymatgen.core import Structure

        sites = slice(self.offsets[row], self.offsets[row + 1])
        return Structure(self.lattice[row], self.species[sites].tolist(), self.frac_coords[sites])

    def scaled_to(self, volume_per_atom: Floats) -> Self:
        """The same shapes at other volumes."""
        factor = np.cbrt(volume_per_atom / self.volume_per_atom)
        return replace(self, lattice=self.lattice * factor[:, None, None])
