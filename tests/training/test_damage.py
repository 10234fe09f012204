"""Compiled programs and checkpoints that are damaged or cannot be written, and the user's JAX settings."""

import gc
import logging
import resource
import signal
import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import screen
from featurize import InputError
from train.fitting.checkpoints import Checkpoints
from train.networks import program_cache
from train.networks.program_cache import keeping_programs
from train.prediction import devices

ARRAYS = {f"layer {n}": np.random.default_rng(n).random(5000, np.float32) for n in range(8)}


def zero_half(path):
    content = path.read_bytes()
    path.write_bytes(content[: len(content) // 2].ljust(len(content), b"\0"))


def files_in(folder):
    return sorted(path for path in folder.rglob("*") if path.is_file())


def run_program():
    """A function that JAX has not met in this process."""
    with keeping_programs("a test"):
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
        return float(jax.jit(lambda x: jnp.tanh(x).sum())(np.ones(3, np.float32)))


def test_a_damaged_program_is_compiled_again_and_then_kept(tmp_path, monkeypatch):
    monkeypatch.setattr(program_cache, "cache_folder", lambda: tmp_path)
    expected = run_program()
    entry, checksum = files_in(tmp_path)
    with warnings.catch_warnings(action="error"):
        for path in (entry, checksum):
            zero_half(path)
            damaged = path.read_bytes()
            assert run_program() == expected
            assert path.read_bytes() != damaged
        written = entry.stat().st_mtime_ns
        assert run_program() == expected
    assert entry.stat().st_mtime_ns == written


def test_a_run_leaves_the_settings_of_jax_as_they_were(candidates):
    screen.run(candidates)
    assert jax.config.jax_compilation_cache_dir is None
    before = dict(jax.config.values)
    with keeping_programs("a test"):
        assert jax.config.jax_compilation_cache_dir is not None
    assert dict(jax.config.values) == before


def test_a_cache_of_the_users_own_stays_in_force(tmp_path):
    jax.config.update("jax_compilation_cache_dir", str(tmp_path))
    try:
        with keeping_programs("a test"):
            assert jax.config.jax_compilation_cache_dir == str(tmp_path)
        assert jax.config.jax_compilation_cache_dir == str(tmp_path)
    finally:
        jax.config.update("jax_compilation_cache_dir", None)


@pytest.mark.parametrize("users", [None, "true"])
def test_jax_starts_without_taking_a_gpus_memory_unless_the_user_asks(users, monkeypatch):
    from jaxlib.xla_client import generate_pjrt_gpu_plugin_options

    asked = []
    monkeypatch.delenv("XLA_PYTHON_CLIENT_PREALLOCATE", raising=False)
    if users:
        monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", users)
    monkeypatch.setattr(devices, "_started", type(devices._started)())
    monkeypatch.setattr(jax, "local_devices", lambda: asked.append(generate_pjrt_gpu_plugin_options()) or [])
    devices.local_devices()
    assert [options.get("preallocate") for options in asked] == ([True, True] if users else [False, None])


def save(folder, step=7):
    checkpoints = Checkpoints(folder)
    checkpoints._due = 0
    checkpoints.offer(step, ARRAYS, {"epoch": step}, True)


def test_a_damaged_checkpoint_is_never_resumed_from_and_is_replaced(tmp_path, caplog):
    folder = tmp_path / "checkpoints"
    save(folder)
    sound = {path: path.read_bytes() for path in files_in(folder)}
    n_refused = 0
    for damaged in [*([path] for path in sound), sound]:
        for path, content in sound.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)
        for path in damaged:
            zero_half(path)
        restored = Checkpoints(folder).restore(ARRAYS)
        n_refused += restored is None
        if restored is not None:  # Some of Orbax's files are never read.
            np.testing.assert_equal(restored, (ARRAYS, {"epoch": 7}))
    assert n_refused >= 4 and restored is None
    save(folder, 3)
    np.testing.assert_equal(Checkpoints(folder).restore(ARRAYS), (ARRAYS, {"epoch": 3}))
    gc.collect()
    assert not [record for record in caplog.records if record.levelno >= logging.WARNING]


def test_a_disk_that_fills_gives_one_error_and_keeps_the_last_checkpoint(tmp_path, caplog):
    folder = tmp_path / "checkpoints"
    save(folder)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    assert signal.getsignal(signal.SIGXFSZ) == signal.SIG_IGN
    resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, limits[1]))
    try:
        with pytest.raises(InputError, match=r"cannot write a checkpoint \(File too large\)"):
            save(folder, 8)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    gc.collect()
    assert not [record for record in caplog.records if record.levelno >= logging.WARNING]
    np.testing.assert_equal(Checkpoints(folder).restore(ARRAYS), (ARRAYS, {"epoch": 7}))
