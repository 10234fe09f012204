"""Each row keeps its own id and structure, in tables, in folders and in Python, and a refused one says why."""

import csv
import json
import multiprocessing
import shutil

import hypothesis
import numpy as np
import pandas as pd
import polars as pl
import pytest
from ase.build import bulk, fcc111
from hypothesis import strategies as st
from pymatgen.core import Lattice, Structure
from samples import cif, poscar, rows_of, xyz

import screen
from featurize import FEATURE_LABELS, InputError, featurize, read_crystals
from featurize.io.files.streams import File
from featurize.io.output import new_record, write_table
from featurize.io.tables.records import json_records
from featurize.runtime.workers import in_parser_process

ALUMINIDE = Structure(Lattice.cubic(3), ["Ni", "Al"], [[0, 0, 0], [0.5, 0.5, 0.5]])
SALT = cif("4 4 4", "", "K1 K 0 0 0|Br1 Br .5 .5 .5")
ENDINGS = ["parquet", "csv", "json", "jsonl"]


def saved(rows, path):
    if path.suffix == ".parquet":
        pl.DataFrame(rows, infer_schema_length=None).write_parquet(path)
    elif path.suffix == ".csv":
        pd.DataFrame(rows).to_csv(path, index=False)
    else:
        path.write_text(json.dumps(rows) if path.suffix == ".json" else "\n".join(map(json.dumps, rows)))
    return path


def test_the_shared_cases(data):
    folder = data.parent / "cases"
    if not folder.is_dir():
        pytest.skip("needs ../shared/cases")
    for case in csv.DictReader((folder / "expected.csv").read_text().splitlines()):
        rows = rows_of(folder / case["file"])
        if case["formula"]:
            found = [(row.formula, str(row.n_sites), f"{row.volume / row.n_sites:.3f}") for row in rows]
            expected = [case[name].split(";") for name in ("formula", "n_sites", "volume_per_atom")]
            assert found == list(zip(*expected, strict=True)), case["file"]
        else:
            assert [row.status in case["otherwise"] or "refuse" in case["otherwise"] for row in rows] == [True]
            assert rows[0].status != "ok" and rows[0].detail


def optimade(names=("A", "B"), second=None, **more):
    plain = {"concentration": [1.0], "attached": None}
    species = [
        plain | {"name": names[0], "chemical_symbols": ["Ni"]},
        plain | {"name": names[1], "chemical_symbols": ["Al"]} | (second or {}),
    ]
    return {
        "lattice_vectors": (3 * np.eye(3)).tolist(),
        "cartesian_site_positions": [[0.0] * 3, [1.5] * 3],
        "species_at_sites": list(names),
        "species": species,
        "structure_features": [],
        "dimension_types": [1, 1, 1],
        "chemical_formula_reduced": "AlNi",
    } | more


@pytest.mark.parametrize("ending", [*ENDINGS, "parquet.csv"])
def test_optimade_species_and_features(ending, tmp_path):
    cases = [
        (optimade(), "ok"),
        (optimade(("Ni", "Al")), "ok"),
        (optimade(("Al", "Co")), "ok"),
        (optimade(("1", "2")), "ok"),
        (optimade(second={"chemical_symbols": ["Al", "vacancy"], "concentration": [0.9, 0.1]}), "disordered"),
        (optimade(("Ni", "Al"), {"concentration": [0.5]}), "disordered"),
        (optimade(("Ni", "Al"), {"attached": ["H"]}), "unreadable"),
        (optimade(second={"chemical_symbols": ["X"]}), "unsupported_element"),
        (optimade(species_at_sites=["A", "C"]), "unreadable"),
        (optimade(structure_features=["implicit_atoms"]), "unreadable"),
        (optimade(structure_features=["assemblies"]), "disordered"),
        (optimade(dimension_types=[1, 1, 0]), "degenerate_cell"),
        (optimade(chemical_formula_reduced="AlNi3"), "unreadable"),
    ]
    path = tmp_path / f"a.{ending}"
    if ending == "parquet.csv":
        pd.read_parquet(saved([row for row, _ in cases], tmp_path / "a.parquet")).to_csv(path)
    else:
        saved([row for row, _ in cases], path)
    rows = rows_of(path)
    assert [row.status for row in rows] == [status for _, status in cases]
    assert {row.crystal for row in rows[:4]} == {("AlNi", 2, 27)}
    assert len({row.detail for row in rows[4:]}) == len(rows[4:])


