"""A shortlist of what is worth computing, given what has been computed already."""

import logging
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from featurize.crystals.arrays import Ints
from featurize.crystals.formulas import parse_formulas
from featurize.errors import InputError
from featurize.io.tables.reading import Data
from featurize.options import option
from featurize.symmetry.space_groups import space_groups
from screen.competitors.completed import CompletedHull
from screen.downloads import download
from screen.hulls.embedded import EMBEDDED
from screen.hulls.hull import Hull
from screen.hulls.loading import HullSpec
from screen.shortlists.catalogues import COMPOSITION, Catalogue, structures_at_hand
from screen.shortlists.cutting import UNWANTED, Cut, Frames, Shortlist, bulky_last, check_switch, shortlist
from screen.shortlists.novelty import (
    PLACE,
    Done,
    compositions_in,
    done_rows,
    known_rows,
    labelled_compositions,
    numbered,
    shares_line,
)
from screen.shortlists.structures import Screened
from train.data.dataset import among
from train.storage.model import Model

log = logging.getLogger(__name__)
#: Rows that were not relaxed get a space group up to this rank. Each costs more than its prediction did.
MOST_SPACE_GROUPS = 10_000
_PUBLIC_HULLS = (EMBEDDED, "mp-hull", "none")
_STRUCTURES_DOWNLOAD = "mp-structures"


@dataclass(frozen=True)
class Knowledge:
    """What is known before a shortlist is cut. `screen.select` documents the last three fields."""

    model: Model
    hull: CompletedHull
    hull_spec: HullSpec = None  #: as the user gave it
    exclude: Data | None = None
    known: Data | None = None
    only_new: bool = False

    def __post_init__(self) -> None:
        check_switch("only_new", self.only_new)

    def known_compositions(self) -> Ints:
        """The sorted keys of the hull's formulas and the model's."""
        labelled = labelled_compositions(self.model)
        return np.sort(np.concatenate([labelled, self.hull.dft.phases.keys()])) if self.hull.dft else labelled


def worth_computing(
    frames: Frames, cut: Cut, knowledge: Knowledge, screened: Screened | None = None, compete: bool = False
) -> Shortlist:
    """`shortlist` without the rows that are done."""
    tables = _own_tables(knowledge.hull.dft if knowledge.hull_spec is None else knowledge.hull_spec)
    formulas = knowledge.known_compositions()
    lines: list[str] = []
    if tables or knowledge.only_new or knowledge.exclude is not None or knowledge.known is not None:
        frames, lines = _marked(numbered(frames), cut, knowledge, tables, screened)
    chosen = shortlist(frames, cut, knowledge.hull, screened, compete)
    rows = chosen.rows.drop(PLACE, COMPOSITION, strict=False)
    rows = rows.with_columns(known_formula=among(parse_formulas(rows["formula"]).keys(), formulas))
    return Shortlist(bulky_last(_with_space_groups(rows, screened)), chosen.most_wanted, tuple(lines))


def _marked(
    frames: Frames, cut: Cut, knowledge: Knowledge, tables: list[Data], screened: Screened | None
) -> tuple[Frames, list[str]]:
    """A row that is in the hull is dropped, as DFT's energy has replaced its own. Other unwanted ones still compete."""
    wanted = compositions_in(frames)
    in_hull = [done_rows(frames, one, screened, by_formula=False) for one in _hull_catalogues(tables, wanted)]
    excluded = [done_rows(frames, one, screened, by_formula=True) for one in _exclusions(knowledge.exclude, wanted)]
    has_result = _is_at(in_hull)
    is_excluded = _is_at(excluded) & ~has_result
    columns = {}
    lines = []
    if knowledge.known is None:
        known = wanted[among(wanted, knowledge.known_compositions())]
        is_known = pl.col(COMPOSITION).is_in(pl.Series(known).implode())
    else:
        places = known_rows(frames, Catalogue.read(_downloaded(knowledge.known), wanted), screened)
        is_known = columns["known_structure"] = _is_at([Done(places, 0)])
        lines.append(shares_line(frames, places, cut, screened))
    is_old = is_known & pl.lit(bool(knowledge.only_new)) & ~has_result & ~is_excluded
    columns[UNWANTED] = is_excluded | is_old

    reasons = {
        "Left off, with a DFT result in the hull": has_result,
        f"Left off by {option('exclude')}": is_excluded,
        f"Left off as known, by {option('only_new', True)}": is_old & pl.col("e_form_pred").is_not_null(),
    }
    counts = pl.concat(frame.select(marks.sum().alias(why) for why, marks in reasons.items()) for frame in frames())
    lines += [f"{why}: {counts[why].sum():,}." for why in reasons if counts[why].sum()]
    if n_unsure := max((done.n_unsure for done in in_hull + excluded), default=0):
        lines.append(f"{n_unsure:,} other rows share a formula with those; give {option('structures')} to match them.")
    return lambda: (frame.filter(~has_result).with_columns(**columns) for frame in frames()), lines


