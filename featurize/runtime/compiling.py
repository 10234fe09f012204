"""How kernels are compiled, and where their machine code is kept between runs."""

import hashlib
import logging
import sys
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, cast

import numba
from llvmlite import binding
from numba.core import event

from featurize.runtime.resources import cache_folder

# Fused multiply-adds, but no reordering: a row's result must not depend on its place in a batch.
_OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy", "fastmath": {"contract"}, "no_cfunc_wrapper": True}
_Function = Callable[..., Any]


def inlined(function: _Function) -> _Function:
    """Compile a step of a kernel. It allocates nothing, so it need count no references."""
    options: dict[str, Any] = _OPTIONS | {"forceinline": True, "no_cpython_wrapper": True, "_nrt": False}
    return cast(_Function, numba.njit(**options)(function))


def kernel(function: _Function) -> _Function:
    """Compile a function that Python calls, release the GIL while it runs, and cache it.

    numba notices a change only in the file that defines a cached function, so the cache folder is
    named after the text of every module of ours that the kernel's module takes something from.
    numba itself keys each entry by processor, which makes a shared home folder safe.
    """
    names = {getattr(value, "__module__", None) for value in function.__globals__.values()}
    ours = {name for name in names if name and name.startswith("featurize.")}
    stamp = _stamp(frozenset({*ours, function.__module__, "featurize.runtime.simd"}))
    users_folder = numba.config.CACHE_DIR  # type: ignore[attr-defined]
    numba.config.CACHE_DIR = str(cache_folder() / "kernels" / stamp)  # type: ignore[attr-defined]
    try:
        return cast(_Function, numba.njit(**_OPTIONS, cache=True)(function))
    finally:
        numba.config.CACHE_DIR = users_folder  # type: ignore[attr-defined]


@cache
def _stamp(modules: frozenset[str]) -> str:
    root = Path(__file__).parents[2]
    files = (root / f"{name.replace('.', '/')}.py" for name in sorted(modules))
    text = b"".join(file.read_bytes() for file in files if file.exists())
    return hashlib.sha256(text + sys.version.encode()).hexdigest()[:16]


def processor_name() -> str:
    """Differs between processors whose machine code could."""
    features = hashlib.sha256(binding.get_host_cpu_features().flatten().encode()).hexdigest()[:8]
    return f"{binding.get_host_cpu_name()}-{features}"


class _CompileNotice(event.Listener):
    said = False

    def on_start(self, event: event.Event) -> None:
        module = event.data["dispatcher"].py_func.__module__
        if not self.said and module.startswith(("featurize.", "screen.")):
            self.said = True
            logging.getLogger(__name__).info(
                "Compiling for this processor. Later runs reuse the result and start at once."
            )

    def on_end(self, event: event.Event) -> None:
        """Only the start is worth a word."""


event.register("numba:compile", _CompileNotice())
