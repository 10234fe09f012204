"""The DFT hull completed with predicted phases, and where candidates stand against it."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import polars as pl

from featurize.crystals.arrays import Ints
from featurize.crystals.compositions import Compositions
from featurize.crystals.formulas import parse_formulas
from screen.competitors.phases import lowest_of_each_formula, shipped_phases
from screen.hulls.embedded import MP2020
from screen.hulls.hull import Hull, in_words
from screen.predictions.schema import COMPETITOR_SCHEMA, fingerprints_of, is_relaxed
from screen.predictions.stability import FITTED

#: Follows the formula of a predicted phase.
MARK = "*"
#: eV/atom. Two relaxations that end in one minimum differ by less than this.
SAME_ENERGY = 0.01
#: Half of all substituted cells are this near their relaxed selves, and a tenth of other polymorphs are.
_SAME_FINGERPRINT = 0.05
_ROUNDING = 1e-6  # eV/atom


@dataclass(frozen=True)
class CompletedHull:
    """Nothing is built before it is asked for. Without a DFT hull there is nothing to complete."""

    dft: Hull | None
    #: predicted phases in the columns of `PHASE_SCHEMA`, on the force field's energy scale
    offered: pl.DataFrame

    @classmethod
    def shipped(cls, dft: Hull | None) -> Self:
        """With the package's phases."""
        return cls(dft, shipped_phases())

    def with_phases(self, table: pl.DataFrame) -> Self:
        """With these too."""
        return replace(self, offered=pl.concat([self.offered, table]))

    @cached_property
    def phases(self) -> pl.DataFrame:
        """Those that join, with their composition `key` and their number as a `phase` of `whole`."""
        assert self.dft is not None
        offered = lowest_of_each_formula(self.offered)
        content = parse_formulas(offered["formula"])
        # A prediction never displaces a DFT result for the same formula.
        joins = ~self.dft.has_formula(content) & (self.dft.energy_scale == MP2020)
        return offered.with_columns(key=content.keys()).filter(joins).with_row_index("phase", len(self.dft.phases))

    @cached_property
    def whole(self) -> Hull:
        """The DFT phases, and then the predicted ones."""
        assert self.dft is not None
        return self.dft.with_phases(parse_formulas(self.phases["formula"]), self.phases["e_form_pred"].to_numpy())

    def measured(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Rows of predictions with `e_above_competitors` and `p_ground_state`.

        Where no predicted phase bears on a row, these are exactly its `e_above_hull_pred` and `p_stable`.
        """
        if self.dft is None or rows.is_empty():
            return rows.with_columns(pl.lit(None, kind).alias(name) for name, kind in COMPETITOR_SCHEMA.items())
        content = parse_formulas(rows["formula"])
        above = rows["e_form_pred"].to_numpy() - self.whole.energy(content, self._own_phases(rows, content))
        above_dft = rows["e_above_hull_pred"].to_numpy()
        p_stable = rows["p_stable"].to_numpy()
        chance = np.minimum(FITTED(above, rows["e_form_std"].to_numpy()), p_stable)
        is_unmoved = above <= above_dft + _ROUNDING
        return rows.with_columns(
            e_above_competitors=pl.Series(np.where(is_unmoved, above_dft, above), nan_to_null=True),
            p_ground_state=pl.Series(np.where(is_unmoved, p_stable, chance), nan_to_null=True),
        )

    def decomposition(self, rows: pl.DataFrame) -> pl.Series:
        """Each row's competing phases with their shares of the atoms, such as "0.80 ErBr3* + 0.20 RbBr"."""
        terms = self._mixture(rows)
        marked = pl.when("predicted").then(pl.col("name") + MARK).otherwise("name")
        return in_words(terms.with_columns(name=marked), len(rows))

    def most_wanted(self, rows: pl.DataFrame, count: int) -> list[str]:
        """The formulas of the predicted phases that most of these rows' chances of being stable hang on."""
        if self.dft is None or rows.is_empty():
            return []
        terms = self._mixture(rows).filter("predicted")
        terms = terms.with_columns(stake=pl.col("share") * rows["p_stable"].fill_null(1).gather(terms["row"]))
        stakes = terms.group_by("name").agg(pl.sum("stake")).sort("stake", "name", descending=[True, False])
        return stakes["name"][:count].to_list()

    def _mixture(self, rows: pl.DataFrame) -> pl.DataFrame:
        assert self.dft is not None
        content = parse_formulas(rows["formula"])
        terms = self.whole.mixture(content, self._own_phases(rows, content))
        return terms.with_columns(predicted=pl.col("phase") >= len(self.dft.phases))

    def _own_phases(self, rows: pl.DataFrame, content: Compositions) -> Ints:
        """For each row, the predicted phase that is its own copy or that it has bettered; else -1."""
        own = np.full(len(rows), -1)
        keys = pl.DataFrame({"key": content.keys()}).with_row_index("place")
        alike = keys.join(self.phases, on="key")
        rows = rows[alike["place"]]
        excess = rows["e_form_pred"].to_numpy() - alike["e_form_pred"].to_numpy()

        # A row that was not relaxed has only its fingerprint and a rough energy to go by.
        marks = fingerprints_of(rows["fingerprint"])
        apart = [marks - fingerprints_of(alike[name]) for name in ("fingerprint", "relaxed_fingerprint")]
        is_copy = np.linalg.norm(apart, axis=2).min(axis=0) < _SAME_FINGERPRINT
        is_copy &= excess <= SAME_ENERGY + 2 * rows["e_form_std"].fill_null(0).to_numpy()
        if (relaxed := is_relaxed(rows).to_numpy()).any():
            groups = rows.get_column("space_group", default=alike["space_group"])
            is_same = (excess <= SAME_ENERGY) & groups.eq_missing(alike["space_group"]).to_numpy()
            is_copy = np.where(relaxed, is_same | (excess <= _ROUNDING), is_copy)
        own[alike["place"].filter(is_copy)] = alike["phase"].filter(is_copy)
        return own
