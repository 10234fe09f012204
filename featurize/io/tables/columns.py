"""Finding a table's columns however their names are typed, and reading numbers from them."""

import re
from collections.abc import Iterable, Sequence
from functools import lru_cache

import polars as pl

from featurize.errors import InputError

#: Added by readers: a row's number as the user sees it, and why it could not be read, if so.
LINE, DAMAGE = "__line", "__damage"

ID_NAMES = (
    "material_id",
    "immutable_id",
    "mat_id",
    "jid",
    "mpid",
    "mp_id",
    "entry_id",
    "task_id",
    "id",
)
NATIVE = ("lattice", "species", "frac_coords")
STRUCTURE_NAMES = (
    "initial_structure",
    "structure",
    "cif",
    "atoms",
    "poscar",
    "computed_structure_entry",
    "entry",
)
FORMULA_NAMES = (
    "formula",
    "formula_pretty",
    "pretty_formula",
    "reduced_formula",
    "full_formula",
    "composition",
    "chemical_formula",
    "chemical_formula_reduced",
    "compound",
)
E_FORM_NAMES = (
    "e_form",
    "e_form_per_atom_mp2020_corrected",
    "formation_energy_per_atom",
    "e_form_per_atom",
    "formation_energy_peratom",
    "formation_energy",
)
_BLANKS = ["", "-", "—", "–", "na", "n/a", "#n/a", "nan", "none", "null"]


@lru_cache(4096)
def plain(name: str) -> str:
    """A name without its letter case and punctuation.

    >>> plain(" Material ID ")
    'materialid'
    """
    return re.sub(r"[\W_]+", "", name.casefold())


@lru_cache(4096)
def _spellings(name: str) -> set[str]:
    """With and without a unit in brackets."""
    return {plain(name), plain(re.sub(r"[(\[].*[)\]]\s*$", "", name))}


def matches(columns: Iterable[str], *names: str) -> list[str]:
    """The columns that could be meant by one of `names`."""
    wanted = set(map(plain, names))
    return [c for c in columns if c not in (LINE, DAMAGE) and wanted & _spellings(c)]


def find_column(columns: Sequence[str], names: Iterable[str], origin: str) -> str | None:
    """The column that matches the first of `names` that any does."""
    for name in names:
        if name in columns:
            return name
        if len(found := matches(columns, name)) > 1:
            raise InputError(f"{origin}: more than one column could be '{name}': {listed(found)}")
        if found:
            return found[0]
    return None


def require_column(columns: Sequence[str], names: Sequence[str], origin: str, advice: str = "") -> str:
    """As `find_column`, with an error that lists the columns seen."""
    if (found := find_column(columns, names, origin)) is None:
        raise InputError(f"{origin}: no column '{names[0]}'; it has {listed(columns)}. {advice}".strip())
    return found


def listed(columns: Iterable[str]) -> str:
    """Column names for a message."""
    names = [repr(column[:60]) for column in columns if column not in (LINE, DAMAGE)]
    return (", ".join(names[:30]) or "no columns") + (" …" if len(names) > 30 else "")


def row_name(frame: pl.DataFrame, index: int) -> str:
    """Such as "row 7", counted as the user's editor counts."""
    return f"row {frame[LINE][int(index)] if LINE in frame.columns else index + 1}"


def texts(column: pl.Series) -> pl.Series:
    """Trimmed text, null where blank. A whole number held as a float loses its ".0"."""
    text = column.cast(pl.String).str.strip_chars().replace("", None)
    return text.str.strip_suffix(".0") if column.dtype.is_float() else text


def ids_as_given(column: pl.Series) -> pl.Series:
    """Ids as text with their spaces, null where blank. Two tables are joined on their `texts`."""
    trimmed = texts(column)
    if column.dtype.is_numeric():
        return trimmed
    return column.cast(pl.String).zip_with(trimmed.is_not_null(), trimmed)


def truths(column: pl.Series) -> pl.Series:
    """Booleans, from any of the ways that a table spells them; blank is false."""
    return texts(column).str.to_lowercase().is_in(["true", "1", "yes"]).fill_null(False)


def numbers(frame: pl.DataFrame, column: str, origin: str, thousands: bool = False) -> pl.Series:
    """Floats, null where blank. A decimal comma is read unless `thousands` makes it ambiguous."""
    values = frame[column]
    if values.dtype.is_numeric() or values.dtype == pl.Null:
        return values.cast(pl.Float64).fill_nan(None)
    if values.dtype.is_nested():
        raise InputError(f"{origin}: column '{column}' holds {values.dtype}, not numbers")
    text = values.cast(pl.String).str.strip_chars().str.strip_prefix("'")
    text = text.set(text.str.to_lowercase().is_in(_BLANKS).fill_null(True), None)
    text = text.str.replace_all("[−–]", "-").str.replace(r"^\((.*)\)$", "-$1")
    parsed = text.str.replace(",", ".", literal=True).cast(pl.Float64, strict=False)
    bad, cause = parsed.is_null() & text.is_not_null(), "is not a number"
    comma = text.str.contains(",", literal=True).fill_null(False)
    if not bad.any() and thousands and comma.any():
        grouped = text.str.contains(r"^[+-]?[1-9]\d{0,2},\d{3}$").fill_null(False)
        if (grouped == comma).all():
            bad, cause = comma, "could have a decimal comma or a thousands separator; use a point"
    if bad.any():
        index = bad.arg_true()[0]
        raise InputError(f"{origin}, {row_name(frame, index)}: {column} {values[index]!r:.60} {cause}")
    return parsed
