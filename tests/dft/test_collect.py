import gzip
import json
import logging
import shutil
from pathlib import Path

import ase
import numpy as np
import polars as pl
import pytest
from monty.json import MontyEncoder
from pymatgen.analysis.compatibility import MaterialsProject2020Compatibility
from pymatgen.analysis.phase_diagram import PhaseDiagram
from pymatgen.core import Lattice, Structure
from pymatgen.entries.computed_entries import ComputedEntry
from pymatgen.io.vasp import Vasprun
from pymatgen.io.vasp.sets import MPRelaxSet
from vasp_outputs import elements_file, finish

import screen
from featurize import InputError

pytestmark = pytest.mark.filterwarnings("ignore")


def cubic(group, edge, elements, *places):
    return Structure.from_spacegroup(group, Lattice.cubic(edge), elements.split(), places).get_primitive_structure()


CRYSTALS = {
    "oxide": cubic("Fm-3m", 4.3, "Fe O", [0, 0, 0], [0.5, 0.5, 0.5]),
    "peroxide": cubic("Pa-3", 4.87, "Zn O", [0, 0, 0], [0.413] * 3),
    "sulfide": cubic("F-43m", 5.4, "Zn S", [0, 0, 0], [0.25] * 3),
    "bromide": cubic("Fm-3m", 6.6, "K Br", [0, 0, 0], [0.5, 0.5, 0.5]),
    "alloy": cubic("Pm-3m", 2.89, "Ni Al", [0, 0, 0], [0.5, 0.5, 0.5]),
}
#: Our references are Materials Project's of 2022. Bromine's has risen since by this much, and oxygen's too.
RISEN = {"Br": 0.0839, "O": 0.0013}


@pytest.fixture(autouse=True)
def elements(tmp_path_factory, monkeypatch):
    return elements_file(tmp_path_factory.mktemp("elements"), monkeypatch, lambda z: -2 - z / 50)


def job(folder, kind="oxide", e_total=-4.0, **changes):
    MPRelaxSet(CRYSTALS[kind]).write_input(folder, potcar_spec=True)
    return finish(folder, e_total, **changes)


def entry_of(path):
    return Vasprun(path, parse_potcar_file=False).get_computed_entry(entry_id=path.parent.name)


def by_pymatgen(entries, elements):
    pure = [
        ComputedEntry(one["composition"], one["energy"] - RISEN.get(name, 0) * one["composition"][name])
        for name, one in elements.items()
    ]
    corrected = MaterialsProject2020Compatibility().process_entries(entries, inplace=False, on_error="raise")
    systems = ([one for one in pure if one.elements[0] in entry.elements] for entry in corrected)
    return [
        PhaseDiagram(system).get_form_energy_per_atom(entry) for system, entry in zip(systems, corrected, strict=True)
    ]


def test_energies_agree_with_pymatgens_route_from_every_kind_of_input(elements, tmp_path):
    paths = [job(tmp_path / "jobs" / kind, kind) for kind in sorted(CRYSTALS)]
    entries = list(map(entry_of, paths))
    expected = by_pymatgen(entries, elements)
    (tmp_path / "entries.json").write_text(json.dumps(entries, cls=MontyEncoder))
    bare = [ComputedEntry(e.composition, e.energy, parameters=e.parameters, entry_id=e.entry_id) for e in entries]
    bare[3].data["oxide_type"] = "peroxide"
    dicts = json.loads((tmp_path / "entries.json").read_text())
    for given in (tmp_path / "jobs", paths, entries, tmp_path / "entries.json", dicts, bare):
        table = screen.collect(given)
        assert table.select("material_id", "status").rows() == [(kind, "ok") for kind in sorted(CRYSTALS)]
        assert np.allclose(table["e_form"], expected, rtol=0, atol=1e-6)
        assert np.allclose(table["e_total"], -4) and set(table["energy_scale"]) == {"mp2020"}


