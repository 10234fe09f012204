"""`screen run`: candidates in, one row of predictions each out."""

import logging
import time
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, suppress
from itertools import chain
from pathlib import Path
from typing import Any

import polars as pl

from featurize.errors import InputError
from featurize.io.counting import NoUsableRowError, counted, describe_counts
from featurize.io.layouts import Layout
from featurize.io.output import check_output, new_record, regrouped, scan, write_table
from featurize.io.source import Source
from featurize.io.tables.reading import Data
from featurize.runtime.resources import parse_share, usable_cores
from screen.hulls.loading import EMBEDDED, HullSpec, check_scales, hull_paths, hull_record, load_hull
from screen.pipeline.journal import discard, open_journal
from screen.pipeline.schedule import Schedule
from screen.pipeline.scoring import Scorer
from screen.predictions.reading import read_record, with_record
from screen.predictions.schema import SCHEMA
from screen.shortlists.cutting import Cut, RankBy, shortlist
from screen.shortlists.summary import Tally, best_table, expectation
from train.networks.architectures import Precision
from train.storage.folder import load_model
from train.storage.model import Model

log = logging.getLogger(__name__)
DEFAULT_MODEL = "site-irnet-mp"
_TALLY_BYTES = 8 << 20


def run(
    candidates: Data,
    output: str | Path | None = None,
    *,
    model: str | Path | Model = DEFAULT_MODEL,
    hull: HullSpec = EMBEDDED,
    hull_scale: str | Sequence[str] = (),
    top: int | None = None,
    max_e_above_hull: float | None = None,
    max_per_formula: int | None = None,
    include_flagged: bool = False,
    keep_duplicates: bool = False,
    rank_by: RankBy = "p_stable",
    keep: Sequence[str] = (),
    workers: int | None = None,
    shard: str | None = None,
    scheduler: str | None = None,
    precision: Precision = "float32",
    id_column: str | None = None,
    structure_column: str | None = None,
) -> Any:
    """Predict each candidate's formation energy and its distance to the hull.

    Gives a Polars frame with a row for each input row, or a ranked shortlist if `top`,
    `max_e_above_hull` or `max_per_formula` is set. With an `output` file the rows stream to it,
    a killed run resumes, and a lazy scan of the file is returned.
    """
    started, workers = time.monotonic(), workers or usable_cores()
    cut = Cut(top, max_e_above_hull, max_per_formula, include_flagged, keep_duplicates, rank_by)
    source = Source(candidates, Layout(id_column, structure_column, tuple(keep)))
    if output is not None:
        check_output(output := Path(output), chain(source.paths, hull_paths(hull)))
    loaded, reference = load_model(model), load_hull(hull, hull_scale)
    check_scales(f"the model {loaded.name}", loaded.energy_scale, reference)
    cut.check_hull(reference is not None)
    share = parse_share(shard, "--shard") if shard else None
    start, stop = _rows_of(source, share)
    record = new_record(
        "predictions",
        model=Path(loaded.name).name,
        model_digest=loaded.digest,
        energy_scale=loaded.energy_scale,
        **hull_record(reference),
        input_digest=source.digest(),
        shard=share,
        options=repr((source.layout, precision, cut if cut.limits else None)),
    )
    scorer = Scorer(loaded, reference, precision, 1 if scheduler else workers)
    scoring, tally = Schedule(source, scorer, workers, scheduler), Tally()
    total = source.known_rows if stop is None else stop - start

    def count(frames: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
        return _or_empty(counted(frames, tally.statuses, source.name, total, "Screening", may_be_useless=bool(share)))

    if output is None:
        frame = pl.concat(count(scoring.frames(start, stop)), rechunk=True)
        return with_record(shortlist(lambda: [frame], cut, reference) if cut.limits else frame, record)

    identity = [record, source.fingerprint()] if source.fingerprint() else None
    with open_journal(output, identity, start) as journal:
        _keep_other_shards(output, share)
        n_resumed = journal.end - start
        try:
            with closing(scoring.frames(journal.end, stop)) as fresh:
                rows = count(chain(journal.frames(), map(journal.add, fresh)))
                tallied = map(tally.add, regrouped(rows, _TALLY_BYTES))
                if cut.limits:
                    deque(tallied, maxlen=0)
                    chosen = shortlist(lambda: regrouped(_or_empty(journal.frames()), _TALLY_BYTES), cut, reference)
                    write_table([chosen], output, record, journal.folder)
                    closing_lines = [*best_table(chosen), *expectation(chosen)]
                else:
                    write_table(tallied, output, record, journal.folder)
                    closing_lines = best_table(tally.best)
        except NoUsableRowError:
            discard(journal)
            raise
    counts = describe_counts(tally.statuses, time.monotonic() - started, n_resumed)
    log.info("\n".join([counts, *scoring.remarks(), *tally.lines(record), *closing_lines, f"Wrote {output}."]))
    return scan(output)


def _or_empty(frames: Iterator[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    """A shard may have no rows, and still has the columns."""
    yield next(frames, pl.DataFrame(schema=SCHEMA))
    yield from frames


def _rows_of(source: Source, share: tuple[int, int] | None) -> tuple[int, int | None]:
    if share is None:
        return 0, None
    if not (n_rows := source.count()):
        raise InputError(f"{source.name}: no usable row; it is empty")
    return n_rows * share[0] // share[1], n_rows * (share[0] + 1) // share[1]


def _keep_other_shards(output: Path, share: tuple[int, int] | None) -> None:
    other = None
    with suppress(InputError):
        other = read_record(output).get("shard") if share and output.exists() else None
    if share and other and other[1] == share[1] and other[0] != share[0]:
        raise InputError(f"{output}: holds shard {other[0]}/{other[1]}; give each shard its own -o, or none")
