"""Shortlists against the DFT hull completed with predicted phases."""

import logging
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pymatgen.analysis.phase_diagram import PDEntry, PhaseDiagram
from pymatgen.core import Composition

import screen
from featurize import InputError, parse_formulas, read_crystals, reduced_formulas
from screen.competitors.completed import CompletedHull
from screen.competitors.phases import PHASE_SCHEMA, shipped_rows
from screen.hulls.hull import Hull
from screen.predictions.stability import hull_columns
from screen.searches.searching import Search
from screen.shortlists.cutting import Cut, shortlist

DFT = {"NiAl": -0.5, "Ni3Al": -0.3, "TiAl": -0.4}
HULL = Hull("dft", "mp2020", parse_formulas(pl.Series(list(DFT))), np.array(list(DFT.values())))


def entry(formula, e_form):
    return PDEntry(formula, e_form * Composition(formula).num_atoms)


def random_rows(rng, count, mark):
    """Rows of predictions, whose fingerprints all lie at `mark`."""
    content = parse_formulas(pl.Series([f"Al{a}Ni{b}Ti{c}" for a, b, c in rng.integers([1, 1, 0], 4, (count, 3))]))
    e_form, std = rng.uniform(-0.7, -0.2, count), rng.uniform(0.01, 0.1, count)
    rows = pl.DataFrame({"formula": reduced_formulas(content), "e_form_pred": e_form, "e_form_std": std})
    marks = pl.lit([mark] * 6, pl.List(pl.Float32))
    return rows.with_columns(
        **hull_columns(content, e_form, std, {}, HULL),
        fingerprint=marks,
        relaxed_fingerprint=marks,
        space_group=pl.lit(1, pl.Int64),
        row=np.arange(count),
    )


@settings(max_examples=8)
@given(st.integers(0, 10**6))
def test_distances_and_competitors_are_pymatgens(seed):
    rng = np.random.default_rng(seed)
    phases = random_rows(rng, 6, 1.0).select(*PHASE_SCHEMA)
    rows = random_rows(rng, 12, 2.0)
    predicted = [
        entry(*row) for row in phases.select("formula", "e_form_pred").rows() if row[0] not in ("AlNi", "AlNi3")
    ]
    diagram = PhaseDiagram([*(entry(one, 0) for one in ("Al", "Ni", "Ti")), *map(entry, DFT, DFT.values()), *predicted])
    hull = CompletedHull(HULL, phases)
    found = hull.measured(rows).with_columns(hull.decomposition(rows))
    for row in found.iter_rows(named=True):
        parts, floor = diagram.get_decomp_and_hull_energy_per_atom(Composition(row["formula"]))
        assert row["e_above_competitors"] == pytest.approx(row["e_form_pred"] - floor)
        assert set(row["decomposes_to"].split()[1::3]) == {
            one.reduced_formula + "*" * (one in predicted) for one in parts
        }
        assert row["p_ground_state"] <= row["p_stable"]
        assert "*" in row["decomposes_to"] or row["p_ground_state"] == row["p_stable"]
    assert found.select(rows.columns).equals(rows)


@settings(max_examples=8)
@given(st.integers(0, 10**6), st.integers(1, 6), st.sampled_from(["p_ground_state", "e_above_competitors"]))
def test_a_short_list_from_many_frames_is_the_head_of_the_whole_one(seed, top, order):
    rng = np.random.default_rng(seed)
    hull = CompletedHull(HULL, random_rows(rng, 4, 1.0).select(*PHASE_SCHEMA))
    rows = random_rows(rng, 60, 2.0)
    expected = hull.measured(rows).sort(order, descending=order == "p_ground_state")["row"][:top]
    found = shortlist(lambda: rows.iter_slices(7), Cut(top, keep_duplicates=True, rank_by=order), hull).rows
    assert found["row"].equals(expected)


@pytest.fixture(scope="module")
def erbium():
    """The embedded hull has no compound of erbium and bromine."""
    return screen.run(screen.enumerate_candidates("perovskite", ["Rb", "Er,Ca,Sn,Mg", "Br"]))


def test_a_gap_of_the_hull_heads_no_shortlist(erbium, caplog):
    with caplog.at_level(logging.INFO, "screen"):
        chosen = screen.select(erbium, top=3)
    assert not chosen["formula"].str.contains("Er").any()
    assert "ErBr3" in caplog.text.partition("Compute first")[2]
    old = screen.select(erbium, top=1, rank_by="p_stable")
    assert old["formula"].str.contains("Er").all() and old["decomposes_to"].str.contains(r"ErBr\d\*").all()
    assert (old["e_above_hull_pred"] < -0.5).all() and (old["e_above_competitors"] > 0).all()


def test_the_summary_of_a_run_ranks_the_same_way(tmp_path, caplog):
    candidates = screen.enumerate_candidates("perovskite", ["Rb", "Er,Ca", "Br"])
    with caplog.at_level(logging.INFO, "screen"):
        rows = screen.run(candidates, tmp_path / "all.parquet").collect()
    assert caplog.text.index("RbCaBr3") < caplog.text.index("RbErBr3") < caplog.text.index("Compute first")
    assert "p_ground_state" not in rows.columns


