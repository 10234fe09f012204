"""Relaxation as a stage of the pipeline, with a force field of random weights."""

import logging
import signal
from dataclasses import replace
from functools import partial

import numpy as np
import polars as pl
import pytest
from ase import Atoms
from ase.build import bulk
from conftest import ROOT
from distributed import LocalCluster
from helpers import wait_for, write_small_network
from polars.testing import assert_frame_equal

import screen
from benchmarks.ase_peer import ase_atoms
from featurize import InputError, featurize, read_crystals
from screen.energies.corrections import mp2020_corrections
from screen.pipeline.second_stage import REAL_CHANCE
from screen.predictions.schema import RELAXED_SCHEMA, SCHEMA
from screen.relaxation.checks import OnePass, relaxation_flags
from screen.relaxation.optimizer import CONVERGED
from screen.relaxation.relaxing import Relaxed


@pytest.fixture
def relax(small_potential):
    return partial(screen.relax, potential=small_potential, max_steps=8)


@pytest.fixture
def few(candidates):
    return candidates[::2]


def assert_same(found, expected):
    assert_frame_equal(found.drop("provenance", strict=False), expected.drop("provenance"), abs_tol=1e-4)


def test_a_row_has_the_energy_of_the_structure_that_it_carries(relax, few, small_potential):
    rows = relax(few, max_steps=3, tolerance=1e-7)
    assert rows.drop("provenance").schema == pl.Schema(SCHEMA | RELAXED_SCHEMA)
    assert rows["e_form_one_pass"].to_numpy() == pytest.approx(screen.run(few)["e_form_pred"].to_numpy(), abs=1e-5)
    rows = rows.filter("relaxed")
    assert len(rows) > len(few) / 2

    calculator = screen.Calculator(small_potential)
    crystals = read_crystals(rows)
    total = [calculator.get_potential_energy(atoms) / len(atoms) for atoms in ase_atoms(rows)]
    assert rows["e_form_pred"].to_numpy() == pytest.approx(total + mp2020_corrections(crystals).per_atom, abs=1e-4)
    assert rows["volume_pred"].to_numpy() == pytest.approx(crystals.volume_per_atom)
    assert (rows["e_above_hull_pred"] - rows["e_form_pred"] + rows["e_hull_ref"]).abs().max() < 1e-12
    assert rows["flags"].str.contains("unconverged").to_list() == (~rows["converged"]).to_list()
    given = few.join(rows.select("material_id", "initial_frac_coords"), on="material_id")
    assert given["frac_coords"].to_list() == given["initial_frac_coords"].to_list()


def test_relaxing_goes_downhill_and_keeps_the_symmetry(relax, candidates):
    symmetric = candidates[::3]
    start = relax(symmetric, max_steps=1, tolerance=1e-7)
    end = relax(symmetric, max_steps=3, tolerance=1e-7)
    both = start["relaxed"] & end["relaxed"]
    gain = (start["e_form_pred"] - end["e_form_pred"]).filter(both)
    assert gain.min() > -1e-5 and gain.max() > 1e-3
    assert set(end.filter(both)["space_group"]) == {221, 225, 136, 186, 227, 194}


def test_a_row_does_not_depend_on_its_batch_workers_shard_or_cluster(relax, few):
    whole = relax(few, workers=1)
    assert_same(relax(few, workers=2), whole)
    assert_same(pl.concat(relax(few, shard=f"{index}/3") for index in range(3)), whole)
    with LocalCluster(n_workers=1, threads_per_worker=2, processes=False, dashboard_address=None) as cluster:
        assert_same(relax(few, scheduler=cluster.scheduler_address), whole)


def test_a_run_relaxes_the_rows_with_a_real_chance(relax, few, small_potential, tmp_path, caplog):
    one_pass = screen.run(few)
    likely = (one_pass["p_stable"] >= REAL_CHANCE) | one_pass["flags"].str.contains("distorted")
    assert 3 < likely.sum() < len(few)
    with caplog.at_level(logging.INFO, "screen"):
        rows = screen.run(few, tmp_path / "out.parquet", relax=True, potential=small_potential, max_steps=8).collect()
    assert_same(rows.filter(likely), relax(few).filter(likely))
    assert_same(rows.filter(~likely).select(*SCHEMA), one_pass.filter(~likely))
    assert rows.filter(~likely)["lattice"].is_null().all()
    assert f"Relaxed {rows['relaxed'].sum()} rows with small.nqx. Expect about" in caplog.text


@pytest.mark.parametrize("output", [None, "out.parquet"])
def test_a_cap_relaxes_the_likeliest(relax, few, small_potential, output, tmp_path):
    capped = partial(screen.run, few, output and tmp_path / output, potential=small_potential, max_steps=8)
    rows = capped(relax_top=5).lazy().collect()
    tried = rows["n_steps"].is_not_null()
    assert set(rows.filter(tried)["row"]) == set(screen.run(few).filter(flags="").top_k(5, by="p_stable")["row"])
    assert_same(rows.filter(tried), relax(few).filter(tried))
    assert [path.name for path in tmp_path.iterdir()] == [output] * bool(output)
    if output is None:
        assert sum(capped(relax_top=2, shard=f"{index}/3")["n_steps"].count() for index in range(3)) <= 2


