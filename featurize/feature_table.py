"""The `featurize` command as a function."""

import logging
import time
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import overload

import numpy as np
import polars as pl

from featurize.crystals.formulas import reduced_formulas
from featurize.crystals.status import status_column
from featurize.graphs.encoding import encode
from featurize.io.counting import counted, describe_counts
from featurize.io.layouts import Layout, with_kept
from featurize.io.output import check_output, new_record, scan, write_table
from featurize.io.parts import Part
from featurize.io.source import Source
from featurize.io.tables.reading import Data
from featurize.options import check_number
from featurize.runtime.resources import usable_cores
from featurize.runtime.workers import parallel_map
from featurize.ward.features import FEATURE_LABELS

log = logging.getLogger(__name__)


@overload
def featurize(
    structures: Data,
    output: None = None,
    *,
    keep: Sequence[str] = (),
    workers: int | None = None,
    id_column: str | None = None,
    structure_column: str | None = None,
) -> pl.DataFrame: ...
@overload
def featurize(
    structures: Data,
    output: str | Path,
    *,
    keep: Sequence[str] = (),
    workers: int | None = None,
    id_column: str | None = None,
    structure_column: str | None = None,
) -> pl.LazyFrame: ...
def featurize(
    structures: Data,
    output: str | Path | None = None,
    *,
    keep: Sequence[str] = (),
    workers: int | None = None,
    id_column: str | None = None,
    structure_column: str | None = None,
) -> pl.DataFrame | pl.LazyFrame:
    """Compute Ward's 271 features of each structure.

    Args:
        structures: Files, folders, archives or globs; a frame; pymatgen or ASE objects; or `{id: structure}`.
        output: A `.parquet` or `.csv` file for the rows to stream to.
        keep: Input columns to copy to the output.
        workers: How many work in parallel; by default one for each core.
        id_column: The column of ids, if it has none of the usual names.
        structure_column: The column of structures, if it has none of the usual names.

    Returns:
        One row for each input row: `material_id`, `formula`, `status`, the features under matminer's
        labels, and `detail`, which says why a row has none. With an `output`, a lazy scan of that file.
    """
    check_number("workers", workers, least=1, whole=True)
    started = time.monotonic()
    workers = workers or usable_cores()
    source = Source(structures, Layout(id_column, structure_column, (keep,) if isinstance(keep, str) else tuple(keep)))
    counts = Counter[str]()
    frames = parallel_map(lambda part: _feature_frame(part, workers), source.parts(), workers)
    frames = counted(frames, counts, source.name, source.known_rows, "Featurizing")
    if output is None:
        return pl.concat(frames)
    check_output(output := Path(output), source.paths)
    write_table(frames, output, new_record("features"))
    log.info("%s\nWrote %s.", describe_counts(counts, time.monotonic() - started), output)
    return scan(output)


def _feature_frame(part: Part, workers: int) -> pl.DataFrame:
    chunk = part.load(workers)
    features, status, *_ = encode(chunk, "ward")
    table = pl.DataFrame(np.asarray(features), FEATURE_LABELS, orient="row", nan_to_null=bool(status.any()))
    about = [chunk.columns["material_id"], reduced_formulas(chunk.compositions), status_column(status)]
    return with_kept(pl.DataFrame([*about, *table, chunk.details(status)]), chunk)
