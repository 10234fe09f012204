"""Training rows: cleaned once, then kept on disk and read by memory map, so that size is no limit."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from featurize.crystals.arrays import Bools, Floats, Ints
from featurize.crystals.chunk import Chunk
from featurize.crystals.compositions import Compositions
from featurize.crystals.elements import N_ELEMENTS
from featurize.crystals.status import STATUS_NAMES
from featurize.errors import InputError
from featurize.graphs.encoding import Inputs, encode
from featurize.io.tables.columns import truths
from featurize.runtime.workers import parallel_map
from train.data.stores import CrystalStore, FeatureStore
from train.networks.architectures import Architecture

#: The column of a chunk that holds the energy in eV/atom.
TARGET = "e_form"
#: An optional column: true where the energy is only known to be at least the one given.
BOUND = "is_lower_bound"
#: Optional columns of rows that a force field labelled: its own error, the volume per atom that the
#: cell relaxed to, and any reason to drop the row.
TARGET_STD, RELAXED_VOLUME, FAULT = "__target_std", "__relaxed_volume", "__fault"
_PIECE_ROWS = 2048


@dataclass(frozen=True)
class Cleaning:
    """What is dropped, besides rows with a status or without an energy."""

    energy_range: tuple[float, float] = (-20.0, 5.0)  #: eV/atom; the default is the paper's
    excluded: Ints = field(default_factory=lambda: np.zeros(0, np.uint64))  #: sorted composition keys


def _store_for(architecture: Architecture) -> type[FeatureStore] | type[CrystalStore]:
    return FeatureStore if architecture.batching.stores_inputs else CrystalStore


@dataclass(frozen=True)
class Dataset:
    """Rows ready for one architecture.

    `table` has a row for each of `store`: `material_id`, `e_form`, `is_lower_bound`, `source`, `key`,
    `system`, `n_elements`, `n_nodes`, `n_edges`, `log_volume` and `target_std`, which is NaN unless
    a force field labelled the row.
    """

    architecture: Architecture
    table: pl.DataFrame
    compositions: Compositions
    store: FeatureStore | CrystalStore
    dropped: list[dict[str, int]]  #: for each source, how many rows were dropped for each reason
    _columns: dict[str, Floats] = field(default_factory=dict, init=False, repr=False)

    def __len__(self) -> int:
        return len(self.table)

    def column(self, name: str) -> Floats:
        """A column as a NumPy array."""
        if name not in self._columns:
            self._columns[name] = self.table[name].to_numpy()
        return self._columns[name]

    def element_counts(self, rows: Ints) -> Ints:
        """How many of these rows hold each element. A bound says too little to count."""
        rows = rows[~self.column(BOUND)[rows]]
        return np.bincount(self.compositions.take(rows).elements, minlength=N_ELEMENTS)

    def dft_compositions(self) -> Ints:
        """The sorted keys of the rows whose energy is neither a bound nor a force field's."""
        return np.unique(self.column("key")[np.isnan(self.column("target_std")) & ~self.column(BOUND)])

    def inputs(self, rows: Ints) -> Inputs:
        """What the network reads for these rows."""
        return self.store.inputs(rows, self.architecture.reads)

    def pieces(self, rows: Ints) -> Iterator[Inputs]:
        """The same, a few thousand rows at a time."""
        return map(self.inputs, in_pieces(rows))


def in_pieces(rows: Ints) -> Iterator[Ints]:
    """Runs of rows whose inputs take little memory."""
    return (rows[start : start + _PIECE_ROWS] for start in range(0, len(rows), _PIECE_ROWS))


@dataclass(frozen=True)
class _Cleaned:
    table: pl.DataFrame
    compositions: Compositions
    arrays: dict[str, Any]
    dropped: Counter[str]


