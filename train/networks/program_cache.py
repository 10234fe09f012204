"""Compiled programs kept between runs, with JAX's own settings left as the user has them.

JAX has one persistent cache for the process. It is pointed at a folder of ours only while one of
our programs compiles. JAX never replaces a damaged entry, so each entry gets a checksum beside it.
"""

import hashlib
import threading
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import jax
from jax.experimental.compilation_cache.compilation_cache import reset_cache

from featurize.runtime.compiling import processor_name
from featurize.runtime.resources import cache_folder

_FOLDER, _LEAST_SECONDS = "jax_compilation_cache_dir", "jax_persistent_cache_min_compile_time_secs"
_CHECKSUM = ".crc32"


class CachedProgram:
    """A jitted or pmapped function whose compilations are kept.

    Args:
        function: The function. Of its arguments, only the shapes of the last ones may vary.
        name: Programs of one name share a folder, all of which is checked before one is loaded.
        n_fixed: How many arguments always have the same shapes.
    """

    def __init__(self, function: Callable[..., Any], name: str, n_fixed: int = 0):
        self._function = function
        self._name = name
        self._n_fixed = n_fixed
        self._compiled: set[tuple[tuple[int, ...], ...]] = set()

    def __call__(self, *arguments: Any) -> Any:
        shapes = tuple(leaf.shape for leaf in jax.tree.leaves(arguments[self._n_fixed :]))
        if shapes in self._compiled:
            return self._function(*arguments)
        with keeping_programs(self._name):
            result = self._function(*arguments)
        self._compiled.add(shapes)
        return result


class _SharedCache:
    """Threads that want the same folder compile at once. One that wants another waits its turn."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._undo = ExitStack()
        self._name = ""
        self._n_users = 0

    @contextmanager
    def keeping_programs(self, name: str) -> Iterator[None]:
        """Keep what compiles within this block, in the user's own JAX cache if there is one. Do not nest it."""
        with self._changed:
            self._changed.wait_for(lambda: self._n_users == 0 or self._name == name)
            if self._n_users == 0 and not getattr(jax.config, _FOLDER):
                self._undo.enter_context(_cache_in(_folder_of(name)))
            self._name = name
            self._n_users += 1
        try:
            yield
        finally:
            with self._changed:
                self._n_users -= 1
                if self._n_users == 0:
                    self._undo.close()
                    self._changed.notify_all()


keeping_programs = _SharedCache().keeping_programs


def _folder_of(name: str) -> Path:
    stamp = hashlib.sha256(f"{jax.__version__} {name}".encode()).hexdigest()[:16]
    return cache_folder() / "xla" / processor_name() / stamp


@contextmanager
def _cache_in(folder: Path) -> Iterator[None]:
    sound = _remove_damaged(folder)
    before = {setting: getattr(jax.config, setting) for setting in (_FOLDER, _LEAST_SECONDS)}
    _configure({_FOLDER: str(folder), _LEAST_SECONDS: 0.05})
    try:
        yield
    finally:
        _configure(before)
        for entry in _entries(folder) - sound:
            with suppress(OSError):  # The cache is a convenience, which a full disk may deny.
                Path(f"{entry}{_CHECKSUM}").write_bytes(_checksum(entry))


def _configure(settings: dict[str, Any]) -> None:
    for setting, value in settings.items():
        jax.config.update(setting, value)
    reset_cache()  # JAX reads the folder's name only once otherwise.


def _remove_damaged(folder: Path) -> set[Path]:
    """Leave only the entries that match their checksums, and give those."""
    sound = set()
    for entry in _entries(folder):
        with suppress(OSError):
            if Path(f"{entry}{_CHECKSUM}").read_bytes() == _checksum(entry):
                sound.add(entry)
        if entry not in sound:
            with suppress(OSError):
                entry.unlink()
    return sound


def _entries(folder: Path) -> set[Path]:
    return {path for path in folder.rglob("*") if path.suffix != _CHECKSUM and path.is_file()}


def _checksum(entry: Path) -> bytes:
    return b"%08x" % zlib.crc32(entry.read_bytes())
