"""Orbax checkpoints of a run in progress."""

import time
from pathlib import Path
from typing import Any

import jax
import orbax.checkpoint as ocp

#: Saving takes at most this share of the time, and happens at most once a second.
_OVERHEAD = 0.03


class Checkpoints:
    """The latest arrays and JSON notes. Orbax commits by rename, so a kill leaves a whole one."""

    def __init__(self, folder: Path):
        options = ocp.CheckpointManagerOptions(
            max_to_keep=1, enable_async_checkpointing=False, cleanup_tmp_directories=True
        )
        self._manager = ocp.CheckpointManager(folder.resolve(), options=options)
        self._due = time.monotonic() + 1

    def restore(self, like: Any) -> tuple[Any, dict[str, Any]] | None:
        """The saved arrays, in the structure of `like`, and the notes."""
        if self._manager.latest_step() is None:
            return None
        leaves, structure = jax.tree.flatten(jax.device_get(like))
        wanted = ocp.args.Composite(arrays=ocp.args.PyTreeRestore(leaves), notes=ocp.args.JsonRestore())
        saved = self._manager.restore(self._manager.latest_step(), args=wanted)
        return jax.tree.unflatten(structure, saved["arrays"]), saved["notes"]

    def offer(self, step: int, arrays: Any, notes: dict[str, Any], epoch_ended: bool) -> None:
        """Save if one is due. Hosts must agree on when, so several save at the end of each epoch."""
        if not (epoch_ended if jax.process_count() > 1 else time.monotonic() >= self._due):
            return
        started, leaves = time.monotonic(), jax.tree.leaves(jax.device_get(arrays))
        items = {"arrays": ocp.args.PyTreeSave(leaves), "notes": ocp.args.JsonSave(notes)}
        self._manager.save(step, args=ocp.args.Composite(**items))
        self._due = time.monotonic() + max(1, (time.monotonic() - started) / _OVERHEAD)
