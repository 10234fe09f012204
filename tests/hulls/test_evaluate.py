import gzip
import json

import polars as pl
import pytest

import screen
from featurize import InputError

PUBLISHED = {
    "voronoi_rf": (0.340, 0.142, 0.40),
    "megnet": (0.505, 0.129, 0.46),
    "alignn": (0.567, 0.092, 0.58),
    "esnet": (0.563, 0.108, 0.81),
    "chgnet": (0.616, 0.061, 0.88),
    "mace_mp_0": (0.663, 0.055, 0.82),
    "mace_mpa_0": (0.830, 0.028, 0.95),
    "orb_v2": (0.853, 0.029, 0.96),
    "eqv2": (0.894, 0.020, 0.97),
}
# A hit, a hit by rounding, a miss, a false alarm, one too far off, and one without a prediction.
TRUTH = pl.DataFrame(
    {"material_id": list("abcdef"), "e_form": [-1.0] * 6, "e_above_hull": [-0.1, 0.0004, -0.1, 0.1, 0.2, -0.2]}
)
PREDICTED = pl.DataFrame(
    {
        "material_id": list("abcdez"),
        "e_form_pred": [-1.2, -1.0, -0.8, -1.15, -7.0, 0.0],
        "p_stable": [0.9, 0.8, 0.1, 0.6, 1.0, 0.5],
    }
)


@pytest.mark.parametrize("name", PUBLISHED)
def test_published_scores(name, data):
    truth = data / "wbm_dev_truth.parquet"
    if f"pred_{name}" not in pl.read_parquet_schema(truth):
        pytest.skip("needs the published predictions")
    found = screen.evaluate(truth, truth, column=f"pred_{name}", top_k=2007)
    assert (round(found["f1"], 3), round(found["mae"], 3), round(found["top_k"]["precision"], 2)) == PUBLISHED[name]


def test_rules_on_rows_worked_by_hand():
    found = screen.evaluate(PREDICTED, TRUTH, top_k=2)
    expected = {
        "n": 6,
        "n_missing": 2,
        "precision": 2 / 3,
        "recall": 0.5,
        "f1": 4 / 7,
        "accuracy": 0.5,
        "daf": 1,
        "mae": 0.1375,
    }
    assert {key: found[key] for key in expected} == pytest.approx(expected)
    assert found["top_k"]["precision"] == 0.5
    assert screen.evaluate(PREDICTED, TRUTH, top_k=2, rank_by="p_stable")["top_k"]["precision"] == 1
    assert screen.evaluate(PREDICTED, TRUTH, threshold=0.1)["precision"] == 1


def test_leaderboard_truth_and_submission(command, tmp_path):
    names = {"e_form": "e_form_per_atom_mp2020_corrected", "e_above_hull": "e_above_hull_mp2020_corrected_ppd_mp"}
    TRUTH.rename(names).with_columns(unique_prototype=pl.col("material_id") < "c").write_csv(tmp_path / "truth.csv")
    PREDICTED.write_csv(tmp_path / "p.csv")
    result = command("screen", "evaluate", "p.csv", "--truth", "truth.csv", "--json", "--submission", "s.csv.gz")
    assert json.loads(result.stdout)["unique_prototypes"]["f1"] == 1
    assert gzip.decompress((tmp_path / "s.csv.gz").read_bytes()).startswith(b"material_id,e_form_per_atom\na,-1.2\n")


def test_own_dft_results_against_a_hull(predictions):
    truth = predictions.select("material_id", e_form=pl.col("e_form_pred") - 0.01)
    found = screen.evaluate(predictions, truth, hull="embedded")
    assert found["mae"] == pytest.approx(0.01, abs=1e-3) and found["precision"] == 1
    with pytest.raises(InputError, match="Give hull="):
        screen.evaluate(predictions, truth)


def test_ambiguous_or_unrelated_ids_are_refused():
    with pytest.raises(InputError, match="different predictions for the id 'a'"):
        screen.evaluate(PREDICTED.with_columns(material_id=pl.lit("a")), TRUTH)
    with pytest.raises(InputError, match="no material_id in common"):
        screen.evaluate(PREDICTED[-1:], TRUTH)


def test_units_in_headers_are_converted_or_refused():
    truth = TRUTH.with_columns(pl.col("e_form") * 2, pl.col("e_above_hull") * 1000, formula=pl.lit("NaCl"))
    named = truth.rename({"e_form": "e_form (eV/f.u.)", "e_above_hull": "e_above_hull (meV/atom)"})
    predicted = PREDICTED.select("material_id", (pl.col("e_form_pred") * 1000).alias("mine (meV/atom)"))
    found, expected = screen.evaluate(predicted, named, column="mine"), screen.evaluate(PREDICTED, TRUTH)
    assert (found["f1"], found["mae"]) == pytest.approx((expected["f1"], expected["mae"]))
    with pytest.raises(InputError, match="no formula is given"):
        screen.evaluate(PREDICTED, named.drop("formula"))
    with pytest.raises(InputError, match="'e_above_hull' reaches 200, so it is not in eV/atom"):
        screen.evaluate(PREDICTED, truth)


def test_only_the_gga_rows_of_a_mixed_truth_are_scored():
    others = TRUTH.with_columns(e_form=-1.3, thermo_type=pl.lit("R2SCAN"))
    mixed = pl.concat([others, TRUTH.with_columns(thermo_type=pl.lit("GGA_GGA+U"))])
    assert screen.evaluate(PREDICTED, mixed) == screen.evaluate(PREDICTED, TRUTH)


@pytest.mark.parametrize(
    "options", [{"top_k": 0}, {"top_k": 2.5}, {"rank_by": "P_stable"}, {"threshold": "0"}, {"column": 3}]
)
def test_bad_options_are_named_as_python_spells_them(options):
    with pytest.raises(InputError, match=f"^{next(iter(options))}="):
        screen.evaluate(PREDICTED, TRUTH, **options)


@pytest.mark.parametrize(
    "save",
    [
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: text.replace(",", ";").replace(".", ","),
        lambda text: "DFT results\n\n" + text.replace("\n", "\n,,\n"),
        lambda text: text.replace(",", "\t").replace("material_id", " ID").replace("e_form", "E_form (eV/atom)"),
    ],
)
def test_truth_files_as_people_save_them(save, tmp_path):
    (tmp_path / "truth.csv").write_text(save(TRUTH.write_csv()), newline="")
    assert screen.evaluate(PREDICTED, tmp_path / "truth.csv") == screen.evaluate(PREDICTED, TRUTH)


def test_an_empty_column_is_named_as_the_cause():
    with pytest.raises(InputError, match="no row has both an id and its energies"):
        screen.evaluate(PREDICTED, TRUTH.with_columns(e_form=None))
