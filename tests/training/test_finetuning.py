from dataclasses import replace

import numpy as np
import polars as pl
import pytest

import screen
import train
from featurize import InputError, parse_formulas
from featurize.io.tables.units import KJ_PER_EV
from train.data.dataset import TARGET
from train.data.measurements import Measurements
from train.data.plausibility import likely_mistake
from train.options import FinetuneOptions


@pytest.fixture(scope="module")
def alloys(labelled):
    return labelled.filter(pl.col("material_id").str.starts_with("heusler"), pl.col("e_form") < -0.15)


def read(table, structures, unit=None):
    options = FinetuneOptions(table, "", base="site-irnet-mp", target="H", unit=unit, structures=structures, workers=1)
    measurements = Measurements(options, train.Predictor(options.base))
    return pl.concat(chunk.columns.select("material_id", TARGET) for chunk in measurements.chunks()), measurements.notes


def test_finetuning_learns_an_offset_and_flags_other_elements(alloys, candidates, tmp_path):
    rows = alloys.with_columns(pl.col("e_form") + 0.15 * pl.col("formula").str.contains("Al"))
    model = train.finetune(rows, tmp_path, base="site-irnet-mp", folds=3, epochs=3, energy_scale="lab")
    scores, held_out = model.card["scores"], pl.read_csv(tmp_path / "held_out.csv")
    assert scores["held_out"]["mae"] < 0.3 * scores["held_out_before_finetuning"]["mae"]
    assert 0 < scores["held_out_seen_by_base"]["rows"] == len(rows) - scores["held_out_new_to_base"]["rows"]
    assert held_out.group_by("formula").agg(pl.col("fold").n_unique())["fold"].max() == 1
    found = screen.run(pl.concat([rows, candidates[:1]], how="diagonal"), model=tmp_path, hull="none")
    assert (found["e_form_pred"][:-1] - rows["e_form"]).abs().mean() < 0.02
    assert found["flags"].str.contains("outside_finetune_domain").arg_true().to_list() == [len(rows)]


def test_a_second_finetuning_keeps_the_first_ones_correction(alloys, tmp_path):
    def energies(rows, model):
        return screen.run(rows, model=model, hull="none")["e_form_pred"]

    copper = alloys.with_columns(e_form=energies(alloys, "expt")).filter(pl.col("formula").str.contains("Cu|Ni"))
    others = screen.enumerate_candidates("heusler", ["Y,La,Zr,Hf", "Si,Ge,Sb", "Ru,Rh,Ir,Au"])
    base = train.load_model("expt")
    bare = replace(base, weights={k: v for k, v in base.weights.items() if "correction" not in k}, probes={})
    before = energies(others, base)
    assert (energies(others, bare) - before).abs().mean() > 0.01
    model = train.finetune(copper, tmp_path, base=base, epochs=1, learning_rate=1e-6)
    assert (energies(others, tmp_path) - before).abs().mean() < 0.001
    assert model.card["scores"]["held_out"]["mae"] < 0.001 and len(model.finetune_elements) < 20


def test_on_its_own_scale_the_base_model_answers_for_other_elements(alloys, candidates, predictions, tmp_path):
    rows = alloys.with_columns(pl.col("e_form") + 0.03)
    train.finetune(rows, tmp_path, base="site-irnet-mp", epochs=3, energy_scale="MP2020")
    found = screen.run(candidates, model=tmp_path)
    assert found["flags"].equals(predictions["flags"])
    moved = found["e_form_pred"] - predictions["e_form_pred"]
    assert moved.filter(found["formula"].str.contains("O")).abs().max() < 1e-5
    assert moved.filter(found["material_id"].str.starts_with("heusler")).mean() == pytest.approx(0.03, abs=0.01)


def test_five_folds_beat_dft_on_the_measurements(data, tmp_path):
    options = {"structures": data / "mp.parquet", "id_column": "mpid", "target": "e_form expt", "folds": 5}
    table = pl.read_csv(data / "expt_kim2017.csv").drop_nulls("mpid")
    scores = train.finetune(table, tmp_path, base="irnet-mp", **options).card["scores"]
    assert scores["held_out_new_to_base"]["rows"] == 642 and scores["held_out"]["mae"] <= 0.075


