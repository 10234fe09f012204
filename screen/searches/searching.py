"""`screen search`: the elements of chemical systems in, relaxed phases out."""

import hashlib
import logging
import time
from collections import deque
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from itertools import groupby
from pathlib import Path

import polars as pl

from featurize.crystals.elements import SYMBOLS
from featurize.errors import InputError
from featurize.io.element_lists import ElementList, excluded_elements
from featurize.io.layouts import Layout
from featurize.io.output import check_output, scan, write_table
from featurize.io.source import Source
from featurize.options import check_number, option
from featurize.runtime.progress import progress_bar
from featurize.runtime.resources import parse_share, usable_cores
from screen.candidates.library import Library, load_library
from screen.candidates.systems import GivenSystems, Subsystem, lower_subsystems, subsystem_name, subsystems
from screen.competitors.completed import CompletedHull
from screen.competitors.phases import phases_among
from screen.downloads import DEFAULT_POTENTIAL
from screen.hulls.embedded import EMBEDDED
from screen.hulls.loading import HullSpec, hull_paths
from screen.pipeline.job import Job, prepare
from screen.pipeline.journal import open_journal
from screen.pipeline.running import keep_other_shards
from screen.pipeline.settings import DEFAULT_MODEL, Settings
from screen.predictions.reading import with_record
from screen.relaxation.options import DEFAULT_MAX_STEPS, DEFAULT_TOLERANCE, Relaxation
from screen.searches.effort import MAX_EFFORT, MIN_EFFORT, budgets
from screen.searches.finds import new_phases
from screen.searches.summary import Outcome
from screen.searches.waves import Searcher
from screen.shortlists.cutting import Cut, Frames
from screen.shortlists.knowledge import Knowledge, worth_computing
from screen.shortlists.orders import DEFAULT_ORDER, RankBy
from train.networks.architectures import Precision
from train.storage.model import Model

log = logging.getLogger(__name__)
#: Sets of elements that are searched together. They fill the stages' batches, and are what a kill loses.
_WAVE = 12


