"""Options checked the same way from a command and from Python, and named as the caller wrote them."""

import math
from numbers import Integral, Real
from typing import get_args

from featurize.errors import InputError

#: The arguments whose flag is not their own name with hyphens.
_FLAGS = {"base": "--from", "from_file": "--from"}
_as_flags = False


def spell_as_flags() -> None:
    """From now on, messages name a command's flags. The commands call this when they start."""
    global _as_flags
    _as_flags = True


def option(name: str, value: object = None) -> str:
    """How a message names an argument, and its value if one is given.

    >>> option("hull_scale"), option("hull", "none"), option("overwrite", True)
    ('hull_scale=', "hull='none'", 'overwrite=True')

    In a command, those are `--hull-scale`, `--hull none` and `--overwrite`.
    """
    if not _as_flags:
        return f"{name}=" if value is None else f"{name}={value!r}"
    flag = _FLAGS.get(name, "--" + name.replace("_", "-"))
    return flag if value is None or value is True else f"{flag} {value}"


def check_choice(name: str, value: object, choices: object) -> None:
    """Refuse a value that is not one of the `Literal` type `choices`."""
    allowed = get_args(choices)
    if value not in allowed:
        raise InputError(f"{option(name, value)}: not one of {', '.join(allowed)}")


def check_number(
    name: str, value: object, least: float = -math.inf, most: float = math.inf, whole: bool = False
) -> None:
    """Refuse anything but None or a number from `least` to `most`."""
    if value is None:
        return
    is_number = isinstance(value, Integral if whole else Real) and not isinstance(value, bool)
    if is_number and least <= float(value) <= most:  # type: ignore[arg-type]
        return
    bounds = [f"at {side} {bound:,}" for side, bound in (("least", least), ("most", most)) if math.isfinite(bound)]
    wanted = "a whole number" if whole else "a number"
    raise InputError(f"{option(name, value)}: must be {wanted} {' and '.join(bounds)}".rstrip())