def test_rows_that_cannot_be_relaxed_keep_the_one_pass_and_say_why(relax, monkeypatch):
    large = bulk("Cu", cubic=True) * 5
    large.rattle(0.05, seed=0)
    overlapping = bulk("Cu") + bulk("Cu")
    cells = [bulk("Th"), large, overlapping, bulk("Cu")]
    monkeypatch.setattr("screen.relaxation.force_field.usable_memory", lambda: 30_000_000)
    rows = relax(cells, workers=1, max_steps=1)
    assert rows["relaxed"].to_list() == [False, False, False, True]
    assert rows["detail"][:2].to_list() == [
        "not relaxed: the force field lacks Th",
        "not relaxed: too large for the memory",
    ]
    assert rows["status"].to_list() == ["ok", "ok", "overlapping_sites", "ok"]
    assert rows["e_form_pred"][:2].to_list() == rows["e_form_one_pass"][:2].to_list()


@pytest.mark.parametrize(("changes", "flag"), [({"shift": -9.0}, "implausible"), ({"scale": 30.0}, "collapsed")])
def test_a_relaxation_that_went_wrong_is_flagged_and_not_shortlisted(changes, flag, relax, few, tmp_path):
    rows = relax(few, potential=write_small_network(tmp_path / "wrong.nqx", **changes), max_steps=30)
    flagged = rows.filter(pl.col("flags").str.contains(flag))
    assert len(flagged) > 3
    assert not set(flagged["row"]) & set(screen.select(rows, top=100)["row"])
    if flag == "collapsed":
        assert not flagged["relaxed"].any() and (flagged["e_form_pred"] == flagged["e_form_one_pass"]).all()


def test_a_cell_that_opens_a_gap_or_bursts_fell_apart():
    start = read_crystals([bulk("Cu", "sc", 2.5)] * 3 + [Atoms("Cu", cell=[2.5, 2.5, 9], pbc=True), bulk("Cs")])
    stretch = np.array([[1.1, 1.1, 1.1], [0.9, 0.9, 2.6], [1.4, 1.4, 1.4], [1, 1, 1.3], [1.1, 1.1, 1.1]])
    end = replace(start, lattice=start.lattice * stretch[:, :, None])
    zeros = np.zeros(5)
    flags = relaxation_flags(
        start,
        Relaxed(end, zeros, zeros, zeros + CONVERGED, zeros),
        zeros,
        OnePass(*[zeros] * 4),
        mp2020_corrections(end),
    )
    assert flags["fell_apart"].tolist() == [False, True, True, False, True]


def test_a_metal_with_a_u_and_too_little_oxygen_is_no_discovery():
    cells = read_crystals(screen.enumerate_candidates("perovskite", ["Cl,Ni", "O", "Ni,Cl"])[[0, 0, 1]])
    zeros = np.zeros(3)
    e_form = np.array([-0.1, 0.1, -0.1])
    relaxed = Relaxed(cells, zeros, zeros, zeros + CONVERGED, zeros)
    flags = relaxation_flags(cells, relaxed, e_form, OnePass(e_form, *[zeros] * 3), mp2020_corrections(cells))
    assert flags["implausible"].tolist() == [True, False, False]


def test_a_model_that_never_sees_the_cell_leaves_its_volume_and_lets_no_broken_one_through(relax):
    model = ROOT / "tests/released/version-1/irnet17-composition"
    cells = [bulk("MgO", "rocksalt", 5.0), Atoms("MgO", cell=[3, 3, 3], pbc=True)]
    rows = relax(cells, model=model, max_steps=1, tolerance=1e-7)
    assert rows["volume_pred"][0] == pytest.approx(5.0**3 / 8)
    assert rows["detail"].to_list() == [None, "not relaxed: overlapping sites"]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"relax": True, "model": "expt", "hull": "none"}, "model expt on 'experiment'"),
        ({"relax": True, "hull": "none"}, "needs a hull"),
        ({"relax": "yes"}, "relax='yes': must be"),
        ({"shake": 0.2}, "shake=0.2: applies only with relax=True"),
        ({"relax": True, "tolerance": 0}, "tolerance=0: must be"),
        ({"relax": True, "max_steps": None}, "max_steps"),
        ({"relax_top": 0}, "relax_top=0: must be"),
        ({"relax": True, "potential": "mace"}, "no such file, and not nequix-oam"),
    ],
)
def test_options_that_do_not_fit_are_refused(options, cause, few):
    with pytest.raises(InputError, match=cause):
        screen.run(few, **options)


def test_inputs_and_force_fields_that_do_not_fit_are_refused(relax, few, tmp_path):
    with pytest.raises(InputError, match="relaxation needs structures"):
        relax(featurize(few), model="irnet-mp")
    with pytest.raises(InputError, match="'omat24', not 'mp2020'"):
        relax(few, potential=write_small_network(tmp_path / "omat.nqx", train_path="data/omat/train"))
    hull = pl.DataFrame({"formula": ["NaCl"], "e_form": [-2.0]})
    with pytest.raises(InputError, match="'oqmd'"):
        relax(few, hull=hull, hull_scale="oqmd")


@pytest.mark.usefixtures("nequix")
def test_a_killed_command_resumes_to_the_same_rows(command, tmp_path):
    cells = screen.enumerate_candidates("spinel", ["Mg,Ca,Mn-Zn,Cd", "Al,Ga,In,Sc-Co", "O,S,Se"])
    cells.write_parquet(tmp_path / "in.parquet")
    expected = screen.relax(tmp_path / "in.parquet")
    words = "screen", "relax", "in.parquet", "--workers", 1
    process = command(*words, background=True)
    wait_for(lambda: list(tmp_path.glob(".predictions.parquet.parts/[0-9]*.arrow")), process)
    process.send_signal(signal.SIGKILL)
    assert process.wait() == -signal.SIGKILL
    assert "Resuming after" in command(*words).stderr
    assert_same(pl.read_parquet(tmp_path / "predictions.parquet"), expected)
