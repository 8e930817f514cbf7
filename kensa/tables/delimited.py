"""Reads CSV and TSV as spreadsheets save them: any separator, a title above, empty rows."""

import csv
import io
import itertools
import re
from collections.abc import Iterator

from kensa.tables.columns import BadLine, Columns, Row

_SEPARATORS = ",;\t|"
# Room for a title and notes above the header.
MAX_HEADER_LINE = 100
_TOTAL = re.compile(r"(?:grand |sub-?)?totals?\b[\W\d]*(?:(?:cases|rows)[\W\d]*)?|sum:?", re.I)
_FIGURE = re.compile(r"[\W\d]*(?:cases|rows)?|=[A-Z]+\(.*\)", re.I)


def delimited_rows(text: str, columns: Columns) -> list[Row]:
    # The csv module's limit on a cell, 128 KB, is global and less than a long document needs.
    usual_limit = csv.field_size_limit(len(text) + 1)
    try:
        if not (lines := io.StringIO(text).readlines()):
            return []
        start, separator = _find_header(lines, columns)
        cure = f"Put a cell that holds {separator!r} in double quotes."
        return named_rows(_records(lines, start, separator), columns, cure)
    finally:
        csv.field_size_limit(usual_limit)


def named_rows(records: Iterator[tuple[int, list[str]]], columns: Columns, cure: str) -> list[Row]:
    """The first record is the header. `cure` is for a cell that lies beyond it."""
    rows = list(_rows(records, columns, cure))
    if len(rows) > 1:
        _refuse_total(rows[-1])
    return rows


def _refuse_total(last: Row) -> None:
    """It could be a real row called "total", so it is not dropped in silence either."""
    words = [cell for cell in last.fields.values() if not _FIGURE.fullmatch(cell)]
    if len(words) == 1 and _TOTAL.fullmatch(label := words[0]) and _is_first(label, last):
        raise BadLine(
            last.line,
            f"{label!r} looks like a spreadsheet's closing total. Delete that row, or rename it.",
        )


def _is_first(cell: str, row: Row) -> bool:
    return bool(next(filter(None, row.fields.values())) == cell)


def _rows(records: Iterator[tuple[int, list[str]]], columns: Columns, cure: str) -> Iterator[Row]:
    header_line, header = next(records, (0, []))
    names = columns.names(header, header_line)
    last_named = max((index for index, name in enumerate(names) if name), default=0)
    for line, cells in records:
        if cells == header:  # Exports that were joined end to end.
            continue
        fields = {
            name: ""
            for index, name in enumerate(names)
            if name and (name not in columns or index < len(cells))
        }
        for index, (name, cell) in enumerate(itertools.zip_longest(names, cells)):
            if name and cell is not None:
                fields[name] = cell
            elif cell and index > last_named:
                raise BadLine(
                    line,
                    f"{cell[:40]!r} lies beyond the last column of the header on line "
                    f"{header_line}. {cure}",
                )
        yield Row(line, fields)


def _find_header(lines: list[str], columns: Columns) -> tuple[int, str]:
    """The first line that names the most wanted columns, and the separator that shows them."""

    def likeness(candidate: tuple[int, str]) -> tuple[int, int, int]:
        index, separator = candidate
        row = next(csv.reader([lines[index]], delimiter=separator, skipinitialspace=True), [])
        cells = [cell for cell in row if cell.strip()]
        wanted = {columns.name(cell) for cell in cells if cell in columns}
        return len(wanted), -index if len(cells) > 1 else -len(lines), len(cells)

    first_lines = range(min(len(lines), MAX_HEADER_LINE))
    return max(itertools.product(first_lines, _SEPARATORS), key=likeness)


def _records(lines: list[str], start: int, separator: str) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(lines[start:], delimiter=separator, skipinitialspace=True, strict=True)
    line = start + 1
    try:
        for record in reader:
            cells = [cell.strip() for cell in record]
            if any(cells):
                yield line, cells
            line = start + reader.line_num + 1
    except csv.Error as error:
        raise BadLine(
            line,
            f"a double quote is out of place ({error}). Put the whole cell in double quotes, "
            'and write "" for each one inside it.',
        ) from error
