"""The published force field's minima, against ASE's optimizer, DFT and known structures."""

import numpy as np
import polars as pl
import pytest
from ase import Atoms
from ase.filters import FrechetCellFilter
from ase.optimize import BFGS
from helpers import disguised

import screen
from benchmarks.ase_peer import ase_atoms
from screen.relaxation.options import DEFAULT_TOLERANCE

pytestmark = pytest.mark.usefixtures("nequix")


def test_a_tight_relaxation_ends_where_ases_does(candidates):
    few = candidates[[0, 26, 42, 48, 49]]
    calculator = screen.Calculator()
    for start, end in zip(ase_atoms(few), ase_atoms(screen.relax(few, tolerance=1e-6)), strict=True):
        start.calc = calculator
        assert BFGS(FrechetCellFilter(start), logfile=None).run(fmax=2e-3, steps=500)
        assert calculator.get_potential_energy(end) == pytest.approx(start.get_potential_energy(), abs=1e-4 * len(end))
        assert np.abs(calculator.get_forces(end)).max() < 0.01


def test_the_default_leaves_less_than_its_tolerance_in_a_few_steps(candidates):
    symmetric = candidates[::3]
    rows = screen.relax(symmetric)
    left = rows["e_form_pred"] - screen.relax(symmetric, tolerance=1e-6)["e_form_pred"]
    assert rows["converged"].all() and rows["n_steps"].mean() < 4
    assert left.abs().max() < DEFAULT_TOLERANCE


def test_a_rattled_cell_finds_its_way_back(candidates):
    exact = candidates.filter(pl.col("material_id").str.contains("heusler|wurtzite"))[::3]
    exact = screen.relax(exact, tolerance=1e-5).filter(pl.col("e_above_hull_pred") < 0.02, pl.col("space_group") > 1)
    rattled = ase_atoms(exact)
    for seed, atoms in enumerate(rattled):
        atoms.rattle(0.1, seed=seed)
    found = screen.relax(rattled)
    assert len(found) >= 4 and (found["e_form_pred"] - exact["e_form_pred"]).abs().max() < DEFAULT_TOLERANCE


def test_random_cells_with_close_contacts_fall_a_long_way_and_are_not_flagged():
    rng = np.random.default_rng(0)
    cells = []
    for formula in ("Ag7", "Al4Ni3", "Mg4Cu3"):
        trials = (Atoms(formula, cell=[4.9] * 3, scaled_positions=rng.random((7, 3)), pbc=True) for _ in range(999))
        cells.append(next(one for one in trials if 1.2 < np.sort(one.get_all_distances(mic=True), None)[7] < 1.3))
    rows = screen.relax(cells)
    assert rows["flags"].to_list() == ["", "", ""] and rows["converged"].all()
    assert rows["e_above_hull_pred"].is_between(-0.01, 0.3).all()


def test_rotation_order_and_supercell_change_nothing(structures):
    some = structures[::5]
    plain = screen.relax(some)
    other = screen.relax([disguised(one, seed, scale=1.1) for seed, one in enumerate(some)])
    assert other["e_form_pred"].to_numpy() == pytest.approx(plain["e_form_pred"].to_numpy(), abs=DEFAULT_TOLERANCE)
    assert other["n_sites"].to_list() == (2 * plain["n_sites"]).to_list()


def test_shaking_finds_the_tilts_of_calcium_titanate_and_leaves_a_stable_cell_alone():
    cubic = pl.concat(
        [
            screen.enumerate_candidates("perovskite", ["Ca", "Ti", "O"]),
            screen.enumerate_candidates("heusler", ["Ti", "Al", "Ni"]),
        ]
    )
    plain = screen.relax(cubic)
    shaken = screen.relax(cubic, shake=0.2)
    assert plain["space_group"].to_list() == [221, 225]
    assert shaken["space_group"].to_list() == [62, 225] and shaken["n_sites"].to_list() == [20, 4]
    gain = plain["e_form_pred"] - shaken["e_form_pred"]
    assert 0.04 < gain[0] < 0.1 and gain[1] == 0
    assert shaken["initial_lattice"].is_null().to_list() == [True, False]


def test_excess_anion_is_flagged_and_leads_no_shortlist():
    cells = screen.enumerate_candidates("perovskite", ["K", "Mg,Na", "Cl"])
    rows = screen.relax(cells)
    assert dict(rows.select("formula", "flags").iter_rows()) == {"KMgCl3": "", "KNaCl3": "excess_anion"}
    assert screen.select(rows, top=2, include_flagged=True)["formula"].to_list() == ["KMgCl3", "KNaCl3"]


def test_formation_energies_are_materials_projects(data):
    rows = pl.read_parquet(data / "mp.parquet").filter(
        pl.col("species").list.len() <= 10, pl.col("e_above_hull") < 0.05
    )
    rows = rows.sample(300, seed=0)
    error = (screen.relax(rows)["e_form_pred"] - rows["e_form"]).abs()
    assert error.median() < 0.01 and error.mean() < 0.02
