"""Several sets of elements at a time go through the pipeline's two stages, round after round."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

import numpy as np
import polars as pl

from featurize.crystals.arrays import Ints, offsets_of
from featurize.crystals.batch import Crystals
from featurize.crystals.formulas import parse_formulas
from featurize.io.layouts import Layout
from featurize.io.source import PART_BYTES, Source
from featurize.runtime.workers import parallel_map
from screen.candidates.library import Library
from screen.candidates.systems import Subsystem, subsystem_name
from screen.competitors.completed import CompletedHull
from screen.competitors.phases import PHASE_SCHEMA, shipped_rows
from screen.hulls.hull import Hull
from screen.pipeline.job import Job
from screen.pipeline.second_stage import Piece, SecondStage, cut_up
from screen.searches.effort import ROUNDS, Budget, Round
from screen.searches.finds import SEARCH_SCHEMA, measured
from screen.searches.hunt import Hunt

_Result = TypeVar("_Result")
_LAYOUT = Layout(keep=("prototype",))


class Searcher:
    """Searches sets of elements, and remembers their new phases for the larger sets that come later.

    Args:
        job: A run that relaxes every row, and does not shake.
        shaker: The second stage of one that does, for the best finds.
        library: The families to decorate.
        elements: All those that will be searched.
    """

    def __init__(self, job: Job, shaker: SecondStage | None, library: Library, elements: Sequence[int]):
        assert job.two_stages is not None
        self.stage = job.two_stages.stage
        self.schema = job.schema | SEARCH_SCHEMA
        self.counts = Counter[str]()  #: of the candidates that were "scored" and "skipped"
        self._schedule = job.schedule
        self._shaker = shaker
        self._library = library
        shipped = shipped_rows(elements)
        self._seeds = dict(shipped.group_by("system"))
        nothing = Hull("none", job.record["energy_scale"], parse_formulas(pl.Series(["H"])), np.zeros(1))
        competitors = shipped.select(*PHASE_SCHEMA)
        if job.hull is None:
            self._hull = CompletedHull(nothing, competitors.clear())
        else:
            self._hull = CompletedHull(job.hull.within(elements), competitors)

    def search(self, wave: dict[Subsystem, Budget]) -> pl.DataFrame:
        """The relaxed rows of sets that do not lie within one another. Their smaller ones must be remembered."""
        base = self._hull.whole

        def start(elements: Subsystem) -> Hunt:
            seeds = self._seeds.get((subsystem_name(elements),))
            return Hunt(elements, self._library, base.within(elements), wave[elements], seeds)

        hunts = list(parallel_map(start, wave, self._schedule.workers))
        for stage in ROUNDS:
            self._score(hunts, self._each(Hunt.propose, hunts, stage))
            self._relax(hunts, self._each(Hunt.choose, hunts, stage), self.stage)
        if self._shaker:
            self._relax(hunts, [hunt.best_finds(wave[hunt.elements].n_shaken) for hunt in hunts], self._shaker)
        self.counts.update(scored=sum(hunt.n_scored for hunt in hunts), skipped=sum(hunt.n_skipped for hunt in hunts))

        each = (
            hunt.relaxed.with_columns(system=pl.lit(subsystem_name(hunt.elements)), __hunt=pl.lit(place))
            for place, hunt in enumerate(hunts)
        )
        rows = measured(pl.concat(each), self._hull)
        return rows.sort("__hunt", "e_above_competitors", "row").select(*self.schema)

    def remember(self, phases: pl.DataFrame) -> None:
        """Measure later sets against these too. They have the columns of `PHASE_SCHEMA`."""
        self._hull = self._hull.with_phases(phases)

    def _each(self, method: Callable[[Hunt, Round], _Result], hunts: list[Hunt], stage: Round) -> list[_Result]:
        return list(parallel_map(lambda hunt: method(hunt, stage), hunts, self._schedule.workers))

    def _score(self, hunts: list[Hunt], proposals: list[pl.DataFrame]) -> None:
        table = pl.concat(proposals, rechunk=True)
        share = 1 + int(table.estimated_size()) // self._schedule.workers
        parts = Source(table, _LAYOUT).parts(part_bytes=min(share, PART_BYTES))
        frames = (scored.frame for scored in self._schedule.map(self._schedule.scorer, parts))
        for hunt, rows in zip(hunts, self._dealt(frames, proposals), strict=True):
            hunt.add_scored(rows)

    def _relax(self, hunts: list[Hunt], choices: list[Ints], stage: SecondStage) -> None:
        frames, crystals = zip(*map(Hunt.candidates, hunts, choices), strict=True)
        frame = pl.concat(frames).with_columns(row=pl.int_range(pl.len()))
        whole = Piece(frame, np.arange(len(frame)), Crystals.concat(crystals))
        pieces = cut_up(whole, self._schedule.workers, self._schedule.part_scale * stage.piece_sites)
        relaxed = self._schedule.map(stage, pieces)
        for hunt, chosen, rows in zip(hunts, choices, self._dealt(relaxed, frames), strict=True):
            hunt.add_relaxed(rows.with_columns(row=pl.Series(chosen, dtype=pl.Int64)))

    def _dealt(self, frames: Iterable[pl.DataFrame], shares: Sequence[pl.DataFrame]) -> list[pl.DataFrame]:
        """A stage's rows, cut up as its input was put together."""
        schema = {name: kind for name, kind in self.schema.items() if name == "prototype" or name not in SEARCH_SCHEMA}
        rows = pl.concat([pl.DataFrame(schema=schema), *frames], how="vertical_relaxed", rechunk=True)
        starts = offsets_of(np.array([len(share) for share in shares]))
        return [rows.slice(start, len(share)) for start, share in zip(starts, shares, strict=False)]
