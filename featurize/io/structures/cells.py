"""What every parser gives: one cell, or a refusal that says why."""

import re
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from featurize.crystals.elements import N_ELEMENTS, NUMBERS
from featurize.crystals.status import MAX_SITES, Status

#: How far from 1 an occupancy may be written and still mean a full site.
FULL_SITE = 1e-3
NOT_PERIODIC = "it is not periodic in all three directions"
NO_CELL = "it has no cell"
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


@lru_cache(4096)
def named_element(label: object) -> int:
    """As `atomic_number`, where a bare number counts sites or types and so names no element."""
    return atomic_number(label) if str(label).strip()[:1].isalpha() else 0


def atomic_numbers(labels: Sequence[object], by_name: bool = False) -> list[int]:
    """Of labels that must all name elements; `by_name` rules out bare numbers."""
    numbers = list(map(named_element if by_name else atomic_number, labels))
    if 0 in numbers:
        label = str(labels[numbers.index(0)])
        advice = "; a number there may count sites or types, so give symbols" if by_name and label.isdecimal() else ""
        raise RefusedError(f"the species '{label:.40}' is no element{advice}", Status.UNSUPPORTED_ELEMENT)
    return numbers


def check_occupancy(site: object, occupancy: float) -> None:
    """Refuse a site that is not full."""
    if not abs(occupancy - 1) < FULL_SITE:
        raise RefusedError(f"site {site!s:.40} has an occupancy of {occupancy:g}", Status.DISORDERED)


def check_site_count(n_sites: int) -> None:
    """Refuse a cell past the limit, before its sites are read."""
    if n_sites > MAX_SITES:
        raise RefusedError(f"it has more than {MAX_SITES:,} sites", Status.TOO_MANY_SITES)


def check_periodic(pbc: Sequence[object]) -> None:
    """Refuse a slab, a wire or a molecule that says it is one: it would be scored as a bulk crystal."""
    if not all(pbc):
        flags = " ".join("T" if flag else "F" for flag in pbc)
        raise RefusedError(f"{NOT_PERIODIC} (pbc is {flags}); if it is a crystal, set pbc", Status.DEGENERATE_CELL)


def check_ase_occupancy(occupancy: Mapping[Any, Mapping[str, float]]) -> None:
    """Refuse what ASE notes under `info["occupancy"]`: for each kind of site, the share of each element."""
    for site, shares in occupancy.items():
        for element, share in shares.items():
            check_occupancy(f"{site} ({element})", share)
