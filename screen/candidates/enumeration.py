"""`screen enumerate`: prototypes decorated with chosen elements."""

import logging
import math
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from featurize.crystals.arrays import Bools, Ints
from featurize.crystals.charges import is_charge_balanced
from featurize.crystals.elements import N_ELEMENTS, NUMBERS, SYMBOLS
from featurize.crystals.formulas import reduced_formulas
from featurize.crystals.volumes import estimated_volume
from featurize.errors import InputError
from featurize.io.output import check_output, scan, write_table
from featurize.io.structures.columnar import native_columns
from featurize.io.tables.columns import plain
from featurize.io.tables.reading import Data
from featurize.runtime.progress import progress_bar
from featurize.runtime.workers import parallel_map
from screen.candidates.prototypes import Prototype, load_prototypes

log = logging.getLogger(__name__)
MAX_COMBINATIONS = 10**10
_SITES_AT_A_TIME = 200_000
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


def enumerate_candidates(
    prototype: Data,
    elements: Sequence[str | Sequence[str]],
    output: str | Path | None = None,
    *,
    charge_balanced: bool = False,
) -> Any:
    """Every way to put distinct elements on each prototype's sites, at an estimated volume.

    `elements` gives the choices for each site in formula order (`["Ca,Sr", "Ti,Zr", "O"]`), or by
    letter or by the prototype's element (`["A=Ca,Sr"]`, `["Ti=Zr,Hf"]`), or one pool for all sites.
    Gives a frame in the native layout; with `output`, a lazy scan of that file.
    """
    specs = list(prototype) if isinstance(prototype, list | tuple) else [prototype]
    entries = elements.split() if isinstance(elements, str) else elements
    words = [word if isinstance(word, str) else ",".join(word) for word in entries]
    plans = [(one, _choices(one, words)) for spec in specs for one in load_prototypes(spec)]
    for one, _ in plans[:5]:
        log.info("Prototype %s has the sites %s.", one.name, one.sites)
    if (total := sum(math.prod(map(len, choices)) for _, choices in plans)) > MAX_COMBINATIONS:
        raise InputError(f"{total:,} combinations are over the limit of {MAX_COMBINATIONS:,}")
    frames = _frames(plans, total, charge_balanced)
    if output is None:
        return pl.concat(frames)
    check_output(output := Path(output), specs)
    write_table(frames, output)
    log.info("Wrote %s.", output)
    return scan(output)


def _element_list(text: str) -> Ints:
    """Symbols, ranges of atomic number and group names.

    >>> _element_list("o, Fe-Ni").tolist()
    [8, 26, 27, 28]
    """
    groups, numbers = ({plain(name).rstrip("s"): value for name, value in GROUPS.items()}, list[int]())
    for word in filter(None, re.split(r"[,;\s]+", text)):
        ends = [NUMBERS.get(end.title(), 0) for end in word.split("-")]
        if group := groups.get(plain(word).rstrip("s")):
            numbers += _element_list(group).tolist()
        elif all(ends) and len(ends) <= 2 and ends[0] <= ends[-1]:
            numbers += range(ends[0], ends[-1] + 1)
        else:
            raise InputError(
                f"--elements: {word!r} is not an element, a range such as Sc-Zn, or one of {', '.join(GROUPS)}"
            )
    return np.array(list(dict.fromkeys(numbers)), np.uint8)


