"""How many rows of an input have each status, for progress and for a closing summary."""

from collections import Counter
from collections.abc import Iterable, Iterator

import polars as pl

from featurize.errors import InputError
from featurize.runtime.progress import progress_bar


class NoUsableRowError(InputError):
    """Every row of an input has a status other than "ok"."""


def counted(
    frames: Iterable[pl.DataFrame],
    counts: Counter[str],
    origin: str,
    total: int | None,
    title: str,
    may_be_useless: bool = False,
) -> Iterator[pl.DataFrame]:
    """Pass frames on while counting statuses and showing progress. No usable row is an error."""
    first_refusal = ""
    with progress_bar(title, total, "rows") as show:
        for frame in frames:
            counts.update(dict(frame["status"].value_counts().iter_rows()))
            if not first_refusal and not counts["ok"] and len(frame) and "detail" in frame.columns:
                first_refusal = f"; {frame['material_id'][0]!s:.80}: {frame['detail'][0]}"
            show(counts.total(), "")
            yield frame
    if not counts["ok"] and not may_be_useless:
        cause = f" ({listed_counts(counts)}){first_refusal}" if counts else "; it is empty"
        raise NoUsableRowError(f"{origin}: no usable row{cause}")


def describe_counts(counts: Counter[str], seconds: float, n_resumed: int = 0) -> str:
    """The first line of a closing summary."""
    rate = (counts.total() - n_resumed) / seconds
    return f"{counts.total():,} rows in {seconds:.1f} s ({rate:,.0f} a second): {listed_counts(counts)}"


def listed_counts(counts: Counter[str]) -> str:
    """Such as "9 ok, 1 unreadable"."""
    return ", ".join(f"{count:,} {name}" for name, count in counts.most_common() if name)
