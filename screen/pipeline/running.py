"""`screen run`: candidates in, one row of predictions each out."""

import logging
import time
from collections import Counter, deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from functools import wraps
from itertools import chain
from pathlib import Path
from typing import Any, Literal, ParamSpec, TypeVar

import polars as pl

from featurize.errors import InputError
from featurize.io.counting import counted, describe_counts
from featurize.io.layouts import Layout
from featurize.io.output import check_output, regrouped, scan, write_table
from featurize.io.source import Source
from featurize.io.tables.reading import Data
from featurize.options import option
from featurize.runtime.resources import parse_share, usable_cores
from screen.competitors.completed import CompletedHull
from screen.downloads import DEFAULT_POTENTIAL
from screen.hulls.embedded import EMBEDDED
from screen.hulls.loading import HullSpec, hull_paths
from screen.pipeline.job import Job, prepare
from screen.pipeline.journal import Journal, Score, open_journal
from screen.pipeline.settings import DEFAULT_MODEL, Settings
from screen.predictions.reading import read_record, with_record
from screen.relaxation.options import DEFAULT_MAX_STEPS, DEFAULT_TOLERANCE, Relaxation, relaxation_asked
from screen.shortlists.cutting import Cut, Frames, Shortlist
from screen.shortlists.orders import DEFAULT_ORDER, RankBy
from screen.shortlists.structures import Screened
from screen.shortlists.summary import BestTen, Tally, shortlist_lines
from train.networks.architectures import Precision
from train.storage.model import Model

log = logging.getLogger(__name__)
#: Rows are tallied and shortlisted in frames of this size, since each frame has a fixed cost.
_TALLY_BYTES = 8 << 20
_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")


def run(
    candidates: Data,
    output: str | Path | None = None,
    *,
    model: str | Path | Model = DEFAULT_MODEL,
    hull: HullSpec = EMBEDDED,
    hull_scale: str | Sequence[str] = (),
    relax: bool | Literal["all"] = False,
    relax_top: int | None = None,
    potential: str | Path = DEFAULT_POTENTIAL,
    tolerance: float = DEFAULT_TOLERANCE,
    max_steps: int = DEFAULT_MAX_STEPS,
    shake: float = 0.0,
    top: int | None = None,
    max_e_above_hull: float | None = None,
    max_per_formula: int | None = None,
    include_flagged: bool = False,
    keep_duplicates: bool = False,
    rank_by: RankBy = DEFAULT_ORDER,
    keep: str | Sequence[str] = (),
    workers: int | None = None,
    shard: str | None = None,
    scheduler: str | None = None,
    precision: Precision = "float32",
    id_column: str | None = None,
    structure_column: str | None = None,
) -> pl.DataFrame | pl.LazyFrame:
    """Predict each candidate's formation energy and its distance to the hull.

    Args:
        candidates: Files, folders, archives or globs; a frame; or pymatgen or ASE structures.
        output: A parquet or CSV file. The rows stream to it, and a killed run resumes.
        model: `site-irnet-mp`, `irnet-mp`, `expt`, a model's folder, or what `train.load_model` gave.
        hull: `embedded`, `mp-hull`, `none`, or anything else that `screen.load_hull` takes or gives.
        hull_scale: The energy scale of the hull files, such as `mp2020`: one for all, or one each.
        relax: Relax the rows that have a real chance of being stable with a force field, or `"all"` rows.
        relax_top: Relax at most so many, the likeliest. It implies `relax`. Shards divide the number.
        potential: `nequix-oam`, which is downloaded on first use, or a Nequix `.nqx` file.
        tolerance: The energy that a relaxation may leave ungained, in eV/atom.
        max_steps: Evaluations after which a relaxation is given up, and flagged.
        shake: Displace the sites of a supercell by this many Å and relax again, to find lower minima.
        top: Shortlist the best so many.
        max_e_above_hull: Shortlist rows at most this far above the hull, in eV/atom.
        max_per_formula: Shortlist at most so many of each formula.
        include_flagged: Shortlist flagged rows too.
        keep_duplicates: Do not collapse a shortlist's matching structures.
        rank_by: The column that orders a shortlist.
        keep: Input columns to copy to the output.
        workers: Parallel workers; by default one for each usable core.
        shard: `"I/N"` to do only the I-th of N runs of consecutive rows, counted from 0.
        scheduler: The address of a Dask scheduler, whose workers then score the rows.
        precision: Of the network's arithmetic. `bfloat16` is faster and less exact.
        id_column: The column of ids, if its name does not give it away.
        structure_column: The column of CIF text or structure dicts, likewise.

    Returns:
        A row for each input row, or a ranked shortlist if `top`, `max_e_above_hull` or
        `max_per_formula` is set. With an `output`, it is a lazy scan of that file.
    """
    settings = Settings(
        model=model,
        hull=hull,
        hull_scale=hull_scale,
        cut=Cut(
            top=top,
            max_e_above_hull=max_e_above_hull,
            max_per_formula=max_per_formula,
            include_flagged=include_flagged,
            keep_duplicates=keep_duplicates,
            rank_by=rank_by,
        ),
        layout=Layout(id_column, structure_column, (keep,) if isinstance(keep, str) else tuple(keep)),
        precision=precision,
        workers=usable_cores() if workers is None else workers,
        shard=None if shard is None else parse_share(shard, "shard"),
        scheduler=scheduler,
        relaxation=relaxation_asked(relax, Relaxation(False, relax_top, potential, tolerance, max_steps, shake)),
    )
    return run_with(candidates, output, settings)


