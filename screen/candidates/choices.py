"""The elements that the user allows on each site of a prototype."""

import re
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from featurize.crystals.arrays import Ints
from featurize.crystals.elements import NUMBERS, SYMBOLS
from featurize.errors import InputError
from featurize.io.tables.columns import plain
from featurize.options import option
from screen.candidates.prototypes import SITE_LETTERS, Prototype

#: A list of elements, as `"Ca,Sr"` or `["Ca", "Sr"]`.
ElementList = str | Iterable[str]
#: A list for each site in turn or by the site's name, or one for all sites.
GivenElements = str | Sequence[ElementList] | Mapping[str, ElementList]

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
    "all": "H,Li-F,Na-Cl,K-Br,Rb-I,Cs-Bi,Ac-Pu",
}
_GROUPS_BY_STEM = {plain(name).rstrip("s"): members for name, members in GROUPS.items()}


def as_words(elements: GivenElements) -> list[str]:
    """The words that a command line would have.

    >>> as_words([["Ca", "Sr"], "O"]), as_words({"A": ["Ca", "Sr"]})
    (['Ca,Sr', 'O'], ['A=Ca,Sr'])
    """
    if isinstance(elements, str):
        return elements.split()
    if isinstance(elements, Mapping):
        return [f"{site}={_joined(members)}" for site, members in elements.items()]
    if not isinstance(elements, Iterable):
        raise InputError(f"{option('elements', str(elements))}: give a list of elements for each site")
    return [_joined(members) for members in _in_fixed_order(elements)]


def site_choices(prototype: Prototype, words: list[str]) -> list[Ints]:
    """The atomic numbers allowed on each site."""
    n_sites = len(prototype.elements)
    pairs = [re.split("[=:]", word, maxsplit=1) for word in words]
    lists = [_element_list(pair[-1]) for pair in pairs]
    names = [pair[0].strip().title() for pair in pairs if len(pair) == 2]
    if not names:
        if len(lists) == n_sites:
            return lists
        if len(lists) == 1 or {len(members) for members in lists} == {1}:
            return [_element_list(",".join(words))] * n_sites
    elif len(names) == len(words) and (sites := _named_sites(prototype, names)):
        chosen = dict(zip(sites, lists, strict=True))
        return [chosen.get(site, prototype.elements[site : site + 1]) for site in range(n_sites)]
    raise InputError(
        f"{option('elements', ' '.join(words))} does not fit {prototype.name}, whose sites are {prototype.sites}; "
        "give one comma-separated list for each site"
    )


def _in_fixed_order(items: Iterable[ElementList]) -> Iterable[ElementList]:
    """A set's order changes from run to run, and so would the candidates'."""
    return sorted(items, key=str) if isinstance(items, set | frozenset) else items


def _joined(members: ElementList) -> str:
    if isinstance(members, str) or not isinstance(members, Iterable):
        return str(members)
    return ",".join(map(str, _in_fixed_order(members)))


def _named_sites(prototype: Prototype, names: list[str]) -> list[int] | None:
    """The site that each name means; None unless each means another one."""
    sites = {SYMBOLS[z]: site for site, z in enumerate(prototype.elements)}
    # B is boron only if every name is one of the prototype's elements.
    if not set(names) <= set(sites):
        n_sites = len(sites)
        sites |= {letter: site for site, letter in enumerate(SITE_LETTERS[:n_sites])}
        sites["X"] = n_sites - 1
    meant = [sites[name] for name in names if name in sites]
    return meant if len(set(meant)) == len(names) else None


def _element_list(text: str) -> Ints:
    """Symbols, ranges of atomic number and group names.

    >>> _element_list("o, Fe-Ni").tolist()
    [8, 26, 27, 28]
    """
    numbers: list[int] = []
    for word in re.findall(r"[^,;\s]+", text) or [text]:
        ends = [NUMBERS.get(end.title(), 0) for end in word.split("-")]
        if group := _GROUPS_BY_STEM.get(plain(word).rstrip("s")):
            numbers += _element_list(group).tolist()
        elif all(ends) and len(ends) <= 2 and ends[0] <= ends[-1]:
            numbers += range(ends[0], ends[-1] + 1)
        else:
            raise InputError(
                f"{option('elements')} has {word!r}, which is not an element, a range such as Sc-Zn, "
                f"or one of {', '.join(GROUPS)}"
            )
    return np.array(list(dict.fromkeys(numbers)), np.uint8)
