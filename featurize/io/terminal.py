"""Small tables as lines of text."""

import polars as pl


def table_lines(table: pl.DataFrame) -> list[str]:
    """The header and the rows in aligned columns, with numbers to the right and floats to three decimals.

    >>> table_lines(pl.DataFrame({"name": ["NaCl", "C"], "e": [-2.0, None]}))
    ['name       e', 'NaCl  -2.000', 'C']
    """
    columns = []
    for column in table:
        style = ".3f" if column.dtype.is_float() else ""
        cells = [column.name, *("" if value is None else format(value, style) for value in column)]
        padded = str.rjust if column.dtype.is_numeric() else str.ljust
        width = max(map(len, cells))
        columns.append([padded(cell, width) for cell in cells])
    return ["  ".join(cells).rstrip() for cells in zip(*columns, strict=True)]