def test_energies_agree_with_pymatgen_on_the_published_elements(data, tmp_path, monkeypatch):
    (path,) = (data / "downloads").glob("*elemental*")
    for module in ("energies.references", "dft.settings"):
        monkeypatch.setattr(f"screen.{module}.download", lambda _: path)
    entries = [entry_of(job(tmp_path / kind, kind, -5.0)) for kind in sorted(CRYSTALS)]
    expected = by_pymatgen(entries, json.loads(gzip.decompress(path.read_bytes())))
    table = screen.collect(tmp_path)
    assert np.allclose(table["e_form"], expected, rtol=0, atol=1e-6)
    assert "PAW_PBE Al 06Sep2000 is another release than Materials Project's PAW_PBE Al 04Jan2001" in table["detail"][0]


@pytest.mark.parametrize(
    ("changes", "status", "detail"),
    [
        (
            {"potentials": {"Fe_pv": "PAW_PBE Fe 06Sep2000"}},
            "wrong_settings",
            "Fe is PAW_PBE Fe 06Sep2000, not PAW_PBE Fe_pv",
        ),
        ({"potentials": {"O": "PAW_GGA O 05Jan2001"}}, "wrong_settings", "O is PAW_GGA O"),
        ({"LDAUU": [4.0, 0]}, "wrong_settings", "U on Fe is 4 eV, not 5.3"),
        ({"LDAUJ": [1.0, 0]}, "wrong_settings", "U on Fe is 4.3 eV, not 5.3"),
        ({"LDAU": False, "n_ionic": 3, "NSW": 3}, "wrong_settings", "U on Fe is 0 eV, not 5.3; the ions had not"),
        ({"LDAUL": [1, 0]}, "wrong_settings", "LDAUL on Fe is 1"),
        ({"LDAUTYPE": 1}, "wrong_settings", "LDAUTYPE is 1"),
        ({"METAGGA": "R2SCAN"}, "wrong_settings", "functional is R2SCAN"),
        ({"GGA": "PS"}, "wrong_settings", "functional is PBEsol"),
        ({"IVDW": 12}, "wrong_settings", "vdW"),
        ({"ENCUT": 400}, "wrong_settings", "ENCUT is 400"),
        ({"ISPIN": None}, "wrong_settings", "ISPIN is 1"),
        ({"LASPH": None}, "wrong_settings", "LASPH is False"),
        ({"PSTRESS": 100.0}, "wrong_settings", "PSTRESS is 100"),
        ({"IBRION": 0}, "wrong_settings", "molecular dynamics"),
        ({"mesh": [1, 1, 1]}, "wrong_settings", "k-point mesh is 1x1x1"),
        ({"NELM": 3}, "unconverged", "(NELM)"),
        ({"NSW": 2}, "unconverged", "after 2 steps (NSW)"),
        ({"e_total": -90.0}, "implausible", "would be -89.1"),
        ({"mesh": [6, 6, 6]}, "ok", "k-point mesh is 6x6x6"),
        ({"GGA": "PE", "ENCUT": 600, "NSW": 0, "n_ionic": 1, "LDAUU": [6.3, 0], "LDAUJ": [1, 0]}, "ok", None),
    ],
)
def test_a_job_is_refused_by_name(changes, status, detail, tmp_path, caplog):
    job(tmp_path / "mine", **changes)
    with caplog.at_level(logging.INFO, "screen"):
        row = screen.collect(tmp_path).row(0, named=True)
    assert (row["material_id"], row["formula"], row["status"]) == ("mine", "FeO", status)
    assert (row["e_form"] is None) == (row["e_above_hull"] is None) == (status != "ok")
    if detail:
        assert detail in row["detail"] and f"'mine' is {status}: {row['detail']}" in caplog.text
    else:
        assert row["detail"] is None


def test_entries_are_refused_by_name_too(tmp_path):
    wrong = entry_of(job(tmp_path / "a", LDAUU=[4.0, 0], potentials={"O": "PAW_PBE O_s 06Sep2000"}))
    silent = ComputedEntry("NiAl", -8, entry_id="b")
    table = screen.collect([wrong, silent, {"energy": "low", "composition": {"Fe": 1}}])
    assert table["status"].to_list() == ["wrong_settings", "wrong_settings", "unreadable"]
    assert "U on Fe is 4" in table["detail"][0] and "O_s" in table["detail"][0] and "not stated" in table["detail"][1]


