"""Whatever happens to the parts of a stopped run, the next gives the right rows and redoes only what it must."""

import errno
from pathlib import Path

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

import screen
from featurize import InputError
from screen.pipeline.journal import open_journal


def half_zeroed(path):
    data = path.read_bytes()
    path.write_bytes(data[: len(data) // 2].ljust(len(data), b"\0"))


def truncated(path):
    path.write_bytes(path.read_bytes()[:-1])


@given(st.lists(st.sampled_from([None, half_zeroed, truncated, Path.unlink]), min_size=1, max_size=6), st.booleans())
def test_exactly_the_lost_parts_are_scored_again(tmp_path, fates, knows_the_end):
    start, end, scored = 100, 170, []

    def score(first, stop):
        for row in range(first, stop or end, 10):
            scored.append(row)
            yield pl.DataFrame({"row": range(row, row + 10)})

    with pytest.raises(KeyboardInterrupt), open_journal(tmp_path / "out", "same") as journal:
        list(journal.completed(score, start, start + 10 * len(fates)))
        raise KeyboardInterrupt
    for fate, file in zip(fates, sorted(journal.folder.glob("*.arrow")), strict=True):
        if fate:
            fate(file)
    intact = {start + 10 * index for index, fate in enumerate(fates) if fate is None}
    scored.clear()
    with open_journal(tmp_path / "out", "same") as journal:
        rows = pl.concat(journal.completed(score, start, end if knows_the_end else None))
        assert rows["row"].to_list() == pl.concat(journal.frames())["row"].to_list() == list(range(start, end))
    assert scored == [row for row in range(start, end, 10) if row not in intact]
    assert journal.n_resumed == 10 * len(intact) and not list(tmp_path.iterdir())


@pytest.fixture
def stopped(candidates, tmp_path, monkeypatch):
    """The input and output of a run of four parts, whose disk filled up at the last."""
    inputs = [tmp_path / f"{index}.parquet" for index in range(4)]
    for path, frame in zip(inputs, candidates.iter_slices(-(-len(candidates) // 4)), strict=True):
        frame.write_parquet(path)
    output, write = tmp_path / "out" / "out.parquet", Path.write_bytes

    def fill_up(path, data):
        if len(list(path.parent.glob("[0-9]*.arrow"))) == 3:
            write(path, data[:10])
            raise OSError(errno.ENOSPC, "full")
        return write(path, data)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "write_bytes", fill_up)
        with pytest.raises(InputError, match=r"out\.parquet: cannot write \(No space left on device\); finished rows"):
            screen.run(inputs, output)
    assert not list(output.parent.rglob(".irnet-*"))
    return inputs, output


@pytest.mark.parametrize(
    ("files", "said"), [("*-*[0-9].arrow", "damaged, and are done again: 3"), ("identity", "afresh"), (1, "again: 1")]
)
def test_a_run_with_damaged_parts_ends_with_the_right_rows(stopped, predictions, caplog, files, said):
    inputs, output = stopped
    folder = output.with_name(".out.parquet.parts")
    for file in folder.glob(files) if isinstance(files, str) else [sorted(folder.glob("*.arrow"))[files]]:
        half_zeroed(file)
    with caplog.at_level("INFO", "screen"):
        found = screen.run(inputs, output).collect()
    assert_frame_equal(found, predictions.drop("provenance"), abs_tol=1e-4)
    assert said in caplog.text and list(output.parent.iterdir()) == [output]
