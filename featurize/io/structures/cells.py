"""What every parser gives: one cell, or a refusal that says why."""

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from featurize.crystals.elements import N_ELEMENTS, NUMBERS
from featurize.crystals.status import Status

#: How far from 1 an occupancy may be written and still mean a full site.
FULL_SITE = 1e-3
_LABEL = re.compile(r"([A-Za-z]{1,2})(?:[\d.]*[+-]?\d*|_\w+)(?:,\s*spin=.*)?")


class Cell(NamedTuple):
    """An ordered structure as its file gives it. The numbers may be nested or flat."""

    lattice: Any  #: rows a, b, c in Å
    species: Sequence[int]  #: atomic numbers
    coords: Any
    cartesian: bool = False


class RefusedError(ValueError):
    """One structure cannot be used. The message becomes its row's `detail`."""

    def __init__(self, detail: str, status: Status = Status.UNREADABLE):
        super().__init__(detail)
        self.status = status


@lru_cache(4096)
def atomic_number(label: object) -> int:
    """From a number, a symbol or a label; 0 if it names no element.

    >>> [atomic_number(label) for label in ("Fe2+", "FE", "O1", "D", "26", 8, "Xx")]
    [26, 26, 8, 1, 26, 8, 0]
    """
    text = str(label).strip().removesuffix(".0")
    if text.isdecimal():
        return int(text) if len(text) < 4 and int(text) < N_ELEMENTS else 0
    match = _LABEL.fullmatch(text)
    return NUMBERS.get(match[1].title(), 0) if match else 0


def atomic_numbers(labels: Sequence[object]) -> list[int]:
    """Of labels that must all name elements."""
    numbers = list(map(atomic_number, labels))
    if 0 in numbers:
        raise RefusedError(f"{labels[numbers.index(0)]!r:.40} is no element", Status.UNSUPPORTED_ELEMENT)
    return numbers


def check_occupancy(site: object, occupancy: float) -> None:
    """Refuse a site that is not full."""
    if not abs(occupancy - 1) < FULL_SITE:
        raise RefusedError(f"site {site!s:.40} has an occupancy of {occupancy:g}", Status.DISORDERED)
