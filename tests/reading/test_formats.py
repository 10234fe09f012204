"""The same structures, written by pymatgen and ASE, give the same predictions."""

import bz2
import gzip
import json
import lzma
import shutil

import ase.io
import pandas as pd
import polars as pl
import pytest
from pymatgen.core import Structure
from pymatgen.entries.computed_entries import ComputedStructureEntry
from pymatgen.io.cif import CifWriter

import screen
from featurize import InputError, featurize


def optimade(structure):
    return {
        "lattice_vectors": structure.lattice.matrix.tolist(),
        "cartesian_site_positions": structure.cart_coords.tolist(),
        "species_at_sites": [element.symbol for element in structure.species],
    }


def jarvis(structure):
    atoms = dict(zip(("lattice_mat", "coords", "elements"), optimade(structure).values(), strict=True))
    return {"atoms": atoms | {"cartesian": True}, "formation_energy_peratom": "na"}


def plain_dict(structure):
    record = json.loads(structure.to_json())
    sites = [{key: site[key] for key in ("species", "abc", "xyz")} for site in record["sites"]]
    return {"lattice": record["lattice"], "sites": sites}


LAYOUTS = {
    "native": (
        "material_id",
        lambda s: {
            "lattice": s.lattice.matrix.tolist(),
            "species": [str(e) for e in s.species],
            "frac_coords": s.frac_coords.tolist(),
        },
    ),
    "cif": ("material_id", lambda s: {"cif": s.to(fmt="cif")}),
    "json-text": ("task_id", lambda s: {"structure": s.to_json()}),
    "nested": ("material_id", lambda s: {"initial_structure": plain_dict(s)}),
    "optimade": ("immutable_id", optimade),
    "jarvis": ("jid", jarvis),
}


def write_table(rows, path):
    if path.suffix == ".parquet":
        pl.DataFrame(rows).write_parquet(path)
    elif ".csv" in path.suffixes:
        pd.DataFrame(rows).to_csv(path)
    else:
        pd.DataFrame(rows).to_json(path, orient="records", lines=".jsonl" in path.suffixes)
    return path


def write_files(structures, folder, kind):
    folder.mkdir()
    for number, structure in enumerate(structures):
        if kind == "symmetric":
            CifWriter(structure, symprec=1e-4).write_file(folder / f"s{number}.cif")
        elif kind == "poscar":
            (folder / f"s{number}").mkdir()
            structure.to(str(folder / f"s{number}" / "POSCAR"))
        else:
            ase.io.write(folder / f"s{number}.{kind}", structure.to_ase_atoms())
    return folder


def write_json(content, path, opener=open):
    with opener(path, "wt") as file:
        json.dump(content, file)
    return path


def write_xyz(structures, path):
    frames = [structure.to_ase_atoms() for structure in structures]
    for number, atoms in enumerate(frames):
        atoms.info["material_id"] = f"s{number}"
    ase.io.write(path, frames, format="extxyz")
    return path


def write_pandas(structures, path, orient):
    table = {"material_id": [f"s{n}" for n in range(len(structures))], "structure": [s.as_dict() for s in structures]}
    pd.DataFrame(table).to_json(path, orient=orient)
    return path


def entries(structures):
    return [
        json.loads(ComputedStructureEntry(s, -1.0, data={"mat_id": f"s{n}"}).to_json())
        for n, s in enumerate(structures)
    ]


def zipped(structures, folder, kind):
    (write_files(structures, folder / "cifs", "cif") / "summary.csv").write_text("id,formula\ns0,NaCl\n")
    return shutil.make_archive(folder / "all", kind, folder / "cifs")


