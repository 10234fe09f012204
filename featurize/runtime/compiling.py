"""How kernels are compiled, and where their machine code is kept between runs."""

import hashlib
import logging
import pickle
import secrets
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, cast

import llvmlite
import numba
import numpy as np
from llvmlite import binding
from numba.core import config, serialize
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult
from numba.core.runtime import rtsys

from featurize.runtime.files import WriteError, read_checked, write_checked
from featurize.runtime.resources import cache_folder
from featurize.runtime.stamps import stamp

log = logging.getLogger(__name__)
# Fused multiply-adds, but no reordering: a row's result must not depend on its place in a batch.
_OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy", "fastmath": {"contract"}, "no_cfunc_wrapper": True}
_STEP_OPTIONS: dict[str, Any] = _OPTIONS | {"no_cpython_wrapper": True, "_nrt": False}
_VERSIONS = (sys.version, numba.__version__, llvmlite.__version__, np.__version__)
#: The settings that numba takes from the environment and that change the code.
_SETTINGS = ("BOUNDSCHECK", "OPT", "LOOP_VECTORIZE", "SLP_VECTORIZE", "DEBUGINFO_DEFAULT")
_Function = Callable[..., Any]


def inlined(function: _Function) -> _Function:
    """Compile a step of a kernel. It allocates nothing, so it need count no references."""
    return cast(_Function, numba.njit(**_STEP_OPTIONS, forceinline=True)(_named_apart(function)))


def subroutine(function: _Function) -> _Function:
    """As `inlined`, for a large step that is called from many places and so is compiled only once."""
    return cast(_Function, numba.njit(**_STEP_OPTIONS)(_named_apart(function)))


def spliced(function: _Function) -> _Function:
    """A step that is copied into its one caller before anything is compiled.

    numba compiles a function's machine code again in every function above it, which adds up for long code.
    """
    return cast(_Function, numba.njit(inline="always")(function))


def kernel(function: _Function) -> _Function:
    """Compile a function that Python calls, release the GIL while it runs, and cache it."""
    dispatcher: Any = numba.njit(**_OPTIONS)(_named_apart(function))
    dispatcher._cache = _KernelCache(dispatcher)
    return cast(_Function, dispatcher)


def _named_apart(function: _Function) -> _Function:
    """Give a function made by a factory a symbol of its own.

    numba tells namesakes apart by a counter. Two that were compiled in different processes can have
    the same number, and then one runs in place of the other when a third process loads both.
    """
    if "<locals>" in function.__qualname__ or function.__code__.co_filename.startswith("<"):
        function.__qualname__ += f"_{secrets.token_hex(6)}"
    return function


class _KernelCache(NullCache):
    """One checked file for each kernel, signature and processor, named by their stamp.

    numba's own cache sees only changes to the kernel's file, runs damaged code, and numbers its files
    through an index that two processes can write at once. As there, a file is machine code in
    numba's serialization, so the cache folder is trusted like the installation.
    """

    def __init__(self, dispatcher: Any):
        self._dispatcher = dispatcher

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        # Finished code needs only numba's runtime. A full refresh imports all that compiling needs, for 0.3 s.
        rtsys.initialize(target_context)
        data = read_checked(self._file(sig))
        if data is None:
            _announce_compiling()
            return None
        return CompileResult._rebuild(target_context, *pickle.loads(data))

    def save_overload(self, sig: Any, cres: Any) -> None:
        if cres.library.has_dynamic_globals:  # Its code holds addresses of this process.
            log.warning("%s uses a pointer or a large global array, so each run compiles it.", self._name)
            return
        file = self._file(sig)
        with suppress(OSError, WriteError):  # On a full disk, the next run compiles again.
            file.parent.mkdir(parents=True, exist_ok=True)
            write_checked(file, serialize.dumps(cres._reduce()))

    @property
    def _name(self) -> str:
        return str(self._dispatcher.__name__)

    def _file(self, signature: Any) -> Path:
        processor = self._dispatcher.targetctx.codegen().magic_tuple()
        settings = [getattr(config, name) for name in _SETTINGS]
        key = stamp(self._dispatcher, signature, processor, settings, _VERSIONS)
        return cache_folder() / "kernels" / f"{self._name.strip('<>')}-{key}"


@cache
def _announce_compiling() -> None:
    log.info("Compiling for this processor. Later runs reuse the result and start at once.")


def processor_name() -> str:
    """Differs between processors whose machine code could."""
    features = hashlib.sha256(binding.get_host_cpu_features().flatten().encode()).hexdigest()[:8]
    return f"{binding.get_host_cpu_name()}-{features}"
