"""Lists of elements as users type them: symbols, ranges and the names of groups."""

import re
from collections.abc import Iterable

import numpy as np

from featurize.crystals.arrays import Ints
from featurize.crystals.elements import NUMBERS
from featurize.errors import InputError
from featurize.io.tables.columns import plain
from featurize.options import option

#: A list of elements, as `"Ca,Sr"` or `["Ca", "Sr"]`.
ElementList = str | Iterable[str]

GROUPS = {
    "alkali": "Li,Na,K,Rb,Cs",
    "alkaline-earth": "Be,Mg,Ca,Sr,Ba",
    "transition-metals": "Sc-Zn,Y-Cd,Hf-Hg",
    "lanthanides": "La-Lu",
    "actinides": "Ac-Pu",
    "pnictogens": "N,P,As,Sb,Bi",
    "chalcogens": "O,S,Se,Te",
    "halogens": "F,Cl,Br,I",
    "metals": "Li,Be,Na-Al,K-Ga,Rb-Sn,Cs-Bi,Ac-Pu",
    "noble-gases": "He,Ne,Ar,Kr,Xe,Rn",
    # Those without a stable isotope, but for Bi, whose half-life is far longer than the age of the universe.
    "radioactive": "Tc,Pm,Po-Og",
    # Our choice: the metals that the EU's RoHS directive restricts in every form, and three more poisons.
    "toxic": "Cd,Hg,Pb,Be,As,Tl",
    "all": "H,Li-F,Na-Cl,K-Br,Rb-I,Cs-Bi,Ac-Pu",
}
_GROUPS_BY_STEM = {plain(name).rstrip("s"): members for name, members in GROUPS.items()}


def element_list(given: ElementList, name: str = "elements") -> Ints:
    """The atomic numbers of symbols, ranges and groups. `name` is the argument that they came in, for messages.

    >>> element_list("o, Fe-Ni").tolist(), element_list(["alkali", "Li"]).tolist()
    ([8, 26, 27, 28], [3, 11, 19, 37, 55])
    """
    text = joined(given)
    numbers: list[int] = []
    for word in re.findall(r"[^,;\s]+", text) or [text]:
        ends = [NUMBERS.get(end.title(), 0) for end in word.split("-")]
        if group := _GROUPS_BY_STEM.get(plain(word).rstrip("s")):
            numbers += element_list(group).tolist()
        elif all(ends) and len(ends) <= 2 and ends[0] <= ends[-1]:
            numbers += range(ends[0], ends[-1] + 1)
        else:
            raise InputError(
                f"{option(name)} has {word!r}, which is not an element, a range such as Sc-Zn, "
                f"or one of {', '.join(GROUPS)}"
            )
    return np.array(list(dict.fromkeys(numbers)), np.uint8)


def excluded_elements(given: ElementList | None) -> tuple[int, ...]:
    """The sorted atomic numbers of an `exclude_elements` argument, which may be empty."""
    text = "" if given is None else joined(given)
    return tuple(sorted(element_list(text, "exclude_elements").tolist())) if text.strip() else ()


def joined(members: ElementList) -> str:
    """One list as a command line would have it."""
    if isinstance(members, str) or not isinstance(members, Iterable):
        return str(members)
    return ",".join(map(str, in_fixed_order(members)))


def in_fixed_order(items: Iterable[ElementList]) -> Iterable[ElementList]:
    """A set's order changes from run to run, and so would the candidates'."""
    return sorted(items, key=str) if isinstance(items, set | frozenset) else items
