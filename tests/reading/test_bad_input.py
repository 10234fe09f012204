"""Every row is accounted for, or the file is refused with its name and the cause."""

import gzip
import json
import os
import platform
import subprocess
import sys
import zipfile
from pathlib import Path

import ase
import numpy as np
import polars as pl
import pyarrow.parquet as pq
import pytest
from helpers import native
from hypothesis import given
from hypothesis import strategies as st
from pymatgen.core import Molecule

import screen
from featurize import InputError, featurize
from featurize.io.files.streams import File
from featurize.io.tables.parquet import parquet_frames

CUBE, SALT = 3.3 * np.eye(3), [[0, 0, 0], [0.5, 0.5, 0.5]]


def test_each_bad_row_gets_its_status_and_no_number():
    rows = {
        "ok": (CUBE, [11, 17], SALT),
        "overlapping_sites": (CUBE, [11, 17], [[0, 0, 0.0]] * 2),
        "degenerate_cell": (0 * CUBE, [11, 17], SALT),
        "unsupported_element": (CUBE, [11, 117], SALT),
        "unreadable": (CUBE, [11, 17, 8], SALT),
    }
    found = screen.run(native(*rows.values(), (CUBE, [11, 300], SALT), (CUBE * np.nan, [11, 17], SALT)))
    assert found["status"].to_list() == [*rows, "unsupported_element", "unreadable"]
    assert found.select("e_form_pred", "e_hull_ref", "stable_pred", "p_stable").count().row(0) == (1, 1, 1, 1)


def test_molecules_have_no_cell(structures):
    water = ["O", "H", "H"], [[0, 0, 0], [1, 0, 0], [0, 1, 0]]
    found = screen.run([Molecule(*water), ase.Atoms(*water), "3\n\nO 0 0 0\nH 1 0 0\nH 0 1 0\n", structures[0]])
    assert found["status"].to_list() == ["degenerate_cell"] * 3 + ["ok"]


def test_duplicate_and_missing_ids_are_kept(candidates):
    assert screen.run(candidates[:3].with_columns(material_id=pl.Series(["a", None, "a"])))[
        "material_id"
    ].to_list() == ["a", "1", "a"]


def test_files_cut_short_are_never_read_as_another_crystal(structures):
    crystal = structures[1]
    for text in (crystal.to(fmt="cif"), crystal.to(fmt="poscar"), crystal.to_json()):
        found = featurize(pl.DataFrame({"structure": [text[:end] for end in range(len(text) + 1)]}))
        assert set(found.filter(status="ok")["formula"]) == {crystal.reduced_formula}


numbers = st.one_of(st.floats(-8, 8), st.floats(), st.none())


@given(
    st.lists(
        st.tuples(
            st.lists(numbers, min_size=8, max_size=10),
            st.lists(st.integers(-1, 130), max_size=3),
            st.lists(numbers, max_size=9),
        ),
        max_size=6,
    )
)
def test_any_arrays_give_one_row_each(rows):
    schema = {"lattice": pl.List(pl.Float64), "species": pl.List(pl.Int64), "frac_coords": pl.List(pl.Float64)}
    found = screen.run(pl.concat([pl.DataFrame(rows, schema, orient="row"), native((CUBE, [11, 17], SALT))]))
    assert len(found) == len(rows) + 1 and found["status"][-1] == "ok"
    assert (found["e_form_pred"].is_finite().fill_null(False) == (found["status"] == "ok")).all()


@pytest.mark.parametrize("ending", ["cif", "vasp", "xyz", "json", "jsonl", "csv", "parquet", "csv.gz", "zip"])
@given(
    edits=st.lists(st.tuples(st.floats(0, 1), st.integers(0, 40), st.binary(max_size=3)), max_size=3),
    cut=st.floats(0.2, 1.5),
)
def test_damaged_files_give_rows_or_a_message(ending, edits, cut, structures, candidates, tmp_path):
    path, table = (tmp_path / f"a.{ending}", pl.DataFrame({"cif": [s.to(fmt="cif") for s in structures[:3]]}))
    if ending == "zip":
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr("a.cif", table["cif"][0])
    else:
        {
            "cif": lambda: structures[0].to(str(path)),
            "vasp": lambda: structures[0].to(str(path), fmt="poscar"),
            "xyz": lambda: structures[0].to_ase_atoms().write(path),
            "json": lambda: path.write_text(json.dumps([s.as_dict() for s in structures[:3]])),
            "jsonl": lambda: candidates[:3].write_ndjson(path),
            "csv": lambda: table.write_csv(path),
            "csv.gz": lambda: path.write_bytes(gzip.compress(table.write_csv().encode(), mtime=0)),
            "parquet": lambda: candidates[:3].write_parquet(path),
        }[ending]()
    content = bytearray(path.read_bytes())
    for where, length, patch in edits:
        content[int(where * len(content)) : int(where * len(content)) + length] = patch
    path.write_bytes(content[: int(cut * len(content))])
    try:
        found = featurize(path)
    except InputError as error:
        assert path.name in str(error)
    else:
        assert (found["0-norm"].is_not_null() == (found["status"] == "ok")).all()


