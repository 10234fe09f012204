"""Parallel CPU workers. They are threads: the kernels, Polars and XLA all release the GIL, and a
forked process would hang once JAX has started."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

from featurize.errors import InputError
from featurize.runtime.resources import usable_cores

Item = TypeVar("Item")
Result = TypeVar("Result")


def in_order(
    submit: Callable[[Item], Future[Result] | Any], items: Iterable[Item], ahead: Callable[[], int]
) -> Iterator[Result]:
    """Results in input order, with at most `ahead()` items under way, so that memory stays flat."""
    waiting: deque[Future[Result]] = deque()
    try:
        for item in items:
            waiting.append(submit(item))
            while len(waiting) >= ahead():
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()
    finally:
        for future in waiting:
            future.cancel()


def parallel_map(
    function: Callable[[Item], Result], items: Iterable[Item], workers: int | None = None
) -> Iterator[Result]:
    """`map` over worker threads, by default one for each core that the process may use."""
    workers = workers or usable_cores()
    pool = ThreadPoolExecutor(workers, thread_name_prefix="worker")
    try:
        yield from in_order(lambda item: pool.submit(function, item), items, lambda: 2 * workers + 1)
    finally:
        pool.shutdown(wait=False)  # A stop must not wait for the items under way.


def in_parser_process(function: Callable[[Item], Result], item: Item, workers: int) -> Result:
    """Call a function that holds the GIL in a pool of fresh processes, which never import `__main__`."""
    import loky

    try:
        result: Result = loky.get_reusable_executor(workers).submit(function, item).result()
    except loky.BrokenProcessPool:
        raise InputError("a worker process died, perhaps out of memory; try fewer --workers") from None
    return result
