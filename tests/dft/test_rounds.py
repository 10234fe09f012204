"""From candidates to DFT and back, with a force field of random weights standing in for both."""

import logging
from functools import partial

import numpy as np
import polars as pl
import pytest
from helpers import write_small_network
from pymatgen.analysis.structure_matcher import StructureMatcher
from pymatgen.core import Structure
from vasp_outputs import elements_file, finish

import screen
import train
from featurize import parse_formulas
from screen.energies.references import elemental_energies
from screen.predictions.schema import RELAXATION_FAILED

pytestmark = pytest.mark.filterwarnings("ignore")
TOP = 6


@pytest.fixture
def alloys():
    """MP2020 corrects none of them. The last few are copies under other ids."""
    frame = screen.enumerate_candidates("heusler", ["Sc,Ti,Hf", "Al,Ga,Zn", "Ni,Pd"])
    return pl.concat([frame, frame.with_columns(material_id=pl.col("material_id") + " (copy)")])


def test_the_second_round_shares_no_row_with_the_first(alloys, small_potential, tmp_path, monkeypatch, caplog):
    elements_file(tmp_path, monkeypatch, lambda _: 0.0)
    write_small_network(small_potential, scale=1e-3)  # so weak that no cell collapses
    relaxing = {"relax": True, "potential": small_potential, "max_steps": 3}
    screen.run(alloys, tmp_path / "first.csv", **relaxing)
    select = partial(screen.select, top=TOP, include_flagged=True, structures=alloys)
    first = select(tmp_path / "first.csv", export=tmp_path / "dft", export_format="vasp")
    assert first["relaxed"].any() and first["n_duplicates"].to_list() == [1] * TOP
    assert first.select(RELAXATION_FAILED).to_series().is_sorted()

    structures = screen.to_structures(first, alloys)
    for folder, e_form, relaxed in zip(first["file"], first["e_form_pred"], structures, strict=True):
        assert StructureMatcher(0.01, 0.01, 0.5).fit(Structure.from_file(tmp_path / "dft" / folder / "POSCAR"), relaxed)
        finish(tmp_path / "dft" / folder, e_form)
    (tmp_path / "dft" / first["file"][-1] / "vasprun.xml").unlink()
    collected = screen.collect(tmp_path / "dft", results := tmp_path / "results.parquet")
    assert collected["material_id"].equals(first["material_id"])
    assert collected["status"].to_list() == ["ok"] * (TOP - 1) + ["unfinished"]
    assert np.allclose(collected["e_above_hull"][:-1], first["e_above_hull_pred"][:-1], atol=1e-6)
    assert [len(atoms) for atoms in screen.to_atoms(results)] == [4] * TOP
    scores = screen.evaluate(tmp_path / "first.csv", results)
    assert scores["n"] == TOP - 1 and scores["mae"] < 1e-3

    model = train.finetune(results, tmp_path / "tuned", base="site-irnet-mp", epochs=1)
    assert model.energy_scale == "mp2020"
    hull = ["embedded", results]
    screen.run(alloys, tmp_path / "second.parquet", model=tmp_path / "tuned", hull=hull, **relaxing)
    with caplog.at_level(logging.INFO, "screen"):
        second = select(tmp_path / "second.parquet")
    assert f"with a DFT result in the hull: {2 * TOP}." in caplog.text and "gone or changed" not in caplog.text
    others = [
        select(tmp_path / "first.csv", hull=hull),
        select(tmp_path / "first.csv", exclude=collected),
        select(tmp_path / "first.csv", exclude=tmp_path / "dft"),
        screen.run(alloys, hull=hull, top=TOP, include_flagged=True, **relaxing),
    ]
    for shortlist in (second, *others):
        assert len(shortlist) == TOP and not set(shortlist["formula"]) & set(first["formula"])


def test_two_rounds_from_elements(nequix, tmp_path):
    """The published force field stands in for VASP."""
    found = screen.search("Hf-Sc-Pd", tmp_path / "first.parquet", effort=0.15).collect()
    first = screen.select(tmp_path / "first.parquet", top=TOP, export=tmp_path / "dft", export_format="vasp")
    references = elemental_energies()
    for folder, formula, e_form in first.select("file", "formula", "e_form_pred").iter_rows():
        finish(tmp_path / "dft" / folder, e_form + parse_formulas(pl.Series([formula])).mean(references)[0])
    results = screen.collect(tmp_path / "dft", tmp_path / "results.parquet")
    assert np.allclose(results["e_form"], first["e_form_pred"], atol=1e-5)

    train.finetune(tmp_path / "results.parquet", tmp_path / "tuned", base="site-irnet-mp", epochs=1)
    hull = ["embedded", tmp_path / "results.parquet"]
    again = screen.search("Hf-Sc-Pd", effort=0.15, model=tmp_path / "tuned", hull=hull)
    assert set(again["material_id"]) & set(first["material_id"]) and len(found) > 2 * TOP
    second = screen.select(again, top=TOP)
    assert len(second) == TOP and not set(second["material_id"]) & set(first["material_id"])
    assert (
        len(StructureMatcher().group_structures(screen.to_structures(first) + screen.to_structures(second))) == 2 * TOP
    )
