"""The shipped models."""

import json
import shutil
from dataclasses import replace
from importlib.resources import files

import numpy as np
import polars as pl
import pytest
from helpers import disguised, native
from monty.serialization import loadfn
from pymatgen.core import Structure

import screen
from featurize import InputError, featurize, parse_formulas, read_crystals
from scripts.make_labels import forbidden_compositions
from train import load_model
from train.storage.folder import SHIPPED

MODELS = ["irnet-mp", "site-irnet-mp", "expt"]
NUMBERS = ["e_form_pred", "e_form_std", "volume_pred"]


def predict(given, model, **options):
    return screen.run(given, model=model, hull="none", **options)


@pytest.mark.parametrize("model", MODELS)
def test_predictions_ignore_cell_scale_and_batch(model, structures):
    expected = predict(structures, model).select(NUMBERS).to_numpy()
    others = [disguised(structure, seed, 0.8 + seed / 100) for seed, structure in enumerate(structures)]
    assert predict(others, model).select(NUMBERS).to_numpy() == pytest.approx(expected, abs=1e-3, rel=1e-4)
    crowd = predict(structures[::-1] * 20, model, workers=1).select(NUMBERS).to_numpy()
    assert crowd[: -len(structures) - 1 : -1] == pytest.approx(expected, abs=1e-4)
    assert predict(structures[5], model).select(NUMBERS).to_numpy() == pytest.approx(expected[5:6], abs=1e-4)


def test_a_small_rattle_moves_a_prediction_little(structures, predictions):
    rng = np.random.default_rng(0)
    shaken = [
        Structure(
            s.lattice, s.species, s.cart_coords + rng.normal(0, 1e-3 / 3**0.5, (len(s), 3)), coords_are_cartesian=True
        )
        for s in structures
    ]
    assert (screen.run(shaken)["e_form_pred"] - predictions["e_form_pred"]).abs().max() < 3e-3


@pytest.mark.parametrize("model", MODELS[:2])
def test_four_devices_give_the_same(model, command, candidates, tmp_path):
    (many := pl.concat([candidates] * 40)).write_parquet(tmp_path / "a.parquet")
    command(
        "screen", "run", "a.parquet", "--model", model, env={"XLA_FLAGS": "--xla_force_host_platform_device_count=4"}
    )
    difference = pl.read_parquet(tmp_path / "predictions.parquet")["e_form_pred"] - predict(many, model)["e_form_pred"]
    assert difference.abs().max() < 1e-4


def test_irnet_reads_a_feature_file(candidates, tmp_path):
    featurize(candidates, tmp_path / "f.parquet")
    assert (
        predict(tmp_path / "f.parquet", "irnet-mp")
        .select(NUMBERS)
        .equals(predict(candidates, "irnet-mp").select(NUMBERS))
    )


def test_known_perovskites_are_near_the_hull_and_a_swapped_one_is_not():
    found = screen.run(screen.enumerate_candidates("perovskite", ["Sr,Ba,Ti", "Ti,Zr,Sr", "O"]))
    above = dict(found.select("material_id", "e_above_hull_pred").iter_rows())
    assert abs(above["perovskite-Sr-Ti-O"]) < 0.1 and abs(above["perovskite-Ba-Zr-O"]) < 0.1
    assert above["perovskite-Ti-Sr-O"] > above["perovskite-Sr-Ti-O"] + 0.3
    assert found["volume_pred"][0] == pytest.approx(3.905**3 / 5, rel=0.06)  # measured SrTiO3


@pytest.mark.parametrize("model", MODELS[:2])
def test_flags(model):
    pair = [[0, 0, 0], [0.5, 0.5, 0.5]]
    rows = {
        "": (2.89 * np.eye(3), [28, 13], pair),
        "volume": (2.0 * np.eye(3), [28, 13], pair),
        "vacuum": (np.diag([2.89, 2.89, 20]), [28, 13], [[0, 0, 0], [0.5, 0.5, 0.07]]),
        "rare_element": (3.5 * np.eye(3), [28, 10], pair),
        "outside_reference": (3.5 * np.eye(3), [28, 10], pair),
    }
    model = load_model(model)
    model = replace(
        model, element_counts=np.where(np.arange(len(model.element_counts)) == 10, 19, model.element_counts)
    )
    found = screen.run(native(*rows.values(), (4.5 * np.eye(3), [28, 13], pair)), model=model)
    assert found["flags"][0] == "" and found["e_form_pred"].null_count() == 0
    assert all(flag in flags for flag, flags in zip([*rows, "volume"], found["flags"], strict=True))
    assert len(screen.select(found)) == 1 < len(screen.select(found, include_flagged=True))


def test_expt_flags_oxides(candidates):
    found = predict(candidates, "expt")
    outside = found["flags"].str.contains("outside_finetune_domain")
    assert outside.filter(found["formula"].str.contains("O")).all()
    assert not outside.filter(found["material_id"].str.starts_with("heusler")).any()