@pytest.mark.parametrize("ending", ENDINGS)
def test_each_row_takes_the_first_structure_that_it_has(ending, tmp_path):
    record = {key: value for key, value in json.loads(ALUMINIDE.to_json()).items() if key == "lattice"}
    record["sites"] = [
        {"species": [{"element": s.label, "occu": 1}], "abc": list(s.frac_coords.tolist())} for s in ALUMINIDE
    ]
    pairs = [(None, SALT), (record, SALT), (None, None), (record, None)]
    rows = [{"id": "x", "initial_structure": first, "cif": second} for first, second in pairs]
    found = rows_of(saved(rows, tmp_path / f"a.{ending}"))
    assert [row.formula for row in found] == ["KBr", "AlNi", None, "AlNi"]
    assert found[2].detail == "it has no structure: nothing is in initial_structure or cif"


values = st.recursive(
    st.sampled_from([float("nan"), float("inf"), -float("inf"), 1.5]) | st.text('NaInfity-"\\ '),
    lambda inner: st.lists(inner, max_size=3),
    max_leaves=12,
)


@hypothesis.given(value=values, size=st.integers(8, 40))
def test_json_may_hold_what_python_writes_for_nan(value, size, tmp_path, monkeypatch):
    monkeypatch.setattr("featurize.io.tables.records._READ_SIZE", size)
    (tmp_path / "a.json").write_text(text := json.dumps([{"NaN": value, "id": 'a "NaN"'}] * 2))
    assert list(json_records(File.at(tmp_path / "a.json"), None)) == json.loads(text, parse_constant=lambda _: None)


@pytest.mark.parametrize("ending", ENDINGS)
def test_ids_stay_as_given(ending, tmp_path):
    ids = [" a", "a ", "a", "007", "1.0", "=b", 'é, "c"']
    path = saved([{"id": name, "cif": SALT} for name in ids], tmp_path / f"a.{ending}")
    assert [row.id for row in rows_of(path)] == ids


def test_structures_by_id_in_python():
    atoms = bulk("Cu")
    atoms.info |= {"material_id": "other", "initial_structure": "seed"}
    given = {"a": ALUMINIDE, 7: atoms, " c": ALUMINIDE.as_dict(), "d": SALT, "e": None}
    assert [(row.id, row.formula) for row in rows_of(given)] == [
        ("a", "AlNi"),
        ("7", "Cu"),
        (" c", "AlNi"),
        ("d", "KBr"),
        ("e", None),
    ]
    assert [row.id for row in rows_of({"a": ALUMINIDE}) + rows_of({"structure": ALUMINIDE})] == ["a", "0"]


def test_objects_are_read_without_json(monkeypatch):
    monkeypatch.setattr("featurize.io.tables.records._jsonable", None)
    for given in ([ALUMINIDE], [ALUMINIDE.to_ase_atoms()], pd.DataFrame({"structure": [ALUMINIDE]})):
        assert rows_of(given)[0].crystal == ("AlNi", 2, 27)


def test_what_is_not_periodic_is_not_scored_as_bulk():
    layer = Structure(Lattice(3 * np.eye(3), pbc=(True, True, False)), ["Ni"], [[0, 0, 0]])
    nested = {"lattice": {"matrix": (3 * np.eye(3)).tolist(), "pbc": [True, True, False]}}
    nested["sites"] = [{"species": [{"element": "Ni", "occu": 1}], "abc": [0.0] * 3}]
    for given in (fcc111("Cu", (1, 1, 3), vacuum=2), layer, layer.as_dict(), pl.DataFrame([{"structure": nested}])):
        (row,) = rows_of(given)
        assert row.status == "degenerate_cell" and "not periodic" in row.detail


def test_each_refused_row_says_why(tmp_path):
    cube, sites = [3.0, 0, 0, 0, 3, 0, 0, 0, 3], [0, 0, 0, 0.5, 0.5, 0.5]
    cases = [
        ((cube, ["Ni", "Al"], sites), None),
        ((cube, ["Ni", "Al"], [0.0] * 6), "two sites are closer than 0.5 Å"),
        ((cube[:8], ["Ni", "Al"], sites), "the lattice has 8 numbers, not 9"),
        ((cube, ["Ni"], sites), "1 species need 3 coordinates, not 6"),
        ((cube, ["Ni", "Xx"], sites), "the species 'Xx' is no element"),
        ((cube, ["Ni", "Al"], [*sites[:5], float("nan")]), "a coordinate is missing, not finite or huge"),
        (([0.0] * 9, ["Ni", "Al"], sites), "it has no cell"),
    ]
    rows = [dict(zip(("lattice", "species", "frac_coords"), row, strict=True)) for row, _ in cases]
    path, expected = saved(rows, tmp_path / "a.jsonl"), [detail for _, detail in cases]
    features = featurize(path, tmp_path / "features.csv").collect()
    assert features.columns[3:275] == [*FEATURE_LABELS, "detail"]
    assert features["detail"].to_list() == screen.run(path)["detail"].to_list() == expected
    assert featurize(tmp_path / "features.csv")["detail"].to_list() == expected
    with pytest.raises(InputError, match=r"no usable row \(1 unreadable\); 0: the lattice has 8 numbers"):
        featurize(rows[2:3])


