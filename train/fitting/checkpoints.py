"""Orbax checkpoints of a run in progress."""

import gc
import json
import logging
import os
import re
import shutil
import time
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import jax
import numpy as np
import orbax.checkpoint as ocp
from jax.experimental.multihost_utils import sync_global_devices

from featurize.errors import InputError, first_line

log = logging.getLogger(__name__)
#: Saving takes at most this share of the time, and happens at most once a second.
_OVERHEAD = 0.03


class Checkpoints:
    """The latest arrays and JSON notes. Orbax commits by rename, so a kill leaves a whole one."""

    def __init__(self, folder: Path):
        self._folder = folder.resolve()
        self._manager: Any = None
        self._due = time.monotonic() + 1

    def restore(self, like: Any) -> tuple[Any, dict[str, Any]] | None:
        """The saved arrays, in the structure of `like`, and the notes. A damaged checkpoint is removed."""
        if not any(self._folder.glob("*[0-9]")):
            return None
        with _quietly():
            try:
                return self._read(like)
            except Exception as error:  # Orbax and TensorStore have no common class for theirs.
                log.info("The checkpoint is damaged (%.100s); training starts again.", first_line(error))
        self._manager = None
        sync_global_devices("damaged checkpoint")
        if jax.process_index() == 0:
            shutil.rmtree(self._folder)
        sync_global_devices("removed checkpoint")
        return None

    def offer(self, step: int, arrays: Any, notes: dict[str, Any], epoch_ended: bool) -> None:
        """Save if one is due. Hosts must agree on when, so several save at the end of each epoch."""
        if not (epoch_ended if jax.process_count() > 1 else time.monotonic() >= self._due):
            return
        started = time.monotonic()
        leaves = jax.tree.leaves(jax.device_get(arrays))
        record = {"notes": notes, "checksum": _checksum(leaves, notes)}
        items = ocp.args.Composite(arrays=ocp.args.PyTreeSave(leaves), record=ocp.args.JsonSave(record))
        with _quietly():
            cause = self._write(step, items)
            if cause:
                gc.collect()  # Each array's failed task reports itself when it is collected.
                raise InputError(f"{self._folder.parents[1]}: cannot write a checkpoint ({cause}); run again to resume")
        self._due = time.monotonic() + max(1, (time.monotonic() - started) / _OVERHEAD)

    def _opened(self) -> Any:
        if self._manager is None:
            options = ocp.CheckpointManagerOptions(
                max_to_keep=1, enable_async_checkpointing=False, cleanup_tmp_directories=True
            )
            self._manager = ocp.CheckpointManager(self._folder, options=options)
        return self._manager

    def _read(self, like: Any) -> tuple[Any, dict[str, Any]] | None:
        step = self._opened().latest_step()
        if step is None:
            return None
        leaves, structure = jax.tree.flatten(jax.device_get(like))
        wanted = ocp.args.Composite(arrays=ocp.args.PyTreeRestore(leaves), record=ocp.args.JsonRestore())
        saved = self._opened().restore(step, args=wanted)
        notes = saved["record"]["notes"]
        if _checksum(saved["arrays"], notes) != saved["record"]["checksum"]:
            raise ValueError("it does not match its checksum")
        return jax.tree.unflatten(structure, saved["arrays"]), notes

    def _write(self, step: int, items: Any) -> str | None:
        """Why it failed, if it did."""
        try:
            self._opened().save(step, args=items)
        except (OSError, ValueError) as error:  # TensorStore gives the system's error only as text.
            self._manager = None
            found = re.search(r"os_error_code='(\d+)'", str(error))
            number = int(found[1]) if found else getattr(error, "errno", None)
            return os.strerror(number) if number else first_line(error)
        return None


def _checksum(leaves: list[Any], notes: dict[str, Any]) -> int:
    checksum = zlib.crc32(json.dumps(notes, sort_keys=True).encode())
    for leaf in leaves:
        checksum = zlib.crc32(np.ascontiguousarray(leaf).data, checksum)
    return checksum


@contextmanager
def _quietly() -> Iterator[None]:
    """When a file fails, Orbax and its tasks log a traceback for every array. We report it once."""

    def drop(record: logging.LogRecord) -> bool:
        return False

    loggers = [logging.getLogger(name) for name in ("absl", "asyncio")]
    for logger in loggers:
        logger.addFilter(drop)
    try:
        yield
    finally:
        for logger in loggers:
            logger.removeFilter(drop)
