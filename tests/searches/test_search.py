"""`screen search`: with a random force field for how it runs, and with the published one for what it finds."""

import inspect
import logging
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from pymatgen.analysis.phase_diagram import PDEntry, PhaseDiagram
from pymatgen.core import Composition

import screen
from featurize import InputError, parse_formulas, read_crystals
from featurize.crystals.formulas import reduced_formulas
from screen.competitors.completed import CompletedHull
from screen.competitors.phases import PHASE_SCHEMA
from screen.hulls.hull import Hull
from screen.predictions.schema import SCHEMA
from screen.searches.finds import measured, new_phases
from screen.searches.variants import variants
from screen.searches.waves import Searcher


@pytest.fixture
def quick(small_potential):
    """Options for a small search."""
    return {"potential": small_potential, "effort": 0.05, "max_steps": 5, "tolerance": 0.5}


def entry(formula, e_form):
    return PDEntry(formula, e_form * Composition(formula).num_atoms)


def test_a_search_takes_the_options_of_a_run_with_their_defaults():
    of_run = inspect.signature(screen.run).parameters
    of_search = inspect.signature(screen.search).parameters
    assert set(of_run) - set(of_search) == {"candidates", "relax", "keep", "id_column", "structure_column"}
    assert all(of_search[name].default == of_run[name].default for name in set(of_run) & set(of_search))


@pytest.mark.parametrize("seed", range(3))
def test_finds_are_measured_as_pymatgen_measures_them(seed):
    rng = np.random.default_rng(seed)
    dft = {"NiAl": -0.5, "Ni3Al": -0.3}
    formulas = reduced_formulas(parse_formulas(pl.Series([f"Al{a}Ni{b}" for a, b in rng.integers(1, 5, (20, 2))])))
    rows = screen.predicted_phases()[[0] * 20].with_columns(
        formula=formulas,
        e_form_pred=rng.uniform(-0.7, -0.2, 20),
        flags=pl.Series(rng.choice(["", "", "", "collapsed"], 20)),
        space_group=np.arange(1, 21),
        **{name: pl.lit(None, SCHEMA[name]) for name in ("e_above_hull_pred", "p_stable", "fingerprint")},
    )
    hull = Hull("dft", "mp2020", parse_formulas(pl.Series(list(dft))), np.array(list(dft.values())))
    known = [entry("Al", 0), entry("Ni", 0), *map(entry, dft, dft.values())]
    rivals = rows.filter(pl.col("flags") == "", ~pl.col("formula").is_in(["AlNi", "AlNi3"]))
    rivals = rivals.select("formula", "e_form_pred", "flags").rows()
    expected = []
    for formula, e_form in rows.select("formula", "e_form_pred").rows():
        others = [entry(name, energy) for name, energy, _ in rivals if name != formula or energy < e_form]
        expected.append(e_form - PhaseDiagram(known + others).get_hull_energy_per_atom(Composition(formula)))
    found = measured(rows, CompletedHull(hull, pl.DataFrame(schema=PHASE_SCHEMA)))
    assert found["e_above_competitors"].to_list() == pytest.approx(expected)
    stable = PhaseDiagram(known + [entry(name, energy) for name, energy, _ in rivals]).stable_entries
    assert set(new_phases(found)["formula"]) == {one.reduced_formula for one in stable - set(known)}


def test_variants_change_one_orbit_and_keep_every_element():
    found, n_orbits = variants(read_crystals(screen.enumerate_candidates("K2NiF4", "Sr Ti O")))
    formulas = sorted(reduced_formulas(cell.compositions)[0] for cell in found.values())
    assert n_orbits == 4
    assert formulas == sorted(2 * ["Sr2TiO2", "Sr4TiO2", "Sr2Ti3O2"])