@pytest.mark.parametrize(("model", "f1", "mae"), [("irnet-mp", 0.50, 0.076), ("site-irnet-mp", 0.76, 0.036)])
def test_discovery_on_wbm(model, f1, mae, data):
    truth = pl.read_parquet(data / "wbm_dev_truth.parquet")
    found = screen.evaluate(
        screen.run(pl.read_parquet(data / "wbm_initial.parquet").join(truth, on="material_id"), model=model), truth
    )
    assert found["f1"] >= f1 and found["mae"] <= mae and found["n_missing"] == 0


@pytest.mark.parametrize(("model", "mae"), [("irnet-mp", 0.12), ("site-irnet-mp", 0.05)])
def test_energies_and_their_spread_hold_on_crystals_at_a_minimum(model, mae, relaxed_crystals):
    rows = relaxed_crystals.filter(pl.col("e_above_hull") < 0.05).sample(500, seed=0)
    found = predict(rows, model).with_columns(error=(pl.col("e_form_pred") - rows["e_form"]).abs())
    assert found["error"].mean() < mae and (found["error"] <= 2 * found["e_form_std"]).mean() > 0.85


def test_alkali_halides_have_their_measured_enthalpies():
    """To DFT's own error. pymatgen has the measurements, in eV for each formula unit."""
    table = loadfn(files("pymatgen.analysis.compatibility") / "exp_compounds.json.gz")
    measured = {row["formula"]: row["exp energy"] / 2 for row in table}
    found = predict(screen.enumerate_candidates("B1", ["Li,Na,K,Rb", "F,Cl,Br,I"]), "site-irnet-mp")
    errors = [e_form - measured[name] for name, e_form in found.select("formula", "e_form_pred").rows()]
    assert np.abs(errors).mean() < 0.1


@pytest.mark.parametrize("model", MODELS[:2])
def test_no_measured_composition_was_seen(model, data):
    table, mp = pl.read_csv(data / "expt_kim2017.csv"), pl.read_parquet(data / "mp.parquet")
    named = read_crystals(mp.join(table, left_on="material_id", right_on="mpid")).compositions
    assert not np.isin(
        np.r_[named.keys(), parse_formulas(table["formula"]).keys()], load_model(model).fitted_compositions
    ).any()


def edit_manifest(folder, **changes):
    (folder / "model.json").write_text(json.dumps(json.loads((folder / "model.json").read_text()) | changes))


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda f: (f / "model.json").unlink(), "has no model.json"),
        (lambda f: (f / "model.json").write_text('{"layers": []}'), "another program's"),
        (lambda f: (f / "model.json").write_text('{"form'), "damaged model folder: model.json"),
        (lambda f: edit_manifest(f, format_version=3), "newer than this release"),
        (lambda f: edit_manifest(f, elements={"Q": 1}), "damaged model folder: model.json"),
        (lambda f: (f / "weights.npz").write_bytes((f / "weights.npz").read_bytes()[:9999]), "weights.npz"),
        (lambda f: shutil.copy(SHIPPED / "expt" / "weights.npz", f), "does not match"),
        (lambda f: np.savez(f / "weights.npz", a=np.array([print], object)), "allow_pickle=False"),
    ],
)
def test_a_damaged_folder_gives_one_line(damage, cause, tmp_path):
    damage(folder := shutil.copytree(SHIPPED / "site-irnet-mp", tmp_path / "model"))
    with pytest.raises(InputError, match=cause) as raised:
        load_model(folder)
    assert "\n" not in str(raised.value)


def test_arrays_of_another_architecture_are_refused(candidates):
    model = load_model("site-irnet-mp")
    with pytest.raises(InputError, match="do not fit the architecture"):
        predict(candidates, replace(model, architecture=replace(model.architecture, message_width=8)))


def test_the_default_models_spread_and_chances_hold_on_wbm(data):
    truth = pl.read_parquet(data / "wbm_dev_truth.parquet")
    rows = pl.read_parquet(data / "wbm_initial.parquet").join(truth.select("material_id"), on="material_id")
    rows = screen.run(rows, hull=data / "mp_hull_2022.csv").join(truth, on="material_id").drop_nulls("p_stable")
    assert 0.91 <= ((rows["e_form_pred"] - rows["e_form"]).abs() <= 2 * rows["e_form_std"]).mean() <= 0.98
    best = rows.top_k(2007, by="p_stable")
    assert best["p_stable"].sum() <= 1.04 * (best["e_above_hull"].round(3) <= 0).sum()


@pytest.mark.parametrize("name", MODELS[:2])
def test_no_label_has_a_composition_that_models_are_scored_on(name, data):
    model = load_model(name)
    labelled = np.setdiff1d(model.fitted_compositions, model.dft_compositions, assume_unique=True)
    assert len(labelled) > 400_000
    assert not np.isin(labelled, forbidden_compositions(data)).any()
