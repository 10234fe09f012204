"""Build the folder of data sets that the benchmarks, the tests and the other scripts read, from public downloads.

    python -m scripts.build_data DATA_FOLDER

Files that the folder has are kept. docs/training.md lists them, and how they differ from those behind our figures.
"""

import logging
import shutil
import sys
from collections.abc import Callable
from pathlib import Path

import polars as pl
from matminer.datasets import load_dataset

import screen
from featurize import parse_formulas, read_crystals
from featurize.crystals.elements import NUMBERS
from featurize.io.output import write_table
from featurize.io.source import Source
from featurize.io.structures.columnar import native_columns
from featurize.runtime.files import replacing
from screen.downloads import DOWNLOADS
from screen.energies.references import OLDER_LESS_NEWER
from screen.evaluation.truth import read_truth
from screen.shortlists.structures import is_sound

#: WBM's chemical systems are scored one in so many.
ONE_IN = 5


def structures(name: str) -> pl.DataFrame:
    """A download's sound structures in the native layout, with their ids."""
    frames = []
    for chunk in Source(screen.download(name)).chunks():
        assert chunk.crystals is not None
        frame = chunk.columns.select("material_id").hstack(native_columns(chunk.crystals))
        frames.append(frame.filter(is_sound(chunk.crystals)))
    return pl.concat(frames)


def energies(name: str) -> pl.DataFrame:
    """A download's `material_id`, `formula`, `e_form` and `e_above_hull`, on its own elemental references."""
    return read_truth(screen.download(name), has_hull=False, is_mp2020=True)[0]


def materials_project_energies() -> pl.DataFrame:
    """On our references: the published distance to the hull, plus the hull's energy."""
    rows = energies("mp-hull")
    content = parse_formulas(rows["formula"])
    hull = screen.load_hull("mp-hull")
    assert hull is not None
    rows = rows.with_columns(e_form=pl.col("e_above_hull") + hull.energy(content))
    return rows.filter(~hull.is_outside(content))


def materials_project() -> pl.DataFrame:
    rows = materials_project_energies().select("material_id", "e_form", "e_above_hull")
    return structures("mp-structures").join(rows, on="material_id", maintain_order="left")


def stable_phases() -> pl.DataFrame:
    return materials_project_energies().filter(pl.col("e_above_hull") <= 0).select("formula", "e_form")


def wbm_truth() -> pl.DataFrame:
    rows = energies("wbm-truth")
    content = parse_formulas(rows["formula"])
    rows = rows.select("material_id", pl.col("e_form") - content.mean(OLDER_LESS_NEWER), "e_above_hull")
    return rows.filter(content.system_keys() % ONE_IN == 0)


def measurements() -> pl.DataFrame:
    return pl.from_pandas(load_dataset("expt_formation_enthalpy"))


def perovskites() -> pl.DataFrame:
    names = {"atom a": "A", "atom b": "B", "lowest distortion": "distortion", "e_hull": "stability"}
    return pl.from_pandas(load_dataset("wolverton_oxides")[list(names)]).rename(names)


def jarvis() -> pl.DataFrame:
    table = load_dataset("jarvis_dft_3d")
    rows = native_columns(read_crystals(list(table["structure"])))
    rows = rows.with_columns(material_id=pl.Series(list(table["jid"])), e_form=table["e_form"].to_numpy())
    return rows.filter(pl.col("species").list.contains(NUMBERS["O"]) | pl.col("species").list.contains(NUMBERS["N"]))


TABLES: dict[str, Callable[[], pl.DataFrame]] = {
    "mp.parquet": materials_project,
    "mp_hull_2022.csv": stable_phases,
    "wbm_initial.parquet": lambda: structures("wbm-structures"),
    "wbm_dev_truth.parquet": wbm_truth,
    "expt_kim2017.csv": measurements,
    "abo3_oqmd.csv": perovskites,
    "jarvis_oxides_nitrides.parquet": jarvis,
}


def main(folder: str) -> None:
    Path(folder, "downloads").mkdir(parents=True, exist_ok=True)
    for name, build in TABLES.items():
        if not (path := Path(folder, name)).exists():
            write_table([table := build()], path)
            print(f"{path}: {len(table):,} rows")
    for name in ("nequix-oam", "mp-elements"):
        if not (path := Path(folder, "downloads", DOWNLOADS[name].address.rpartition("/")[2])).exists():
            with replacing(path) as temporary:
                shutil.copyfile(screen.download(name), temporary)


if __name__ == "__main__":
    logging.basicConfig(format="%(message)s")
    logging.getLogger("screen").setLevel(logging.INFO)
    main(*sys.argv[1:])