def _is_at(found: list[Done]) -> pl.Expr:
    places = np.concatenate([np.zeros(0, np.int64), *(done.places for done in found)])
    return pl.col(PLACE).is_in(pl.Series(places).implode())


def _own_tables(spec: Any) -> list[Data]:
    """The user's files, frames and entries in a `hull` option."""
    tables: list[Any] = []
    records = []
    for item in spec if isinstance(spec, list | tuple) else [spec]:
        if isinstance(item, Hull | list | tuple):
            tables += _own_tables(item.files if isinstance(item, Hull) else item)
        elif isinstance(item, Mapping) or hasattr(item, "energy"):
            records.append(item)
        elif item is not None and not (isinstance(item, str) and item.lower() in _PUBLIC_HULLS):
            tables.append(list(item.all_entries) if hasattr(item, "all_entries") else item)  # a PhaseDiagram
    return [*tables, records] if records else tables


def _hull_catalogues(tables: list[Data], wanted: Ints) -> Iterator[Catalogue]:
    for table in tables:
        try:
            yield Catalogue.read(table, wanted)
        except InputError as error:  # It is a sound hull, and need not name its crystals.
            log.warning("No row is left off for being in this hull: %s", error)


def _exclusions(exclude: Data | None, wanted: Ints) -> Iterator[Catalogue]:
    if exclude is None or (isinstance(exclude, list | tuple) and not exclude):
        return
    advice = f"{option('exclude')} takes structures, or a table with a column material_id or formula"
    try:
        catalogue = Catalogue.read(exclude, wanted)
    except InputError as error:
        raise InputError(f"{advice}: {error}") from None
    says_nothing = catalogue.rows.select(pl.col("material_id").is_null() & pl.col(COMPOSITION).is_null()).to_series()
    if n_useless := says_nothing.sum():
        if n_useless == len(says_nothing):
            raise InputError(f"{advice}; no row of {catalogue.name} can be read")
        log.warning("%s: %s of its rows have no id, formula or structure.", catalogue.name, f"{n_useless:,}")
    yield catalogue


def _downloaded(known: Data) -> Any:
    """With the name of the public structures replaced by their file."""

    def fetched(item: Any) -> Any:
        is_name = isinstance(item, str | os.PathLike) and str(item) == _STRUCTURES_DOWNLOAD
        return download(_STRUCTURES_DOWNLOAD) if is_name and not Path(item).exists() else item

    return list(map(fetched, known)) if isinstance(known, list | tuple) else fetched(known)


def _with_space_groups(rows: pl.DataFrame, screened: Screened | None) -> pl.DataFrame:
    """A relaxed row has one. A column of that name that holds anything but numbers is the user's own."""
    given = rows.get_column("space_group", default=pl.repeat(None, len(rows), eager=True))
    if given.dtype.is_nested() or (numbers := given.cast(pl.Int64, strict=False)).count() < given.count():
        return rows
    lacking = numbers[:MOST_SPACE_GROUPS].is_null().arg_true().to_numpy()
    at_hand, crystals = structures_at_hand(rows[lacking], screened)
    return rows.with_columns(space_group=numbers.clone().scatter(lacking[at_hand], space_groups(crystals)))
