import logging

import numpy as np
import polars as pl
import pytest
from helpers import disguised
from lookalikes import polytype, rattled, rock_salt
from pymatgen.analysis.structure_matcher import StructureMatcher
from pymatgen.core import Structure

import screen
from featurize import InputError
from featurize.crystals.status import RELAXATION_FLAGS
from featurize.io.output import write_table
from featurize.io.source import read_crystals
from featurize.io.structures.columnar import native_columns
from screen.predictions.reading import read_record
from screen.predictions.schema import INITIAL_SCHEMA, RELAXED_SCHEMA
from screen.predictions.stability import FITTED

STARTS = [polytype("AB"), rattled(polytype("ABC"), 0, 0.2), polytype("ABCB"), polytype("ABCACB"), rock_salt(1)]
#: The first two end as one structure, in different cells. The last row is not relaxed.
ENDS = [polytype("ABC"), rattled(disguised(polytype("ABC"), 0), 1, 0.005), polytype("ABCB"), polytype("ABCACB")]


@pytest.fixture(scope="module")
def rows():
    above = pl.Series([-0.030, -0.031, -0.029, -0.028, 0.05])
    relaxed = native_columns(read_crystals(ENDS)).with_columns(n_steps=3, converged=True, space_group=216)
    relaxed = relaxed.with_columns(**dict.fromkeys(INITIAL_SCHEMA, pl.lit(None)))
    frame = screen.run(STARTS).with_columns(
        e_form_one_pass="e_form_pred",
        relaxed=pl.int_range(5) < 4,
        e_form_pred=pl.col("e_hull_ref") + above,
        e_above_hull_pred=above,
        e_form_std=0.03,
        p_stable=FITTED(above.to_numpy(), 0.03),
        flags=pl.lit(""),
    )
    return frame.hstack(pl.concat([relaxed, relaxed.clear(1)])).cast(RELAXED_SCHEMA)


@pytest.fixture(params=["frame", "parquet", "csv"])
def saved(request, rows, tmp_path):
    if request.param == "frame":
        return rows
    write_table([rows.drop("provenance")], path := tmp_path / f"relaxed.{request.param}", read_record(rows))
    return path


def flagged(rows, **flags):
    """Keywords are flags, and their values the rows that get them."""
    by_row = {row: flag for flag, row in flags.items()}
    return rows.with_columns(flags=pl.col("row").replace_strict(by_row, default=""))


def test_rows_that_relax_to_one_structure_collapse_and_keep_their_columns(saved, rows, tmp_path, caplog):
    with caplog.at_level(logging.INFO, "screen"):
        chosen = screen.select(saved, tmp_path / "shortlist.csv")
    assert chosen.select("row", "n_duplicates").rows() == [(1, 1), (2, 0), (3, 0), (4, 0)]
    assert chosen.select(*RELAXED_SCHEMA).equals(rows[1:].select(*RELAXED_SCHEMA))
    assert "ZnS" in caplog.text and "lattice" not in caplog.text
    assert screen.select(tmp_path / "shortlist.csv").equals(chosen)


def test_copies_of_one_start_that_end_apart_both_stay(rows):
    same_start = rows.with_columns(pl.col("structure_key", "fingerprint").first())
    assert len(screen.select(same_start[1:4])) == 3


@pytest.mark.parametrize("kind", ["cif", "poscar"])
def test_exports_are_the_relaxed_structures(kind, saved, tmp_path):
    alone = screen.select(saved, top=3, export=tmp_path / "dft", export_format=kind)
    mixed = screen.select(saved, export=tmp_path / "dft", export_format=kind, structures=STARTS)
    assert alone["file"].equals(mixed["file"][:3])
    written = [Structure.from_str((tmp_path / "dft" / name).read_text(), kind) for name in mixed["file"]]
    for structure, expected in zip(written, [*ENDS[1:], STARTS[4]], strict=True):
        assert len(structure) == len(expected) and StructureMatcher(0.01, 0.01, 0.1).fit(structure, expected)
    volumes = [*(end.volume / len(end) for end in ENDS[1:]), mixed["volume_pred"][3]]
    assert np.allclose([structure.volume / len(structure) for structure in written], volumes)


def test_an_export_never_falls_back_on_another_structure(rows, tmp_path):
    with pytest.raises(InputError, match=r"needs structures=.*1 of the 4 rows were not relaxed, such as '4'"):
        screen.select(rows, export=tmp_path / "dft")
    with pytest.raises(InputError, match="'1' was relaxed, but its lattice"):
        screen.select(rows.drop("lattice"), export=tmp_path / "dft", structures=STARTS)
    assert not (tmp_path / "dft").exists()


@pytest.mark.parametrize("flag", RELAXATION_FLAGS)
def test_a_failed_relaxation_never_leads(flag, rows):
    failed = flagged(rows, **{f"volume,{flag}": 2, flag: 1, "volume": 0})
    assert screen.select(failed)["row"].to_list() == [3, 4]
    for options in ({}, {"hull": "embedded"}, {"rank_by": "e_above_hull_pred"}):
        chosen = screen.select(failed, include_flagged=True, **options)
        assert chosen.select("row", "n_duplicates").rows() == [(0, 1), (3, 0), (4, 0), (2, 0)]
        assert chosen["flags"][-1] == f"volume,{flag}"
    assert screen.select(failed[[1, 4]], include_flagged=True, top=1)["row"].to_list() == [4]


def test_a_later_file_displaces_a_failed_relaxation(rows):
    files = [flagged(rows, collapsed=0)[:1], rows[4:]]
    assert screen.select(files, include_flagged=True, top=1)["row"].to_list() == [4]


def test_a_failed_relaxation_does_not_compete(rows):
    dive = pl.Series([0.0, 0.0, 0.0, -3.0, 0.0])
    failed = flagged(rows, implausible=3).with_columns(pl.col("e_form_pred", "e_above_hull_pred") + dive)
    chosen = screen.select(failed, include_flagged=True, compete=True)
    assert chosen.filter("stable_competing")["row"].to_list() == [1]


def test_the_report_shows_the_relaxation_but_no_coordinates(saved, tmp_path):
    page = screen.report(saved, tmp_path / "report.html").read_text()
    table = page[page.index('<table id="shortlist">') : page.index("</table>", page.index('id="shortlist"'))]
    assert table.count("<tr>") == 5 and "e_form_one_pass" in table and ">216<" in table
    assert "frac_coords" not in table and "4 were relaxed" in page


def test_kept_columns_with_those_names_stay_the_users(candidates, tmp_path):
    given = candidates[:3].with_columns(space_group=pl.lit("Pm-3m"), relaxed=pl.lit("by hand"))
    screen.run(given, tmp_path / "p.csv", keep=["space_group", "relaxed"])
    chosen = screen.select(tmp_path / "p.csv", include_flagged=True)
    assert chosen.select("space_group", "relaxed").unique().rows() == [("Pm-3m", "by hand")]
    assert "Pm-3m" not in screen.report(tmp_path / "p.csv", tmp_path / "r.html", include_flagged=True).read_text()
