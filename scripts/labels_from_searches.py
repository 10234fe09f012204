"""Keep what searches relaxed as labels too. `scripts/rebuild_models.sh` runs it.

python -m scripts.labels_from_searches DATA_FOLDER LABELS_FOLDER SEARCH_OUTPUT...
"""

import sys
from pathlib import Path

import polars as pl

from featurize import parse_formulas
from featurize.io.output import write_table
from scripts.make_labels import forbidden_compositions
from train.data.dataset import among


def main(data: str, folder: str, *searches: str) -> None:
    forbidden = forbidden_compositions(Path(data))
    for path in map(Path, searches):
        rows = pl.read_parquet(path).filter(~pl.col("flags").str.contains("vacuum"))
        rows = rows.filter(~among(parse_formulas(rows["formula"]).keys(), forbidden))
        write_table([rows.with_columns(kind=pl.lit("searched"))], Path(folder, f"searched-{path.name}"))


if __name__ == "__main__":
    main(*sys.argv[1:])
