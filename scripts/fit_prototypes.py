"""Fit screen/data/prototypes.parquet to Materials Project.

python scripts/fit_prototypes.py mp.parquet [OUTPUT]

Crystals near the hull are grouped by their symmetry, and each group is clustered by geometry. A cluster of
two or more compounds is a family. Only its mean geometry and how often each element fills each site are kept.
"""

import sys
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from pathlib import Path
from string import ascii_lowercase
from typing import NamedTuple

import moyopy
import numba
import numpy as np
import polars as pl

from featurize import parse_formulas, read_crystals
from featurize.crystals.arrays import Floats, Ints
from featurize.crystals.batch import Crystals
from featurize.crystals.elements import CHEMISTRY, FORMULA_RANK, N_ELEMENTS, SYMBOLS
from featurize.crystals.formulas import formula_terms
from featurize.io.tables.columns import plain
from featurize.symmetry.operations import find_symmetry
from featurize.symmetry.primitive import primitive_cells
from screen.candidates.library import LIBRARY, MOST_ELEMENTS, orders

NAMES = Path(__file__).with_name("prototype_names.csv")
#: eV/atom above the hull: of every member, of a family's best member, and of one that counts as stable.
MEMBER_CUTOFF = 0.1
FAMILY_CUTOFF = 0.05
STABLE_CUTOFF = 0.005
MOST_ATOMS = 80  # in the primitive cell, as in garnet
#: Cells are scaled to 1 Å³ an atom, where a bond is about 1 long. This is then about Materials Project's 0.1 Å.
SYMPREC = 0.035
#: Within a family: an edge's relative length and the cosine of an angle; the root mean square move of the atoms.
STRAIN = 0.13
MOVE = 0.12
EXACT = 0.01  # for both, where two sites can be exchanged
#: Of alignments that fit equally well, this prefers the one that puts like elements on a site.
UNLIKENESS = 2e-4 * np.minimum(np.square(CHEMISTRY[:, None] - CHEMISTRY).sum(axis=2), 9)
VECTORS = np.array([v for v in product((-1.0, 0.0, 1.0), repeat=3) if any(v)])


class Cell(NamedTuple):
    """A primitive cell. Its first atom is one of the rarest element's."""

    lattice: Floats
    frac_coords: Floats
    sites: Ints  #: for each atom, from 0
    elements: Ints  #: for each site
    anchors: Ints  #: an atom of each orbit of the rarest elements


@dataclass
class Family:
    """Cells that are aligned with a reference, atom for atom and site for site."""

    reference: Cell
    rows: list[int]
    members: list[Cell]

    @cached_property
    def picks(self) -> Ints:
        """(members, sites): their elements."""
        return np.array([member.elements for member in self.members])

    def mean(self) -> Cell:
        metric = np.mean([cell.lattice @ cell.lattice.T for cell in self.members], axis=0)
        lattice = np.linalg.cholesky(metric)
        lattice *= np.cbrt(len(self.reference.sites) / np.linalg.det(lattice))
        frac_coords = np.mean([cell.frac_coords for cell in self.members], axis=0)
        return self.reference._replace(lattice=lattice, frac_coords=frac_coords)


@numba.njit
def bases_like(reference, lattice, strain):
    """The changes of basis after which `lattice` has about the reference's edges and angles."""
    wanted = reference @ reference.T
    edges = np.sqrt(np.diag(wanted))
    vectors = VECTORS @ lattice
    dots = vectors @ vectors.T
    lengths = np.sqrt(np.diag(dots))
    fits = [np.flatnonzero(np.abs(lengths / edge - 1) < strain) for edge in edges]

    def has_angle(i, j, a, b):
        return abs(dots[i, j] / (lengths[i] * lengths[j]) - wanted[a, b] / (edges[a] * edges[b])) < strain

    found = []
    for i in fits[0]:
        for j in fits[1]:
            for k in fits[2]:
                if has_angle(i, j, 0, 1) and has_angle(i, k, 0, 2) and has_angle(j, k, 1, 2):
                    basis = VECTORS[np.array([i, j, k])]
                    if abs(abs(np.linalg.det(basis)) - 1) < 0.5:
                        found.append(basis)
    return found


