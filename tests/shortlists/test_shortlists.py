import csv

import polars as pl
import pytest
from helpers import disguised
from pymatgen.analysis.structure_matcher import StructureMatcher
from pymatgen.core import Structure

import screen
from benchmarks.peers import pymatgen_structures
from featurize import InputError
from featurize.io.output import write_table
from screen.predictions.reading import read_record


@pytest.mark.parametrize("ending", ["parquet", "csv"])
def test_select_gives_what_run_would(ending, candidates, predictions, tmp_path):
    screen.run(candidates, path := tmp_path / f"p.{ending}")
    options = {"top": 12, "max_e_above_hull": 0.2}
    chosen = screen.select(path, structures=candidates, **options).drop("provenance")
    assert chosen.equals(screen.run(candidates, **options).drop("provenance"))
    expected = predictions.filter(pl.col("e_above_hull_pred") <= 0.2, flags="").sort("p_stable", descending=True)
    assert chosen["material_id"].equals(expected["material_id"][:12])
    assert chosen["decomposes_to"].null_count() == 0 and chosen["in_reference"].any()


def test_a_shortlist_falls_in_its_chance_and_certain_rows_go_by_their_margin(predictions):
    for order in ("p_ground_state", "p_stable"):
        chosen = screen.select(predictions, top=100, include_flagged=True, rank_by=order)
        is_last = chosen["flags"].str.contains("excess_anion")
        assert is_last.is_sorted() and chosen.filter(~is_last)[order].is_sorted(descending=True)
    certain = screen.select(predictions.with_columns(p_stable=1.0), top=100)
    assert (certain["e_above_hull_pred"] / certain["e_form_std"]).is_sorted()


def test_a_new_hull_needs_no_scoring(candidates, predictions):
    chosen = screen.select(screen.run(candidates, hull="none"), hull="embedded")
    assert chosen.drop("provenance").equals(screen.select(predictions).drop("provenance"))
    with pytest.raises(InputError, match="needs a hull"):
        screen.select(screen.run(candidates, hull="none"), max_e_above_hull=0)
    with pytest.raises(InputError, match="energy scale"):
        screen.select(screen.run(candidates, model="expt", hull="none"), hull="embedded")


@pytest.mark.parametrize("model", ["site-irnet-mp", "irnet-mp"])
def test_copies_collapse_and_polymorphs_do_not(model):
    forms = pymatgen_structures(screen.enumerate_candidates(["wurtzite", "zincblende", "rock salt"], ["Zn", "S"]))
    given = forms + [disguised(forms[0], seed, 1.05) for seed in range(2)]
    found = screen.run(given, model=model)
    for options in ({}, {"structures": given}):
        assert sorted(screen.select(found, include_flagged=True, **options)["n_duplicates"]) == [0, 0, 2]
    assert len(screen.select(found, include_flagged=True, max_per_formula=2)) == 2
    assert len(screen.select(found, include_flagged=True, keep_duplicates=True)) == 5


def test_competition_counts_candidates_off_the_list_too():
    rows = pl.DataFrame(
        {
            "material_id": list("abc"),
            "formula": ["NiAl", "Ni3Al", "NiAl3"],
            "e_form_pred": [-1.0, -0.4, -0.6],
            "e_form_std": [9.0, 0.01, 0.1],
        }
    )
    hull = pl.DataFrame({"formula": ["NiAl"], "e_form": [-0.5]})
    chosen = screen.select(rows, top=2, hull=hull, hull_scale="x", energy_scale="x", compete=True)
    assert chosen.select("material_id", "stable_pred", "stable_competing").rows() == [
        ("b", True, False),
        ("c", True, True),
    ]


@pytest.mark.parametrize("kind", ["cif", "poscar"])
def test_export_is_scaled_and_hostile_ids_stay_text(kind, candidates, structures, tmp_path):
    ids = ["../../escape", "=1+1", "=1+1", "/etc/x", "'@a"]
    given = candidates[:5].with_columns(material_id=pl.Series(ids))
    options = {"structures": given, "export": tmp_path / "out", "export_format": kind, "include_flagged": True}
    screen.run(given, tmp_path / "p.csv")
    chosen = screen.select(tmp_path / "p.csv", tmp_path / "s.csv", **options)
    assert sorted(chosen["material_id"]) == sorted(ids)
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == chosen["file"].to_list()
    for name, row, volume in chosen.select("file", "row", "volume_pred").iter_rows():
        written = Structure.from_str((tmp_path / "out" / name).read_text(), kind)
        assert written.volume / len(written) == pytest.approx(volume)
        assert StructureMatcher(0.01, 0.01, 0.1).fit(written, structures[row])
    with (tmp_path / "s.csv").open() as file:
        assert not any(row["material_id"][0] in "=@+-" for row in csv.DictReader(file))
    (tmp_path / "out" / chosen["file"][0]).write_text("relaxed by hand")
    with pytest.raises(InputError, match="other content"):
        screen.select(tmp_path / "p.csv", **options)


@pytest.mark.parametrize("ending", ["parquet", "csv"])
def test_ids_stay_as_given(ending, candidates, predictions, tmp_path):
    ids = [" a ", "a", "007", "1.0", "null"]
    given = candidates[:5].with_columns(material_id=pl.Series(ids))
    rows = predictions[:5].with_columns(material_id=pl.Series(ids)).drop("provenance")
    write_table([rows], path := tmp_path / f"p.{ending}", read_record(predictions))
    chosen = screen.select(path, include_flagged=True, structures=given.reverse(), export=tmp_path / "dft")
    assert chosen.sort("row")["material_id"].to_list() == ids


@pytest.mark.parametrize(
    "options",
    [
        {"rank_by": "P_stable"},
        {"export_format": "xyz"},
        {"top": 0},
        {"top": 2.5},
        {"max_per_formula": "3"},
        {"max_e_above_hull": float("nan")},
        {"include_flagged": "no"},
        {"compete": "no"},
    ],
    ids=str,
)
def test_a_wrong_option_is_refused_by_its_python_name(options, predictions):
    with pytest.raises(InputError, match=f"^{next(iter(options))}="):
        screen.select(predictions, **options)


def test_a_unit_in_a_header_is_converted_or_refused():
    rows = pl.DataFrame({"formula": ["NiAl"], "e_form_pred (meV/atom)": [-650.0]})
    assert screen.select(rows)["e_form_pred"][0] == pytest.approx(-0.65)
    with pytest.raises(InputError, match="per formula"):
        screen.select(rows.rename({"e_form_pred (meV/atom)": "e_form_pred (eV/f.u.)"}))
