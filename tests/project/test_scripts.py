"""The scripts that make the data, each on a few rows."""

from functools import partial

import numpy as np
import pandas as pd
import polars as pl
import pytest
from pymatgen.core.entries import ComputedStructureEntry

import screen
from benchmarks.peers import pymatgen_structures
from featurize import parse_formulas, read_crystals
from featurize.crystals.elements import NUMBERS
from scripts import build_data, make_labels


@pytest.fixture(scope="module")
def salts():
    """Rock salts with the embedded hull's energies, of which the bromides are on the newer references."""
    rows = screen.enumerate_candidates("B1", ["Li,Na,K,Rb,Cs", "F,Cl,Br"])
    content = parse_formulas(rows["formula"])
    e_form = screen.load_hull().energy(content)
    newer = e_form - 0.0839 * content.mean(1.0 * (np.arange(119) == NUMBERS["Br"]))
    return rows.with_columns(e_form=e_form, newer=newer)


def test_the_data_folder_is_built_from_files_in_the_published_layouts(salts, tmp_path, monkeypatch):
    cells = pymatgen_structures(salts)
    ids = salts["material_id"].to_list()
    about = {"material_id": ids, "formula": salts["formula"].to_list()}
    files = {name: tmp_path / one.file_name for name, one in screen.downloads.DOWNLOADS.items()}
    entries = [ComputedStructureEntry(cell, -1.0).as_dict() for cell in cells]
    pd.DataFrame({"material_id": ids, "entry": entries}).to_json(files["mp-structures"], default_handler=str)
    initial = {"formula_from_cse": about["formula"], "initial_structure": [cell.as_dict() for cell in cells]}
    pd.DataFrame({"material_id": ids, **initial}).to_json(files["wbm-structures"], orient="records", lines=True)
    mp = {"formation_energy_per_atom": salts["e_form"], "energy_above_hull": 0.0, "energy_type": "GGA"}
    pd.DataFrame(about | mp).to_csv(files["mp-hull"], index=False)
    wbm = {"e_form_per_atom_mp2020_corrected": salts["newer"], "e_above_hull_mp2020_corrected_ppd_mp": 0.01}
    pd.DataFrame(about | wbm).to_csv(files["wbm-truth"], index=False)
    for name in ("nequix-oam", "mp-elements"):
        files[name].write_text(name)
    (oxide,) = pymatgen_structures(screen.enumerate_candidates("B1", "Mg O"))
    of_matminer = {
        "expt_formation_enthalpy": {"formula": ["NiAl"], "mpid": ["mp-1487"], "e_form expt": [-0.6]},
        "wolverton_oxides": {"atom a": ["Sr"], "atom b": ["Ti"], "lowest distortion": ["cubic"], "e_hull": [-0.1]},
        "jarvis_dft_3d": {"jid": ["a", "b"], "e_form": [-2.0, -3.0], "structure": pd.Series([cells[0], oxide])},
    }
    monkeypatch.setattr(screen, "download", files.get)
    monkeypatch.setattr("screen.hulls.loading.download", files.get)
    monkeypatch.setattr(build_data, "load_dataset", lambda name: pd.DataFrame(of_matminer[name]))

    build_data.main(folder := tmp_path / "data")
    mp = pl.read_parquet(folder / "mp.parquet")
    assert mp["material_id"].to_list() == ids and np.allclose(mp["e_form"], salts["e_form"])
    assert np.allclose(read_crystals(folder / "wbm_initial.parquet").lattice, read_crystals(salts).lattice)
    truth = pl.read_parquet(folder / "wbm_dev_truth.parquet").join(salts, on="material_id")
    assert 0 < len(truth) < len(salts) and np.allclose(truth["e_form"], truth["e_form_right"])
    assert len(screen.load_hull(folder / "mp_hull_2022.csv", "mp2020").phases) == len(salts)
    assert pl.read_parquet(folder / "jarvis_oxides_nitrides.parquet")["material_id"].to_list() == ["b"]
    assert len(make_labels.forbidden_compositions(folder)) == len(salts) + 2
    assert (folder / "downloads" / "nequix-oam-1.nqx").read_text() == "nequix-oam"


def test_labelling_avoids_scored_compositions_and_resumes(small_potential, tmp_path, monkeypatch):
    salts = screen.enumerate_candidates("B1", ["Li,Na,K,Rb,Mg,Ca,Sr,Ba", "F,Cl,Br,O,S"])
    parents = pl.concat([salts[::4], salts[1::4]] * 301)
    parents.with_columns(e_above_hull=0.0).write_parquet(tmp_path / "mp.parquet")
    scored = salts[2::4][:4]
    scored.write_parquet(tmp_path / "wbm_initial.parquet")
    (tmp_path / "expt_kim2017.csv").write_text("formula\nFCl\n")
    (tmp_path / "abo3_oqmd.csv").write_text("A,B\nSr,Ti\n")
    monkeypatch.setattr(screen, "load_hull", lambda _: "embedded")
    monkeypatch.setattr(screen, "relax", partial(screen.relax, potential=small_potential))
    monkeypatch.setattr(make_labels, "CYCLE", [make_labels.SUBSTITUTED._replace(n_proposed=40, least_chance=1)])

    make_labels.main(tmp_path, folder := tmp_path / "labels", "site-irnet-mp", 1)
    written = (folder / "00000.parquet").stat().st_mtime_ns
    make_labels.main(tmp_path, folder, "site-irnet-mp", 2)
    assert (folder / "00000.parquet").stat().st_mtime_ns == written
    labels = pl.read_parquet(folder / "*.parquet")
    assert len(labels) > 3 and labels["formula"].is_unique().all()
    forbidden = parse_formulas(pl.concat([parents["formula"], scored["formula"], pl.Series(["FCl"])]))
    assert not np.isin(parse_formulas(labels["formula"]).keys(), forbidden.keys()).any()
