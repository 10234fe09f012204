"""What a run's relaxation is asked to do."""

import os
from dataclasses import dataclass, fields, replace
from pathlib import Path

from featurize.errors import InputError
from featurize.options import check_number, option
from screen.downloads import DEFAULT_POTENTIAL

DEFAULT_TOLERANCE = 3e-3  #: eV/atom, an eighth of the force field's own error
DEFAULT_MAX_STEPS = 200
#: eV/atom. Below it, float32's rounding hides whether a step gained anything.
_MIN_TOLERANCE = 1e-7
_MAX_STEPS = 100_000
_MAX_SHAKE = 1.0  # Å


@dataclass(frozen=True)
class Relaxation:
    """The options of `screen.run` that concern the force field; it documents them."""

    every_row: bool = False
    top: int | None = None
    potential: str | Path = DEFAULT_POTENTIAL
    tolerance: float = DEFAULT_TOLERANCE
    max_steps: int = DEFAULT_MAX_STEPS
    shake: float = 0.0

    def __post_init__(self) -> None:
        if not isinstance(self.potential, str | os.PathLike):
            raise InputError(f"{option('potential', self.potential)}: must be {DEFAULT_POTENTIAL} or a file")
        for name in ("tolerance", "max_steps", "shake"):
            if getattr(self, name) is None:
                raise InputError(f"{option(name)} must be a number; leave it out for the default")
        check_number("relax_top", self.top, 1, whole=True)
        check_number("tolerance", self.tolerance, _MIN_TOLERANCE, 1)
        check_number("max_steps", self.max_steps, 1, _MAX_STEPS, whole=True)
        check_number("shake", self.shake, 0, _MAX_SHAKE)


def relaxation_asked(relax: object, options: Relaxation) -> Relaxation | None:
    """The relaxation that `screen.run`'s `relax` argument asks for. Options that would go unused are refused."""
    if relax not in (True, False, "all"):
        raise InputError(f"{option('relax', relax)}: must be True, False or 'all'")
    if relax or options.top is not None:
        return replace(options, every_row=relax == "all")
    for field in fields(Relaxation):
        if (value := getattr(options, field.name)) != field.default:
            raise InputError(f"{option(field.name, value)}: applies only with {option('relax', True)}")
    return None
