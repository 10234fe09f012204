"""Which rows of predictions have been computed before, and which are known already."""

import logging
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from featurize.crystals.arrays import Ints
from featurize.crystals.batch import Crystals
from featurize.crystals.formulas import parse_formulas
from featurize.errors import InputError
from featurize.options import option
from screen.shortlists.catalogues import COMPOSITION, Catalogue, matches_any, structures_at_hand
from screen.shortlists.cutting import Cut, Frames
from screen.shortlists.duplicates import without_duplicates
from screen.shortlists.keys import structure_keys
from screen.shortlists.structures import Screened
from train.storage.folder import SHIPPED, load_model, shipped_models
from train.storage.model import Model

log = logging.getLogger(__name__)
#: The column of a row's place among all the frames. `row` repeats when several runs are read together.
PLACE = "__place"
#: Its compositions stand in for those of a model that cannot be had.
_STAND_IN = "site-irnet-mp"


class Done(NamedTuple):
    """The rows that a catalogue lists."""

    places: Ints
    n_unsure: int  #: others that share a formula with one of its structures, and whose own is not at hand


def numbered(frames: Frames) -> Frames:
    """The frames with `PLACE` and `COMPOSITION`."""

    def each() -> Iterator[pl.DataFrame]:
        first = 0
        for frame in frames():
            keys = pl.Series(COMPOSITION, parse_formulas(frame["formula"]).keys())
            yield frame.with_columns(keys, pl.Series(PLACE, np.arange(first, first + len(frame))))
            first += len(frame)

    return each


def compositions_in(frames: Frames) -> Ints:
    """The sorted composition keys of numbered frames."""
    return np.unique(np.concatenate([frame[COMPOSITION].unique().to_numpy() for frame in frames()]))


def done_rows(frames: Frames, catalogue: Catalogue, screened: Screened | None, by_formula: bool) -> Done:
    """The numbered rows with a listed id and formula or a listed structure, and the copies of those rows.

    With `by_formula`, a listed row that has nothing but a formula stands for all its structures.
    """
    listed = catalogue.rows
    is_bare = pl.col("material_id").is_null() & pl.col("structure_key").is_null() & ~pl.col("has_structure")
    bare = listed.filter(is_bare & by_formula)[COMPOSITION].drop_nulls()
    is_named = _is_named_in(listed) | pl.col(COMPOSITION).is_in(bare.implode())
    is_keyed = pl.col("structure_key").is_in(listed["structure_key"].drop_nulls().implode()).fill_null(False)
    structured = pl.Series(catalogue.crystals.compositions.keys())
    compositions = pl.concat([structured, *(frame.filter(is_named | is_keyed)[COMPOSITION] for frame in frames())])
    rows = _rows_of(frames, compositions)

    done = rows.select(is_named | is_keyed).to_series().to_numpy().copy()
    keys = pl.concat([structure_keys(catalogue.crystals), rows.filter(done)["structure_key"].drop_nulls()])
    done |= rows["structure_key"].is_in(keys.implode()).fill_null(False).to_numpy()
    at_hand, crystals = structures_at_hand(rows, screened)
    references = Crystals.concat([catalogue.crystals, crystals.take(np.flatnonzero(done[at_hand]))])
    others = np.flatnonzero(~done[at_hand])
    done[at_hand[others]] = matches_any(crystals.take(others), references)

    unsure = ~done & rows[COMPOSITION].is_in(structured.implode()).to_numpy()
    unsure[at_hand] = False
    return Done(rows[PLACE].to_numpy()[done], int(unsure.sum()))


def _is_named_in(listed: pl.DataFrame) -> pl.Expr:
    """Rows without ids are named by their number in every input, so an id counts only with its formula, if given."""
    name = pl.col("material_id").str.strip_chars()
    named = listed.drop_nulls("material_id")
    alone = named.filter(pl.col(COMPOSITION).is_null())["material_id"]
    pair = pl.concat_str(COMPOSITION, name, separator=" ")
    pairs = named.select(pair).to_series().drop_nulls()
    return (name.is_in(alone.implode()) | pair.is_in(pairs.implode())).fill_null(False)


