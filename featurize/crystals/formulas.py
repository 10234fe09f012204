"""Chemical formulas to compositions and back, a whole column at a time."""

from functools import lru_cache

import numpy as np
import polars as pl

from featurize.crystals import elements
from featurize.crystals.arrays import Floats, Ints
from featurize.crystals.compositions import Compositions
from featurize.runtime.compiling import inlined, kernel

MAX_NESTING = 16
_END, _SPACE, _OPEN, _CLOSE, _POINT, _ZERO, _NINE, _A, _Z, _LOWER_A, _LOWER_Z = b"\n ().09AZaz"

_LETTERS = np.array([list(s.encode().ljust(2, b"\0")) for s in elements.SYMBOLS], np.uint8)
_BY_LETTERS = np.zeros((256, 256), np.uint8)
for _symbol, _number in elements.NUMBERS.items():
    _BY_LETTERS[tuple(_symbol.encode().ljust(2, b"\0"))] = _number

# pymatgen writes the gases and the peroxides doubled.
_DOUBLED = {gas: f"{gas}2" for gas in ("H", "N", "O", "F", "Cl")} | {
    f"{cation}O": f"{cation}2O2" for cation in ("H", "Li", "Na", "K", "Rb", "Cs")
}


def parse_formulas(formulas: pl.Series) -> Compositions:
    """Read formulas such as `Ca(OH)2`, `Fe0.5 Ni0.5` or `TiO₂`. A bad one gives an empty row.

    Args:
        formulas: One formula a row.

    >>> reduced_formulas(parse_formulas(pl.Series(["O6 Sr2Ti2", "H2O2Ca", "?"]))).to_list()
    ['SrTiO3', 'Ca(HO)2', None]
    """
    plain = formulas.cast(pl.String).fill_null("").str.normalize("NFKC")
    plain = plain.str.replace_many(list("[]{}\n\r\t"), list("()()   "))
    text = np.frombuffer(((plain + "\n").str.join("").item()).encode(), np.uint8)
    return Compositions.tally(*_parse(text, len(formulas), _BY_LETTERS))


@lru_cache(4096)
def formula_terms(formula: str) -> tuple[tuple[int, float], ...]:
    """One formula's (atomic number, amount) pairs in the order written; none if it is no formula.

    >>> formula_terms("Mg (O H)2"), formula_terms("rock salt")
    (((12, 1.0), (8, 2.0), (1, 2.0)), ())
    """
    line = " ".join(formula.split()) + "\n"
    species, _, amounts = _parse(np.frombuffer(line.encode(errors="replace"), np.uint8), 1, _BY_LETTERS)
    return tuple(zip(species.tolist(), amounts.tolist(), strict=True))


def reduced_formulas(compositions: Compositions) -> pl.Series:
    """The `formula` column, spelled as pymatgen's `reduced_formula`; null for an empty row.

    Args:
        compositions: As from `parse_formulas` or `Crystals.compositions`.
    """
    electronegativity = np.where(elements.HAS_ELECTRONEGATIVITY, elements.ELECTRONEGATIVITY, np.nan)
    text = _spell(compositions.elements, compositions.amounts, compositions.offsets, _LETTERS, electronegativity)
    lines = pl.Series("formula", [text.tobytes().decode()]).str.split("\n")[0][:-1]
    return lines.replace(_DOUBLED | {"": None}).alias("formula")


@inlined
def _read_amount(text: Ints, at: int) -> tuple[float, int]:
    """The number at `at`, or 1 if there is none, and where it ends."""
    start, value, scale = at, 0.0, 1.0
    while _ZERO <= text[at] <= _NINE:
        value, at = 10 * value + (text[at] - _ZERO), at + 1
    if text[at] == _POINT and (at > start or _ZERO <= text[at + 1] <= _NINE):
        at += 1
        while _ZERO <= text[at] <= _NINE:
            value, scale, at = 10 * value + (text[at] - _ZERO), 10 * scale, at + 1
    return (value / scale if at > start else 1.0), at


@kernel
def _parse(text: Ints, n_rows: int, by_letters: Ints) -> tuple[Ints, Ints, Floats]:
    species, amounts = np.empty(len(text), np.uint8), np.empty(len(text))
    offsets, opened = np.zeros(n_rows + 1, np.int64), np.empty(MAX_NESTING, np.int64)
    at = end = 0
    for row in range(n_rows):
        depth, good = 0, True
        while text[at] != _END:
            letter, at = text[at], at + 1
            if _A <= letter <= _Z:
                second = text[at] if _LOWER_A <= text[at] <= _LOWER_Z else 0
                species[end] = by_letters[letter, np.int64(second)]
                amounts[end], at = _read_amount(text, at + (second != 0))
                good &= species[end] != 0
                end += 1
            elif letter == _OPEN and depth < MAX_NESTING:
                opened[depth], depth = end, depth + 1
            elif letter == _CLOSE and depth > 0:
                depth -= 1
                factor, at = _read_amount(text, at)
                for entry in range(opened[depth], end):
                    amounts[entry] *= factor
            elif letter != _SPACE:
                good = False
        for entry in range(offsets[row], end):
            good &= amounts[entry] < 1e9
        end = end if good and depth == 0 else offsets[row]
        offsets[row + 1], at = end, at + 1
    return species[:end], offsets, amounts[:end]


@inlined
def _write_amount(text: Ints, at: int, amount: float) -> int:
    """Write up to six decimals; 1 goes without saying."""
    rest, place = int(amount * 1e6 + 0.5), 1_000_000
    if rest == place:
        return at
    while place * 10 <= rest:
        place *= 10
    while rest or place >= 1_000_000:
        if place == 100_000:
            text[at], at = _POINT, at + 1
        text[at], at = _ZERO + rest // place, at + 1
        rest, place = rest % place, place // 10
    return at


@inlined
def _common_factor(amounts: Floats, start: int, end: int) -> int:
    """The greatest common divisor, or 1 if some amount is not whole."""
    factor = 0
    for entry in range(start, end):
        other = int(amounts[entry])
        if other != amounts[entry]:
            return 1
        while other:
            factor, other = other, factor % other
    return factor


@kernel
def _spell(species: Ints, amounts: Floats, offsets: Ints, letters: Ints, x: Floats) -> Ints:
    text, at = np.empty(40 * len(species) + len(offsets), np.uint8), 0
    for row in range(len(offsets) - 1):
        start, end = offsets[row], offsets[row + 1]
        factor, repeats = _common_factor(amounts, start, end), 1
        # pymatgen's rule: the last two elements are a polyanion if they are within 1.65 in X.
        if end - start >= 3 and x[species[end - 1]] - x[species[end - 2]] < 1.65:
            repeats = _common_factor(amounts, end - 2, end) // factor
        for entry in range(start, end):
            if repeats > 1 and entry == end - 2:
                text[at], at, factor = _OPEN, at + 1, factor * repeats
            text[at], text[at + 1] = letters[species[entry], 0], letters[species[entry], 1]
            at = _write_amount(text, at + 1 + (text[at + 1] != 0), amounts[entry] / factor)
        if repeats > 1:
            text[at] = _CLOSE
            at = _write_amount(text, at + 1, float(repeats))
        text[at], at = _END, at + 1
    return text[:at]