def test_its_output_works_in_select_evaluate_and_report(quick, tmp_path, caplog):
    output = tmp_path / "found.parquet"
    with caplog.at_level(logging.INFO, "screen"):
        rows = screen.search("Li-Y-Cl", output, relax_top=30, **quick | {"effort": 0.1}).collect()
    assert "Searched 4 sets of elements" in caplog.text and "skipped" in caplog.text
    assert set(rows["system"]) == {"Li-Y", "Li-Cl", "Y-Cl", "Li-Y-Cl"}
    assert len(rows) <= 30 and rows["relaxed"].all() and rows["material_id"].is_unique().all()
    assert rows["row"].to_list() == list(range(len(rows)))
    assert reduced_formulas(read_crystals(output).compositions).to_list() == rows["formula"].to_list()
    assert rows.filter(system="Li-Y-Cl")["formula"].n_unique() > 5

    assert len(screen.select(output, top=3, include_flagged=True, export=tmp_path / "cells")) == 3
    truth = rows.select("material_id", e_form="e_form_pred", e_above_hull="e_above_hull_pred")
    assert screen.evaluate(output, truth)["mae"] == pytest.approx(0, abs=1e-9)
    screen.report(output, tmp_path / "report.html")
    assert (tmp_path / "report.html").stat().st_size


def test_shards_and_a_resumed_search_give_the_same_rows(quick, tmp_path, monkeypatch):
    def energies(rows):
        return dict(rows.lazy().select("material_id", "e_above_competitors").collect().iter_rows())

    system = "Li-Mg,Al-Si"
    whole = energies(screen.search(system, **quick))
    shards = [screen.search(system, tmp_path / f"{i}.parquet", shard=f"{i}/2", **quick) for i in range(2)]
    assert energies(pl.concat(shards)) == pytest.approx(whole, abs=1e-4)
    assert len(screen.select([tmp_path / "0.parquet", tmp_path / "1.parquet"], top=2, include_flagged=True)) == 2

    sizes = []
    search = Searcher.search

    def stopping_once(self, wave):
        sizes.append(len(next(iter(wave))))
        if sizes == [2, 3]:
            raise KeyboardInterrupt
        return search(self, wave)

    monkeypatch.setattr(Searcher, "search", stopping_once)
    with pytest.raises(KeyboardInterrupt):
        screen.search(system, tmp_path / "again.csv", **quick)
    assert energies(screen.search(system, tmp_path / "again.csv", **quick)) == pytest.approx(whole, abs=1e-4)
    assert sizes == [2, 3, 3]


def test_a_shortlist_an_empty_shard_and_no_hull(quick, tmp_path):
    listed = screen.search("Ni-Al", tmp_path / "top.parquet", top=2, include_flagged=True, **quick).collect()
    assert len(listed) == 2 and "decomposes_to" in listed.columns
    assert screen.search("Ni-Al", tmp_path / "none.parquet", shard="0/2", **quick).collect().is_empty()
    alone = screen.search("Ni-Al", hull="none", relax_top=1, **quick)
    assert alone["e_above_competitors"].to_list() == pytest.approx(alone["e_form_pred"].to_list()) and len(alone) == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"system": "Li-Pu"}, "system= has Pu, which the force field small.* lacks"),
        ({"effort": 0}, "effort=0"),
        ({"effort": None}, "effort="),
        ({"shake": -1}, "shake=-1"),
        ({"output": "found.txt"}, "must end in"),
    ],
)
def test_a_wrong_argument_is_named(quick, options, message):
    with pytest.raises(InputError, match=message):
        screen.search(**{"system": "Li-O"} | quick | options)


def test_it_finds_a_phase_that_was_taken_off_the_hull(nequix):
    hull = screen.load_hull()
    kept = np.flatnonzero(hull.phases.keys() != parse_formulas(pl.Series(["SrTiO3"])).keys())
    rows = screen.search(
        "Sr-Ti-O", hull=replace(hull, phases=hull.phases.take(kept), e_form=hull.e_form[kept]), effort=0.3
    )
    found = new_phases(rows).filter(formula="SrTiO3")
    assert found["e_form_pred"].to_list() == pytest.approx(hull.energy(parse_formulas(found["formula"])), abs=0.025)
    assert len(found) == 1
    assert rows.filter(system="Ti-O", flags="")["e_above_hull_pred"].min() > -0.03


def test_the_command_fills_a_gap_of_the_hull_and_shakes_its_best(nequix, command, tmp_path):
    shown = command("screen", "search", "--system", "Er-Br", "--effort", "0.3", "--shake", "0.1").stderr
    assert "ErBr3" in shown.partition("New phases")[2]
    rows = pl.read_parquet(tmp_path / "search.parquet")
    assert rows["material_id"].is_unique().all() and rows["e_above_hull_pred"].min() < -1