def test_dft_for_a_formula_takes_the_place_of_the_prediction(erbium):
    shallow = pl.DataFrame({"formula": ["ErBr3"], "e_form": [-0.1]})
    chosen = screen.select(erbium, hull=["embedded", shallow], hull_scale="mp2020")
    assert not chosen["decomposes_to"].str.contains("ErBr3*", literal=True).any()


def test_competitors_apply_only_on_their_own_scale(erbium):
    hull = replace(screen.load_hull(), energy_scale="mine", files=())
    chosen = screen.select(erbium.drop("provenance"), hull=hull, energy_scale="mine")
    assert chosen["p_ground_state"].equals(chosen["p_stable"])
    assert not chosen["decomposes_to"].str.contains("*", literal=True).any()
    with pytest.raises(InputError, match="finds competitors on the energy scale 'mp2020'"):
        screen.select(erbium.drop("provenance"), hull=hull, energy_scale="mine", relax=True)


def test_a_candidate_competes_with_another_polymorph_but_not_with_its_own_copy():
    phase = screen.predicted_phases().filter(formula="ErBr3")
    (copy,) = screen.to_structures(phase)
    other = screen.enumerate_candidates("L12", ["Br", "Er"]).select("lattice", "species", "frac_coords")
    for rows in (screen.run([copy * 2]), phase):
        chosen = screen.select(rows, hull="embedded", energy_scale="mp2020").row(0, named=True)
        assert chosen["e_above_competitors"] < -0.05 and "ErBr3" not in chosen["decomposes_to"]
    worse = phase.with_columns(pl.col("e_form_pred") + 0.05)
    for rows in (screen.run(other), worse):
        chosen = screen.select(rows, hull="embedded", energy_scale="mp2020", include_flagged=True).row(0, named=True)
        assert chosen["e_above_competitors"] > 0.04 and chosen["decomposes_to"] == "1.00 ErBr3*"


def test_the_shipped_phases_are_new_clearly_below_the_hull_and_what_their_rows_say():
    phases = screen.predicted_phases()
    content = read_crystals(phases).compositions
    hull = screen.load_hull()
    assert reduced_formulas(content).equals(phases["formula"]) and phases["formula"].is_unique().all()
    assert not hull.has_formula(content).any()
    assert (phases["e_form_pred"].to_numpy() < hull.energy(content) - 0.049).all()
    assert phases["volume_pred"].max() < 116  # caesium's
    assert phases["computed_by"].str.contains("force field").all()
    assert set(shipped_rows([35, 68])["system"]) == {"Er-Br"}


def test_the_shipped_phases_agree_with_the_dft_that_came_later(data):
    later = pl.read_csv(data / "mp_hull_2022.csv")
    later = later.with_columns(formula=reduced_formulas(parse_formulas(later["formula"])))
    both = screen.predicted_phases().join(later, on="formula")
    assert len(both) > 40 and (both["e_form_pred"] - both["e_form"]).abs().median() < 0.025


def test_select_searches_the_subsystems_once(small_potential, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr("screen.searches.subsystems.EFFORT", 0.05)
    monkeypatch.setattr("screen.searches.subsystems.cache_folder", lambda: tmp_path)
    searched = []

    def waves(self):
        """Whatever the random force field says, each compound of Li and Pm is a deep find."""
        for rows in real(self):
            searched.extend(rows["system"].unique())
            is_found = (pl.col("system") == "Li-Pm") & ~pl.col("in_reference")
            yield rows.with_columns(flags=pl.lit(""), e_form_pred=pl.when(is_found).then(-3.0).otherwise(1.0))

    real = Search.waves
    monkeypatch.setattr(Search, "waves", waves)
    rows = screen.run(screen.enumerate_candidates("C1b", ["Li", "Pm", "N"]))
    options = {"relax": True, "potential": small_potential, "include_flagged": True}
    first = screen.select(rows, **options)
    assert sorted(searched) == ["Li-N", "Li-Pm", "Li-Pm-N", "Pm-N"]
    assert (first["e_above_competitors"] > 0.5).all() and first["decomposes_to"].str.contains(r"Li\d*Pm\d*\*").all()
    assert first["p_stable"].sort().equals(rows["p_stable"].sort())

    next(tmp_path.glob("competitors/*/Li-N")).write_bytes(b"damaged")
    with caplog.at_level(logging.INFO, "screen"):
        assert screen.select(rows, **options).equals(first)
    assert searched[4:] == ["Li-N"] and "Searched 1 sets of elements for competitors; 3 more were cached" in caplog.text
    assert screen.select(rows, include_flagged=True)["e_above_competitors"].min() < 0.5
    with pytest.raises(InputError, match="applies only with relax=True"):
        screen.select(rows, potential=small_potential)