@numba.njit(fastmath=True)
def pair_atoms(reference, frac_coords, sites, reach, moves, site_for):
    """Fill in each reference atom's move to the nearest atom. False unless atoms and sites pair off one to one."""
    lattice = reference.lattice
    taken = np.zeros(len(sites), np.bool_)
    site_for[:] = -1
    for atom in range(len(sites)):
        nearest = -1
        least = reach * reach
        for other in range(len(sites)):
            a = frac_coords[other, 0] - reference.frac_coords[atom, 0]
            b = frac_coords[other, 1] - reference.frac_coords[atom, 1]
            c = frac_coords[other, 2] - reference.frac_coords[atom, 2]
            a, b, c = a - np.rint(a), b - np.rint(b), c - np.rint(c)
            square = 0.0
            for axis in range(3):
                square += (a * lattice[0, axis] + b * lattice[1, axis] + c * lattice[2, axis]) ** 2
            if square < least:
                nearest = other
                least = square
                moves[atom, 0], moves[atom, 1], moves[atom, 2] = a, b, c
        site = reference.sites[atom]
        if nearest < 0 or taken[nearest] or (site_for[site] >= 0 and site_for[site] != sites[nearest]):
            return False
        taken[nearest] = True
        site_for[site] = sites[nearest]
    return True


@numba.njit
def best_alignment(reference, cell, penalties, strain, move):
    """The cell's lattice, moves and elements in the reference's setting; no elements if it has none that fits."""
    least = move * move + 0.002
    moves = np.empty_like(cell.frac_coords)
    site_for = np.empty(len(cell.elements), np.int64)
    best = (cell.lattice, moves, cell.elements[:0])
    for basis in bases_like(reference.lattice, cell.lattice, strain):
        turned = cell.frac_coords @ np.ascontiguousarray(np.linalg.inv(basis))
        for anchor in cell.anchors:
            shifted = turned + (reference.frac_coords[0] - turned[anchor])
            if not pair_atoms(reference, shifted, cell.sites, 4 * move, moves, site_for):
                continue
            centred = moves - moves.sum(axis=0) / len(moves)
            misfit = np.square(centred @ reference.lattice).sum() / len(moves)
            lattice = basis @ cell.lattice
            stretch = np.linalg.solve(reference.lattice, lattice)
            cost = misfit + 0.01 * np.square(stretch @ stretch.T - np.eye(3)).sum() / 4
            for site in range(len(site_for)):
                cost += penalties[reference.elements[site], cell.elements[site_for[site]]] / len(site_for)
            if misfit < move * move and cost < least:
                least = cost
                best = (lattice, centred, cell.elements[site_for])
    return best


def aligned(reference: Cell, cell: Cell) -> Cell | None:
    lattice, moves, elements = best_alignment(reference, cell, UNLIKENESS, STRAIN, MOVE)
    if not len(elements):
        return None
    return reference._replace(lattice=lattice, frac_coords=reference.frac_coords + moves, elements=elements)


def symmetric_cells(crystals: Crystals) -> tuple[list[Cell], list[tuple]]:
    """Each crystal's cell, and what it must share with the others of its family."""
    unit = crystals.scaled_to(np.ones(len(crystals)))
    symmetry = find_symmetry(primitive_cells(unit, SYMPREC).crystals, SYMPREC)
    crystals = symmetry.crystals
    # A rotation's trace and determinant tell its kind.
    kinds = np.rint(np.trace(symmetry.rotations, axis1=1, axis2=2) + 10 * np.linalg.det(symmetry.rotations))
    cells = []
    keys = []
    for row in range(len(crystals)):
        atoms = slice(*crystals.offsets[row : row + 2])
        operations = kinds[slice(*symmetry.offsets[row : row + 2])]
        images = symmetry.images[atoms, : len(operations)]
        elements, sites, amounts = np.unique(crystals.species[atoms], return_inverse=True, return_counts=True)
        order = np.argsort(amounts[sites], stable=True)
        leads_orbit = images.min(axis=1) == np.arange(len(sites))
        anchors = np.flatnonzero((leads_orbit & (amounts[sites] == amounts.min()))[order])
        frac_coords = crystals.frac_coords[atoms][order]
        cells.append(Cell(crystals.lattice[row].copy(), frac_coords, sites[order], elements.astype(int), anchors))
        n_fixed = (images == np.arange(len(sites))[:, None]).sum(axis=0)
        shapes = sorted(zip(amounts.tolist(), np.bincount(sites, leads_orbit).tolist(), strict=True))
        keys.append((tuple(shapes), np.sort(operations + 100 * n_fixed).tobytes()))
    return cells, keys