def test_joining_reports_every_choice(alloys):
    a, b, c = (alloys.row(i, named=True) for i in range(3))
    worse = alloys[1:2].with_columns(pl.col("e_form") + 1, material_id=pl.lit("worse"))
    table = pl.DataFrame(
        [
            (a["material_id"], a["formula"], a["e_form"]),
            (None, b["formula"], b["e_form"]),
            (c["material_id"].upper(), "NaCl", c["e_form"]),
            (a["material_id"], None, a["e_form"]),
            ("nowhere", a["formula"], -0.1),
            (b["material_id"], b["formula"], None),
        ],
        ["ID", "Formula", "H"],
        orient="row",
    )
    rows, notes = read(table, pl.concat([worse, alloys]))
    assert rows["material_id"].to_list() == [row["material_id"] for row in (a, b, c, a)]
    assert {kind.split()[0]: [note[:5] for note in found] for kind, found in notes.items()} == {
        "bare": ["row 2"],
        "formulas": ["row 3"],
        "repeats": ["row 4"],
        "unmatched,": ["row 5"],
        "blank,": ["row 6"],
    }


def test_units_and_spreadsheets(alloys, tmp_path):
    doubled = alloys.select("material_id", "e_form", formula="(" + pl.col("formula") + ")2")
    n_atoms = parse_formulas(doubled["formula"]).n_atoms
    for unit, factor in (("kJ/mol-atom", KJ_PER_EV), ("kJ/mol", KJ_PER_EV * pl.Series(n_atoms))):
        table = doubled.select("material_id", "formula", H=pl.col("e_form") * factor)
        table.write_excel(tmp_path / "a.xlsx", position="B3")
        (tmp_path / "a.csv").write_text("Calorimetry\n\n" + table.write_csv(separator=";", decimal_comma=True))
        for name in ("a.xlsx", "a.csv"):
            assert read(tmp_path / name, alloys, unit)[0][TARGET].to_numpy() == pytest.approx(
                alloys["e_form"].to_numpy(), abs=1e-6
            )


@pytest.mark.parametrize(
    ("header", "factor", "unit"),
    [
        ("H (meV/atom)", 1000, None),
        ("H (eV/f.u.)", 4, None),
        ("H [kJ/mol]", 4 * KJ_PER_EV, None),
        ("H [kJ/mol]", KJ_PER_EV, "kJ/mol-atom"),
        ("H (eV)", 1, "eV/atom"),
        ("H", 1000, "meV/atom"),
    ],
)
def test_a_unit_in_the_header_is_converted(header, factor, unit, alloys):
    table = alloys.select("material_id", "formula", (pl.col("e_form") * factor).alias(header))
    assert read(table, alloys, unit)[0][TARGET].to_numpy() == pytest.approx(alloys["e_form"].to_numpy(), abs=1e-6)


@pytest.mark.parametrize(
    ("header", "unit", "cause"),
    [
        ("H (meV/atom)", "eV/atom", "contradicts"),
        ("H (eV/f.u.)", "eV/atom", "contradicts"),
        ("H (eV/cell)", None, "unknown unit"),
        ("H (eV/f.u.)", None, "row 1: eV/f.u. needs a readable formula"),
    ],
)
def test_a_unit_that_cannot_be_converted_is_refused(header, unit, cause, alloys):
    with pytest.raises(InputError, match=cause):
        read(alloys.select("material_id", pl.col("e_form").alias(header)), alloys, unit)


@pytest.mark.parametrize(
    ("spoil", "unit", "cause"),
    [
        (lambda e: e * KJ_PER_EV, "eV/atom", "unit='kJ/mol-atom'"),
        (lambda e: e * KJ_PER_EV * 4, "kJ/mol-atom", "unit='kJ/mol'"),
        (lambda e: e, "kJ/mol-atom", "unit='eV/atom'"),
        (lambda e: e * 4, "eV/atom", "per formula"),
        (lambda e: -e, "eV/atom", "opposite sign"),
        (lambda e: e - 3.9, "eV/atom", "total energies"),
        (lambda e: np.where(np.arange(len(e)) == 6, -28.0, e), "eV/atom", "row 7: -28"),
    ],
)
def test_implausible_values_are_refused_with_the_cause(spoil, unit, cause, alloys):
    with pytest.raises(InputError, match=cause):
        read(alloys.with_columns(H=spoil(alloys["e_form"].to_numpy())), None, unit)


def test_a_base_model_that_is_far_off_does_not_discredit_plausible_values():
    values = np.linspace(-0.9, -0.1, 20)
    assert likely_mistake(values, values, np.full(20, 4), expected=values + 2) is None
