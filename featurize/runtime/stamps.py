"""A digest of everything that a kernel's machine code is made from.

numba compiles into a kernel the functions that it calls, and the values of the globals and closure
variables that they name. The stamp follows the same names. So it changes with a constant that comes
from any module or data file, and not with code that the kernel does not use.
"""

import hashlib
import re
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from enum import Enum, EnumMeta
from functools import cache
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import cast

import numpy as np
from numba import types
from numba.core.dispatcher import Dispatcher
from numba.core.extending import _Intrinsic

#: What comes from these is known by its name, since their versions are in every cache key.
_LIBRARIES = sys.stdlib_module_names | {"numba", "llvmlite", "numpy"}
_PLAIN = (str, int, float, bool, bytes, type(None))
_ADDRESS = re.compile(r"0x[0-9a-fA-F]+")


def stamp(*values: object) -> str:
    """A digest of functions, numba's types and constants, which is the same in every process."""
    digest = hashlib.sha256()
    for token in _tokens(values, {}):
        digest.update(token if isinstance(token, bytes) else token.encode())
    return digest.hexdigest()[:32]


@dataclass(frozen=True)
class _Extension:
    """A module of intrinsics or overloads. It also registers types and operators, to which no name leads."""

    name: str


def _tokens(value: object, met: dict[object, int]) -> Iterator[str | bytes]:
    """A value and all that it refers to. `met` numbers the functions so far, since they may call in a circle."""
    if isinstance(value, np.ndarray):
        yield f"array {value.dtype.descr} {value.shape} {value.strides};"
        yield value.tobytes()
        return
    if isinstance(value, Dispatcher | _Intrinsic | FunctionType | _Extension):
        if value in met:
            yield f"again {met[value]};"
            return
        met[value] = len(met)
    yield type(value).__name__ + "("
    for part in _parts(value):
        if type(part) in _PLAIN:
            yield f"{part!r},"
        else:
            yield from _tokens(part, met)
    yield ")"


def _parts(value: object) -> list[object]:
    """What a value is made of."""
    match value:
        case tuple() | list():
            return [*getattr(value, "_fields", ()), *value]
        case dict():
            return [part for item in value.items() for part in item]
        case set() | frozenset():
            return [*sorted(map(stamp, value))]
        case CodeType():
            arguments = (value.co_argcount, value.co_kwonlyargcount, value.co_flags, value.co_varnames)
            return [value.co_code.hex(), repr((arguments, value.co_names)), *value.co_consts]
        case Dispatcher():
            return [value.py_func.__module__, value.targetoptions, value.locals, *_function_parts(value.py_func)]
        case _Intrinsic():
            return [value._defn]
        case FunctionType() if not _is_library(value.__module__):
            return [_Extension(value.__module__), *_function_parts(value)]
        case _Extension() if hasattr(sys.modules.get(value.name), "__file__"):
            names = vars(sys.modules[value.name])
            constants = {name: names[name] for name in names if name.isupper()}
            return [_file_digest(names["__file__"]), constants]
        case types.BaseTuple():
            return [getattr(value, "instance_class", None), *cast(Iterable[object], value)]
        case types.Dispatcher():
            return [value.dispatcher]
        case types.EnumMember():
            return [value.instance_class]
        case types.Type():
            return [value.name]
        case EnumMeta():
            return [value.__module__, value.__qualname__, *value.__members__.values()]
        case Enum():
            return [value.name, value.value]
        case type():
            fields = [getattr(value, "_fields", ()), getattr(value, "_field_defaults", {})]
            return [value.__module__, value.__qualname__, *fields]
        case ModuleType():
            return [value.__name__]
        case _ if hasattr(value, "__wrapped__"):
            return [value.__wrapped__]
        case _ if hasattr(value, "__dict__") and not _is_library(type(value).__module__):
            return [vars(value)]
        case np.generic():
            return [str(value.dtype), value.tobytes()]
    return [_ADDRESS.sub("", repr(value))]


def _function_parts(function: FunctionType) -> list[object]:
    """A function's code, and the present values of the names in it."""
    names = dict.fromkeys(_names(function.__code__))
    named = {name: function.__globals__[name] for name in names if name in function.__globals__}
    closed = [cell.cell_contents for cell in function.__closure__ or ()]
    modules = [value for value in (*named.values(), *closed) if isinstance(value, ModuleType)]
    attributes = []
    for module in modules:  # It grows with the submodules that it leads to.
        if not _is_library(module.__name__):
            found = {name: vars(module)[name] for name in names if name in vars(module)}
            attributes.append(found)
            modules += [value for value in found.values() if isinstance(value, ModuleType) and value not in modules]
    return [function.__code__, function.__defaults__, function.__kwdefaults__, named, closed, attributes]


def _names(code: CodeType) -> Iterator[str]:
    """The globals and attributes that code and its inner functions name."""
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)


def _is_library(module: str | None) -> bool:
    return module is not None and module.partition(".")[0] in _LIBRARIES


@cache
def _file_digest(path: str) -> str:
    return hashlib.sha256(Path(path).read_bytes()).hexdigest()
