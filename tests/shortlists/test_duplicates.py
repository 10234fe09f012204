from itertools import combinations

import numpy as np
import polars as pl
import pytest
from helpers import disguised
from hypothesis import given
from hypothesis import strategies as st
from lookalikes import layered_and_spinel_like, orderings, polytype, rattled, rock_salt, with_nickel
from pymatgen.analysis.structure_matcher import StructureMatcher
from pymatgen.core import Lattice, Structure

import screen
from featurize import InputError
from featurize.crystals.batch import Crystals
from featurize.io.source import read_crystals
from screen.shortlists.keys import structure_keys
from screen.shortlists.matching import leaders_by_matching

EVERY = {"include_flagged": True, "top": 1000}


def leaders(crystals):
    count = len(crystals)
    return leaders_by_matching(crystals, np.zeros(count, int), np.zeros((count, 1)), np.inf, count).tolist()


def listed_groups(shortlist):
    return sorted(shortlist["n_duplicates"] + 1)


def matcher_groups(structures):
    return sorted(map(len, StructureMatcher().group_structures(structures)))


@st.composite
def loose_crystals(draw):
    """Up to eight sites on a coarse grid, on it or off it."""
    rng = np.random.default_rng(draw(st.integers(0, 2**32 - 1)))
    n_sites = draw(st.integers(1, 8))
    lattices = [Lattice.cubic(6), Lattice.hexagonal(6, 9), Lattice.from_parameters(5, 6, 7, 80, 95, 110)]
    grid = np.array(np.unravel_index(rng.choice(64, n_sites, replace=False), (4, 4, 4))).T / 4
    coords = grid + rng.normal(0, draw(st.sampled_from([0, 0.03])), grid.shape)
    return Structure(draw(st.sampled_from(lattices)), rng.choice([8, 22], n_sites), coords)


def test_orderings_of_an_alloy_are_kept_as_pymatgen_counts_them(tmp_path):
    alloys = orderings(30, seed=0)
    expected = matcher_groups(alloys)
    assert 20 < len(expected) < 30
    screen.run(alloys, tmp_path / "p.csv")
    assert listed_groups(screen.select(tmp_path / "p.csv", **EVERY)) == expected
    assert listed_groups(screen.select(tmp_path / "p.csv", structures=alloys, **EVERY)) == expected
    shaken = [rattled(alloy, seed) for seed, alloy in enumerate(alloys)]
    assert listed_groups(screen.run(shaken, **EVERY)) == expected


def test_keys_and_matching_find_the_same_classes_among_all_orderings():
    cell = read_crystals([rock_salt((2, 2, 1))])
    cations = np.flatnonzero(cell.species == 12)
    choices = np.array(list(combinations(cations, 8)))
    alloys = cell.take(np.zeros(len(choices), int))
    alloys.species[alloys.offsets[:-1, None] + choices] = 28
    firsts = structure_keys(alloys).arg_unique().to_numpy()
    assert len(firsts) == 151  # as StructureMatcher finds, in a minute
    for some in (firsts[:76], firsts[75:]):
        assert leaders(alloys.take(some)) == list(range(76))


@pytest.mark.parametrize("at_hand", [False, True])
def test_crystals_with_like_fingerprints_all_survive(at_hand):
    polytypes = [polytype(stacking) for stacking in ("AB", "ABC", "ABCB", "ABCACB", "ABCBAB")]
    dopants = [with_nickel(rock_salt((8, 1, 1)), [0, other]) for other in (3, 4)]
    crystals = polytypes + dopants + layered_and_spinel_like()
    found = screen.run(crystals)
    assert np.allclose(found["fingerprint"][-1], found["fingerprint"][-2], atol=1e-5)
    assert matcher_groups(polytypes + dopants) == [1] * 7
    assert len(screen.select(found, structures=crystals if at_hand else None, **EVERY)) == len(crystals)


def test_distorted_copies_collapse_only_with_their_structures(tmp_path):
    crystals = [polytype("ABCB"), rattled(disguised(polytype("ABCB"), 0), 0), polytype("AB")]
    for index, crystal in enumerate(crystals):
        crystal.to(str(tmp_path / f"{index}.cif"))
    found = screen.run(tmp_path)
    assert listed_groups(screen.select(found, **EVERY)) == [1, 1, 1]
    assert listed_groups(screen.select(found, structures=tmp_path, **EVERY)) == [1, 2]
    assert listed_groups(screen.run(tmp_path, tmp_path / "out" / "s.parquet", **EVERY).collect()) == [1, 2]


