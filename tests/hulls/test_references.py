"""Hulls and truths that count from other elemental references, functionals or potentials."""

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import screen
from featurize import InputError, parse_formulas, read_crystals, reduced_formulas
from featurize.crystals.elements import SYMBOLS
from screen import load_hull
from screen.hulls import loading
from screen.hulls.embedded import EMBEDDED_FILE
from screen.predictions.stability import hull_columns

#: What counting from Materials Project's newer references adds for each atom.
NEWER = {"Br": -0.0839, "I": -0.0506, "Bi": -0.0495, "Eu": -0.0350, "C": 0.0019, "O": -0.0013}
THERMO_TYPES = r'thermo_types=\["GGA_GGA\+U"\]'
TABLE = pl.read_parquet(EMBEDDED_FILE).drop_nulls()


def moved(table, offsets, *columns):
    shifts = parse_formulas(table["formula"]).mean(np.array([offsets.get(symbol, 0.0) for symbol in SYMBOLS]))
    return table.with_columns(pl.col(*columns or ["e_form"]) + shifts)


def with_noise(table, std, seed=0):
    return table.with_columns(pl.col("e_form") + np.random.default_rng(seed).normal(0, std, len(table)))


@pytest.mark.parametrize("offsets", [NEWER, {"Cl": 0.04, "Ni": -0.06}, NEWER | {"Se": 0.1}])
@pytest.mark.parametrize("scale", [(), "mp2020"])
def test_offsets_are_undone_and_named(offsets, scale, caplog):
    table = with_noise(TABLE.sample(10_000, seed=0), 0.003)
    assert np.abs(load_hull(moved(table, offsets), scale).e_form - table["e_form"]).max() < 0.002
    assert all(f"{symbol} {offset:+}"[:4] in caplog.text for symbol, offset in offsets.items())
    assert "other elemental references" in caplog.text


def test_the_newer_references_are_found_in_one_chemical_system():
    system = TABLE.filter(pl.col("formula").str.contains(r"^(Cs|Pb|Br|[\d()])+$"))
    assert len(system) < 10
    assert load_hull(moved(system, NEWER), "mp2020").e_form == pytest.approx(system["e_form"].to_numpy())


def test_another_scale_is_left_alone():
    table = moved(TABLE.sample(3000, seed=0), NEWER)
    assert np.array_equal(load_hull(table, "mine").e_form, table["e_form"])


@given(st.integers(0, 2**32 - 1), st.sampled_from([1, 5, 20, 100, 400, 1000]), st.sampled_from([0, 0.005, 0.02, 0.05]))
def test_a_small_or_noisy_table_gets_no_offsets(seed, size, std):
    table = with_noise(TABLE.sample(size, seed=seed), std, seed)
    assert np.array_equal(load_hull(table, "mp2020").e_form, table["e_form"])


@pytest.mark.parametrize("offsets", [{}, NEWER, {"Fe": 0.04, "Cl": -0.03}])
def test_a_whole_hull_gives_the_same_distances_from_other_references(offsets, stable_phases):
    table = stable_phases
    queries = parse_formulas(TABLE["formula"])
    as_published = load_hull(table, "as published").energy(queries)
    assert np.abs(load_hull(moved(table, offsets)).energy(queries) - as_published).max() <= (0.002 if offsets else 0)


@pytest.mark.parametrize(("size", "share"), [(30_000, 0.4), (30_000, 0.15), (100, 0.4)])
def test_a_table_with_some_rows_moved_is_refused(size, share, caplog):
    table = TABLE.sample(size, seed=0).with_columns(pl.col("e_form") + 0.15 * (np.arange(size) < share * size))
    with pytest.raises(InputError, match=f"% of its formulas differ.*{THERMO_TYPES}"):
        load_hull(table)
    assert np.array_equal(load_hull(table, "mp2020").e_form, table["e_form"])
    assert "is taken to be on the mp2020 scale, but" in caplog.text


def test_other_corrections_are_not_mistaken_for_references():
    with pytest.raises(InputError, match="cannot tell its energy scale"):
        load_hull(moved(TABLE, {"Br": 0.534, "I": 0.379}))


