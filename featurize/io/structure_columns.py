"""The structures of a table's rows, from whichever of its columns hold them."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple, NoReturn

import numpy as np
import polars as pl

from featurize.crystals.arrays import Bools, Ints, Texts
from featurize.crystals.batch import Crystals
from featurize.io.formats.parsers import parse_values
from featurize.io.structures import columnar, optimade
from featurize.io.structures.cells import RefusedError
from featurize.io.structures.parsed import Parsed
from featurize.io.tables.columns import NATIVE, STRUCTURE_NAMES, find_column, plain, require_column

#: The values of a column, and the format that its name gives, to their rows.
Parser = Callable[[Sequence[Any], str | None], Parsed]
#: A cell of text that holds nothing, as spreadsheets, pandas and our own CSVs write it.
_BLANK = r"^\s*(null|nan|NaN|None)?\s*$"


class _Reader(NamedTuple):
    """One place where structures may be: its name, the rows that have one there, and how to read those."""

    name: str
    filled: Bools
    read: Callable[[Ints], Parsed]


@dataclass(frozen=True)
class StructureColumns:
    """A frame's structures. Each row takes the first of the known places that it fills."""

    frame: pl.DataFrame
    origin: str
    named: str | None = None  #: the only column to read, if the user names one
    parse: Parser = parse_values
    objects: Mapping[str, list[Any]] = field(default_factory=dict)  #: columns as Python values, by name

    def read(self) -> tuple[Crystals, Texts] | None:
        """The batch and why each row is refused, if it is; None if no column could hold structures."""
        waiting = np.ones(len(self.frame), bool)
        found: list[tuple[Ints, Parsed]] = []
        tried = []
        for reader in self._readers():
            tried.append(reader.name)
            rows = np.flatnonzero(waiting & reader.filled)
            if len(rows):
                found.append((rows, reader.read(rows)))
            waiting[rows] = False
            if not waiting.any():
                break
        if not tried:
            return None
        if waiting.any() or not found:
            rows = np.flatnonzero(waiting)
            found.append((rows, Parsed.each(range(len(rows)), partial(self._refuse_empty, tried))))
        if len(found) == 1:
            return found[0][1].crystals(), found[0][1].refusals
        order = np.argsort(np.concatenate([rows for rows, _ in found]))
        crystals = Crystals.concat([parsed.crystals() for _, parsed in found]).take(order)
        return crystals, np.concatenate([parsed.refusals for _, parsed in found])[order]

    def _refuse_empty(self, tried: list[str], _: int) -> NoReturn:
        if "relaxed" in self.frame.columns:
            raise RefusedError("it has no structure: predictions hold one only for rows that were relaxed")
        raise RefusedError(f"it has no structure: nothing is in {' or '.join(tried)}")

    def _readers(self) -> Iterator[_Reader]:
        if self.named:
            yield self._one_column(require_column(self.frame.columns, [self.named], self.origin))
            return
        for names, read in ((NATIVE, self._native), (optimade.ARRAYS, self._optimade)):
            columns = [column for name in names if (column := self._column(name)) is not None]
            if len(columns) == len(names):
                yield _Reader(", ".join(names), np.any(list(map(_filled, columns)), axis=0), read)
        for name in STRUCTURE_NAMES:
            if found := find_column(self.frame.columns, [name], self.origin):
                yield self._one_column(found)

    def _column(self, name: str, rows: Ints | None = None) -> pl.Series | None:
        found = find_column(self.frame.columns, [name], self.origin)
        if found is None:
            return None
        return self.frame[found] if rows is None or len(rows) == len(self.frame) else self.frame[found].gather(rows)

    def _native(self, rows: Ints) -> Parsed:
        lattice, species, coords = (self._column(name, rows) for name in NATIVE)
        assert lattice is not None and species is not None and coords is not None
        parsed = columnar.parse_arrays(lattice, species, coords)
        if (pbc := self._column("pbc", rows)) is not None:
            columnar.refuse_aperiodic(parsed, pbc)
        return parsed

    def _optimade(self, rows: Ints) -> Parsed:
        return optimade.parse_optimade(partial(self._column, rows=rows))

    def _one_column(self, name: str) -> _Reader:
        column = self.frame[name]
        expected = plain(name) if plain(name) in ("cif", "poscar") else None
        if (values := self.objects.get(name)) is not None:
            filled = np.array([not _is_blank(value) for value in values], bool)
            return _Reader(name, filled, lambda rows: self.parse([values[row] for row in rows], expected))
        if isinstance(column.dtype, pl.Struct):
            return _Reader(name, _filled(column), lambda rows: columnar.parse_structs(column.gather(rows)))
        texts = column.cast(pl.String)
        return _Reader(name, _filled(texts), lambda rows: self.parse(texts.gather(rows).to_list(), expected))


def _filled(column: pl.Series) -> Bools:
    blank = column.str.contains(_BLANK).fill_null(True) if column.dtype == pl.String else column.is_null()
    return ~blank.to_numpy()


def _is_blank(value: object) -> bool:
    """pandas has NaN for a missing object."""
    if isinstance(value, str | dict):
        return not value or (isinstance(value, str) and value.isspace())
    return value is None or isinstance(value, float)
