"""Borrowed geometry: a crystal takes the cell of an isostructural one and keeps its own energy.

Candidates are made by substituting elements into a known structure, so their geometry was relaxed
for other elements. Training on such pairs teaches the network the energy after relaxation.
"""

from collections import defaultdict
from dataclasses import dataclass
from itertools import permutations

import numpy as np

from featurize.crystals.arrays import Bools, Floats, Ints, row_of_each
from featurize.crystals.elements import CHEMISTRY
from featurize.graphs.encoding import Inputs, encode_crystals
from featurize.graphs.site_graph import BOND_ORDER_AT, SiteGraphs, edge_shares
from train.data.dataset import Dataset, in_pieces
from train.data.stores import CrystalStore
from train.prediction.correction import squared_distances

N_DONORS = 12
_MAX_ELEMENTS, _MAX_NODES, _MAX_POOL = 5, 32, 2000
#: The mean squared distance between descriptors beyond which structures are of different types.
SAME_TYPE = 0.5


@dataclass(frozen=True)
class Donors:
    """For each row, crystals to borrow from, and their elements lined up with its own."""

    rows: Ints  #: (rows, N_DONORS); the row itself where it has no donor
    elements: Ints  #: (rows, N_DONORS, _MAX_ELEMENTS)
    own: Ints  #: (rows, _MAX_ELEMENTS)

    def graphs(self, data: Dataset, rows: Ints, share: float, rng: np.random.Generator) -> Inputs:
        """The rows' graphs, about `share` of them on a random donor's geometry."""
        assert isinstance(data.store, CrystalStore)
        borrows = (rng.random(len(rows)) < share) & (self.rows[rows, 0] != rows)
        borrowers = rows[borrows]
        graphs = data.store.drawn(rows[~borrows])
        if len(borrowers) == 0:
            return graphs
        choice = rng.integers(N_DONORS, size=len(borrowers))
        crystals = data.store.crystals.take(self.rows[borrowers, choice])
        crystals = crystals.substitute(self.elements[borrowers, choice], self.own[borrowers])
        borrowed = encode_crystals(crystals, data.architecture.reads).inputs
        assert isinstance(borrowed, SiteGraphs)
        graphs = SiteGraphs.concat([graphs, borrowed])
        return graphs.take(np.argsort(np.argsort(borrows, stable=True)))

    def exist(self) -> Bools:
        """Which rows have a donor."""
        return np.asarray(self.rows[:, 0] != np.arange(len(self.rows)))


def find_donors(data: Dataset, lenders: Ints) -> Donors:
    """Match the first data set's crystals with the chemically nearest isostructural `lenders`.

    Isostructural means the same classes of equivalent sites, element for element, and similar cells.
    Rows that a force field labelled are unrelaxed as it is, and take no part.
    """
    own = data.compositions.padded(data.compositions.elements, _MAX_ELEMENTS)
    itself = np.repeat(np.arange(len(data), dtype=np.int32)[:, None], N_DONORS, axis=1)
    donors = Donors(itself, np.repeat(own[:, None], N_DONORS, axis=1), own)
    small = (data.column("n_elements") <= _MAX_ELEMENTS) & (data.column("n_nodes") <= _MAX_NODES)
    rows = np.flatnonzero(small & (data.column("source") == 0) & np.isnan(data.column("target_std")))
    if len(rows) == 0:
        return donors
    described = [_describe(data, own, piece) for piece in in_pieces(rows)]
    classes, cells, contacts = map(np.concatenate, zip(*described, strict=True))
    # Sort each crystal's elements by their classes, so that only equal ones remain to be permuted.
    order = np.argsort(-classes, axis=1, kind="stable")
    each = np.arange(len(rows))[:, None]
    classes = classes[each, order]
    cells = cells[each, order]
    lined_up = own[rows][each, order]
    contacts = contacts[each[:, :, None], order[:, :, None], order[:, None, :]]
    own[rows] = lined_up
    donors.elements[rows] = lined_up[:, None]
    lends = np.isin(rows, lenders)
    groups = defaultdict(list)
    for index, signature in enumerate(map(tuple, classes.tolist())):
        groups[tuple(part for part in signature if part)].append(index)
    for signature, members in groups.items():
        if len(members) > 1 and lends[members].any():
            n, at = len(signature), np.array(members)
            _match(donors, rows[at], lends[at], signature, cells[at, :n], contacts[at, :n, :n])
    return donors