@pytest.mark.parametrize(
    ("column", "gga", "other"),
    [
        ("thermo_type", "GGA_GGA+U", "GGA_GGA+U_R2SCAN"),
        ("Run Type", "GGA+U", "r2SCAN"),
        ("energy_type", None, "R2SCAN"),
    ],
)
def test_a_table_that_names_its_functionals_keeps_the_gga_rows(column, gga, other):
    table = TABLE.sample(500, seed=0)
    others = table.with_columns(pl.col("e_form") - 0.15, pl.lit(other).alias(column))
    mixed = pl.concat([others, table.with_columns(pl.lit(gga, pl.String).alias(column))])
    assert np.array_equal(load_hull(mixed).e_form, table["e_form"])
    assert len(load_hull(mixed, "mine").e_form) == 1000
    with pytest.raises(InputError, match=THERMO_TYPES):
        load_hull(others)


def test_compounds_that_need_trivalent_ytterbium_are_flagged():
    trivalent = "Yb2O3 YbF3 YbCl3 Yb3O4 YbN YbSb Yb2S3 YbOCl Yb2O2S YbPO4 Yb3Al5O12 YbFeO3 NaYbSe2 Yb2(SO4)3"
    others = "Yb YbO YbF2 YbS Yb3N2 YbZn2Sb2 YbAl3 YbRh2Si2 YbB6 YbP5 CsYbI3 YbSO4 Lu2O3 ?"
    trivalent, others = trivalent.split(), others.split()
    compositions = parse_formulas(pl.Series(trivalent + others))
    flags = hull_columns(compositions, *np.ones((2, len(compositions))), {}, None)["flags"]
    assert flags.to_list() == ["trivalent_yb"] * len(trivalent) + [""] * len(others)


def test_a_hull_of_the_other_ytterbium_potential(tmp_path, monkeypatch):
    def with_oxide(e_form):
        return pl.concat([TABLE, pl.DataFrame({"formula": ["Yb2O3"], "e_form": [e_form]})])

    assert load_hull(with_oxide(-2.79)).energy_scale == "mp2020"
    assert load_hull(with_oxide(-3.9), "mine").energy_scale == "mine"
    for scale in ((), "mp2020"):
        with pytest.raises(InputError, match=r"Yb2O3 lies 0\.\d+ eV/atom below.*Yb_3"):
            load_hull(with_oxide(-3.9), scale)
    with_oxide(-3.9).write_csv(tmp_path / "a.csv")
    monkeypatch.setattr(loading, "download", lambda name: tmp_path / "a.csv")
    assert load_hull("mp-hull").is_outside(parse_formulas(pl.Series(["YbO", "CaO"]))).tolist() == [True, False]


@pytest.fixture(scope="module")
def results():
    """Polymorphs of known formulas, with their heights above the embedded hull and noisy predictions."""
    rng, table = np.random.default_rng(0), TABLE.sample(4000, seed=1)
    heights = rng.exponential(0.04, len(table)) - 0.01
    table = table.with_columns(pl.col("e_form") + heights, e_above_hull=heights)
    ids = pl.int_range(len(table)).cast(pl.String)
    return table.with_columns(material_id=ids, e_form_pred=pl.col("e_form") + rng.normal(0, 0.02, len(table)))


def recorded(table, predictions, scale="mp2020"):
    """As our predictions, which carry their record."""
    record = predictions["provenance"][0].replace('"energy_scale": "mp2020"', f'"energy_scale": "{scale}"')
    return table.select("material_id", "formula", "e_form_pred", provenance=pl.lit(record))


def scores(*arguments, **options):
    found = screen.evaluate(*arguments, **options)
    return pytest.approx([found["f1"], found["mae"], found["rmse"]], abs=2e-4)


