"""A user's table of energies, checked and turned into training chunks."""

import logging
from collections import defaultdict
from collections.abc import Iterator
from itertools import chain

import numpy as np
import polars as pl

from featurize.crystals.arrays import Bools
from featurize.crystals.chunk import Chunk
from featurize.crystals.formulas import reduced_formulas
from featurize.errors import InputError
from featurize.io.layouts import Layout
from featurize.io.source import Source
from featurize.io.tables.columns import DAMAGE, row_name
from featurize.options import option
from featurize.runtime.resources import usable_cores
from train.data.dataset import FAULT, TARGET
from train.data.joining import join_structures
from train.data.plausibility import PLAUSIBLE, likely_mistake
from train.data.relaxations import before_relaxation
from train.data.targets import (
    AS_TYPED,
    UNIT,
    atoms_as_typed,
    layout_with_target,
    typed_formulas,
    unit_named,
    with_target,
)
from train.options import FinetuneOptions
from train.prediction.predictor import Predictor
from train.storage.model import UNKNOWN_SCALE, scale_name

log = logging.getLogger(__name__)
#: The unit is judged on this many rows. A table that long is DFT, whose few outliers are dropped.
_JUDGED_ROWS = 5000
_LISTED = 5
#: An optional column that names the energy scale, as `screen collect` writes it.
_SCALE = "energy_scale"
NOTES_FILE = "measurements.txt"


class Measurements:
    """`notes` gathers, by kind, each row that was left out or needed a choice."""

    def __init__(self, options: FinetuneOptions, base: Predictor):
        if options.unit is not None:
            unit_named(options.unit)
        own_structures = options.structure_column if options.structures is None else None
        layout = Layout(options.id_column, own_structures, look_for=(DAMAGE, _SCALE), references=True)
        self.source = Source(options.data, layout_with_target(layout, options.target))
        self.workers = options.workers or usable_cores()
        self.notes: dict[str, list[str]] = defaultdict(list)
        #: As the option or the rows read so far state it.
        self.energy_scale = scale_name(options.energy_scale)
        self._options = options
        self._base = base

    def chunks(self) -> Iterator[Chunk]:
        """The rows that have a value, in eV/atom. The first few thousand are checked before any is given."""
        chunks = filter(len, map(self._with_values, self.source.chunks(self.workers)))
        if self._options.structures is not None:
            chunks = filter(len, self._joined(list(chunks)))
        head: list[Chunk] = []
        for chunk in chunks:
            head.append(chunk)
            if sum(map(len, head)) >= _JUDGED_ROWS:
                break
        self._judge(head)
        yield from chain(head, chunks)

    def report(self) -> None:
        """Say how many rows of each kind there were, with the first few."""
        for kind, rows in self.notes.items():
            more = f"; all are in the model's {NOTES_FILE}" if len(rows) > _LISTED else ""
            log.info("%s: %d %s (%s%s)", self.source.name, len(rows), kind, "; ".join(rows[:_LISTED]), more)

    def _note(self, kind: str, chunk: Chunk, marked: Bools, details: pl.Series | None = None) -> None:
        labels = chunk.columns.select(
            pl.concat_str(typed_formulas(chunk), "material_id", separator=" ", ignore_nulls=True)
        )
        for row in map(int, np.flatnonzero(marked)):
            detail = "" if details is None else f" → {details[row]}"
            self.notes[kind].append(f"{row_name(chunk.columns, row)}: {labels.item(row, 0)}{detail}")

    def _with_values(self, chunk: Chunk) -> Chunk:
        if DAMAGE in chunk.columns and len(damaged := chunk.columns[DAMAGE].is_not_null().arg_true()):
            raise InputError(
                f"{chunk.origin}, {row_name(chunk.columns, damaged[0])}: {chunk.columns[DAMAGE][damaged[0]]}"
            )
        has_input = chunk.crystals is not None or chunk.features is not None
        if (
            self._options.structures is None
            and not has_input
            and not self._base.model.architecture.encoding.from_compositions
        ):
            raise InputError(
                f"{chunk.origin}: has no structures; give {option('structures')} to join them by id or formula"
            )
        self._note_scale(chunk)
        chunk = with_target(chunk, self._options.target, self._options.unit)
        if self._options.structures is None and FAULT in (chunk := before_relaxation(chunk)).columns:
            faulty = chunk.columns[FAULT].is_not_null().to_numpy()
            self._note("not relaxed or flagged, left out", chunk, faulty)
            chunk = chunk.take(np.flatnonzero(~faulty))
        blank = chunk.columns[TARGET].is_null().to_numpy()
        self._note("blank, left out", chunk, blank)
        return chunk.take(np.flatnonzero(~blank))

    def _note_scale(self, chunk: Chunk) -> None:
        cells = chunk.columns.get_column(_SCALE, default=pl.Series([])).cast(pl.String).unique()
        scales = {self.energy_scale, *map(scale_name, cells)} - {UNKNOWN_SCALE}
        if len(scales) > 1:
            stated = f"{option('energy_scale')} and its column" if self._options.energy_scale else "its column"
            raise InputError(
                f"{chunk.origin}: by {stated} {_SCALE}, it is on several scales ({', '.join(sorted(scales))})"
            )
        self.energy_scale = scales.pop() if scales else UNKNOWN_SCALE

    def _joined(self, chunks: list[Chunk]) -> Iterator[Chunk]:
        if not chunks:
            return
        ids = pl.concat(chunk.columns["material_id"] for chunk in chunks)
        keys = np.concatenate([chunk.compositions.keys() for chunk in chunks])
        structures = self._options.structures
        assert structures is not None
        joined = join_structures(ids, keys, structures, self._options.structure_column, self._base, self.workers)
        start = 0
        for chunk in chunks:
            rows = slice(start, start + len(chunk))
            start = rows.stop
            place = joined.place[rows]
            chosen = joined.structure_id[rows]
            crystals = joined.crystals.take(place.clip(0))
            matched = place >= 0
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

    def _judge(self, head: list[Chunk]) -> None:
        if not head:
            return
        rows = pl.concat((chunk.columns for chunk in head), how="diagonal_relaxed")
        values = rows[AS_TYPED].to_numpy()
        energies = rows[TARGET].to_numpy()
        n_atoms = np.concatenate(list(map(atoms_as_typed, head)))
        in_cells = np.concatenate([chunk.compositions.n_atoms for chunk in head])
        n_atoms = np.where(n_atoms > 0, n_atoms, np.maximum(in_cells, 1))
        expected = np.concatenate([self._base.predict(chunk).e_form for chunk in head])
        known = np.isfinite(expected) & np.isfinite(values)
        if known.any() and (cause := likely_mistake(values[known], energies[known], n_atoms[known], expected[known])):
            raise InputError(
                f"{self.source.name}: the values are implausible as formation energies in {rows[UNIT][0]}: {cause}"
            )
        wild = np.flatnonzero((energies < PLAUSIBLE[0]) | (energies > PLAUSIBLE[1]))
        if len(values) < _JUDGED_ROWS and len(wild):
            row = int(wild[0])
            raise InputError(
                f"{self.source.name}, {row_name(rows, row)}: {values[row]:g} {rows[UNIT][row]} is implausible as a "
                "formation energy; is it a typing error, a total energy, or in another unit than the other rows?"
            )
