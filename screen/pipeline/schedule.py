"""Which thread or machine scores which part, and when."""

import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import chain, islice

import polars as pl

from featurize.io.source import PART_BYTES, Part, Source
from featurize.runtime.workers import Item, Result, parallel_map
from screen.pipeline.scoring import Featurized, Scored, Scorer

_ACCELERATOR_PARTS = 8  # times a CPU's, so that one part fills a batch
#: Parts that may be featurized while JAX starts. The limit keeps a slow start from filling memory.
_HEAD_START = 6


class Schedule:
    """The chunk function mapped over the input, here or on a cluster."""

    def __init__(self, source: Source, scorer: Scorer, workers: int, scheduler: str | None):
        self.workers = workers
        self._source = source
        self.scorer = scorer
        self._scheduler = scheduler
        self._turns = threading.Semaphore(workers)
        self._accelerator: str | None = None
        self._featurizing = self._predicting = 0.0

    @property
    def part_scale(self) -> int:
        """How many times a CPU's part should be, once the first has been scored."""
        return _ACCELERATOR_PARTS if self._accelerator else 1

    def frames(self, start: int, stop: int | None) -> Generator[pl.DataFrame]:
        """The predictions for these rows, in order."""
        for scored in self.scored(start, stop):
            yield scored.frame

    def scored(self, start: int, stop: int | None) -> Generator[Scored]:
        """The same, with all that the scorer gives."""
        if self._scheduler:
            results = self.map(self.scorer, self._source.parts(start, stop))
        else:
            results = self._score_here(start, stop)
        for scored in results:
            self._featurizing += scored.featurizing
            self._predicting += scored.predicting
            yield scored

    def map(self, function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
        """A stage's results in order. Stages that run side by side share the workers."""
        if self._scheduler:
            from screen.pipeline.cluster import map_on_cluster

            return map_on_cluster(function, items, self._scheduler)

        def in_turn(item: Item) -> Result:
            with self._turns:
                return function(item)

        if self._accelerator:  # More threads keep the cores busy while others wait for it.
            return parallel_map(function, items, self.workers + 2)
        return parallel_map(in_turn, items, self.workers)

    def remarks(self) -> list[str]:
        """For the summary: on an accelerator, what held the run back."""
        if not self._accelerator:
            return []
        workers = f"the {self.workers} CPU workers; more cores would help"
        limit = workers if self._featurizing > self._predicting else "the accelerator"
        return [f"On {self._accelerator}. The limit was {limit}."]

    def _score_here(self, start: int, stop: int | None) -> Iterator[Scored]:
        parts = self._source.parts(start, stop)
        scored, early = self._head_start(parts)
        from train.prediction.devices import accelerator

        self._accelerator = accelerator()
        if self._accelerator:
            reached = start + sum(len(one.frame) for one in scored) + sum(len(one.chunk) for one in early)
            parts = self._source.parts(reached, stop, self.part_scale * PART_BYTES)

        def finish(item: Part | Featurized) -> Scored:
            return self.scorer.score(item) if isinstance(item, Featurized) else self.scorer(item)

        items: Iterator[Part | Featurized] = chain((early.popleft() for _ in range(len(early))), parts)
        yield from scored
        yield from self.map(finish, items)

    def _head_start(self, parts: Iterator[Part]) -> tuple[list[Scored], deque[Featurized]]:
        """Start JAX, which takes one core for most of a second, while another featurizes the first parts."""
        early, started = deque[Featurized](), threading.Event()

        def run_ahead() -> None:
            for part in islice(parts, _HEAD_START if self.workers > 1 else 0):
                early.append(self.scorer.featurize(part))
                if started.is_set():
                    return

        pool = ThreadPoolExecutor(1, thread_name_prefix="worker")
        ahead = pool.submit(run_ahead)
        try:
            self.scorer.start()
            scored = [self.scorer.score(early.popleft())] if early else []  # The first part traces the network.
        finally:
            started.set()
            pool.shutdown(wait=False)  # A stop must not wait for the part under way.
        ahead.result()
        return scored, early