def _rows_of(frames: Frames, compositions: pl.Series) -> pl.DataFrame:
    wanted = pl.col("e_form_pred").is_not_null() & pl.col(COMPOSITION).is_in(compositions.unique().implode())
    return pl.concat([frame.filter(wanted) for frame in frames()], how="diagonal_relaxed")


def known_rows(frames: Frames, catalogue: Catalogue, screened: Screened | None) -> Ints:
    """The places of the numbered rows whose structure, relaxed if they were, is in the catalogue."""
    n_read = catalogue.rows["has_structure"].sum()
    if not n_read:
        raise InputError(f"{catalogue.name}: {option('known')} needs structures, and it has none that can be read")
    if n_unread := len(catalogue.rows) - n_read:
        log.warning("%s: %s of its rows have no usable structure, and match nothing.", catalogue.name, f"{n_unread:,}")
    rows = _rows_of(frames, pl.Series(catalogue.crystals.compositions.keys()))
    at_hand, crystals = structures_at_hand(rows, screened)
    if len(lacking := np.setdiff1d(np.arange(len(rows)), at_hand)):
        raise InputError(
            f"{option('known')} needs {option('structures')}, the candidates that were screened: {len(lacking):,} "
            f"rows with a known formula carry no structure, such as {rows['material_id'][int(lacking[0])]!r}"
        )
    return rows[PLACE].to_numpy()[at_hand[matches_any(crystals, catalogue.crystals)]]


def shares_line(frames: Frames, known: Ints, cut: Cut, screened: Screened | None) -> str:
    """The shares of the numbered rows that are stable, unique and novel. Of equal structures, one is unique."""
    limit = cut.max_e_above_hull or 0.0
    is_stable = (cut.trusted() & (pl.col("e_above_hull_pred") <= limit)).fill_null(False)
    rows = pl.concat([frame.drop_nulls("e_form_pred") for frame in frames()], how="diagonal_relaxed")
    if rows.is_empty():
        return "No row has a prediction."
    rows = rows.with_columns(__stable=is_stable, __novel=~pl.col(PLACE).is_in(pl.Series(known).implode()))
    rows = rows.with_columns(n_duplicates=pl.lit(0, pl.Int64), __lowest="e_form_pred")
    unique = without_duplicates(rows.sort("__stable", descending=True, maintain_order=True), screened, None)

    def share(count: float) -> str:
        return f"{count / len(rows):.1%} ({count:,})"

    others = f"{share(len(unique))} unique and {share(len(rows.filter('__novel')))} novel"
    if not rows["e_above_hull_pred"].count():
        return f"Of {len(rows):,} rows with a prediction, {others}."
    all_three = share(len(unique.filter("__stable", "__novel")))
    return (
        f"Of {len(rows):,} rows with a prediction, {share(len(rows.filter('__stable')))} are stable (at most "
        f"{limit:g} eV/atom above the hull), {others}; {all_three} are all three."
    )


def labelled_compositions(model: Model) -> Ints:
    """The sorted keys of the compositions that a model was given DFT or measured energies for."""
    return model.dft_compositions


def recorded_model(record: dict[str, Any]) -> Model:
    """The model that made some predictions. Any release of a shipped one knows the same compositions."""
    name = record.get("model", _STAND_IN)
    if folder := record.get("model_folder"):
        try:
            model = load_model(folder)
            if model.digest == record["model_digest"]:
                return model
        except InputError as error:
            log.warning("%s", error)
    elif name in shipped_models():
        return load_model(SHIPPED / name)
    log.warning("The model %s is gone or changed; known formulas are those of the hull and %s.", name, _STAND_IN)
    return load_model(SHIPPED / _STAND_IN)
