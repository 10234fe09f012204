import logging
import re

import numpy as np
import polars as pl
import pytest
from helpers import disguised
from hypothesis import given, settings
from hypothesis import strategies as st
from lookalikes import orderings, polytype, rattled
from pymatgen.analysis.structure_matcher import StructureMatcher
from pymatgen.core import Composition

import screen
from featurize import InputError
from featurize.io.source import read_crystals
from featurize.io.structures.columnar import native_columns
from screen.competitors.completed import CompletedHull
from screen.shortlists.catalogues import matches_any
from screen.shortlists.cutting import Cut, shortlist

STACKS = {"2H": polytype("AB"), "3C": polytype("ABC"), "3C again": rattled(polytype("ABC"), 0), "4H": polytype("ABCB")}


@pytest.fixture(scope="module")
def stacks():
    return screen.run(STACKS)


def listed(rows, **options):
    return set(screen.select(rows, keep_duplicates=True, **options)["material_id"])


def results(name, structure):
    return native_columns(read_crystals([structure])).with_columns(material_id=pl.lit(name), e_form=-0.9)


def test_a_row_is_done_by_its_id_and_so_are_its_copies(stacks, tmp_path, caplog):
    (tmp_path / "done.csv").write_text("Material ID\n 3C \nelsewhere\n")
    with caplog.at_level(logging.INFO, "screen"):
        assert listed(stacks, exclude=tmp_path / "done.csv", structures=STACKS) == {"2H", "4H"}
    assert "Left off by exclude=: 2." in caplog.text


def test_an_id_with_another_formula_is_another_crystal(stacks):
    assert listed(stacks, exclude=[{"id": "2H", "formula": "ZnO"}, {"id": "4H", "formula": "Zn2S2"}]) == {
        "2H",
        "3C",
        "3C again",
    }


def test_a_bare_formula_excludes_all_its_structures_but_not_as_a_hull(stacks):
    table = pl.DataFrame({"formula": ["ZnS"], "e_form": [-0.9]})
    assert listed(stacks, exclude=table) == set()
    assert listed(stacks, hull=table, hull_scale="mp2020") == set(STACKS)


def test_a_row_is_done_by_its_structure(stacks, caplog):
    assert listed(stacks, exclude=[disguised(STACKS["3C"], 0, 1.02)], structures=STACKS) == {"2H", "4H"}
    with caplog.at_level(logging.INFO, "screen"):
        assert listed(stacks, exclude=[disguised(STACKS["3C"], 0, 1.02)]) == {"2H", "3C again", "4H"}
    assert "3 other rows share a formula with those; give structures=" in caplog.text


def test_rows_in_a_hull_of_the_users_stay_off_by_default(stacks, tmp_path, caplog):
    table = results("mine", rattled(STACKS["4H"], 1))
    table.write_parquet(path := tmp_path / "mine.parquet")
    hulls = {"hull": ["embedded", path], "hull_scale": "mp2020"}
    screen.run(STACKS, tmp_path / "all.csv", **hulls)
    with caplog.at_level(logging.INFO, "screen"):
        assert listed(tmp_path / "all.csv", structures=STACKS) == {"2H", "3C", "3C again"}
    assert "Left off, with a DFT result in the hull: 1." in caplog.text
    for hull in (hulls["hull"], ["embedded", table], table, screen.load_hull(path, "mp2020")):
        assert "4H" not in listed(stacks, hull=hull, hull_scale="mp2020", structures=STACKS)
    assert set(screen.run(STACKS, top=9, keep_duplicates=True, **hulls)["material_id"]) == {"2H", "3C", "3C again"}


def test_the_list_is_filled_up_after_exclusions(predictions, tmp_path):
    everything = screen.select(predictions)
    screen.select(predictions, tmp_path / "first.csv", top=7)
    second = screen.select(predictions, top=7, exclude=tmp_path / "first.csv")
    assert second["material_id"].equals(everything["material_id"][7:14])
    with pytest.raises(InputError, match="is also an input"):
        screen.select(predictions, tmp_path / "first.csv", exclude=tmp_path / "first.csv")


def test_a_formula_is_known_from_the_hull_or_the_models_training():
    scored = screen.run(
        screen.enumerate_candidates("perovskite", ["Ba", "Mo,Ti", "O"]).vstack(
            screen.enumerate_candidates("perovskite", ["Ho", "Os", "I"])
        )
    )
    chosen = screen.select(scored, include_flagged=True).sort("row")
    assert chosen.select("in_reference", "known_formula").rows() == [(False, True), (True, True), (False, False)]
    assert screen.select(scored, include_flagged=True, only_new=True, top=1)["row"].to_list() == [2]
    own = pl.DataFrame({"formula": ["HoOsI3"], "e_form": [-1.0]})
    assert screen.select(scored, include_flagged=True, hull=own, hull_scale="mp2020").sort("row")["known_formula"][2]