def search(
    system: GivenSystems,
    output: str | Path | None = None,
    *,
    effort: float = 1.0,
    exclude_elements: ElementList = (),
    model: str | Path | Model = DEFAULT_MODEL,
    hull: HullSpec = EMBEDDED,
    hull_scale: str | Sequence[str] = (),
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
    workers: int | None = None,
    shard: str | None = None,
    scheduler: str | None = None,
    precision: Precision = "float32",
) -> pl.DataFrame | pl.LazyFrame:
    """Find the phases of chemical systems and their subsystems from the elements alone.

    Args:
        system: Such as `"Li-Y-Cl"` or `"Li-lanthanides-halogens"`, or a list of them. What they share is searched once.
        output: A parquet or CSV file. The rows stream to it, and a killed search resumes.
        effort: A factor on the work spent on each set of elements.
        exclude_elements: Leave these symbols, ranges or groups out of the systems, such as `"radioactive,Pb"`.
        model: As in `run`, like all the arguments that are not described here.
        relax_top: Relax at most so many candidates in all.
        shake: Also rattle the best finds of each set of elements by this many Å, and relax them again.
        shard: `"I/N"` to do only the I-th of N shares of the sets of elements, counted from 0.

    Returns:
        `run`'s row for each candidate that was relaxed, with its `prototype`, `system`, `in_reference`,
        `e_above_competitors` and `p_ground_state`; or a shortlist of them, as from `run`. With an `output`,
        a lazy scan of that file.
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
        layout=Layout(),
        precision=precision,
        workers=usable_cores() if workers is None else workers,
        shard=None if shard is None else parse_share(shard, "shard"),
        scheduler=scheduler,
        relaxation=Relaxation(True, relax_top, potential, tolerance, max_steps, shake),
    )
    check_number("effort", "None" if effort is None else effort, MIN_EFFORT, MAX_EFFORT)
    sets = subsystems(system, excluded_elements(exclude_elements))
    if output is None:
        return Search(sets, settings, effort, load_library()).in_memory()
    check_output(Path(output), hull_paths(hull))
    return Search(sets, settings, effort, load_library()).to_file(Path(output))


class Search:
    """Sets of elements in waves, smaller sets first. Memory holds one wave and the new phases' energies.

    `earlier` are tables of the phases of other sets, for these to be measured against.
    """

    def __init__(
        self,
        sets: list[Subsystem],
        settings: Settings,
        effort: float,
        library: Library,
        earlier: Sequence[pl.DataFrame] = (),
    ):
        assert settings.relaxation is not None
        self._started = time.monotonic()
        self._settings = settings
        source = Source(pl.DataFrame({"system": list(map(subsystem_name, sets))}))
        whole = replace(settings, shard=None)
        self._job = job = prepare(source, whole)
        shaker = job.two_stages.stage if job.two_stages and settings.relaxation.shake else None
        unshaken = (
            prepare(source, replace(whole, relaxation=replace(settings.relaxation, shake=0.0))) if shaker else job
        )
        self._searcher = Searcher(unshaken, shaker, library, sorted(set().union(*sets)))
        for phases in earlier:
            self._searcher.remember(phases)
        _check_covered(sets, self._searcher, job)

        own = _share_of(sets, settings.shard)
        self._own = pl.Series(list(map(subsystem_name, own)), dtype=pl.String)
        needed = {*own, *(lower for elements in own for lower in lower_subsystems(elements))}
        self._budgets = budgets(sets, effort, settings.relaxation.top)
        self._waves = list(_waves_of(elements for elements in sets if elements in needed))
        self._n_done = 0  # waves
        digest = hashlib.sha256(repr((sets, effort, library.digest)).encode()).hexdigest()[:16]
        self._record = job.record | {"input_digest": digest, "shard": settings.shard, "search_effort": effort}

    def waves(self) -> Iterator[pl.DataFrame]:
        """The rows of one wave after another."""
        return self._written(self._noted(self._frames(0, None)))

    def in_memory(self) -> pl.DataFrame:
        """All the rows, or the shortlist."""
        frame = pl.concat(self.waves(), rechunk=True)
        return with_record(self._shortlist(lambda: [frame]) if self._settings.cut.limits else frame, self._record)

    def to_file(self, output: Path) -> pl.LazyFrame:
        """The same in a file, with a summary."""
        outcome = Outcome()
        with open_journal(output, [self._record, list(self._searcher.schema)]) as journal:
            keep_other_shards(output, self._settings.shard)
            with closing(journal.completed(self._frames, 0, None)) as frames:
                rows: Iterable[pl.DataFrame] = map(outcome.add, self._written(self._noted(frames)))
                if self._settings.cut.limits:
                    deque(rows, maxlen=0)
                    rows = [self._shortlist(lambda: self._written(journal.frames()))]
                write_table(rows, output, self._record, journal.folder)
        counts = self._searcher.counts
        log.info(
            "Searched %s sets of elements in %.1f s. Scored %s candidates, and skipped %s as unlikely.",
            f"{len(self._own):,}",
            time.monotonic() - self._started,
            f"{counts['scored']:,}",
            f"{counts['skipped']:,}",
        )
        log.info("\n".join([*outcome.lines(self._record), f"Wrote {output}."]))
        return scan(output)

    def _shortlist(self, frames: Frames) -> pl.DataFrame:
        hull = CompletedHull.shipped(self._job.hull).with_phases(phases_among(frames()))
        listed = worth_computing(frames, self._settings.cut, Knowledge(self._job.model, hull, self._settings.hull))
        for line in listed.left_off:
            log.info("%s", line)
        return listed.rows

    def _frames(self, start: int, stop: int | None) -> Generator[pl.DataFrame]:
        """The rows of the waves that come next. Each frame must be `_noted` before another is asked for."""
        while self._n_done < len(self._waves) and (stop is None or start < stop):
            rows = self._searcher.search({elements: self._budgets[elements] for elements in self._waves[self._n_done]})
            start += len(rows)
            if len(rows):
                yield rows
            else:
                self._n_done += 1

    def _noted(self, frames: Iterator[pl.DataFrame]) -> Iterator[pl.DataFrame]:
        """Take note of each wave's rows, whether they are new or were kept by a search that was killed."""
        with progress_bar("Searching", sum(map(len, self._waves)), "sets of elements") as show:
            for rows in frames:
                self._searcher.remember(phases_among([new_phases(rows)]))
                while rows["system"][0] not in map(subsystem_name, self._waves[self._n_done]):
                    self._n_done += 1
                self._n_done += 1
                show(sum(map(len, self._waves[: self._n_done])), "")
                yield rows

    def _written(self, frames: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
        """This shard's rows, numbered. The smaller sets that it searched only to measure them by are left out."""
        n_rows = 0
        for frame in frames:
            rows = frame.filter(pl.col("system").is_in(self._own.implode()))
            yield rows.with_columns(row=pl.int_range(n_rows, n_rows + len(rows)))
            n_rows += len(rows)
        if not n_rows:
            yield pl.DataFrame(schema=self._searcher.schema)


def _check_covered(sets: list[Subsystem], searcher: Searcher, job: Job) -> None:
    lacking = sorted({z for elements in sets for z in elements if not searcher.stage.covered[z]})
    if lacking:
        symbols = ", ".join(SYMBOLS[z] for z in lacking)
        raise InputError(f"{option('system')} has {symbols}, which the force field {job.record['potential']} lacks")


def _share_of(sets: list[Subsystem], shard: tuple[int, int] | None) -> list[Subsystem]:
    """A run of the sets of each size. Neighbours share most of their smaller sets."""
    index, n_shards = shard or (0, 1)
    by_size = (list(group) for _, group in groupby(sets, len))
    return [
        one for group in by_size for one in group[len(group) * index // n_shards : len(group) * (index + 1) // n_shards]
    ]


def _waves_of(sets: Iterable[Subsystem]) -> Iterator[list[Subsystem]]:
    for _, group in groupby(sets, len):
        alike = list(group)
        yield from (alike[start : start + _WAVE] for start in range(0, len(alike), _WAVE))