def _describe(data: Dataset, own: Ints, rows: Ints) -> tuple[Ints, Floats, Floats]:
    """By element: a hash of its classes' weights, its mean cell, and its contacts with the others."""
    graphs = data.store.drawn(rows)
    assert isinstance(graphs, SiteGraphs)
    row, edge_row = row_of_each(graphs.node_offsets), row_of_each(graphs.edge_offsets)
    kind = (own[rows][row] == graphs.element[:, None]).argmax(axis=1)
    size = (len(rows), _MAX_ELEMENTS)
    classes, fraction = np.zeros(size, np.int64), np.full(size, 1e-9)
    np.add.at(classes, (row, kind), np.rint(graphs.weight * 9973).astype(np.int64) ** 3)
    np.add.at(fraction, (row, kind), graphs.weight)
    weight = graphs.weight / fraction[row, kind]
    bond_order = graphs.nodes[:, BOND_ORDER_AT:][:, :6]
    cells = np.zeros((*size, 6), np.float32)
    contacts = np.zeros((*size, _MAX_ELEMENTS), np.float32)
    np.add.at(cells, (row, kind), weight[:, None] * bond_order)
    receiver, sender = (graphs.node_offsets[edge_row] + end for end in (graphs.receiver, graphs.sender))
    np.add.at(contacts, (edge_row, kind[receiver], kind[sender]), 5 * weight[receiver] * edge_shares(graphs))
    return classes, cells, contacts


def _match(
    donors: Donors, rows: Ints, lends: Bools, signature: tuple[int, ...], cells: Floats, contacts: Floats
) -> None:
    n = len(signature)
    orders = np.array([p for p in permutations(range(n)) if tuple(signature[i] for i in p) == signature])
    pool = np.random.default_rng(0).permutation(np.flatnonzero(lends))[: max(_MAX_POOL // len(orders), 1)]
    lender = np.repeat(pool, len(orders))[:, None]
    order = np.tile(orders, (len(pool), 1))
    their_elements = donors.own[rows[lender], order]
    their_shape = _flat(cells[lender, order], contacts[lender[:, :, None], order[:, :, None], order[:, None]])
    for start in range(0, len(rows), 1024):
        part = slice(start, start + 1024)
        apart = squared_distances(_flat(cells[part], contacts[part]), their_shape) / n
        unlike = squared_distances(_flat(CHEMISTRY[donors.own[rows[part], :n]]), _flat(CHEMISTRY[their_elements]))
        unlike[(apart > SAME_TYPE) | (unlike < 1e-6)] = np.inf  # Its own polymorphs have other energies.
        nearest = np.argpartition(unlike, min(N_DONORS, unlike.shape[1]) - 1, axis=1)[:, :N_DONORS]
        nearest = np.take_along_axis(nearest, np.argsort(np.take_along_axis(unlike, nearest, axis=1)), axis=1)
        n_found = np.isfinite(np.take_along_axis(unlike, nearest, axis=1)).sum(axis=1)
        some = n_found > 0
        chosen = np.take_along_axis(nearest[some], np.arange(N_DONORS) % n_found[some, None], axis=1)
        donors.rows[rows[part][some]] = rows[lender[chosen, 0]]
        donors.elements[rows[part][some], :, :n] = their_elements[chosen]


def _flat(*arrays: Floats) -> Floats:
    return np.concatenate([array.reshape(len(array), -1) for array in arrays], axis=1)
