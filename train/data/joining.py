"""Measurements matched to structures: by id, or a bare formula to its lowest-energy polymorph."""

from typing import NamedTuple

import numpy as np
import polars as pl

from featurize.crystals.arrays import Ints
from featurize.crystals.batch import Crystals
from featurize.errors import InputError
from featurize.io.layouts import Layout
from featurize.io.source import Source
from featurize.io.tables.columns import E_FORM_NAMES, FORMULA_NAMES, texts
from featurize.io.tables.reading import Data
from featurize.options import option
from train.data.dataset import TARGET
from train.data.targets import with_target
from train.prediction.predictor import Predictor

_ENERGY_NAMES = (*E_FORM_NAMES, "e_above_hull", "energy_above_hull")


class Joined(NamedTuple):
    """For each measurement, its structure's place in `crystals` (or -1), id, and number of rivals."""

    crystals: Crystals
    place: Ints
    structure_id: pl.Series
    n_polymorphs: Ints


def join_structures(
    ids: pl.Series, keys: Ints, structures: Data, structure_column: str | None, base: Predictor, workers: int
) -> Joined:
    """Stream `structures` once. Where they come without energies, the base model ranks polymorphs."""
    source = Source(structures, Layout(structure_column=structure_column, look_for=(*_ENERGY_NAMES, *FORMULA_NAMES)))
    wanted = pl.DataFrame({"id": texts(ids).str.to_lowercase(), "key": keys}).with_row_index("row")
    bare = wanted.filter(pl.col("id").is_null())
    batches, tables = [], []
    for chunk in source.chunks(workers):
        if chunk.crystals is None:
            raise InputError(f"{chunk.origin}: holds no structures")
        table = chunk.columns.select(
            "material_id", id=texts(chunk.columns["material_id"]).str.to_lowercase(), key=chunk.compositions.keys()
        )
        is_wanted = table["id"].is_in(wanted["id"].implode()) | (
            table["key"].is_in(bare["key"].implode()) & pl.Series(chunk.status == 0)
        )
        if len(rows := is_wanted.arg_true().to_numpy()):
            part = chunk.take(rows)
            name = next((name for name in _ENERGY_NAMES if name in chunk.columns), None)
            energy = with_target(part, name).columns[TARGET].to_numpy() if name else base.predict(part).e_form
            batches.append(chunk.crystals.take(rows))
            tables.append(table[rows].with_columns(energy=pl.Series(energy, nan_to_null=True)))
    if not batches:
        raise InputError(f"{source.name}: has none of the measurements' ids or formulas; check {option('id_column')}")
    found = pl.concat(tables).with_row_index("place").sort("energy", nulls_last=True, maintain_order=True)
    by_id = wanted.join(found.drop("key"), on="id")
    if len(repeated := by_id.filter(pl.col("row").is_duplicated())):
        raise InputError(f"{source.name}: has more than one structure with the id {repeated['material_id'][0]!r}")
    polymorphs = found.group_by("key").agg(pl.col("place", "material_id").first(), n=pl.len())
    pairs = pl.concat([by_id.with_columns(n=0), bare.join(polymorphs, on="key")], how="diagonal_relaxed")
    pairs = wanted.select("row").join(pairs, on="row", how="left", maintain_order="left")
    place = pairs["place"].cast(pl.Int64).fill_null(-1)
    n_polymorphs = pairs["n"].fill_null(0)
    return Joined(Crystals.concat(batches), place.to_numpy(), pairs["material_id"], np.asarray(n_polymorphs))