def clustered(cells: list[Cell], rows: list[int], seeds: list[Cell]) -> list[Family]:
    """Each cell joins the first family that it fits, or starts one. The largest come first."""
    families = [Family(seed, [], []) for seed in seeds]
    for row in rows:
        for family in families:
            if member := aligned(family.reference, cells[row]):
                family.rows.append(row)
                family.members.append(member)
                break
        else:
            families.append(Family(cells[row], [row], [cells[row]]))
    return sorted((family for family in families if len(family.rows) > 1), key=lambda family: -len(family.rows))


def exchanges(cell: Cell) -> list[int]:
    """The `orders` of a cell's sites that leave its geometry as it is."""
    amounts = np.bincount(cell.sites)
    found = [0]
    for index, order in list(enumerate(orders(len(amounts))))[1:]:
        if (amounts[order] == amounts).all():
            forced = np.ones_like(UNLIKENESS)
            forced[cell.elements, cell.elements[order]] = 0
            found += [index] * bool(len(best_alignment(cell, cell, forced, EXACT, EXACT)[2]))
    return found


def symmetry_of(cell: Cell) -> moyopy.MoyoDataset:
    for symprec in (SYMPREC / 10, SYMPREC / 1000):
        try:
            return moyopy.MoyoDataset(
                moyopy.Cell(cell.lattice.tolist(), cell.frac_coords.tolist(), cell.sites.tolist()), symprec=symprec
            )
        except ValueError:
            continue
    raise ValueError("a cell has no consistent symmetry")


def as_crystals(cell: Cell) -> Crystals:
    offsets = np.array([0, len(cell.sites)])
    return Crystals(cell.lattice[None], cell.elements[cell.sites], cell.frac_coords, offsets, np.zeros(1))


class Type(NamedTuple):
    """What a family is named after."""

    names: list[str]  #: those that chemists use, if any
    row: int  #: the type compound
    written: Ints  #: its elements, in the order that they are written


def named_types(families: list[Family], cells: list[Cell], keys: Ints) -> dict[int, list[Type]]:
    """By family, the types of `NAMES` that it holds."""
    places = defaultdict(list)
    for index, family in enumerate(families):
        for row in family.rows:
            places[keys[row]].append((row, index))
    named = defaultdict(list)
    for names, listed, space_group in pl.read_csv(NAMES).iter_rows():
        compounds = listed.split(";")
        wanted = zip(compounds, parse_formulas(pl.Series(compounds)).keys(), strict=True)
        for compound, row, index in ((compound, *place) for compound, key in wanted for place in sorted(places[key])):
            if symmetry_of(cells[row]).number == space_group:
                named[index].append(Type(names.split(";"), row, np.array([z for z, _ in formula_terms(compound)])))
                break
        else:
            print(f"no family for {names}", file=sys.stderr)
    return named


def parted(family: Family, types: list[Type]) -> Iterator[tuple[Family, Type]]:
    """Chemistry tells apart the types that share a geometry, such as perovskite and antiperovskite."""
    distances = [UNLIKENESS[family.picks, family.picks[family.rows.index(one.row)]].sum(axis=1) for one in types]
    for index, one in enumerate(types):
        chosen = np.flatnonzero(np.argmin(distances, axis=0) == index)
        yield Family(family.reference, [family.rows[i] for i in chosen], [family.members[i] for i in chosen]), one