def test_novelty_is_by_structure_when_structures_are_known(stacks, caplog):
    known = [disguised(STACKS["2H"], 0), polytype("ABCACB")]
    scored = stacks.with_columns(e_above_hull_pred=pl.Series([-0.01, 0.01, -0.01, 0.2]))
    with caplog.at_level(logging.INFO, "screen"):
        chosen = screen.select(scored, known=known, structures=STACKS, keep_duplicates=True).sort("row")
    assert chosen["known_structure"].to_list() == [True, False, False, False]
    assert re.findall(r"([\d.]+)% \(", caplog.text)[:4] == ["50.0", "75.0", "75.0", "25.0"]
    assert listed(scored, known=known, structures=STACKS, only_new=True) == {"3C", "3C again", "4H"}
    with pytest.raises(InputError, match="known= needs structures=, the candidates"):
        screen.select(scored, known=known)
    with pytest.raises(InputError, match="needs structures, and it has none"):
        screen.select(scored, known=pl.DataFrame({"formula": ["ZnS"]}))


def test_the_public_structures_are_named(stacks, tmp_path, monkeypatch):
    results("mp-1", STACKS["2H"]).write_parquet(path := tmp_path / "mp.parquet")
    monkeypatch.setattr("screen.shortlists.knowledge.download", {"mp-structures": path}.get)
    assert "2H" not in listed(stacks, known="mp-structures", structures=STACKS, only_new=True)


def test_matches_agree_with_pymatgen():
    references = [*orderings(2, 0), polytype("AB"), polytype("ABCB")]
    tried = [*orderings(1, 1), polytype("ABC"), *(rattled(one, 0, 0.01) for one in references[1:]), polytype("ABCACB")]
    expected = [any(StructureMatcher().fit(one, other) for other in references) for one in tried]
    assert matches_any(read_crystals(tried), read_crystals(references)).tolist() == expected
    assert 0 < sum(expected) < len(expected)


def test_elements_and_groups_are_excluded(predictions):
    everything = screen.select(predictions)
    kept = [not {"K", "F", "Zr"} & set(Composition(formula).as_dict()) for formula in everything["formula"]]
    for elements in ("alkali,halogens,zr", ["K", "F,Zr"]):
        assert screen.select(predictions, top=9, exclude_elements=elements).equals(everything.filter(kept)[:9])
    rare = screen.run(screen.enumerate_candidates("perovskite", ["Ba,Pb,Ac", "Ti,Tc", "O"]))
    assert screen.select(rare, exclude_elements="radioactive,toxic")["formula"].to_list() == ["BaTiO3"]


@settings(max_examples=20)
@given(st.integers(0, 10**6), st.integers(1, 12), st.integers(1, 3), st.sampled_from([None, 1, 2]))
def test_a_budget_is_spread_over_systems_as_a_plain_loop_would(predictions, seed, top, per_system, per_formula):
    rng = np.random.default_rng(seed)
    formulas = [f"{rng.choice(['Ti', 'Zr', 'Hf', 'V'])}O{rng.integers(3, 7)}" for _ in range(40)]
    rows = predictions[[0] * 40].with_columns(
        formula=pl.Series(formulas), e_above_hull_pred=rng.random(40), row=np.arange(40)
    )
    rows = rows.with_columns(p_stable=(1 - pl.col("e_above_hull_pred")) / 2)
    expected = []
    for row, formula in rows.sort("e_above_hull_pred").select("row", "formula").iter_rows():
        alike = [formulas[other] for other in expected if formulas[other][:-2] == formula[:-2]]
        if len(alike) < per_system and alike.count(formula) < (per_formula or np.inf):
            expected.append(row)
    cut = Cut(top, max_per_formula=per_formula, max_per_system=per_system, keep_duplicates=True)
    assert (
        shortlist(lambda: rows.iter_slices(9), cut, CompletedHull.shipped(None)).rows["row"].to_list() == expected[:top]
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"max_per_system": 0}, "max_per_system=0: must be"),
        ({"only_new": "no"}, "only_new='no': must be"),
        ({"exclude_elements": "Xx"}, "exclude_elements= has 'Xx'"),
        ({"exclude": pl.DataFrame({"name": ["2H"]})}, "exclude= takes structures, or a table"),
        ({"exclude": "gone.csv"}, "no such file"),
    ],
)
def test_bad_options_are_refused(stacks, options, message):
    with pytest.raises(InputError, match=message):
        screen.select(stacks, **options)
