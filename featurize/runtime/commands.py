"""What the three commands share: options, process set-up and how errors are shown.

Nothing heavy is imported here, so that `--help` answers at once.
"""

import atexit
import gc
import logging
import os
import signal
import sys
from contextlib import suppress
from typing import Annotated, Any, NoReturn

import typer

from featurize.errors import InputError
from featurize.options import spell_as_flags
from featurize.runtime.resources import MAX_WORKERS, reuse_freed_memory, size_thread_pools, spare_address_space

Keep = Annotated[list[str] | None, typer.Option(metavar="COLUMN", help="Copy this input column to the output.")]
Workers = Annotated[
    int | None, typer.Option(min=1, max=MAX_WORKERS, help="Parallel workers.", show_default="one for each core")
]
IdColumn = Annotated[str | None, typer.Option(metavar="COLUMN", help="The column of ids.")]
StructureColumn = Annotated[
    str | None, typer.Option(metavar="COLUMN", help="The column of CIF text or structure dicts.")
]


def new_app(description: str | None = None) -> typer.Typer:
    """A command with plain tracebacks and no shell-completion options."""
    return typer.Typer(
        help=description,
        add_completion=False,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
    )


def given(context: typer.Context, *omitted: str) -> dict[str, Any]:
    """A command's options, as keywords for the function of the same name. Unset ones are left out."""
    return {k: v for k, v in context.params.items() if k not in omitted and v not in (None, (), [])}


def run_app(app: typer.Typer, huge_blocks: bool = False) -> NoReturn:
    """Run a command: messages go to stderr, and a wrong input ends in one line and status 1."""
    spell_as_flags()
    size_thread_pools()
    spare_address_space()
    reuse_freed_memory(huge_blocks)
    gc.set_threshold(800_000)  # Imports make objects by the hundred thousand, and the work makes almost none.
    sys.setswitchinterval(5e-4)  # Between kernels a worker needs the GIL briefly, even while JAX is imported.
    for package in ("featurize", "train", "screen"):
        logger = logging.getLogger(package)
        logger.addHandler(_Stderr())
        logger.setLevel(logging.INFO)
        logger.propagate = False
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, _stop)
    status = 1
    # Registered first, so it runs last. It spares the third of a second that unloading modules takes.
    atexit.register(lambda: _exit(status))
    try:
        app()
        status = 0
    except SystemExit as exit:
        status = int(exit.code or 0)
    except InputError as error:
        print("error:", *str(error).splitlines(), file=sys.stderr)
    except MemoryError:
        print("error: out of memory; finished work is kept, so run again with fewer --workers", file=sys.stderr)
    except _Stopped as stopped:
        print("Stopped.", file=sys.stderr)
        _exit(128 + stopped.args[0])  # without waiting for the workers' current parts
    sys.exit(status)


def _exit(status: int) -> NoReturn:
    if processes := sys.modules.get("multiprocessing"):
        for child in processes.active_children():
            child.kill()
    with suppress(OSError):  # a closed pipe
        sys.stdout.flush()
    os._exit(status)


class _Stopped(BaseException):
    """Unwinds the main thread, so that temporary files are removed and finished work is kept."""


def _stop(number: int, _: Any) -> NoReturn:
    raise _Stopped(number)


class _Stderr(logging.Handler):
    """Looks up `sys.stderr` each time, because a progress bar redirects it."""

    def emit(self, record: logging.LogRecord) -> None:
        print(record.getMessage(), file=sys.stderr)
