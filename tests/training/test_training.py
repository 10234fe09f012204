import signal

import numpy as np
import polars as pl
import pytest
from helpers import free_port, wait_for

import screen
import train
from featurize import InputError, featurize, parse_formulas

SMALL = {
    "irnet17": ["--widths", "64,64,32", "--batch-size", "40"],
    "site-irnet": ["--widths", "24x2", "--batch-size", "64"],
}


def steps(folder):
    return pl.read_csv(folder / "steps.csv")["train_mae"].to_numpy()


@pytest.fixture
def pretrain(command, labelled, tmp_path):
    labelled.write_parquet(tmp_path / "data.parquet")
    return lambda arch, *words, **options: command(
        "train", "pretrain", "data.parquet", "--arch", arch, *SMALL[arch], *words, **options
    )


def test_pretraining_cleans_excludes_learns_and_records(labelled, tmp_path):
    dirty = labelled.with_columns(labelled["e_form"].clone().scatter([0, 1], [None, 7.0]))
    excluded = pl.DataFrame({"formula": [labelled["formula"][2], None], "mpid": [None, labelled["material_id"][3]]})
    options = {"widths": "64,32", "epochs": 30, "batch_size": 64, "learning_rate": 0.01, "energy_scale": "Mine"}
    model = train.pretrain(dirty, tmp_path, exclude=excluded, **options)
    assert model.card["data"][0]["dropped"] == {
        "with no energy": 1,
        "outside -20 to 5 eV/atom": 1,
        "with an excluded composition": 2,
    }
    assert not np.isin(parse_formulas(labelled["formula"][2:4]).keys(), model.fitted_compositions).any()
    found = screen.run(labelled, model=tmp_path, hull="none")
    unseen = ~np.isin(parse_formulas(labelled["formula"]).keys(), model.fitted_compositions)
    assert (found["e_form_pred"] - labelled["e_form"]).abs().filter(unseen).mean() < 0.25 * labelled["e_form"].std()
    assert model.energy_scale == "mine"
    assert {path.name for path in tmp_path.iterdir()} == {
        "model.json",
        "weights.npz",
        "seen.npz",
        "CARD.md",
        "learning_curve.csv",
        "learning_curve.html",
        "steps.csv",
    }
    with pytest.raises(InputError, match="overwrite=True"):
        train.pretrain(dirty, tmp_path, **options)
    features = featurize(dirty, keep=["e_form"])
    assert train.pretrain(features, tmp_path, exclude=excluded, overwrite=True, **options).digest == model.digest


def test_polymorphs_stay_on_one_side_of_a_split(labelled, tmp_path):
    doubled = pl.concat([labelled, labelled]).select("formula", "e_form")
    options = {"arch": "irnet17-composition", "widths": "16", "shortcuts": False, "epochs": 1}
    model = train.pretrain(doubled, tmp_path / "a", **options)
    assert (
        np.isin(parse_formulas(doubled["formula"]).keys(), model.fitted_compositions).sum()
        == model.card["split"]["train"]
    )
    scores = train.pretrain(doubled, tmp_path / "b", split="random", **options).card["scores"]
    assert scores["test_new_compositions"]["rows"] < scores["test"]["rows"]
    found = screen.run(pl.DataFrame({"formula": ["KZnF3", "UO2", "?"]}), model=model, hull="none")
    assert found["status"].to_list() == ["ok", "unsupported_element", "unreadable"]


def test_another_scale_and_a_bound_do_not_shift_the_models_own(labelled, tmp_path):
    shifted = labelled.with_columns(pl.col("e_form") + 1)
    bounds = labelled.with_columns(pl.col("e_form") - 3, is_lower_bound=True)
    model = train.pretrain(
        [labelled, shifted, bounds],
        tmp_path,
        arch="site-irnet",
        widths="24x2",
        epochs=6,
        batch_size=128,
        energy_scale=["a", "b", "a"],
        weight=[1, 1, 2],
    )
    errors = screen.run(labelled, model=model, hull="none")["e_form_pred"] - labelled["e_form"]
    assert abs(errors.median()) < 0.05 and errors.abs().mean() < 0.2


def test_pretraining_converts_the_unit_of_a_header(labelled, tmp_path):
    table = labelled.select("formula", (1000 * pl.col("e_form")).alias("e_form (meV/atom)"))
    model = train.pretrain(table, tmp_path, arch="irnet17-composition", widths="16", shortcuts=False, epochs=1)
    assert model.card["data"][0]["dropped"] == {}
    assert model.weights["energy/bias"] == pytest.approx(labelled["e_form"].mean(), abs=0.1)


def test_an_empty_table_is_called_empty(labelled, tmp_path):
    with pytest.raises(InputError, match="no usable row; it is empty"):
        train.pretrain(labelled.clear(), tmp_path)


def test_divergence_is_an_error(labelled, tmp_path):
    with pytest.raises(InputError, match=r"diverged.*learning_rate="):
        train.pretrain(labelled, tmp_path, widths="16", epochs=20, learning_rate=1e6)
    assert not (tmp_path / "model.json").exists()


@pytest.mark.parametrize("arch", ["irnet17", pytest.param("site-irnet", marks=pytest.mark.slow)])
def test_one_and_four_devices_follow_the_same_curve(arch, pretrain, tmp_path):
    for n in (1, 4):
        pretrain(arch, "-o", n, "--epochs", 2, env={"XLA_FLAGS": f"--xla_force_host_platform_device_count={n}"})
    assert steps(tmp_path / "4")[:20] == pytest.approx(steps(tmp_path / "1")[:20], rel=1e-3)
    assert len(steps(tmp_path / "1")) >= 20


def test_two_hosts_follow_the_same_curve(pretrain, tmp_path):
    address = f"127.0.0.1:{free_port()}"
    words = "irnet17", "--epochs", 2, "-o"
    hosts = [
        pretrain(*words, "two", "--coordinator", address, "--process", f"{i}/2", background=True) for i in range(2)
    ]
    try:
        for host in hosts:
            assert host.wait(200) == 0, host.stderr.read()
    finally:
        for host in hosts:
            host.kill()
    pretrain(*words, "one")
    assert steps(tmp_path / "two")[:20] == pytest.approx(steps(tmp_path / "one")[:20], rel=1e-3)
    assert not (tmp_path / "two" / ".training").exists()


def test_sigterm_stops_hosts_that_train_together(pretrain, tmp_path):
    words = "irnet17", "--epochs", 100_000, "-o", "out", "--coordinator", f"127.0.0.1:{free_port()}", "--process"
    host = pretrain(*words, "0/1", background=True)
    try:
        wait_for(lambda: any(tmp_path.glob("out/.training/data-0")), host)
        host.terminate()
        assert host.wait(60) == 128 + signal.SIGTERM
    finally:
        host.kill()


def test_a_killed_run_resumes_to_the_same_weights(pretrain, tmp_path):
    words = "site-irnet", "--epochs", 30, "-o"
    process = pretrain(*words, "killed", background=True)
    wait_for(lambda: any(p.name.isdigit() for p in tmp_path.glob("killed/.training/checkpoints*/*")), process)
    process.kill()
    process.wait()
    with pytest.raises(InputError, match="has not finished"):
        train.load_model(tmp_path / "killed")
    assert "other data or options" in pretrain(*words, "killed", "--seed", 1, status=1).stderr
    assert "Resuming" in pretrain(*words, "killed").stderr
    pretrain(*words, "whole")
    assert train.load_model(tmp_path / "killed").digest == train.load_model(tmp_path / "whole").digest
