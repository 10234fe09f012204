"""Where a prediction runs: on all local devices, or on one core that a worker has to itself.

XLA spreads every operation over one thread pool. For batches that fit in a core's cache the
hand-offs waste time, and workers that share the pool can together take twice the
cores that they were given. So each worker borrows a CPU client whose pool has one thread.
"""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import jax
from jaxlib.xla_client import make_cpu_client

Devices = tuple[Any, ...]
_POOL_SIZE = "PJRT_NPROC"  # XLA reads it when a client is made, and has no other such setting.
_lock, _idle = threading.Lock(), list[Devices]()


def accelerator() -> str | None:
    """Such as "4 × TPU v4"; None on a CPU."""
    devices = jax.local_devices()
    return None if jax.default_backend() == "cpu" else f"{len(devices)} × {devices[0].device_kind}"


@contextmanager
def borrowed(one_core: bool) -> Iterator[Devices]:
    """The local devices. If they are just the CPU and `one_core` is set, a single thread of it."""
    if not one_core or accelerator() or jax.local_device_count() > 1:
        yield tuple(jax.local_devices())
        return
    with _lock:
        devices = _idle.pop() if _idle else _one_thread()
    try:
        yield devices
    finally:
        _idle.append(devices)


def _one_thread() -> Devices:
    before, os.environ[_POOL_SIZE] = os.environ.get(_POOL_SIZE), "1"
    try:
        client: Any = make_cpu_client(asynchronous=False, num_devices=1)
        return tuple(client.devices())
    finally:
        if before is None:
            del os.environ[_POOL_SIZE]
        else:
            os.environ[_POOL_SIZE] = before
