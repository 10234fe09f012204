"""Locks, work folders and temporary files."""

import errno
import fcntl
import os
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from featurize import InputError
from featurize.io.output import check_output
from featurize.runtime import resuming
from featurize.runtime.files import read_checked, replacing, write_checked
from featurize.runtime.resuming import work_folder


@pytest.fixture(params=[None, 524, errno.ENOLCK, errno.ENOSYS])
def opened(request, monkeypatch, tmp_path):
    """Opens a work folder on a file system that has flock, or that answers it with an error."""

    def refuse(*_):
        raise OSError(request.param, "no flock here")

    if request.param:
        monkeypatch.setattr(fcntl, "flock", refuse)
        monkeypatch.setattr(resuming, "_LEASE_SECONDS", 0.6)
    return lambda: work_folder(tmp_path / ".work", "part-*", tmp_path / "out")


def test_a_second_run_is_refused_and_a_finished_one_leaves_nothing(opened, tmp_path):
    with opened() as folder:
        (folder.path / "part-0").touch()
        with pytest.raises(InputError, match="out: another run"), opened():
            pass
        assert folder.has_work()
    assert not list(tmp_path.iterdir())


def test_work_is_kept_for_the_same_run_only(opened, tmp_path):
    with pytest.raises(KeyboardInterrupt), opened() as folder:
        folder.claim(["a", 1])
        (folder.path / "part-0").mkdir()
        raise KeyboardInterrupt
    with pytest.raises(KeyboardInterrupt), opened() as folder:
        assert not folder.holds_other_work(["a", 1]) and folder.holds_other_work(["a", 2])
        folder.claim(["a", 1])
        assert folder.has_work()
        folder.claim(["a", 2])
        assert not folder.has_work()
        raise KeyboardInterrupt
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(("opened", "damaged"), [(None, False), (524, False), (524, True)], indirect=["opened"])
def test_the_lock_of_a_dead_run_is_taken_over(opened, tmp_path, monkeypatch, damaged):
    if damaged:  # filelock watches an unreadable lease for 2 s, which the wait must outlast.
        monkeypatch.setattr(resuming, "_LEASE_SECONDS", 3.0)
    with opened() as folder:
        left = {path: path.read_bytes() for path in folder.path.iterdir()}
    folder.path.mkdir()
    for path, content in left.items():
        path.write_bytes(bytes(len(content)) if damaged else content)
    with opened():
        pass
    assert not list(tmp_path.iterdir())


@given(st.binary(min_size=1), st.data())
def test_any_damage_to_a_checked_file_is_seen(tmp_path, content, data):
    write_checked(path := tmp_path / "file", content)
    assert read_checked(path) == content
    whole = path.read_bytes()
    at = data.draw(st.integers(0, len(whole) - 1))
    for damaged in (whole[:at], whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :], bytes(len(whole))):
        path.write_bytes(damaged)
        assert read_checked(path) is None
    (other := tmp_path / "other").write_bytes(whole)
    assert read_checked(other) is None


def test_only_the_temporary_files_of_dead_processes_are_removed(tmp_path):
    killed = """
import os, pathlib
from featurize.runtime.files import replacing
with replacing(pathlib.Path("out.csv")) as temporary:
    temporary.write_text("half")
    os._exit(0)
"""
    with replacing(tmp_path / "live.csv") as live:
        live.write_text("whole")
        subprocess.run([sys.executable, "-c", killed], cwd=tmp_path, check=True)
        assert len(list(tmp_path.glob(".*.out.csv"))) == 1
        users, recent, old = (
            tmp_path / name for name in (".irnet-notes", ".irnet-00000000-1-0000000a.x", ".irnet-00000000-1-0000000b.x")
        )
        for path in (users, recent, old):
            path.touch()
        for path in (users, old):
            os.utime(path, (0, 0))
        check_output(tmp_path / "out.csv", [])
        assert set(tmp_path.iterdir()) == {live, users, recent}
