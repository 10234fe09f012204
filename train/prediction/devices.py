"""Where a prediction runs: on all local devices, or on one core that a worker has to itself.

XLA spreads every operation over one thread pool. Workers that share it can together take twice the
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
_PREALLOCATE = "XLA_PYTHON_CLIENT_PREALLOCATE"
_lock = threading.Lock()
_idle: list[Devices] = []
_started = threading.Event()


def local_devices() -> Devices:
    """This process's devices. If that starts JAX, a GPU's memory is taken as needed, unless the user says otherwise.

    By default JAX takes three quarters of it at once, which leaves none for a second shard.
    """
    if not _started.is_set():
        with _lock, _environment(_PREALLOCATE, os.environ.get(_PREALLOCATE, "false")):
            jax.local_devices()
            _started.set()
    return tuple(jax.local_devices())


def accelerator() -> str | None:
    """Such as "4 × TPU v4"; None on a CPU."""
    devices = local_devices()
    return None if devices[0].platform == "cpu" else f"{len(devices)} × {devices[0].device_kind}"


@contextmanager
def borrowed(one_core: bool) -> Iterator[Devices]:
    """The local devices. If they are just the CPU and `one_core` is set, a single thread of it."""
    if not one_core or accelerator() or len(local_devices()) > 1:
        yield local_devices()
        return
    with _lock:
        devices = _idle.pop() if _idle else _one_thread()
    try:
        yield devices
    finally:
        _idle.append(devices)


def _one_thread() -> Devices:
    with _environment(_POOL_SIZE, "1"):
        client: Any = make_cpu_client(asynchronous=False, num_devices=1)
        return tuple(client.devices())


@contextmanager
def _environment(name: str, value: str) -> Iterator[None]:
    before = os.environ.get(name)
    os.environ[name] = value
    try:
        yield
    finally:
        if before is None:
            del os.environ[name]
        else:
            os.environ[name] = before
