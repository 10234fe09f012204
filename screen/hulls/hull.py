"""The fixed DFT convex hull. It is built from reference energies and never moves with a prediction."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import polars as pl

from featurize.crystals.arrays import Bools, Floats, Ints, offsets_of
from featurize.crystals.compositions import Compositions
from featurize.crystals.elements import N_ELEMENTS, SYMBOLS
from featurize.crystals.formulas import reduced_formulas
from screen.hulls.simplex import Reference, solve


@dataclass(frozen=True)
class Hull:
    """The lower envelope of reference phases' formation energies, with the elements at zero.

    `load_hull` makes one. Its methods take `compositions` as `featurize.parse_formulas` gives them.
    """

    name: str  #: for messages and the record of a run
    energy_scale: str  #: such as "mp2020"
    phases: Compositions
    e_form: Floats  #: eV/atom by phase; NaN for a phase that is only known to be off the hull
    files: tuple[str, ...] = ()  #: the names or paths that load it again; none if it came from memory

    @classmethod
    def combined(cls, hulls: Sequence[Self]) -> Self:
        """The hull of all their phases. They must be on one energy scale."""
        phases = Compositions.concat([hull.phases for hull in hulls])
        e_form = np.concatenate([hull.e_form for hull in hulls])
        files = tuple(f for hull in hulls for f in hull.files) if all(h.files for h in hulls) else ()
        return cls(" + ".join(hull.name for hull in hulls), hulls[0].energy_scale, phases, e_form, files)

    def with_phases(self, phases: Compositions, e_form: Floats) -> Self:
        """The hull once these have joined it, after its own."""
        return self.combined([self, replace(self, phases=phases, e_form=e_form, files=())])

    def within(self, elements: Sequence[int]) -> Self:
        """The part that bears on some elements, which is far quicker to add phases to."""
        rows = np.flatnonzero(self.phases.holds_only(elements))
        return replace(self, phases=self.phases.take(rows), e_form=self.e_form[rows])

    def energy(self, compositions: Compositions, without: Ints | None = None) -> Floats:
        """The hull's energy at each composition in eV/atom; NaN for one of more than 24 elements.

        `without` gives for each the number of a phase to leave out, or -1.
        """
        return solve(self._reference, compositions, without).energy

    def decomposition(self, compositions: Compositions) -> pl.Series:
        """The competing phases with their shares of the atoms, such as "0.60 TiO2 + 0.40 SrO"."""
        return in_words(self.mixture(compositions), len(compositions))

    def mixture(self, compositions: Compositions, without: Ints | None = None) -> pl.DataFrame:
        """The same as a table of `row`, `share`, `name` and `phase`, which is negative for an element."""
        energy, basis, shares = solve(self._reference, compositions, without)
        shares[np.isnan(energy)[compositions.rows]] = 0
        names = pl.Series(SYMBOLS).gather(np.maximum(-basis, 0))
        if (compound := np.flatnonzero(basis >= 0)).size:
            names = names.scatter(compound, reduced_formulas(self.phases.take(basis[compound])))
        terms = pl.DataFrame({"row": compositions.rows, "share": shares, "name": names, "phase": basis})
        return terms.filter(pl.col("share") > 1e-9)

    def lowest_energies(self) -> pl.DataFrame:
        """For each composition `key`, its lowest `e_form` and that `phase`."""
        table = pl.DataFrame({"key": self._keys, "e_form": self.e_form}).with_row_index("phase")
        return table.sort("e_form").unique("key", keep="first")

    def stable_in(self, elements: Ints) -> tuple[Compositions, Floats]:
        """The compounds on the hull of a chemical system, and their energies."""
        inside = self.phases.holds_only(elements)
        rows = np.flatnonzero(inside & (self.e_form < 0) & (self.phases.n_elements > 1))
        rows = rows[self.e_form[rows] <= self.energy(self.phases.take(rows)) + 1e-9]
        return self.phases.take(rows), self.e_form[rows]

    def has_formula(self, compositions: Compositions) -> Bools:
        """Whether the reference lists a phase of each composition."""
        return np.isin(compositions.keys(), self._keys)

    def is_outside(self, compositions: Compositions) -> Bools:
        """Whether a compound has an element of which the reference has no compound."""
        return compositions.holds_any(self._unknown_elements) & (compositions.n_elements > 1)

    @cached_property
    def digest(self) -> str:
        """Changes with any phase or energy."""
        return hashlib.sha256(self._keys.tobytes() + self.e_form.tobytes()).hexdigest()[:16]

    @cached_property
    def _keys(self) -> Ints:
        return self.phases.keys()

    @cached_property
    def _unknown_elements(self) -> Bools:
        in_compound = self.phases.n_elements[self.phases.rows] > 1
        return np.bincount(self.phases.elements[in_compound], minlength=N_ELEMENTS) == 0

    @cached_property
    def _reference(self) -> Reference:
        """Build the trie level by level. Only compounds below zero can be on the hull."""
        phases, n_elements = self.phases, self.phases.n_elements
        useful = np.flatnonzero((self.e_form < 0) & (n_elements > 1))
        node, links, n_nodes = np.zeros(len(phases), np.int64), [np.zeros(0, np.int64)], 1
        for level in range(n_elements[useful].max(initial=0)):
            deeper = useful[n_elements[useful] > level]
            link = node[deeper] * N_ELEMENTS + phases.elements[phases.offsets[deeper] + level]
            link, number = np.unique(link, return_inverse=True)
            node[deeper], n_nodes = n_nodes + number, n_nodes + len(link)
            links.append(link)
        parent, element = np.divmod(np.concatenate(links), N_ELEMENTS)
        children, word = np.zeros(2 * n_nodes, np.int64), 2 * parent + element // 64
        np.bitwise_or.at(children, word, 1 << element % 64)
        order = useful[np.argsort(node[useful], kind="stable")]
        listed = phases.take(order)
        return Reference(
            children.reshape(-1, 2),
            1 + offsets_of(np.bincount(word, minlength=2 * n_nodes))[:-1].reshape(-1, 2),
            offsets_of(np.bincount(node[useful], minlength=n_nodes)),
            order,
            listed.offsets,
            listed.elements,
            listed.fractions,
            self.e_form[order].astype(float),
        )


def in_words(mixture: pl.DataFrame, n_rows: int) -> pl.Series:
    """A text for each row from `Hull.mixture`, the largest share first."""
    share = pl.col("share").round(2).cast(pl.Decimal(3, 2)).cast(pl.String)
    terms = mixture.sort("share", "name", descending=[True, False])
    joined = terms.group_by("row").agg(decomposes_to=(share + " " + pl.col("name")).str.join(" + "))
    rows = pl.DataFrame({"row": np.arange(n_rows)})
    return rows.join(joined, on="row", how="left", maintain_order="left")["decomposes_to"]
