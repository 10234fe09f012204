"""The flag for cells that look rattled."""

import logging

import polars as pl
import pytest
from helpers import disguised

import screen
from benchmarks.peers import pymatgen_structures
from benchmarks.relaxation import rattled

IS_DISTORTED = pl.col("flags").str.contains("distorted")


@pytest.fixture(scope="module")
def cells():
    """Symmetric cells, many with lopsided sites."""
    recipes = {
        "GdFeO3": "Ca,Sr,La Ti,Al,Fe O",
        "ThCr2Si2": "Ce,Ba,Y Co,Ru Si,Ge",
        "olivine": "Li,Na Fe,Mn P O",
        "C14": "Mg Zn,Ni",
    }
    frames = [screen.enumerate_candidates(name, choices) for name, choices in recipes.items()]
    return pl.concat(frame.select("lattice", "species", "frac_coords") for frame in frames)


def share(cells, **options):
    return screen.run(cells, **options).select(IS_DISTORTED.mean()).item()


@pytest.mark.parametrize("model", ["site-irnet-mp", "irnet-mp"])
def test_a_heavy_rattle_is_flagged_and_a_light_one_is_not(cells, model):
    assert share(cells, model=model) == share(rattled(cells, 0.01), model=model) == 0
    assert share(rattled(cells, 0.2), model=model) >= 0.8


def test_the_flag_ignores_the_choice_of_cell(cells):
    given = pymatgen_structures(rattled(cells[::3], 0.12))
    expected = screen.run(given).select(IS_DISTORTED)
    assert expected.to_series().any()
    assert screen.run([disguised(one, seed) for seed, one in enumerate(given)]).select(IS_DISTORTED).equals(expected)


def test_relax_takes_every_distorted_row_and_the_summary_points_to_it(small_potential, tmp_path, caplog):
    hopeless = rattled(screen.enumerate_candidates("perovskite", "O Mg,Al,Zn Ti,Zr"), 0.3)
    with caplog.at_level(logging.INFO, "screen"):
        rows = screen.run(hopeless, tmp_path / "one-pass.parquet").collect()
    flagged = rows.select(IS_DISTORTED & (pl.col("p_stable") < 0.005)).to_series()
    assert flagged.any() and "relax=True relaxes them all" in caplog.text
    relaxed = screen.run(hopeless, relax=True, potential=small_potential, max_steps=2).filter(flagged)
    assert relaxed["n_steps"].null_count() == 0
    assert not relaxed.filter("relaxed").select(IS_DISTORTED.any()).item()


def test_few_real_crystals_are_flagged(relaxed_crystals):
    mp = relaxed_crystals.filter(pl.col("e_above_hull") < 0.05).sample(1000, seed=0)
    assert share(mp) <= 0.01 and share(rattled(mp[:200], 0.2)) >= 0.85