FILES = {
    "cif folder": lambda s, d: write_files(s, d / "f", "cif"),
    "cif with symmetry": lambda s, d: write_files(s, d / "f", "symmetric"),
    "poscar folders": lambda s, d: write_files(s, d / "f", "poscar"),
    "vasp glob": lambda s, d: str(write_files(s, d / "f", "vasp") / "*.vasp"),
    "zip": lambda s, d: zipped(s, d, "zip"),
    "extxyz": lambda s, d: write_xyz(s, d / "a.extxyz.gz"),
    "alexandria": lambda s, d: write_json({"entries": entries(s)}, d / "a.json.bz2", bz2.open),
    "by id": lambda s, d: write_json({f"s{n}": x.as_dict() for n, x in enumerate(s)}, d / "a.json.xz", lzma.open),
    "pandas columns": lambda s, d: write_pandas(s, d / "a.json.gz", "columns"),
    "pandas split": lambda s, d: write_pandas(s, d / "a.json", "split"),
}


def assert_same(found, expected, named=True):
    assert found["status"].to_list() == ["ok"] * len(expected)
    assert found["formula"].equals(expected["formula"])
    assert (found["e_form_pred"] - expected["e_form_pred"]).abs().max() < 1e-3
    assert found["material_id"].to_list() == [f"{'s' * named}{n}" for n in range(len(expected))]