def test_rows_without_keys_collapse_only_with_their_structures():
    crystals = [polytype("AB"), disguised(polytype("AB"), 0), polytype("ABCB")]
    found = screen.run(crystals).drop("structure_key", "detail")
    assert listed_groups(screen.select(found, **EVERY)) == [1, 1, 1]
    assert listed_groups(screen.select(found, structures=crystals, **EVERY)) == [1, 2]


def test_a_short_list_is_the_start_of_a_long_one():
    alloys = [rattled(alloy, seed) for seed, alloy in enumerate(2 * orderings(8, seed=1))]
    found = screen.run(alloys)
    everything = screen.select(found, structures=alloys, **EVERY)
    assert screen.select(found, structures=alloys, include_flagged=True, top=3).equals(everything[:3])


@given(loose_crystals(), st.integers(0, 1000))
def test_no_choice_of_cell_changes_the_key_or_the_match(crystal, seed):
    pair = read_crystals([crystal, disguised(crystal, seed)])
    assert structure_keys(pair).n_unique() == 1
    assert leaders(pair) == [0, 0]


@given(loose_crystals(), st.integers(0, 1000), st.sampled_from([0.02, 1.5]), st.sampled_from([1.0, 1.05, 1.8]))
def test_matching_agrees_with_pymatgen(crystal, seed, noise, stretch):
    other = rattled(crystal, seed, noise)
    other.lattice = Lattice(other.lattice.matrix * [1, 1, stretch])
    assert (leaders(read_crystals([crystal, other])) == [0, 0]) == StructureMatcher().fit(crystal, other)


def test_keys_stay_what_stored_files_hold():
    crystals = read_crystals([rock_salt(1), polytype("ABCB"), *orderings(1, 0)])
    assert structure_keys(crystals).to_list() == [
        "k3829819656410058010",
        "k412580165559235871",
        "k11660300691323686848",
    ]


def test_a_large_cell_with_one_defect_gets_a_key_of_its_own():
    cell = read_crystals([rock_salt(1)])
    shifts = np.indices((10, 10, 10)).reshape(3, -1, 1).transpose(1, 2, 0)
    coords = ((cell.frac_coords + shifts) / 10).reshape(-1, 3)
    perfect = Crystals(10 * cell.lattice, np.tile(cell.species, 1000), coords, np.array([0, 8000]), cell.status)
    defective = perfect.take(np.array([0]))
    defective.frac_coords[-1] += 0.025
    keys = structure_keys(Crystals.concat([cell, perfect, defective]))
    assert keys[0] == keys[1] != keys[2]


@pytest.mark.parametrize("dropped", [(), ("structure_key",)])
def test_export_refuses_other_coordinates_under_the_same_ids(dropped, tmp_path):
    alloys = orderings(3, seed=2)
    found = screen.run(alloys).drop(dropped)
    for wrong in (alloys[::-1], [*alloys[:2], rattled(alloys[2], 0)]):
        with pytest.raises(InputError, match="is not the structure that was scored"):
            screen.select(found, structures=wrong, export=tmp_path / "out", keep_duplicates=True, **EVERY)
    assert not (tmp_path / "out").exists()


def test_export_refuses_a_crystal_with_the_same_fingerprint(tmp_path):
    layered, spinel_like = layered_and_spinel_like()
    with pytest.raises(InputError, match="'0' is not the structure"):
        screen.select(screen.run([layered]), structures=[spinel_like], export=tmp_path, **EVERY)


def test_export_takes_the_same_crystals_in_another_format_and_order(candidates, structures, predictions, tmp_path):
    texts = candidates.select("material_id", cif=pl.Series([s.to(fmt="cif") for s in structures])).reverse()
    chosen = screen.select(predictions, structures=texts, export=tmp_path, **EVERY)
    assert chosen["file"].n_unique() == len(candidates)


def test_export_refuses_a_file_without_a_listed_crystal(candidates, predictions, tmp_path):
    flat = candidates.with_columns(lattice=pl.lit([0.0] * 9))
    for lacking in (candidates[1:], flat):
        with pytest.raises(InputError, match="has 0 usable structures"):
            screen.select(predictions, structures=lacking, export=tmp_path, **EVERY)
