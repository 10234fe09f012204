"""Progress on stderr: a bar on a terminal, an occasional line in a log."""

import logging
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

log = logging.getLogger(__name__)
_SECONDS_BETWEEN_LINES = 30
_SECONDS_OF_RESUMING = 10  # Work that an earlier run finished goes by in this time, and says nothing of the rate.


@contextmanager
def progress_bar(title: str, total: float | None, unit: str) -> Iterator[Callable[[float, str], None]]:
    """Gives `show(done, note)`. Silent unless this module's logger is at INFO, as in the commands."""
    if log.isEnabledFor(logging.INFO) and sys.stderr.isatty():
        from rich import progress
        from rich.console import Console

        count = progress.TextColumn(f"{{task.completed:,.0f}} {unit} {{task.fields[note]}}")
        columns = (*progress.Progress.get_default_columns(), count)
        with progress.Progress(*columns, console=Console(stderr=True), transient=True) as bar:
            task = bar.add_task(title, total=total, note="")
            yield lambda done, note: bar.update(task, completed=done, note=note)
        return
    started = last = time.monotonic()
    since, before = started, 0.0  # where the rate is measured from

    def show(done: float, note: str) -> None:
        nonlocal last, since, before
        now = time.monotonic()
        if now - started < _SECONDS_OF_RESUMING:
            since, before = now, done
        if now - last < _SECONDS_BETWEEN_LINES:
            return
        last = now
        of = f" of {total:,.0f}" if total else ""
        left = ""
        if total and done > before:
            left = f", about {timedelta(seconds=round((now - since) * (total - done) / (done - before)))} left"
        log.info("%s", f"{title}: {int(done):,}{of} {unit}{left} {note}".rstrip())

    yield show