@pytest.mark.parametrize("ending", ["parquet", "csv.gz", "jsonl", "json"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_tables(layout, ending, structures, predictions, tmp_path):
    id_name, to_row = LAYOUTS[layout]
    rows = [{id_name: f"s{number}"} | to_row(structure) for number, structure in enumerate(structures)]
    assert_same(screen.run(write_table(rows, tmp_path / f"a.{ending}")), predictions)


@pytest.mark.parametrize("kind", FILES)
def test_files(kind, structures, predictions, tmp_path):
    assert_same(screen.run(FILES[kind](structures, tmp_path)), predictions)


def test_python_objects(structures, predictions):
    atoms = [structure.to_ase_atoms() for structure in structures]
    for given in (structures, iter(atoms), pd.DataFrame({"structure": structures}), [s.as_dict() for s in structures]):
        assert_same(screen.run(given), predictions, named=False)
    assert_same(screen.run(structures[0]), predictions[:1], named=False)


def test_one_structure_and_many_blocks(structures, predictions, tmp_path):
    (tmp_path / "s0.cif.gz").write_bytes(gzip.compress(structures[0].to(fmt="cif").encode()))
    assert_same(screen.run(tmp_path / "s0.cif.gz"), predictions[:1])
    assert (
        screen.run(write_json(structures[0].as_dict(), tmp_path / "a.json"))["formula"][0] == predictions["formula"][0]
    )
    (tmp_path / "a.cif").write_text(
        "data_global\n_journal_year 2020\n" + "".join(s.to(fmt="cif") for s in structures[:3])
    )
    assert screen.run(tmp_path / "a.cif")["formula"].equals(predictions["formula"][:3])


def test_parsers_in_processes_keep_the_order(structures, predictions, monkeypatch):
    monkeypatch.setattr("featurize.io.parts._ROWS_WORTH_PROCESSES", 2000)
    repeats = 4500 // len(structures) + 1
    found = screen.run(pl.DataFrame({"cif": [s.to(fmt="cif") for s in structures] * repeats}), workers=2)
    assert_same(found, pl.concat([predictions] * repeats), named=False)


@pytest.mark.parametrize(
    "write",
    [
        lambda s: s,
        Structure.as_dict,
        lambda s: {"cif": s.to(fmt="cif")},
        lambda s: pl.DataFrame([{"structure": plain_dict(s)}]),
    ],
)
def test_occupancies_charges_and_isotopes(write):
    def status_and_formula(first):
        crystals = [
            write(Structure([[0, 2, 2], [2, 0, 2], [2, 2, 0]], species, [[0] * 3, [0.5] * 3]))
            for species in (first, ["Na", "Cl"])
        ]
        given = pl.concat(crystals, how="diagonal_relaxed") if isinstance(crystals[0], pl.DataFrame) else crystals
        return screen.run(given).select("status", "formula").row(0)

    assert status_and_formula(["Fe2+", "O2-"]) == ("ok", "FeO")
    assert status_and_formula(["Li", "D"]) == ("ok", "LiH")
    assert status_and_formula([{"Fe": 0.5, "Ni": 0.5}, "O"])[0] == "disordered"
    assert status_and_formula([{"Fe": 0.9}, "O"])[0] == "disordered"


@pytest.mark.parametrize("kind", ["cif", "poscar"])
def test_text_as_editors_and_web_pages_leave_it(kind, structures, predictions):
    text = structures[0].to(fmt=kind)
    texts = [text.replace("\n", "\r"), text.replace("\n", "\r\n"), text.replace(" ", "\xa0")]
    assert_same(screen.run(pl.DataFrame({"structure": texts})), pl.concat([predictions[:1]] * 3), named=False)


def test_a_nan_beside_a_structure_does_not_spoil_it(structures, predictions, tmp_path):
    record = structures[0].as_dict() | {"charge": float("nan")}
    (tmp_path / "a.jsonl").write_text(json.dumps({"structure": record, "gap": float("nan")}))
    for given in (tmp_path / "a.jsonl", pl.DataFrame({"structure": [json.dumps(record)]})):
        assert screen.run(given)["e_form_pred"][0] == pytest.approx(predictions["e_form_pred"][0], abs=1e-4)


def test_a_pandas_column_may_be_larger_than_one_record(structures, predictions, tmp_path):
    table = {"notes": ["x" * (6 << 20)] * 3, "structure": [s.as_dict() for s in structures[:3]]}
    pd.DataFrame(table, ["s0", "s1", "s2"]).to_json(tmp_path / "a.json")
    assert_same(screen.run(tmp_path / "a.json"), predictions[:3])


def test_a_folder_may_hold_its_own_predictions(candidates, tmp_path):
    candidates.write_parquet(tmp_path / "a.parquet")
    for _ in range(2):
        assert len(screen.run(tmp_path, tmp_path / "predictions.parquet").collect()) == len(candidates)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_one_record_as_json(layout, structures, predictions, tmp_path):
    path = write_json({"id": "s0"} | LAYOUTS[layout][1](structures[0]), tmp_path / "a.json")
    assert_same(screen.run(path), predictions[:1])


def test_a_folder_and_a_glob_list_their_files_in_natural_order(structures, tmp_path, monkeypatch):
    ids = ["2", "10", "a/3", "a/21", "b9/x.1", "b10/x.1"]
    for name in [*ids, ".hidden/1", "a/.2"]:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        structures[0].to(str(tmp_path / f"{name}.cif"))
    monkeypatch.chdir(tmp_path)
    for given in (tmp_path, ".", "**/*.cif", f"../{tmp_path.name}/**/*.cif", f"{tmp_path}/**/*.cif"):
        assert screen.run(given)["material_id"].to_list() == ids


@pytest.mark.parametrize("function", [screen.run, featurize])
@pytest.mark.parametrize(
    ("first", "second", "ending", "expected"),
    [
        (1, 1.5, "parquet", [1.0, 1.5]),
        (None, 2, "parquet", [None, 2]),
        (1, "x", "parquet", ["1", "x"]),
        (1.5, 2, "jsonl", ["1.5", "2"]),
        ([1], [2.5], "parquet", [[1.0], [2.5]]),
    ],
)
def test_a_kept_column_may_change_type_between_files(function, first, second, ending, expected, candidates, tmp_path):
    paths = [tmp_path / "1.parquet", tmp_path / f"2.{ending}"]
    candidates[:1].with_columns(gap=pl.Series([first])).write_parquet(paths[0])
    other = candidates[:1].with_columns(Gap=pl.Series([second]))
    (other.write_parquet if ending == "parquet" else other.write_ndjson)(paths[1])
    for output in (None, tmp_path / "out.parquet"):
        assert function(paths, output, keep=["gap"]).lazy().collect()["gap"].to_list() == expected


def test_a_kept_column_that_no_type_can_hold_is_refused(candidates, tmp_path):
    candidates[:1].with_columns(gap=pl.Series([{"a": [1]}])).write_parquet(tmp_path / "1.parquet")
    candidates[:1].with_columns(gap=pl.Series([[{"b": 1}]])).write_parquet(tmp_path / "2.parquet")
    with pytest.raises(InputError, match="no one type can hold"):
        featurize(tmp_path, keep=["gap"])
