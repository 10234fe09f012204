"""`screen.run` as a function: it checks its arguments, and leaves the caller's process alone."""

import inspect
import os
import re
import shutil
import subprocess
import sys

import pytest

import screen
from featurize import InputError
from featurize.runtime.resources import cache_folder


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("workers", 0),
        ("workers", 1.5),
        ("workers", "2"),
        ("precision", "float16"),
        ("shard", "2/2"),
        ("shard", 1),
        ("scheduler", 8786),
        ("model", None),
        ("id_column", 0),
        ("top", 0),
        ("rank_by", "energy"),
    ],
)
def test_a_wrong_argument_is_named_before_the_input_is_opened(name, value):
    with pytest.raises(InputError, match=f"^{name}="):
        screen.run("no-such-file.parquet", **{name: value})


def test_one_kept_column_needs_no_list(candidates):
    assert screen.run(candidates[:2].with_columns(note=7), keep="note")["note"].to_list() == [7, 7]


def test_every_argument_is_documented():
    documented = re.findall(r"(?m)^    (\w+): ", inspect.getdoc(screen.run))
    assert documented == list(inspect.signature(screen.run).parameters)


WATCHED_RUN = """
import ctypes, gc, logging, os, signal, sys, threading
import jax, numba, polars, pyarrow  # What libraries do as they load is theirs.

def state():
    ours = [logging.getLogger(name) for name in ("", "featurize", "train", "screen")]
    return {
        "environment": dict(os.environ),
        "signals": [signal.getsignal(number) for number in signal.valid_signals()],
        "logging": [(log.level, list(log.handlers), log.propagate) for log in ours],
        "numba": {name: value for name, value in vars(numba.config).items() if name.isupper()},
        "jax": {name: jax.config.values[name] for name in jax_settings},
        "interpreter": (gc.get_threshold(), sys.getswitchinterval(), sys.excepthook, threading.excepthook),
        "paths": (os.getcwd(), list(sys.path)),
    }

jax_settings = list(jax.config.values)
symbols = []
sys.addaudithook(lambda event, arguments: event == "ctypes.dlsym" and symbols.append(arguments[1]))
before = state()
import screen
screen.run("in.parquet", "out.parquet", top=3, workers=2)
after = state()
assert not (changed := [name for name in before if before[name] != after[name]]), changed
assert "mallopt" not in symbols
"""


def test_a_run_leaves_the_process_as_it_was(candidates, predictions, tmp_path):
    candidates.write_parquet(tmp_path / "in.parquet")
    done = subprocess.run([sys.executable, "-c", WATCHED_RUN], cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")


def test_a_later_run_predicts_the_same_without_flax_and_after_its_traces_are_damaged(candidates, tmp_path):
    candidates.write_parquet(path := tmp_path / "in.parquet")
    expected = screen.run(path)["e_form_pred"].sum()
    code = f"import screen, sys; print(screen.run({str(path)!r})['e_form_pred'].sum(), 'flax' in sys.modules)"

    cache = tmp_path / "cache"
    shutil.copytree(cache_folder() / "traces", cache / "traces")
    for name in ("kernels", "xla"):
        (cache / name).symlink_to(cache_folder() / name)

    def imports_flax():
        environment = os.environ | {"IRNET_SCREEN_CACHE": str(cache)}
        total, imported = subprocess.check_output([sys.executable, "-c", code], text=True, env=environment).split()
        assert float(total) == pytest.approx(expected, abs=1e-4)
        return imported == "True"

    for file in (cache / "traces").iterdir():
        content = file.read_bytes()
        file.write_bytes(content[: len(content) // 2].ljust(len(content), b"\0"))
    assert imports_flax()
    assert not imports_flax()
