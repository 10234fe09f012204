"""Chemical systems such as `Li-lanthanides-halogens`, and the sets of elements within them."""

import math
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import combinations, product

from featurize.crystals.elements import FORMULA_RANK, SYMBOLS
from featurize.errors import InputError
from featurize.io.element_lists import element_list
from featurize.options import option
from screen.candidates.library import MOST_ELEMENTS

#: `"Li-Y-Cl"`, or several of those, or the elements of one.
GivenSystems = str | Iterable[str]
#: Atomic numbers in formula order. Its compounds are those that hold all of them.
Subsystem = tuple[int, ...]

MAX_SUBSYSTEMS = 1_000_000
_MAX_PLACES = 24
_DASH = re.compile(r"\s*[-‐‑–—−]\s*")
_HYPHENATED_GROUP = re.compile(r"(alkaline|transition|noble)\W+(?=earth|metal|gas)", re.IGNORECASE)


def subsystems(systems: GivenSystems, excluded: Sequence[int] = ()) -> list[Subsystem]:
    """Each set of two to five elements, none excluded, that lies within one of the systems. Smaller ones come first.

    >>> [subsystem_name(one) for one in subsystems("Li-Y-Cl")]
    ['Li-Y', 'Li-Cl', 'Y-Cl', 'Li-Y-Cl']
    """
    found: set[Subsystem] = set()
    n_tried = 0
    for text in _texts(systems):
        places = [[z for z in place if z not in excluded] for place in _places(text)]
        for chosen in (chosen for size in range(2, MOST_ELEMENTS + 1) for chosen in combinations(places, size)):
            n_tried += math.prod(map(len, chosen))
            if n_tried > MAX_SUBSYSTEMS:
                raise InputError(f"{option('system', text)}: over the limit of {MAX_SUBSYSTEMS:,} sets of elements")
            found.update(_in_formula_order(picks) for picks in product(*chosen) if len(set(picks)) == len(picks))
    if not found:
        raise InputError(f"{option('exclude_elements')} leaves fewer than two elements of {option('system')}")
    ranks = FORMULA_RANK.tolist()
    return sorted(found, key=lambda elements: (len(elements), [ranks[z] for z in elements]))


def lower_subsystems(elements: Subsystem) -> Iterator[Subsystem]:
    """Those with fewer elements that lie within one."""
    return (lower for size in range(2, len(elements)) for lower in combinations(elements, size))


def subsystem_name(elements: Subsystem) -> str:
    """Such as "Li-Y-Cl"."""
    return "-".join(SYMBOLS[z] for z in elements)


def _in_formula_order(elements: Sequence[int]) -> Subsystem:
    return tuple(sorted(elements, key=FORMULA_RANK.__getitem__))


def _texts(systems: GivenSystems) -> list[str]:
    """Without any dash, all the words are the elements of one system."""
    if not isinstance(systems, Iterable):
        systems = str(systems)
    texts = [systems] if isinstance(systems, str) else list(map(str, systems))
    texts = [_HYPHENATED_GROUP.sub(r"\1", text) for text in texts]
    return texts if any(map(_DASH.search, texts)) else ["-".join(_words(" ".join(texts)))]


def _words(text: str) -> list[str]:
    return re.findall(r"[^,;\s]+", text)


def _places(text: str) -> list[list[int]]:
    """The choices of element between the dashes."""
    places: list[list[int]] = [element_list(one, "system").tolist() if _words(one) else [] for one in _DASH.split(text)]
    if not 2 <= len(places) <= _MAX_PLACES or not all(places) or len(set().union(*places)) < 2:
        raise InputError(
            f"{option('system', text)}: give 2 to {_MAX_PLACES} different elements or groups with dashes between "
            "them, such as Li-Y-Cl or Li,Na-lanthanides-halogens"
        )
    return places