def _typed_as(
    model: Callable[_Arguments, _Result],
) -> Callable[[Callable[..., _Result]], Callable[_Arguments, _Result]]:
    """Show a function's signature on another, which passes its arguments on to it."""
    return wraps(model, assigned=("__annotations__",), updated=())


@_typed_as(run)
def relax(candidates: Data, output: str | Path | None = None, **options: Any) -> pl.DataFrame | pl.LazyFrame:
    """Relax every row with the force field. This is `run` with `relax="all"`, and takes all its arguments.

    Returns:
        `run`'s rows, with the force field's energies and the relaxed structures.
    """
    options["relax"] = "all"
    return run(candidates, output, **options)


def run_with(candidates: Data, output: str | Path | None, settings: Settings) -> pl.DataFrame | pl.LazyFrame:
    """`run`, with its options gathered."""
    started = time.monotonic()
    source = Source(candidates, settings.layout)
    if output is None:
        return _in_memory(prepare(source, settings))
    output = Path(output)
    check_output(output, chain(source.paths, hull_paths(settings.hull)))
    job = prepare(source, settings)
    tally = Tally()
    with open_journal(output, job.identity) as journal:
        keep_other_shards(output, settings.shard)
        with _scoring(job, output) as score:
            best = _to_file(job, score, journal, tally, output)
    counts = describe_counts(tally.statuses, time.monotonic() - started, journal.n_resumed)
    log.info("\n".join([counts, *job.schedule.remarks(), *tally.lines(job.record), *best, f"Wrote {output}."]))
    return scan(output)


@contextmanager
def _scoring(job: Job, output: Path | None) -> Iterator[Score]:
    """What gives the run's rows. A cap on relaxations needs the whole one pass first, which is kept like any other."""
    cap = job.settings.relaxation_cap
    if job.two_stages is None or cap is None:
        yield (job.two_stages or job.schedule).frames
        return

    def one_pass(frames: Generator[pl.DataFrame]) -> Iterator[pl.DataFrame]:
        with closing(frames):
            yield from counted(frames, Counter(), job.source.name, job.n_rows, "One pass", may_be_useless=True)

    if output is None:
        frames = list(one_pass(job.schedule.frames(job.start, job.stop)))
        yield job.two_stages.capped(lambda: frames, cap)
        return
    with open_journal(output, job.identity, "one-pass") as journal:
        deque(one_pass(journal.completed(job.schedule.frames, job.start, job.stop)), maxlen=0)
        yield job.two_stages.capped(journal.frames, cap)


def _in_memory(job: Job) -> pl.DataFrame:
    with _scoring(job, None) as score, closing(score(job.start, job.stop)) as frames:
        frame = pl.concat(_counted(job, frames, Counter()), rechunk=True)
    return with_record(_shortlist(job, lambda: [frame]).rows if job.settings.cut.limits else frame, job.record)


def _to_file(job: Job, score: Score, journal: Journal, tally: Tally, output: Path) -> list[str]:
    """Write every row or the shortlist, and give the summary's lines about the best."""
    cut = job.settings.cut
    with closing(journal.completed(score, job.start, job.stop)) as frames:
        tallied = map(tally.add, regrouped(_counted(job, frames, tally.statuses), _TALLY_BYTES))
        if not cut.limits:
            best = BestTen(CompletedHull.shipped(job.hull))
            write_table(map(best.add, tallied), output, job.record, journal.folder)
            return best.lines()
        deque(tallied, maxlen=0)
    chosen = _shortlist(job, lambda: regrouped(_or_empty(job, journal.frames()), _TALLY_BYTES))
    write_table([chosen.rows], output, job.record, journal.folder)
    return shortlist_lines(chosen)


def _shortlist(job: Job, frames: Frames) -> Shortlist:
    from screen.shortlists.knowledge import Knowledge, worth_computing

    knowledge = Knowledge(job.model, CompletedHull.shipped(job.hull), job.settings.hull)
    return worth_computing(frames, job.settings.cut, knowledge, Screened(job.source, is_the_input=True))


def _counted(job: Job, frames: Iterable[pl.DataFrame], statuses: Counter[str]) -> Iterator[pl.DataFrame]:
    is_shard = job.settings.shard is not None
    title = "Relaxing" if job.two_stages else "Screening"
    return _or_empty(job, counted(frames, statuses, job.source.name, job.n_rows, title, may_be_useless=is_shard))


def _or_empty(job: Job, frames: Iterator[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    """A shard may have no rows, and still has the columns."""
    yield next(frames, pl.DataFrame(schema=job.schema))
    yield from frames


def keep_other_shards(output: Path, shard: tuple[int, int] | None) -> None:
    """Refuse to write one shard over another."""
    if shard is None or not output.exists():
        return
    other = None
    with suppress(InputError):
        other = read_record(output).get("shard")
    if other and other[1] == shard[1] and other[0] != shard[0]:
        raise InputError(f"{output}: holds shard {other[0]}/{other[1]}; give each shard its own {option('output')}")
