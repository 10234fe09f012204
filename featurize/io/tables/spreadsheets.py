"""CSV and Excel sheets as people save them, as frames of text."""

import csv
import io
import re
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice

import polars as pl

from featurize.errors import InputError
from featurize.io.files.streams import MAX_IN_MEMORY, MAX_RECORD, File
from featurize.io.tables.columns import DAMAGE, LINE, matches

_SEPARATORS = ",;\t|"
_TITLE_ROWS = 50
_TOTALS = {"total", "totals", "grand total", "sum", "average", "mean"}
_BATCH_ROWS, _BATCH_CHARACTERS = 4096, 2 << 20
Row = Sequence[str | None]


def csv_frames(file: File, expected: Sequence[str]) -> Iterator[pl.DataFrame]:
    """The separator and header are those under which most of the `expected` names appear."""
    csv.field_size_limit(max(MAX_RECORD, csv.field_size_limit()))  # It is the whole process's, so it only rises.
    with file.open() as stream:
        text = stream.text()
        head = list(islice(text, _TITLE_ROWS))
        readings = {
            (separator, index): next(csv.reader([line[:1_000_000]], delimiter=separator, skipinitialspace=True), [])
            for index, line in enumerate(head)
            for separator in _SEPARATORS
        }
        if not readings:
            return
        separator, first = max(readings, key=lambda key: _likeness(readings[key], expected))
        lines = chain(head[first + 1 :], text)
        # Spaces after the separator are layout if the header has them, or if they stand before a quote.
        is_padded = f"{separator} " in head[first] or any(re.search(f'[{separator}] +"(?!")', line) for line in head)
        reader = csv.reader(lines, delimiter=separator, skipinitialspace=is_padded, strict=True)

        def rows() -> Iterator[tuple[int, Row]]:
            for row in reader:
                if any(row):
                    stream.record_ended()
                    yield first + 1 + reader.line_num, row

        try:
            yield from _frames(readings[separator, first], rows(), file.origin)
        except csv.Error as error:
            where = f"{file.origin}, row {first + 1 + reader.line_num}"
            raise InputError(f"{where}: a quote is unclosed or misplaced, or the file is cut short ({error})") from None


def excel_frames(file: File, expected: Sequence[str]) -> Iterator[pl.DataFrame]:
    """The one sheet that has the expected names."""
    import fastexcel

    with file.blamed(fastexcel.FastExcelError):
        source = file.seekable()
        if zipfile.is_zipfile(source) and sum(i.file_size for i in zipfile.ZipFile(source).infolist()) > MAX_IN_MEMORY:
            raise InputError(f"{file.origin}: over the limit of {MAX_IN_MEMORY >> 20} MB unpacked; save it as CSV")
        book = fastexcel.read_excel(source.getvalue() if isinstance(source, io.BytesIO) else source)
        loaded = (book.load_sheet(n, header_row=None, skip_rows=0, dtypes="string") for n in book.sheet_names)
        sheets = {sheet.name: sheet.to_polars() for sheet in loaded}
    likeness = {
        (name, index): _likeness(row, expected)
        for name, sheet in sheets.items()
        for index, row in enumerate(sheet.head(_TITLE_ROWS).iter_rows())
    }
    if not likeness:
        return
    name, first = max(likeness, key=likeness.__getitem__)
    rivals = {key[0] for key, score in likeness.items() if 0 < score[0] == likeness[name, first][0]}
    if len(rivals) > 1:
        raise InputError(f"{file.origin}: sheets {sorted(rivals)} all fit; save the one to use by itself")
    rows = enumerate(sheets[name].slice(first + 1).iter_rows(), first + 2)
    yield from _frames(sheets[name].row(first), rows, file.origin)


def _likeness(row: Row, expected: Sequence[str]) -> tuple[int, int]:
    """How much a row looks like the header: known names first, then cells that are not numbers."""
    cells = [cell.strip() for cell in row[:1000] if cell and len(cell) < 100]
    words = [cell for cell in cells if cell[:1].isalpha()]
    return len(matches(cells, *expected)), len(words)


def _frames(header: Row, rows: Iterable[tuple[int, Row]], origin: str) -> Iterator[pl.DataFrame]:
    names = [(name or "").strip() for name in header]
    if twice := sorted({name for name in names if name and names.count(name) > 1}):
        raise InputError(f"{origin}: the header has column '{twice[0]}' twice")
    batch, size, width, header = [], 0, len(names), list(header)
    for line, row in rows:
        filled = "".join(filter(None, row))
        if not filled.strip() or row == header:
            continue
        totals = next(filter(None, row)).strip(" :").lower() in _TOTALS
        damage = "is a row of totals; remove it" if totals else None
        if len(row) != width:
            if any(cell and cell.strip() for cell in row[width:]):
                damage = f"has {len(row)} cells under a header of {width}; is a separator unquoted?"
            row = [*row, *[None] * width][:width]
        batch.append((*row, line, damage))
        size += len(filled)
        if len(batch) == _BATCH_ROWS or size > _BATCH_CHARACTERS:
            yield _frame(names, batch)
            batch, size = [], 0
    yield _frame(names, batch)


def _frame(names: list[str], rows: Sequence[tuple[object, ...]]) -> pl.DataFrame:
    columns = zip(*rows, strict=True) if rows else [()] * (len(names) + 2)
    kinds = zip([*names, LINE, DAMAGE], [*[pl.String] * len(names), pl.Int64, pl.String], columns, strict=True)
    return pl.DataFrame([pl.Series(name, values, kind) for name, kind, values in kinds if name])
