"""The one pass followed by the force field, on the same workers."""

from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass

import numpy as np
import polars as pl

from featurize.errors import InputError
from featurize.io.source import Source
from screen.pipeline.journal import Score
from screen.pipeline.schedule import Schedule
from screen.pipeline.scoring import Scored
from screen.pipeline.second_stage import Piece, SecondStage, cut_up, most_likely, worth_relaxing
from screen.shortlists.structures import Screened


@dataclass(frozen=True)
class TwoStages:
    """Chooses among the rows that a schedule scores, and has the same schedule relax them."""

    source: Source
    schedule: Schedule
    stage: SecondStage
    every_row: bool

    def frames(self, start: int, stop: int | None) -> Generator[pl.DataFrame]:
        """The final rows from `start` to `stop`. Each row is chosen by its own numbers, as it goes by."""
        with closing(self.schedule.scored(start, stop)) as scored:
            yield from self._relaxed(map(self._choose, scored))

    def capped(self, one_pass: Callable[[], Iterable[pl.DataFrame]], count: int) -> Score:
        """As `frames`, for a one pass that is finished, of which only the best `count` rows are relaxed."""
        best = most_likely(map(self._checked, one_pass()), self.every_row, count)
        rows = best["row"].to_numpy() if len(best) else np.array([], int)
        crystals = Screened(self.source, is_the_input=True).structures(best) if len(best) else None

        def choose(frame: pl.DataFrame) -> Piece:
            among = np.arange(np.searchsorted(rows, frame["row"][0]), np.searchsorted(rows, frame["row"][-1] + 1))
            return Piece(frame, rows[among] - frame["row"][0], crystals.take(among) if crystals else None)

        def frames(start: int, stop: int | None) -> Generator[pl.DataFrame]:
            wanted = pl.col("row").is_between(start, np.inf if stop is None else stop, closed="left")
            within = (frame.filter(wanted) for frame in one_pass())
            yield from self._relaxed(map(choose, filter(len, within)))

        return frames

    def _choose(self, scored: Scored) -> Piece:
        chosen = np.flatnonzero(self._checked(scored.frame).select(worth_relaxing(self.every_row)).to_numpy())
        return Piece(scored.frame, chosen, scored.crystals.take(chosen) if scored.crystals else None)

    def _checked(self, frame: pl.DataFrame) -> pl.DataFrame:
        if frame["e_form_pred"].count() and not frame["n_sites"].count():
            raise InputError(f"{self.source.name}: holds features or formulas; relaxation needs structures")
        return frame

    def _relaxed(self, parts: Iterator[Piece]) -> Iterator[pl.DataFrame]:
        def pieces() -> Iterator[Piece]:
            for part in parts:
                yield from cut_up(part, self.schedule.workers, self.schedule.part_scale * self.stage.piece_sites)

        return self.schedule.map(self.stage, pieces())
