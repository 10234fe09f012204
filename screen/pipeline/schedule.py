"""Which thread or machine scores which part, and when."""

import threading
from collections import deque
from collections.abc import Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import chain, islice

import polars as pl

from featurize.io.source import PART_BYTES, Part, Source
from featurize.runtime.workers import parallel_map
from screen.pipeline.scoring import Featurized, Scored, Scorer

_ACCELERATOR_PARTS = 8  # times a CPU's, so that one part fills a batch
#: Parts that may be featurized while JAX starts. The limit keeps a slow start from filling memory.
_HEAD_START = 6


class Schedule:
    """The chunk function mapped over the input, here or on a cluster."""

    def __init__(self, source: Source, scorer: Scorer, workers: int, scheduler: str | None):
        self._source, self._scorer, self._workers, self._scheduler = source, scorer, workers, scheduler
        self._accelerator: str | None = None
        self._featurizing = self._predicting = 0.0

    def frames(self, start: int, stop: int | None) -> Generator[pl.DataFrame]:
        """The predictions for these rows, in order."""
        if self._scheduler:
            from screen.pipeline.cluster import score_on_cluster

            results = score_on_cluster(self._scorer, self._source.parts(start, stop), self._scheduler)
        else:
            results = self._score_here(start, stop)
        for frame, featurizing, predicting in results:
            self._featurizing, self._predicting = self._featurizing + featurizing, self._predicting + predicting
            yield frame

    def remarks(self) -> list[str]:
        """For the summary: on an accelerator, what held the run back."""
        if not self._accelerator:
            return []
        workers = f"the {self._workers} CPU workers; more cores would help"
        limit = workers if self._featurizing > self._predicting else "the accelerator"
        return [f"On {self._accelerator}. The limit was {limit}."]

    def _score_here(self, start: int, stop: int | None) -> Iterator[Scored]:
        parts = self._source.parts(start, stop)
        scored, early = self._head_start(parts)
        from train.prediction.devices import accelerator

        self._accelerator, threads = accelerator(), self._workers
        if self._accelerator:
            reached = start + sum(len(one.frame) for one in scored) + sum(len(one.chunk) for one in early)
            parts = self._source.parts(reached, stop, _ACCELERATOR_PARTS * PART_BYTES)
            threads += 2  # to keep the cores featurizing while others wait for it

        def finish(item: Part | Featurized) -> Scored:
            return self._scorer.score(item) if isinstance(item, Featurized) else self._scorer(item)

        items: Iterator[Part | Featurized] = chain((early.popleft() for _ in range(len(early))), parts)
        yield from scored
        yield from parallel_map(finish, items, threads)

    def _head_start(self, parts: Iterator[Part]) -> tuple[list[Scored], deque[Featurized]]:
        """Start JAX, which takes one core for most of a second, while another featurizes the first parts."""
        early, started = deque[Featurized](), threading.Event()

        def run_ahead() -> None:
            for part in islice(parts, _HEAD_START if self._workers > 1 else 0):
                early.append(self._scorer.featurize(part))
                if started.is_set():
                    return

        pool = ThreadPoolExecutor(1, thread_name_prefix="worker")
        ahead = pool.submit(run_ahead)
        try:
            self._scorer.start()
            scored = [self._scorer.score(early.popleft())] if early else []  # The first part traces the network.
        finally:
            started.set()
            pool.shutdown(wait=False)  # A stop must not wait for the part under way.
        ahead.result()
        return scored, early