def test_unfinished_jobs_are_rows_with_a_reason(tmp_path):
    paths = {name: job(tmp_path / "jobs" / name) for name in ("empty", "killed", "other", "queued", "sound")}
    paths["empty"].write_text("")
    paths["killed"].write_text(paths["killed"].read_text()[:-900])
    paths["other"].write_text("<html/>")
    paths["queued"].unlink()
    table = screen.collect(tmp_path / "jobs", tmp_path / "results.csv")
    assert table["status"].to_list() == ["unfinished", "unfinished", "unreadable", "unfinished", "ok"]
    assert table["detail"].count() == 4 and table["e_form"].count() == 1 and set(table["formula"]) == {"FeO"}
    assert pl.read_csv(tmp_path / "results.csv")["status"].equals(table["status"])
    assert screen.collect(tmp_path / "jobs" / "queued")["status"].to_list() == ["unfinished"]


def test_a_double_relaxation_is_one_job_and_a_repeated_one_counts_once(tmp_path):
    folder = tmp_path / "first" / "x"
    end = CRYSTALS["oxide"].copy().scale_lattice(22.0)
    for number, e_total in enumerate((-3.9, -4.0), 1):
        path = job(folder, e_total=e_total, last=end) if number == 1 else finish(folder, e_total)
        Path(f"{path}.relax{number}.gz").write_bytes(gzip.compress(path.read_bytes()))
        path.unlink()
        end.to(folder / "POSCAR")
    job(tmp_path / "again" / "x", e_total=-3.8)
    table = screen.collect([tmp_path / "again", tmp_path / "first", tmp_path / "first"])
    assert table["status"].to_list() == ["superseded", "ok"] and table["e_form"].count() == 1
    assert str(folder) in table["detail"][0] and table["e_total"][1] == pytest.approx(-4)
    volumes = [np.linalg.det(np.reshape(table[name][1], (3, 3))) for name in ("initial_lattice", "lattice")]
    assert np.allclose(np.abs(volumes), [CRYSTALS["oxide"].volume, 22])


def test_a_file_that_vasp_itself_wrote_is_read(tmp_path):
    real = Path(ase.__file__).parent / "test" / "testdata" / "vasp" / "vasprun_pstress.xml"
    shutil.copy(real, tmp_path)
    row = screen.collect(tmp_path).row(0, named=True)
    assert (row["material_id"], row["status"]) == ("vasprun_pstress", "wrong_settings")
    assert "PSTRESS" in row["detail"] and row["lattice"] is not None


def test_inputs_that_hold_no_jobs_are_refused(tmp_path):
    (tmp_path / "table.csv").write_text("formula,e_form\nFeO,-1\n")
    causes = {
        tmp_path: "no VASP job",
        tmp_path / "gone": "no such",
        tmp_path / "table.csv": "no pymatgen entries",
        3: "int",
    }
    for given, cause in [*causes.items(), ([], "no jobs")]:
        with pytest.raises(InputError, match=cause):
            screen.collect(given)
    with pytest.raises(InputError, match="is also an input"):
        screen.collect(tmp_path / "table.csv", tmp_path / "table.csv")


def test_the_table_and_entries_without_elements_are_hulls_as_they_stand(tmp_path, caplog):
    entries = [entry_of(job(tmp_path / "jobs" / kind, kind)) for kind in sorted(CRYSTALS)]
    table = screen.collect(entries, tmp_path / "results.csv")
    for given in (table, tmp_path / "results.csv", entries):
        hull = screen.load_hull(given)
        assert hull.energy_scale == "mp2020" and np.allclose(hull.e_form, table["e_form"], rtol=0, atol=1e-6)
    assert "holds only your own phases" in caplog.text
    with pytest.raises(InputError, match="none for Fe, O"):
        screen.load_hull([entry_of(job(tmp_path / "other", potentials={"Fe_pv": "PAW_PBE Fe 06Sep2000"}))])