def _choices(prototype: Prototype, words: list[str]) -> list[Ints]:
    """The elements allowed on each site."""
    symbols = [SYMBOLS[z] for z in prototype.elements]
    pairs = [re.split("[=:]", word, maxsplit=1) for word in words]
    lists = [_element_list(pair[-1]) for pair in pairs]
    names = [pair[0].strip().title() for pair in pairs if len(pair) == 2]
    letters = dict(zip("ABCDEF", range(len(symbols)), strict=False)) | {"X": len(symbols) - 1}
    if names and len(names) == len(words):
        # B is boron only if every name is one of the prototype's elements.
        sites = {s: i for i, s in enumerate(symbols)} | ({} if set(names) <= set(symbols) else letters)
        if len({sites[name] for name in names if name in sites}) == len(names):
            chosen = {sites[name]: choices for name, choices in zip(names, lists, strict=True)}
            return [chosen.get(site, prototype.elements[site : site + 1]) for site in range(len(symbols))]
    elif not names and len(lists) == len(symbols):
        return lists
    elif not names and lists and (len(lists) == 1 or all(len(choices) == 1 for choices in lists)):
        return [_element_list(",".join(words))] * len(symbols)
    raise InputError(
        f"--elements {' '.join(words)} does not fit {prototype.name}, whose sites are {prototype.sites}; "
        "give one comma-separated list for each site"
    )


def _frames(plans: list[tuple[Prototype, list[Ints]]], total: int, balanced: bool) -> Iterator[pl.DataFrame]:
    def batches() -> Iterator[tuple[Prototype, list[Ints], range]]:
        for prototype, choices in plans:
            size, step = (math.prod(map(len, choices)), _SITES_AT_A_TIME // len(prototype.crystal.species))
            _ = prototype.symmetries  # once, here, not in each worker
            yield from ((prototype, choices, range(at, min(at + step, size))) for at in range(0, size, step))

    n_tried = n_made = 0
    with progress_bar("Enumerating", total, "combinations") as show:
        for tried, frame in parallel_map(lambda b: (len(b[2]), _decorate(*b, balanced)), batches()):
            n_tried, n_made = n_tried + tried, n_made + len(frame)
            show(n_tried, "")
            yield frame
    if not n_made:
        raise InputError("no candidate: each combination repeats an element" + " or is not charge-balanced" * balanced)
    log.info("%s candidates from %s combinations.", f"{n_made:,}", f"{total:,}")


def _is_first_of_its_kind(picks: Ints, choices: list[Ints], symmetries: list[tuple[int, ...]]) -> Bools:
    """Whether a combination has distinct elements, and no equivalent one comes before it."""
    keep = (np.diff(np.sort(picks, axis=1), axis=1) != 0).all(axis=1)
    place = np.full((len(choices), N_ELEMENTS), -1)
    for site, allowed in enumerate(choices):
        place[site, allowed] = np.arange(len(allowed))
    sites, strides = np.arange(len(choices)), np.cumprod([1, *map(len, choices[:0:-1])])[::-1]
    for exchange in symmetries:
        twin = place[sites, picks[:, list(exchange)]]
        keep &= (twin < 0).any(axis=1) | (twin @ strides >= place[sites, picks] @ strides)
    return np.asarray(keep)


def _decorate(prototype: Prototype, choices: list[Ints], numbers: range, balanced: bool) -> pl.DataFrame:
    places = np.unravel_index(np.arange(numbers.start, numbers.stop), list(map(len, choices)))
    picks = np.column_stack([allowed[place] for allowed, place in zip(choices, places, strict=True)])
    picks = picks[_is_first_of_its_kind(picks, choices, prototype.symmetries)]
    crystals = prototype.crystal.take(np.zeros(len(picks), int))
    crystals = crystals.substitute(np.broadcast_to(prototype.elements, picks.shape), picks)
    if balanced:
        rows = np.flatnonzero(is_charge_balanced(crystals.compositions))
        picks, crystals = picks[rows], crystals.take(rows)
    symbols = pl.DataFrame([pl.Series(str(site), SYMBOLS).gather(column) for site, column in enumerate(picks.T)])
    about = symbols.select(
        material_id=pl.concat_str(pl.lit(prototype.name), pl.all(), separator="-"),
        formula=reduced_formulas(crystals.compositions),
    )
    return about.hstack(native_columns(crystals.scaled_to(estimated_volume(crystals.compositions))))