@pytest.mark.parametrize("options", [{}, {"hull": "embedded"}])
def test_a_truth_on_the_newer_references_scores_the_same(options, results, predictions, caplog):
    ours, newer = recorded(results, predictions), moved(results, NEWER, "e_form", "e_form_pred")
    expected = scores(ours, results, **options).expected
    assert "references" not in caplog.text
    for predicted in (ours, results, newer):
        assert expected == scores(predicted, newer, **options)
    assert expected == scores(ours, newer.drop("formula"), **options)
    assert "Br -0.084" in caplog.text


def test_a_truth_without_hull_distances_is_moved_too(results, predictions):
    truth = results.with_columns(pl.col("e_form") - pl.col("e_above_hull") * (pl.col("e_above_hull") < 0.02))
    ours, truth = recorded(results, predictions), truth.drop("e_above_hull")
    assert scores(ours, truth, hull="embedded").expected == scores(ours, moved(truth, NEWER), hull="embedded")


def test_a_submission_counts_from_the_newer_references(results, predictions, tmp_path):
    expected = moved(results, NEWER, "e_form_pred")["e_form_pred"].to_numpy()
    for ours in (recorded(results, predictions), results):
        screen.evaluate(ours, submission=tmp_path / "s.csv")
        assert pl.read_csv(tmp_path / "s.csv")["e_form_per_atom"].to_numpy() == pytest.approx(expected)
    assert scores(results, results).expected == scores(tmp_path / "s.csv", moved(results, NEWER))
    screen.evaluate(tmp_path / "s.csv", submission=tmp_path / "again.csv")
    assert (tmp_path / "again.csv").read_text() == (tmp_path / "s.csv").read_text()
    with pytest.raises(InputError, match="'jarvis', and the leaderboard's is mp2020"):
        screen.evaluate(recorded(results, predictions, "jarvis"), submission=tmp_path / "s.csv")


def test_a_mismatch_of_scales_is_an_error(results, predictions):
    ours, other = recorded(results, predictions), recorded(results, predictions, "jarvis")
    with pytest.raises(InputError, match=r"'jarvis'.*hull_scale='jarvis'"):
        screen.evaluate(other, results)
    assert screen.evaluate(other, results, hull_scale="jarvis")["mae"] < 0.02
    with pytest.raises(InputError, match=r"'mp2020'.*'jarvis'"):
        screen.evaluate(ours, results, hull_scale="jarvis")
    for shift in (0.2, -0.2):
        truth = results.with_columns(pl.col("e_form") + shift)
        for rows, hull in ((truth, None), (truth.drop("e_above_hull"), "embedded")):
            with pytest.raises(InputError, match="does not seem to be on the mp2020 scale"):
                screen.evaluate(ours, rows, hull=hull)
        assert screen.evaluate(ours, truth, hull_scale="mp2020")["mae"] == pytest.approx(0.2, abs=0.01)


def test_high_polymorphs_are_no_mismatch(results, predictions):
    high = results.with_columns(pl.col("e_form", "e_form_pred") + 0.3).drop("e_above_hull")
    assert screen.evaluate(recorded(high, predictions), high, hull="embedded")["mae"] < 0.02


def test_published_predictions_score_the_same_on_either_references(data):
    truth = pl.read_parquet(data / "wbm_dev_truth.parquet")
    if "pred_chgnet" not in truth.columns:
        pytest.skip("needs the published predictions")
    crystals = truth.join(pl.read_parquet(data / "wbm_initial.parquet"), on="material_id", maintain_order="left")
    older = truth.with_columns(formula=reduced_formulas(read_crystals(crystals).compositions))
    newer = moved(older, NEWER, "e_form", "pred_chgnet")
    expected = scores(truth, truth, column="pred_chgnet").expected
    for predicted, true in ((older, older), (older, newer), (newer, newer)):
        assert expected == scores(predicted, true, column="pred_chgnet")
    # A weak model's errors cannot tell, but the leaderboard's name for the column does.
    submitted = moved(older, NEWER, "pred_megnet").select("material_id", e_form_per_atom_megnet="pred_megnet")
    expected = scores(truth, truth, column="pred_megnet").expected
    assert expected == scores(submitted, newer, column="e_form_per_atom_megnet")
