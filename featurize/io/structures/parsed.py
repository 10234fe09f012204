"""Many rows as a reader found them: plain arrays, which pass cheaply between processes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Self, TypeVar

import numpy as np

from featurize.crystals.arrays import Bools, Floats, Ints, Texts, any_in_row, offsets_of
from featurize.crystals.status import MAX_SITES, Status
from featurize.errors import first_line
from featurize.io.structures.cells import NO_CELL, Cell, RefusedError

if TYPE_CHECKING:
    from featurize.crystals.batch import Crystals

Item = TypeVar("Item")
#: A coordinate beyond this has no digits left to place its site in the cell.
_LARGEST_COORDINATE = 1e9


@dataclass(frozen=True)
class Parsed:
    """The fields of `Crystals`, before coordinates are made fractional, with the reason for each refusal."""

    lattice: Floats
    species: Ints
    coords: Floats
    offsets: Ints
    cartesian: Bools
    status: Ints
    refusals: Texts

    @classmethod
    def each(cls, items: Sequence[Item], parse: Callable[[Item], Cell]) -> Self:
        """One row an item. One that cannot be read has a status and no sites."""
        lattice = np.zeros((len(items), 3, 3))
        status = np.zeros(len(items), np.uint8)
        refusals = np.full(len(items), None)
        cartesian = np.zeros(len(items), bool)
        counts = np.zeros(len(items), np.int64)
        species: list[int] = []
        coords = [np.zeros((0, 3))]
        for row, item in enumerate(items):
            try:
                cell = parse(item)
                lattice[row] = np.array(cell.lattice, float).reshape(3, 3)
                coords.append(np.array(cell.coords, float).reshape(len(cell.species), 3))
            except RefusedError as refusal:
                status[row] = refusal.status
                refusals[row] = str(refusal)
            except Exception as error:  # On damaged text, other people's parsers raise whatever they like.
                status[row] = Status.UNREADABLE
                refusals[row] = f"it is damaged or cut short ({_cause(error)})"
            else:
                cartesian[row] = cell.cartesian
                counts[row] = len(cell.species)
                species += cell.species
        sites = np.array(species, np.uint8)
        return cls(lattice, sites, np.concatenate(coords), offsets_of(counts), cartesian, status, refusals)

    def refuse(self, rows: Bools | np.bool_, detail: str, status: Status = Status.UNREADABLE) -> None:
        """Give a status to those of the marked rows that have none yet."""
        fresh = rows & (self.status == Status.OK)
        self.status[fresh] = status
        self.refusals[fresh] = detail

    def crystals(self) -> "Crystals":
        """The batch, once every row that needs a status has one.

        What takes geometry to see, such as overlapping sites, is left to the tessellation.
        """
        from featurize.crystals.batch import Crystals  # It loads numba, which most parsers do without.

        n_sites = np.diff(self.offsets)
        wild = ~(np.abs(self.coords) < _LARGEST_COORDINATE).ravel()
        self.refuse(n_sites == 0, "it has no sites")
        self.refuse(~np.isfinite(self.lattice).all(axis=(1, 2)), "a number of the cell is missing or not finite")
        self.refuse(any_in_row(3 * self.offsets, wild), "a coordinate is missing, not finite or huge")
        self.refuse(n_sites > MAX_SITES, f"it has more than {MAX_SITES:,} sites", Status.TOO_MANY_SITES)
        self.refuse(any_in_row(self.offsets, self.species == 0), "a species is no element", Status.UNSUPPORTED_ELEMENT)
        self.refuse(~self.lattice.any(axis=(1, 2)), NO_CELL, Status.DEGENERATE_CELL)
        return Crystals(self.lattice, self.species, self._frac_coords(), self.offsets, self.status)

    def _frac_coords(self) -> Floats:
        if not self.cartesian.any():
            return self.coords
        a, b, c = self.lattice.transpose(1, 0, 2)
        with np.errstate(all="ignore"):  # A flat cell is refused before its sites are read.
            dual = np.stack([np.cross(b, c), np.cross(c, a), np.cross(a, b)], axis=1)
            dual /= (dual[:, 0] * a).sum(axis=1)[:, None, None]
            dual[~self.cartesian] = np.eye(3)
            return np.einsum("sij,sj->si", np.repeat(dual, np.diff(self.offsets), axis=0), self.coords)


def _cause(error: Exception) -> str:
    return f"no {first_line(error)}" if isinstance(error, KeyError) else first_line(error)[:120]
