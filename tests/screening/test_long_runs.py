"""Killed, sharded or on a cluster, a run gives the rows of a plain one."""

import os
import resource
import signal

import jax
import polars as pl
import pytest
from distributed import LocalCluster
from helpers import wait_for
from polars.testing import assert_frame_equal

import screen
from featurize import InputError
from featurize.runtime.workers import in_parser_process
from train.prediction.devices import borrowed
from train.prediction.forward_pass import ForwardPass

RUN = "screen", "run", "../many.parquet", "-o", "out.parquet"


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    frame = screen.enumerate_candidates(
        "heusler", ["Sc-Zn,Y-Cd,La-Lu", "Li,Mg,Al,Si,Ca,Ga-Se,In-Te,Tl-Bi", "metals"]
    ).drop("material_id")
    frame.write_parquet(path := tmp_path_factory.getbasetemp() / "many.parquet", row_group_size=7000)
    return screen.run(path).drop("provenance")


def assert_same(found, plain):
    assert_frame_equal(found.drop("provenance", "stable_pred", strict=False), plain.drop("stable_pred"), abs_tol=1e-4)


def started(command, tmp_path, *words):
    """A run that has finished one more part."""
    before = set(tmp_path.glob(".out.parquet.parts/[0-9]*.arrow"))
    process = command(*RUN, "--workers", 1, *words, background=True)
    wait_for(lambda: set(tmp_path.glob(".out.parquet.parts/[0-9]*.arrow")) - before, process)
    return process


def test_a_stopped_run_resumes_and_a_second_is_refused(plain, command, tmp_path):
    for number, status in ((signal.SIGKILL, -9), (signal.SIGTERM, 143), (signal.SIGINT, 130)):
        process = started(command, tmp_path)
        process.send_signal(signal.SIGSTOP)
        with pytest.raises(InputError, match="another run"):
            screen.run(tmp_path.parent / "many.parquet", tmp_path / "out.parquet")
        process.send_signal(number)
        process.send_signal(signal.SIGCONT)
        assert process.wait() == status and not (tmp_path / "out.parquet").exists()
    assert "Resuming after" in command(*RUN).stderr
    assert_same(pl.read_parquet(tmp_path / "out.parquet"), plain)
    assert [path.name for path in tmp_path.iterdir()] == ["out.parquet"]


def test_other_options_start_afresh(plain, command, tmp_path):
    process = started(command, tmp_path, "--hull", "none")
    process.kill()
    process.wait()
    assert "starting afresh" in command(*RUN).stderr
    assert_same(pl.read_parquet(tmp_path / "out.parquet"), plain)


def test_a_failed_write_keeps_the_old_output_and_the_finished_work(plain, tmp_path, caplog):
    (output := tmp_path / "out.csv").write_text("old")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2 << 20, limits[1]))
    try:
        with pytest.raises(InputError, match=r"out\.csv: cannot write"):
            screen.run(tmp_path.parent / "many.parquet", output)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert output.read_text() == "old"
    with caplog.at_level("INFO", "screen"):
        assert screen.run(tmp_path.parent / "many.parquet", output).collect()["formula"].equals(plain["formula"])
    assert f"Resuming after {len(plain):,}" in caplog.text


def test_a_parser_process_that_dies_gives_a_message_and_is_replaced():
    with pytest.raises(InputError, match="a worker process died"):
        in_parser_process(os._exit, 1, 2)
    assert in_parser_process(abs, -1, 2) == 1


def test_an_accelerator_gets_large_batches_and_a_word_in_the_summary(plain, tmp_path, monkeypatch, caplog):
    source, cut_into_batches, calls = tmp_path.parent / "many.parquet", ForwardPass._batches, []

    def watched(*arguments):
        batches = list(cut_into_batches(*arguments))
        calls.append([int((batch.rows >= 0).sum()) for batch in batches])
        return iter(batches)

    monkeypatch.setattr(ForwardPass, "_batches", watched)
    screen.run(source, shard="0/4", workers=2)
    cpu_part, cpu_batch = max(map(sum, calls)), max(map(max, calls))
    for module in ("devices", "forward_pass"):
        monkeypatch.setattr(f"train.prediction.{module}.accelerator", lambda: "1 × stand-in")
    with caplog.at_level("INFO", "screen"):
        assert_same(screen.run(source, tmp_path / "out.parquet", workers=2).collect(), plain)
    assert max(map(sum, calls)) > 2 * cpu_part and max(map(max, calls)) > 16 * cpu_batch
    assert "On 1 × stand-in. The limit was the" in caplog.text


@pytest.mark.parametrize("pool_size", [None, "7"])
def test_a_worker_leaves_the_environment_and_jax_as_they_were(candidates, monkeypatch, pool_size):
    def state():
        return dict(os.environ), dict(jax.config.values), jax.devices(), jax.device_put(0).devices()

    monkeypatch.setattr("train.prediction.devices._idle", [])  # so that clients are made and programs loaded
    monkeypatch.delenv("PJRT_NPROC", raising=False)
    if pool_size:
        monkeypatch.setenv("PJRT_NPROC", pool_size)
    before = state()
    with borrowed(one_core=True) as first, borrowed(one_core=True) as second:
        assert len({first[0].client, second[0].client, jax.devices()[0].client}) == 3
        assert state() == before
    screen.run(candidates[:3])
    with borrowed(one_core=True) as again:
        assert again in (first, second)
    assert state() == before


def test_shards_are_the_whole_and_only_together(plain, candidates, tmp_path):
    source, shards = tmp_path.parent / "many.parquet", [tmp_path / f"{i}.parquet" for i in range(4)]
    assert_same(pl.concat(screen.run(source, path, shard=f"{i}/4") for i, path in enumerate(shards)).collect(), plain)
    whole = screen.select(plain, top=20, hull="embedded", energy_scale="mp2020")
    assert screen.select(shards[::-1], top=20)["material_id"].equals(whole["material_id"])
    screen.run(candidates, foreign := tmp_path / "foreign.parquet", shard="3/4")
    (copy := tmp_path / "copy.parquet").write_bytes(shards[0].read_bytes())
    for given, cause in (
        (shards[:3], "3/4 of this run is missing"),
        ([*shards, copy], "0/4 is given twice"),
        ([*shards[:3], foreign], "do not belong"),
    ):
        with pytest.raises(InputError, match=cause):
            screen.select(given)
    with pytest.raises(InputError, match="holds shard 0/4"):
        screen.run(source, shards[0], shard="1/4")


def test_shards_of_text_keep_row_numbers_and_may_be_empty(candidates, tmp_path):
    candidates[:3].drop("material_id").write_ndjson(tmp_path / "a.jsonl")
    for index in range(5):
        screen.run(tmp_path / "a.jsonl", tmp_path / f"out{index}.csv", shard=f"{index}/5")
    assert sorted(screen.select(str(tmp_path / "out*.csv"))["material_id"]) == ["0", "1", "2"]


def test_a_cluster_survives_a_lost_worker(plain, command, tmp_path):
    options = {
        "host": "127.0.0.1",
        "scheduler_port": 0,
        "dashboard_address": "127.0.0.1:0",
        "worker_dashboard_address": None,
    }
    with LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster:
        process = started(command, tmp_path, "--scheduler", cluster.scheduler_address)
        os.kill(cluster.workers[0].pid, signal.SIGKILL)
        assert process.poll() is None
        messages = process.communicate(timeout=200)[1]
        assert process.returncode == 0 and "large graph" not in messages, messages
    assert_same(pl.read_parquet(tmp_path / "out.parquet"), plain)