def most_typical(family: Family, above_hull: Floats) -> Type:
    """The member whose elements are the commonest on their sites; a stable one, if there is any."""
    commonness = sum(np.log(np.bincount(column)[column]) for column in family.picks.T)
    member = np.lexsort((-commonness, above_hull[family.rows] > STABLE_CUTOFF))[0]
    elements = family.picks[member]
    return Type([], family.rows[member], elements[np.argsort(FORMULA_RANK[elements])])


def described(family: Family, type_: Type, keys: Ints, above_hull: Floats) -> dict:
    """A family's row of the library. Its sites are numbered as the type compound is written."""
    example = family.picks[family.rows.index(type_.row)]
    order = np.array([example.tolist().index(z) for z in type_.written])
    (mean,), _ = symmetric_cells(as_crystals(family.mean()._replace(elements=1 + np.argsort(order))))
    symmetry = symmetry_of(mean)
    _, distinct = np.unique(keys[family.rows], return_index=True)
    places = family.picks[distinct][:, order] + N_ELEMENTS * np.arange(len(order))
    fillers, counts = np.unique(places, return_counts=True)
    amounts = np.bincount(mean.sites) // np.gcd.reduce(np.bincount(mean.sites))
    formula = "".join(SYMBOLS[z] + (str(n) if n > 1 else "") for z, n in zip(type_.written, amounts, strict=True))
    return {
        "names": [*type_.names, f"{formula}_{symmetry.pearson_symbol}"],
        "space_group": symmetry.number,
        "n_orbits": len(set(symmetry.orbits)),
        "n_members": len(distinct),
        "n_stable": int((above_hull[family.rows][distinct] <= STABLE_CUTOFF).sum()),
        "example": type_.written.tolist(),
        "exchanges": exchanges(mean),
        "fillers": fillers.tolist(),
        "filler_counts": counts.tolist(),
        "lattice": mean.lattice.ravel().tolist(),
        "species": (mean.sites + 1).tolist(),
        "frac_coords": mean.frac_coords.ravel().tolist(),
    }


def find_families(cells: list[Cell], shapes: list[tuple]) -> Iterator[Family]:
    groups = defaultdict(list)
    for row, shape in enumerate(shapes):
        groups[shape].append(row)
    for rows in groups.values():
        # The first to arrive may be atypical, so the second sweep starts from the means of the first.
        if seeds := [family.mean() for family in clustered(cells, rows, [])]:
            yield from clustered(cells, rows, seeds)


def fit(table: pl.DataFrame) -> pl.DataFrame:
    """The library of a table of structures with `e_above_hull`."""
    table = table.filter(
        pl.col("e_above_hull") <= MEMBER_CUTOFF,
        pl.col("species").list.n_unique().is_between(2, MOST_ELEMENTS),
        pl.col("species").list.len() <= MOST_ATOMS,
    ).sort("e_above_hull", maintain_order=True)
    crystals = read_crystals(table, workers=1)
    above_hull = table["e_above_hull"].to_numpy()
    keys = crystals.compositions.keys()
    cells, shapes = symmetric_cells(crystals)
    families = list(find_families(cells, shapes))
    named = named_types(families, cells, keys)
    rows = [
        described(family, type_, keys, above_hull)
        for index, whole in enumerate(families)
        for family, type_ in parted(whole, named[index] or [most_typical(whole, above_hull)])
        if len(set(keys[family.rows])) > 1 and above_hull[family.rows].min() <= FAMILY_CUTOFF
    ]
    rows.sort(key=lambda row: (len(row["names"]) == 1, -row["n_members"]))
    taken = Counter[str]()
    for row in rows:
        label = plain(row["names"][-1])
        taken[label] += 1
        if taken[label] > 1:
            row["names"][-1] += f"_{ascii_lowercase[taken[label] - 1]}"
    return pl.DataFrame(rows).with_columns(pl.col("lattice", "frac_coords").cast(pl.List(pl.Float32)))


def main(path: str, output: str | Path = LIBRARY) -> None:
    library = fit(pl.read_parquet(path))
    library.write_parquet(output, compression_level=19, statistics=False)
    print(library.group_by(elements=pl.col("example").list.len()).agg(pl.len(), pl.sum("n_members")).sort("elements"))


if __name__ == "__main__":
    main(*sys.argv[1:])
