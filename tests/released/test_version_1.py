"""Files that the first release wrote. They never change, and must open whole for ever."""

import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import screen
import train
from featurize import InputError, featurize, read_crystals
from train.storage.folder import FORMAT_VERSION, save_model

RELEASED = Path(__file__).parent / "version-1"
CANDIDATES = RELEASED / "candidates.parquet"
MODELS = ["irnet17", "irnet17-composition", "site-irnet", "finetuned"]
TABLES = ["predictions.parquet", "predictions.csv", "shortlist.parquet", "shortlist.csv"]


def assert_as_released(found, model):
    expected = pl.read_csv(RELEASED / "expected.csv").filter(model=model).drop("model")
    assert len(expected) == 20
    assert_frame_equal(found.select(expected.columns), expected, check_dtypes=False, abs_tol=1e-4, rel_tol=0)


def stored(name):
    return pl.read_parquet(RELEASED / name.replace(".csv", ".parquet"))


@pytest.mark.parametrize("model", MODELS)
def test_a_model_predicts_the_same_and_survives_being_saved_again(model, tmp_path):
    assert_as_released(screen.run(CANDIDATES, model=RELEASED / model, hull="none"), model)
    loaded = train.load_model(RELEASED / model)
    manifest = json.loads((RELEASED / model / "model.json").read_text())
    assert (loaded.card, loaded.energy_scale) == (manifest["card"], manifest["energy_scale"])
    assert np.isin(read_crystals(CANDIDATES).compositions.keys(), loaded.fitted_compositions).sum() >= 10
    save_model(loaded, tmp_path)
    assert json.loads((tmp_path / "model.json").read_text())["format_version"] == FORMAT_VERSION
    assert_as_released(screen.run(CANDIDATES, model=tmp_path, hull="none"), model)


def test_its_own_digest_still_guards_a_folder(tmp_path):
    for name in ("seen.npz", "weights.npz"):
        (tmp_path / name).write_bytes((RELEASED / "irnet17" / name).read_bytes())
    text = (RELEASED / "irnet17" / "model.json").read_text()
    (tmp_path / "model.json").write_text(text.replace('"shortcuts": true', '"shortcuts": false'))
    with pytest.raises(InputError, match="does not match"):
        train.load_model(tmp_path)


@pytest.mark.parametrize("model", MODELS[:2])
@pytest.mark.parametrize("name", ["features.parquet", "features.csv"])
def test_a_feature_file_predicts_the_same(name, model):
    assert_as_released(screen.run(RELEASED / name, model=RELEASED / model, hull="none"), model)


def test_the_features_are_still_those_of_the_file():
    expected = stored("features.parquet")
    found = featurize(CANDIDATES).select(expected.columns)
    assert_frame_equal(found, expected, check_dtypes=False, abs_tol=1e-5, rel_tol=1e-5)


@pytest.mark.parametrize("name", TABLES)
def test_select_gives_back_the_stored_rows(name):
    found = screen.select(RELEASED / name, top=100, include_flagged=True).sort("row")
    columns = stored("predictions.parquet").columns
    assert_frame_equal(found.select(columns), stored(name).select(columns).sort("row"), check_dtypes=False)


@pytest.mark.parametrize("name", TABLES)
def test_evaluate_scores_every_row(name):
    truth = stored(name).select(
        "material_id", e_form=pl.col("e_form_pred") + 0.002, e_above_hull=pl.col("e_above_hull_pred") + 0.002
    )
    found = screen.evaluate(RELEASED / name, truth)
    assert found["n_missing"] == 0 and found["mae"] == pytest.approx(0.002, abs=6e-4)


@pytest.mark.parametrize("name", TABLES)
def test_report_shows_the_rows_and_their_model(name, tmp_path):
    page = Path(screen.report(RELEASED / name, tmp_path / "report.html")).read_text("utf-8")
    assert "heusler-Sc-Ga-Pd" in page and "site-irnet-mp" in page
