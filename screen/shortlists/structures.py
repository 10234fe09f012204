"""The structures of rows of predictions: a relaxed row's own, or the one that was screened."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import polars as pl

from featurize.crystals.arrays import Bools, Ints
from featurize.crystals.batch import Crystals
from featurize.crystals.formulas import reduced_formulas
from featurize.crystals.status import Status
from featurize.errors import InputError
from featurize.graphs.encoding import encode_crystals
from featurize.graphs.site_environment import FINGERPRINT_WIDTH
from featurize.io.source import Part, Source
from featurize.io.structures.columnar import from_arrays
from featurize.options import option
from featurize.runtime.resources import usable_cores
from featurize.runtime.workers import parallel_map
from screen.predictions.schema import STRUCTURE_SCHEMA, fingerprints_of, is_relaxed
from screen.shortlists.keys import structure_keys

#: Writing a structure with six decimals moves its fingerprint by less than this.
_SAME_FINGERPRINT = 1e-4
#: A file with fewer decimals can move a number just across a rounding step of the key. One of these moves it back.
_NUDGES = (0.0, 1e-7, -1e-7, 2e-6, -2e-6, 1e-5, -1e-5)
_QUESTION = "is it the input that was screened?"


@dataclass(frozen=True)
class Screened:
    """The candidates that rows of predictions were made from."""

    source: Source
    is_the_input: bool = False  #: of this very run, so that rows made from features or a formula have no structure

    def covers(self) -> pl.Expr:
        """The rows that it should have a structure for."""
        return pl.col("n_sites").is_not_null() if self.is_the_input else pl.lit(True)

    def structures(self, rows: pl.DataFrame, strict: bool = False) -> Crystals:
        """The structure of each row. One that is not what was scored is refused.

        The key settles that quickly, to the tolerance of matching. With `strict`, and for rows
        without a key, the fingerprint must agree too.
        """
        crystals = self._by_row_number(rows) or self._by_id(rows)
        has_key = rows["structure_key"].is_not_null().to_numpy()
        has_fingerprint = (rows["fingerprint"].list.len() == FINGERPRINT_WIDTH).fill_null(False).to_numpy()
        differing = np.union1d(
            _other_keys(rows, crystals, has_key),
            _other_fingerprints(rows, crystals, has_fingerprint & (strict | ~has_key)),
        )
        if len(differing):
            name = rows["material_id"][int(differing[0])]
            raise InputError(f"{self.source.name}: its {name!r} is not the structure that was scored; {_QUESTION}")
        return crystals

    def _by_row_number(self, rows: pl.DataFrame) -> Crystals | None:
        """Parses only the parts that hold these rows. None unless each row is where it was when screened."""
        if rows["row"].has_nulls() or rows["row"].lt(0).any():
            return None
        wanted = np.unique(rows["row"].to_numpy())

        def within(first_row: int, n_rows: int) -> Ints:
            return wanted[np.searchsorted(wanted, first_row) : np.searchsorted(wanted, first_row + n_rows)]

        parts = self.source.parts(int(wanted[0]), int(wanted[-1]) + 1)
        needed = (part for part in parts if len(within(part.first_row, len(part))))
        found, crystals = self._read(needed, pl.col("row"), rows["row"])
        if crystals is None or len(found) < len(wanted):
            return None
        places = np.searchsorted(wanted, rows["row"].to_numpy())
        names = ["material_id", "formula"]
        return crystals.take(places) if found[places].select(names).equals(rows.select(names)) else None

    def _by_id(self, rows: pl.DataFrame) -> Crystals:
        """A row is known by its id and formula, and among repeated ids by its row number.

        Spaces around an id do not count, as a spreadsheet or an earlier release may have dropped them.
        """
        trimmed = pl.col("material_id").str.strip_chars()
        found, crystals = self._read(self.source.parts(), trimmed, rows.select(trimmed).to_series())
        if crystals is None:
            raise InputError(f"{self.source.name}: holds no structures")
        index: dict[tuple[str, str], dict[int, int]] = defaultdict(dict)
        for place, (name, formula, row) in enumerate(found.select(trimmed, "formula", "row").iter_rows()):
            index[name, formula][row] = place
        places = []
        for name, formula, row in rows.select(trimmed, "formula", "row").iter_rows():
            alike = index[name, formula]
            if row not in alike and len(alike) != 1:
                raise InputError(
                    f"{self.source.name}: has {len(alike)} usable structures {name!r} of {formula}; {_QUESTION}"
                )
            places.append(alike[row] if row in alike else next(iter(alike.values())))
        return crystals.take(np.array(places, int))

    def _read(self, parts: Iterable[Part], column: pl.Expr, wanted: pl.Series) -> tuple[pl.DataFrame, Crystals | None]:
        """The `material_id`, `row`, `formula` and structure of each sound candidate with a wanted value of `column`."""
        workers = usable_cores()
        values = set(wanted)
        tables = []
        batches = []
        for first_row, chunk in parallel_map(lambda part: (part.first_row, part.load(workers)), parts, workers):
            if chunk.crystals is None:
                continue
            table = chunk.columns.select("material_id", row=pl.int_range(first_row, first_row + len(chunk)))
            is_wanted = np.array([value in values for value in table.select(column).to_series()], bool)
            chosen = np.flatnonzero(is_wanted & is_sound(chunk.crystals))
            batches.append(chunk.crystals.take(chosen))
            tables.append(table[chosen].with_columns(formula=reduced_formulas(batches[-1].compositions)))
        return (pl.concat(tables), Crystals.concat(batches)) if batches else (pl.DataFrame(), None)


def _other_keys(rows: pl.DataFrame, crystals: Crystals, checked: Bools) -> Ints:
    suspects = np.flatnonzero(checked)
    for nudge in _NUDGES:
        keys = structure_keys(crystals.take(suspects), nudge)
        suspects = suspects[(keys != rows["structure_key"].gather(suspects)).to_numpy()]
    return suspects


def _other_fingerprints(rows: pl.DataFrame, crystals: Crystals, checked: Bools) -> Ints:
    suspects = np.flatnonzero(checked)
    if not len(suspects):
        return suspects
    recorded = fingerprints_of(rows["fingerprint"][suspects])
    found = encode_crystals(crystals.take(suspects), "sites", fingerprints=True).fingerprint
    return suspects[~(np.abs(found - recorded) < _SAME_FINGERPRINT).all(axis=1)]


def is_sound(crystals: Crystals) -> Bools:
    """Which crystals could be read, and have a volume."""
    return np.asarray((crystals.status == Status.OK) & (crystals.volume_per_atom > 0))


def relaxed_structures(rows: pl.DataFrame) -> Crystals:
    """The structures that relaxed rows carry. A missing or damaged one is not `is_sound`."""
    missing = pl.repeat(None, len(rows), dtype=pl.String, eager=True)
    lattice, species, frac_coords = (rows.get_column(name, default=missing) for name in STRUCTURE_SCHEMA)
    return from_arrays(lattice, species, frac_coords)


def predicted_structures(rows: pl.DataFrame, screened: Screened | None) -> Crystals:
    """The best guess at each row's crystal: the relaxed one, or else the screened one at its predicted volume."""
    relaxed = is_relaxed(rows).to_numpy()
    batches = [relaxed_structures(rows.filter(relaxed))]
    damaged = rows.filter(relaxed).filter(~is_sound(batches[0]))
    if len(damaged):
        name = damaged["material_id"][0]
        raise InputError(f"{name!r} was relaxed, but its {', '.join(STRUCTURE_SCHEMA)} are missing or damaged")
    others = rows.filter(~relaxed)
    if len(others):
        if screened is None:
            raise InputError(
                f"{option('export')} needs {option('structures')}, the candidates that were screened: "
                f"{len(others):,} of the {len(rows):,} rows were not relaxed, such as {others['material_id'][0]!r}"
            )
        crystals = screened.structures(others, strict=True)
        volume = others["volume_pred"].to_numpy()
        batches.append(crystals.scaled_to(np.where(np.isnan(volume), crystals.volume_per_atom, volume)))
    places = np.concatenate([np.flatnonzero(relaxed), np.flatnonzero(~relaxed)])
    return Crystals.concat(batches).take(np.argsort(places))
