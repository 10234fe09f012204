"""A user's table of energies, checked and turned into training chunks."""

import logging
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import chain

import numpy as np
import polars as pl

from featurize.crystals.arrays import Bools, Floats
from featurize.crystals.chunk import Chunk
from featurize.crystals.formulas import parse_formulas, reduced_formulas
from featurize.errors import InputError
from featurize.io.layouts import Layout
from featurize.io.source import Source
from featurize.io.tables.columns import DAMAGE, FORMULA_NAMES, row_name
from featurize.io.tables.reading import Data
from train.data.dataset import TARGET
from train.data.joining import join_structures
from train.data.targets import layout_with_target, with_target
from train.data.units import PLAUSIBLE, likely_mistake, per_atom
from train.prediction.predictor import Predictor

log = logging.getLogger(__name__)
#: The unit is judged on this many rows. A table that long is DFT, whose few outliers are dropped.
_JUDGED_ROWS = 5000
_LISTED = 5
NOTES_FILE = "measurements.txt"


@dataclass
class Measurements:
    """`notes` gathers, by kind, each row that was left out or needed a choice."""

    data: Data
    base: Predictor
    target: str | None
    unit: str
    structures: Data
    id_column: str | None
    structure_column: str | None
    workers: int
    notes: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))

    def __post_init__(self) -> None:
        own_structures = self.structure_column if self.structures is None else None
        layout = Layout(self.id_column, own_structures, look_for=(*FORMULA_NAMES, DAMAGE), references=True)
        self.source = Source(self.data, layout_with_target(layout, self.target))

    def chunks(self) -> Iterator[Chunk]:
        """The rows that have a value, in eV/atom. The first few thousand are checked before any is given."""
        chunks = filter(len, map(self._with_values, self.source.chunks(self.workers)))
        if self.structures is not None:
            chunks = filter(len, self._joined(list(chunks)))
        head: list[Chunk] = []
        for chunk in chunks:
            head.append(chunk)
            if sum(map(len, head)) >= _JUDGED_ROWS:
                break
        self._judge(head)
        for chunk in chain(head, chunks):
            energies = per_atom(chunk.columns[TARGET].to_numpy(), self.unit, self._atoms_as_typed(chunk))
            yield replace(chunk, columns=chunk.columns.with_columns(pl.Series(TARGET, energies)))

    def report(self) -> None:
        """Say how many rows of each kind there were, with the first few."""
        for kind, rows in self.notes.items():
            more = f"; all are in the model's {NOTES_FILE}" if len(rows) > _LISTED else ""
            log.info("%s: %d %s (%s%s)", self.source.name, len(rows), kind, "; ".join(rows[:_LISTED]), more)

    def _note(self, kind: str, chunk: Chunk, marked: Bools, details: pl.Series | None = None) -> None:
        labels = chunk.columns.select(
            pl.concat_str(_typed_formulas(chunk), "material_id", separator=" ", ignore_nulls=True)
        )
        for row in map(int, np.flatnonzero(marked)):
            detail = "" if details is None else f" → {details[row]}"
            self.notes[kind].append(f"{row_name(chunk.columns, row)}: {labels.item(row, 0)}{detail}")

    def _with_values(self, chunk: Chunk) -> Chunk:
        if DAMAGE in chunk.columns and len(damaged := chunk.columns[DAMAGE].is_not_null().arg_true()):
            raise InputError(
                f"{chunk.origin}, {row_name(chunk.columns, damaged[0])}: {chunk.columns[DAMAGE][damaged[0]]}"
            )
        if (
            self.structures is None
            and chunk.crystals is None
            and chunk.features is None
            and self.base.model.architecture.reads != "composition"
        ):
            raise InputError(f"{chunk.origin}: has no structures; give --structures FILE to join them by id or formula")
        chunk = with_target(chunk, self.target, thousands=self.unit == "kJ/mol")
        blank = chunk.columns[TARGET].is_null().to_numpy()
        self._note("blank, left out", chunk, blank)
        return chunk.take(np.flatnonzero(~blank))

    def _joined(self, chunks: list[Chunk]) -> Iterator[Chunk]:
        if not chunks:
            return
        ids = pl.concat(chunk.columns["material_id"] for chunk in chunks)
        keys = np.concatenate([chunk.compositions.keys() for chunk in chunks])
        joined, start = (join_structures(ids, keys, self.structures, self.structure_column, self.base, self.workers), 0)
        for chunk in chunks:
            rows, start = slice(start, start + len(chunk)), start + len(chunk)
            place, chosen = joined.place[rows], joined.structure_id[rows]
            crystals, matched = joined.crystals.take(place.clip(0)), place >= 0
            self._note("unmatched, left out", chunk, ~matched)
            polymorphs = chosen + " (1 of " + pl.Series(joined.n_polymorphs[rows]).cast(pl.String) + ")"
            self._note(
                "bare formulas, given their lowest-energy polymorph", chunk, joined.n_polymorphs[rows] > 0, polymorphs
            )
            differs = matched & (chunk.compositions.n_elements > 0) & (keys[rows] != crystals.compositions.keys())
            self._note(
                "formulas that disagree with their structure, kept",
                chunk,
                differs,
                reduced_formulas(crystals.compositions),
            )
            repeated = ~pl.Series(joined.place).is_first_distinct().to_numpy()[rows]
            self._note("repeats of a structure, kept", chunk, matched & repeated)
            columns = chunk.columns.with_columns(material_id=chosen)
            yield Chunk(chunk.origin, columns, crystals.compositions, crystals.status, crystals).take(
                np.flatnonzero(matched)
            )

    def _atoms_as_typed(self, chunk: Chunk) -> Floats:
        n_atoms = parse_formulas(_typed_formulas(chunk)).n_atoms
        if self.unit == "kJ/mol" and not n_atoms.all():
            raise InputError(
                f"{chunk.origin}, {row_name(chunk.columns, int(n_atoms.argmin()))}: "
                "kJ/mol needs a readable formula to divide by"
            )
        return np.where(n_atoms > 0, n_atoms, np.maximum(chunk.compositions.n_atoms, 1))

    def _judge(self, head: list[Chunk]) -> None:
        if not head:
            return
        values = np.concatenate([chunk.columns[TARGET].to_numpy() for chunk in head])
        n_atoms = np.concatenate(list(map(self._atoms_as_typed, head)))
        expected = np.concatenate([self.base.predict(chunk).e_form for chunk in head])
        known = np.isfinite(expected) & np.isfinite(values)
        if known.any() and (cause := likely_mistake(values[known], self.unit, n_atoms[known], expected[known])):
            raise InputError(
                f"{self.source.name}: the values are implausible as formation energies in {self.unit}: {cause}"
            )
        energies = per_atom(values, self.unit, n_atoms)
        if len(values) < _JUDGED_ROWS and len(
            wild := np.flatnonzero((energies < PLAUSIBLE[0]) | (energies > PLAUSIBLE[1]))
        ):
            rows = pl.concat((chunk.columns for chunk in head), how="diagonal_relaxed")
            raise InputError(
                f"{self.source.name}, {row_name(rows, wild[0])}: {values[wild[0]]:g} {self.unit} is implausible as a "
                "formation energy; is it a typing error, a total energy, or in another unit than the other rows?"
            )


def _typed_formulas(chunk: Chunk) -> pl.Series:
    name = next((name for name in FORMULA_NAMES if name in chunk.columns), None)
    usable = name is not None and not chunk.columns[name].dtype.is_nested()
    return chunk.columns[name].cast(pl.String) if name and usable else pl.Series([None] * len(chunk), dtype=pl.String)