def test_each_file_of_a_folder_is_read_on_its_own(tmp_path, caplog):
    files = {
        "a.cif": SALT,
        "b.extxyz": xyz("material_id=m1 initial_structure=seed cif=none gap=2"),
        "c/POSCAR": poscar(),
        "c/custodian.json": '[{"job": {"final": true}, "corrections": []}]',
        "c/killed.json": '{"job": {"fin',
        "c/empty.json": "",
        "c/settings.json": '{"structure": "bcc", "kpoints": {"mesh": [4, 4, 4]}}',
        "c/log.jsonl": '{"step": 1}\n',
        "c/list.json": "[1, 2]",
        "d.json": json.dumps({"id": "m2", "structure": ALUMINIDE.as_dict()}),
        "summary.csv": "id,formula,structure,cif\na,KBr,rock salt,a.cif\n",
        "Thumbs.db": "pictures",
    }
    (tmp_path / "in/c").mkdir(parents=True)
    for name, text in files.items():
        (tmp_path / "in" / name).write_text(text)
    expected = [("a", "KBr"), ("m1", "AlNi"), ("c", "AlNi"), ("m2", "AlNi")]
    for given in (tmp_path / "in", shutil.make_archive(tmp_path / "a", "zip", tmp_path / "in")):
        assert [(row.id, row.formula) for row in rows_of(given)] == expected
    assert "skipped 8 files" in caplog.text
    (tmp_path / "in/d.json").write_text(files["d.json"][:-50])
    with pytest.raises(InputError, match=r"d\.json: damaged or truncated"):
        rows_of(tmp_path / "in")


def test_a_field_that_no_file_has_is_a_mistake(tmp_path):
    (tmp_path / "a.cif").write_text(SALT)
    (tmp_path / "b.xyz").write_text(xyz("gap=2"))
    assert featurize(tmp_path, keep=["gap"])["gap"].to_list() == [None, "2"]
    with pytest.raises(InputError, match="no column 'gaps'; it has 'gap'"):
        featurize(tmp_path, keep=["gaps"])


@pytest.mark.parametrize("ending", ["parquet", "csv"])
def test_our_own_output_in_a_folder_does_not_double_its_rows(ending, tmp_path):
    (tmp_path / "a.cif").write_text(SALT)
    featurize(tmp_path, tmp_path / f"features.{ending}")
    screen.run(tmp_path, tmp_path / f"predictions.{ending}")
    assert featurize(tmp_path)["material_id"].to_list() == ["a"]
    (tmp_path / "a.cif").unlink()
    assert featurize(tmp_path).select("material_id", "status").rows() == [("a", "ok")]


@pytest.mark.parametrize("ending", ["parquet", "csv"])
def test_predictions_with_relaxed_structures_are_structures(ending, candidates, predictions, tmp_path):
    relaxed = pl.Series("relaxed", [False, True, False, True])
    arrays = candidates[:4].select(pl.when(relaxed).then(pl.col("lattice", "species", "frac_coords")))
    table = predictions[:4].drop("provenance").with_columns(relaxed, *arrays, material_id=pl.Series([*"abc", "-d"]))
    write_table([table], tmp_path / f"a.{ending}", new_record("predictions"))
    for given in (tmp_path / f"a.{ending}", tmp_path):
        rows = rows_of(given)
        assert [(row.id, row.status) for row in rows] == list(
            zip([*"abc", "-d"], ["unreadable", "ok"] * 2, strict=True)
        )
        assert "only for rows that were relaxed" in rows[0].detail
    found, expected = read_crystals(tmp_path), read_crystals(candidates[[1, 3]])
    assert np.array_equal(found.frac_coords, expected.frac_coords)
    (tmp_path / "b.cif").write_text(SALT)
    assert [row.id for row in rows_of(tmp_path)] == ["b"]


def test_files_are_parsed_in_order_by_one_process_a_worker(tmp_path, monkeypatch):
    monkeypatch.setattr("featurize.io.parts._ROWS_WORTH_PROCESSES", 1)
    monkeypatch.setattr("featurize.io.parts._BATCH_PIECES", 2)
    texts = {"cif": SALT, "vasp": poscar(edge=5), "xyz": xyz("id=x") + xyz('pbc="F F F"')}
    for number, ending in enumerate([*texts] * 2):
        (tmp_path / f"{number}.{ending}").write_text(texts[ending])
    earlier, started = set(multiprocessing.active_children()), set()

    def watched(*arguments):
        result = in_parser_process(*arguments)
        started.update(set(multiprocessing.active_children()) - earlier)
        return result

    monkeypatch.setattr("featurize.io.parts.in_parser_process", watched)
    found = featurize(tmp_path, workers=2)
    assert len(started) == 2
    assert found.equals(featurize(tmp_path, workers=1)) and found["status"].to_list().count("ok") == 6