def build_dataset(
    sources: Sequence[tuple[str, Iterable[Chunk]]],
    architecture: Architecture,
    folder: Path,
    cleaning: Cleaning,
    workers: int,
) -> Dataset:
    """Clean and store chunks that carry `TARGET`, each source with its name."""
    folder.mkdir(parents=True, exist_ok=True)
    tables, compositions, layouts = [], [], {}
    dropped: list[Counter[str]] = [Counter() for _ in sources]
    with ExitStack() as stack:
        files = {}
        for index, (_, chunks) in enumerate(sources):
            for part in parallel_map(partial(_clean, architecture, cleaning), chunks, workers):
                tables.append(part.table.with_columns(source=pl.lit(index, pl.Int32)))
                compositions.append(part.compositions)
                dropped[index] += part.dropped
                for name, array in part.arrays.items():
                    if name not in files:
                        files[name] = stack.enter_context((folder / name).open("wb"))
                        layouts[name] = array.dtype, array.shape[1:]
                    files[name].write(np.ascontiguousarray(array).data)
    table = pl.concat(tables) if tables else pl.DataFrame({"source": []})
    for index, reasons in enumerate(dropped):
        if index not in table["source"]:
            cause = f" ({describe_dropped(reasons)})" if reasons else "; it is empty"
            raise InputError(f"{sources[index][0]}: no usable row{cause}")
    maps = {name: np.memmap(folder / name, kind, "r+").reshape(-1, *shape) for name, (kind, shape) in layouts.items()}
    store = _store_for(architecture).from_kept(dict(maps))
    return Dataset(architecture, table.rechunk(), Compositions.concat(compositions), store, list(map(dict, dropped)))


def describe_dropped(reasons: dict[str, int]) -> str:
    """Such as "dropped 3: 2 no energy, 1 overlapping_sites"."""
    listed = ", ".join(f"{count:,} {reason}" for reason, count in reasons.items())
    return f"dropped {sum(reasons.values()):,}: {listed}" if reasons else "dropped none"


def _clean(architecture: Architecture, cleaning: Cleaning, chunk: Chunk) -> _Cleaned:
    inputs, status, *_ = encode(chunk, architecture.reads)
    energy = chunk.columns[TARGET].cast(pl.Float64).to_numpy()
    keys = chunk.compositions.keys()
    low, high = cleaning.energy_range
    stated = chunk.columns.get_column(FAULT, default=pl.Series([], dtype=pl.String))
    faults = {reason: stated.eq_missing(reason).to_numpy() for reason in stated.drop_nulls().unique().sort()}
    faults |= {name: status == code for code, name in enumerate(STATUS_NAMES) if code} | {
        "with no energy": np.isnan(energy),
        f"outside {low:g} to {high:g} eV/atom": (energy < low) | (energy > high),
        "with an excluded composition": among(keys, cleaning.excluded),
    }
    keep = np.ones(len(chunk), bool)
    dropped = Counter[str]()
    for reason, faulty in faults.items():
        dropped[reason] = int((keep & faulty).sum())
        keep &= ~faulty
    rows = np.flatnonzero(keep)
    n_nodes, n_edges = architecture.batching.sizes(inputs)
    volume = np.ones(len(chunk)) if chunk.crystals is None else chunk.crystals.volume_per_atom
    volume = chunk.columns.get_column(RELAXED_VOLUME, default=pl.Series(volume)).to_numpy()
    target_std = chunk.columns.get_column(TARGET_STD, default=pl.Series(np.full(len(chunk), np.nan)))
    table = pl.DataFrame(
        {
            "material_id": chunk.columns["material_id"],
            TARGET: energy.astype(np.float32),
            BOUND: truths(chunk.columns[BOUND]) if BOUND in chunk.columns else np.zeros(len(chunk), bool),
            "key": keys,
            "system": chunk.compositions.system_keys(),
            "n_elements": chunk.compositions.n_elements,
            "n_nodes": n_nodes,
            "n_edges": n_edges,
            "target_std": target_std.cast(pl.Float32),
        }
    )[rows]
    table = table.with_columns(log_volume=np.log(volume[rows]).astype(np.float32))
    arrays = _store_for(architecture).to_keep(chunk, inputs, rows)
    return _Cleaned(table, chunk.compositions.take(rows), arrays, +dropped)


def among(keys: Ints, sorted_keys: Ints) -> Bools:
    """Which keys are among the sorted ones."""
    return np.searchsorted(sorted_keys, keys, "right") > np.searchsorted(sorted_keys, keys)
