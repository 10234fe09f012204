"""From one dataclass of annotated options: a command, a function, their checks and the card's command line."""

import inspect
import os
import shlex
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import wraps
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, ForwardRef, Literal, ParamSpec, TypeVar, Union, get_args, get_origin

from typer.models import ArgumentInfo, ParameterInfo

from featurize.errors import InputError
from featurize.options import check_choice, check_number, option

Arguments = ParamSpec("Arguments")
Options = TypeVar("Options")
Result = TypeVar("Result")
#: Marks an option that does not change the model, and so stays off its card.
NOT_RECORDED = "not recorded"


@dataclass(frozen=True)
class AsFlag:
    """Marks an option whose type on the command line is narrower than in Python."""

    type: Any


class AsFiles(AsFlag):
    """The same, for files. They are checked by being opened, and a card gives their names without their folders."""


@dataclass(frozen=True)
class _Option:
    parameter: inspect.Parameter
    info: ParameterInfo
    flag_type: Any
    is_files: bool
    is_recorded: bool

    @property
    def name(self) -> str:
        return self.parameter.name

    @property
    def python_type(self) -> Any:
        """As text, if its module is too heavy for the command to import."""
        written = get_args(self.parameter.annotation)[0]
        return written.__forward_arg__ if isinstance(written, ForwardRef) else written

    @property
    def flag(self) -> str:
        """Inside `Annotated`, Typer holds the first declared flag as the default."""
        return self.info.default if isinstance(self.info.default, str) else "--" + self.name.replace("_", "-")


def _options_of(options: Callable[..., Any]) -> list[_Option]:
    found = []
    for parameter in inspect.signature(options).parameters.values():
        python_type, info, *marks = get_args(parameter.annotation)
        narrower = next((mark for mark in marks if isinstance(mark, AsFlag)), AsFlag(python_type))
        found.append(_Option(parameter, info, narrower.type, isinstance(narrower, AsFiles), NOT_RECORDED not in marks))
    return found


def command_taking(options: Callable[..., Any]) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Give a command whose last parameter is `**options` a flag for each, after its own context."""

    def decorate(command: Any) -> Callable[..., None]:
        context, *own, _ = inspect.signature(command).parameters.values()
        flags = [one.parameter.replace(annotation=Annotated[one.flag_type, one.info]) for one in _options_of(options)]
        parameters = [parameter.replace(kind=parameter.KEYWORD_ONLY) for parameter in (context, *flags, *own)]
        command.__signature__ = inspect.Signature(parameters)
        command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return command

    return decorate


def function_taking(
    options: Callable[Arguments, Options],
) -> Callable[[Callable[[Options], Result]], Callable[Arguments, Result]]:
    """Turn a function of an options object into one of its fields, typed, documented and checked."""
    listed = _options_of(options)
    types = {one.name: one.python_type for one in listed}

    def decorate(function: Callable[[Options], Result]) -> Callable[Arguments, Result]:
        @wraps(function)
        def checked(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> Result:
            given = options(*arguments, **keywords)
            for one in listed:
                _check(one, getattr(given, one.name))
            return function(given)

        parameters = [one.parameter.replace(annotation=types[one.name]) for one in listed]
        signature = inspect.signature(function).replace(parameters=parameters)
        described = "".join(f"\n    {one.name}: {one.info.help}" for one in listed)
        checked.__signature__ = signature  # type: ignore[attr-defined]
        checked.__annotations__ = types | {"return": signature.return_annotation}
        checked.__doc__ = f"{inspect.getdoc(function)}\n\nArgs:{described}"
        return checked

    return decorate


def each(value: Any) -> list[Any]:
    """The values of an option that may be left out, given once or repeated."""
    if value is None:
        return []
    return list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]


def _check(one: _Option, value: Any) -> None:
    """What Typer checks on the command line."""
    kind, *rest = get_args(one.flag_type) if get_origin(one.flag_type) in (Union, UnionType) else [one.flag_type]
    if one.is_files or (value is None and NoneType in rest):
        return
    if get_origin(kind) is list:
        for item in each(value):
            _check_one(one, get_args(kind)[0], item)
    else:
        _check_one(one, kind, value)


def _check_one(one: _Option, kind: Any, value: Any) -> None:
    if get_origin(kind) is Literal:
        check_choice(one.name, value, kind)
    elif kind in (int, float) and value is not None:
        bounds = {side: bound for side, bound in (("least", one.info.min), ("most", one.info.max)) if bound is not None}
        check_number(one.name, value, whole=kind is int, **bounds)
    elif not (value in (True, False) if kind is bool else isinstance(value, kind)):
        wanted = {str: "text", bool: "True or False"}.get(kind, "a number")
        raise InputError(f"{option(one.name, value)}: must be {wanted}")


def command_line(verb: str, options: Any) -> str:
    """The command that repeats a run. Files must be given as paths, of which only names are kept: a card travels."""
    words = ["train", verb]
    for one in _options_of(type(options)):
        value = getattr(options, one.name)
        if not one.is_recorded:
            continue
        if one.flag_type is bool:
            words += [] if value == one.parameter.default else [one.flag if value else f"--no-{one.flag[2:]}"]
            continue
        for item in each(value):
            text = Path(os.fspath(item)).name if one.is_files else str(item)
            words += [text] if isinstance(one.info, ArgumentInfo) else [one.flag, text]
    return shlex.join(words)
