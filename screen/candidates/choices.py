"""The elements that the user allows on each site of a prototype."""

import re
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from featurize.crystals.arrays import Ints
from featurize.crystals.elements import SYMBOLS
from featurize.errors import InputError
from featurize.io.element_lists import ElementList, element_list, in_fixed_order, joined
from featurize.options import option
from screen.candidates.prototypes import SITE_LETTERS, Prototype

#: A list for each site in turn or by the site's name, or one for all sites.
GivenElements = str | Sequence[ElementList] | Mapping[str, ElementList]


def as_words(elements: GivenElements) -> list[str]:
    """The words that a command line would have.

    >>> as_words([["Ca", "Sr"], "O"]), as_words({"A": ["Ca", "Sr"]})
    (['Ca,Sr', 'O'], ['A=Ca,Sr'])
    """
    if isinstance(elements, str):
        return elements.split()
    if isinstance(elements, Mapping):
        return [f"{site}={joined(members)}" for site, members in elements.items()]
    if not isinstance(elements, Iterable):
        raise InputError(f"{option('elements', str(elements))}: give a list of elements for each site")
    return [joined(members) for members in in_fixed_order(elements)]


def site_choices(prototype: Prototype, words: list[str], excluded: Sequence[int] = ()) -> list[Ints]:
    """The atomic numbers allowed on each site."""
    choices = [listed[~np.isin(listed, excluded)] for listed in _as_listed(prototype, words)]
    for letter, allowed in zip(SITE_LETTERS, choices, strict=False):
        if not len(allowed):
            raise InputError(f"{option('exclude_elements')} leaves no element for site {letter} of {prototype.name}")
    return choices


def _as_listed(prototype: Prototype, words: list[str]) -> list[Ints]:
    n_sites = len(prototype.elements)
    pairs = [re.split("[=:]", word, maxsplit=1) for word in words]
    lists = [element_list(pair[-1]) for pair in pairs]
    names = [pair[0].strip().title() for pair in pairs if len(pair) == 2]
    if not names:
        if len(lists) == n_sites:
            return lists
        if len(lists) == 1 or {len(members) for members in lists} == {1}:
            return [element_list(",".join(words))] * n_sites
    elif len(names) == len(words) and (sites := _named_sites(prototype, names)):
        chosen = dict(zip(sites, lists, strict=True))
        return [chosen.get(site, prototype.elements[site : site + 1]) for site in range(n_sites)]
    raise InputError(
        f"{option('elements', ' '.join(words))} does not fit {prototype.name}, whose sites are {prototype.sites}; "
        "give one comma-separated list for each site"
    )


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