def test_a_damaged_line_or_file_is_one_unreadable_row(candidates, structures, tmp_path):
    lines = candidates[:3].write_ndjson().splitlines()
    (tmp_path / "a.jsonl").write_text("\n".join([lines[0], lines[1][:50], "", lines[2]]))
    (tmp_path / "b.cif").touch()
    structures[0].to(str(tmp_path / "c.cif"))
    (tmp_path / "d.cif").symlink_to("gone.cif")
    assert screen.run(tmp_path)["status"].to_list() == ["ok", "unreadable"] * 3


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.parquet", b"", "damaged or truncated"),
        ("a.csv", b"", "empty"),
        ("a.cif", b"", "no usable row"),
        ("a.docx", b"", "unknown kind of file"),
        ("a.csv", b"name,cell\nx,y\n", "no structures among 'name', 'cell'"),
        ("a.csv", b"formula\nNaCl\n", "formulas but no structures"),
        ("a.csv", "id,cif\né,x".encode("utf-16"), "not UTF-8"),
        ("a.json", b"[" * 100_000, "nested deeper"),
        ("a.json", b"[" * 2000 + b"]" * 2000, "nested deeper"),
        ("a.json.gz", gzip.compress(b'[{"a": "' + b"x" * (40 << 20), 1), "over the limit of 16 MB"),
        ("a.jsonl.gz", gzip.compress(b"x" * (40 << 20), 1), "over the limit of 16 MB"),
        ("a.cif.gz", gzip.compress(b"#" * (40 << 20), 1), "over the limit of 16 MB"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_unusable_files_are_refused_and_leave_nothing(name, content, cause, tmp_path):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=f"{name}.*{cause}"):
        screen.run(tmp_path / name, tmp_path / "out.parquet")
    assert [path.name for path in tmp_path.iterdir()] == [name]


def test_archives_within_archives_and_bombs_are_refused(tmp_path):
    for member, size, cause in (("b.zip", 10, "archive inside an archive"), ("b.cif", 260 << 20, "its own size")):
        with zipfile.ZipFile(tmp_path / "a.zip", "w", zipfile.ZIP_DEFLATED, compresslevel=4) as archive:
            archive.writestr(member, bytes(size))
        with pytest.raises(InputError, match=cause):
            screen.run(tmp_path / "a.zip")


def test_parquet_is_read_by_the_size_of_its_rows(tmp_path):
    def write(n_rows, n_sites):
        cells = {"lattice": np.zeros((n_rows, 9)), "species": np.ones((n_rows, n_sites), np.uint8)}
        pl.DataFrame(cells | {"frac_coords": np.zeros((n_rows, 3 * n_sites))}).write_parquet(tmp_path / "a.parquet")
        return File.at(tmp_path / "a.parquet")

    sizes = [len(frame) for frame in parquet_frames(write(150, 10_000), None)]
    assert sum(sizes) == 150 and max(sizes) * 10_000 * 3 * 8 < 16 << 20
    with pytest.raises(InputError, match=r"a\.parquet: one record is over the limit of 64 MB"):
        featurize(write(1, 2_200_000).path)


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="the limit is Linux's")
def test_a_run_fits_in_two_gigabytes_of_address_space(candidates, tmp_path):
    candidates.write_parquet(tmp_path / "a.parquet")
    script = f"ulimit -v {2 << 20} && exec {Path(sys.executable).with_name('screen')} run a.parquet --workers 2"
    subprocess.run(["sh", "-c", script], cwd=tmp_path, env=os.environ | {"SLURM_CPUS_PER_TASK": "2"}, check=True)
    assert pl.read_parquet(tmp_path / "predictions.parquet")["e_form_pred"].count() == len(candidates)


def test_an_output_never_replaces_an_input(candidates, tmp_path):
    candidates.write_parquet(path := tmp_path / "a.parquet")
    (link := tmp_path / "link.parquet").symlink_to(path)
    for function in (screen.run, featurize):
        with pytest.raises(InputError, match="is also an input"):
            function(link, path)
    assert pl.read_parquet(path).equals(candidates)


def test_files_from_a_later_release_are_refused(candidates, tmp_path):
    record = json.dumps({"kind": "features", "format_version": 2})
    pq.write_table(
        featurize(candidates).to_arrow().replace_schema_metadata({"irnet_screen": record}), tmp_path / "a.parquet"
    )
    with pytest.raises(InputError, match="newer than this release"):
        screen.run(tmp_path / "a.parquet", model="irnet-mp")


def test_named_columns_settle_what_the_reader_cannot(structures):
    table = pl.DataFrame({"Sample": ["a"], "My Cell": [structures[0].to(fmt="poscar")]})
    assert screen.run(table, id_column="sample", structure_column="my cell")["material_id"][0] == "a"
    with pytest.raises(InputError, match="no column 'x'; it has 'Sample', 'My Cell'"):
        screen.run(table, structure_column="x")
