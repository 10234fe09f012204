"""What a log says of a long job."""

from featurize.runtime import progress


def test_the_time_left_follows_the_rate_of_new_work(monkeypatch, caplog):
    clock = iter([0, 1, 31, 40, 61])
    monkeypatch.setattr(progress, "time", type("Clock", (), {"monotonic": lambda: next(clock)}))
    with caplog.at_level("INFO", "featurize"), progress.progress_bar("Relaxing", 10_000, "rows") as show:
        for done in (4000, 4300, 4400, 4600):  # The first were resumed.
            show(done, "")
    assert caplog.messages == [
        "Relaxing: 4,300 of 10,000 rows, about 0:09:30 left",
        "Relaxing: 4,600 of 10,000 rows, about 0:09:00 left",
    ]
