"""A user's CSV or xlsx table, however it was saved."""

import os
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import islice

from ctprep.errors import CtprepError
from ctprep.metadata.grids import open_grids
from ctprep.metadata.header_row import MOST_ROWS_ABOVE_HEADER, HeaderRow, header_rows
from ctprep.metadata.rows import PackedRows, Row
from ctprep.support.columns import key_kind
from ctprep.support.text import some_of
from ctprep.support.vocabulary import simplified

MAX_ROWS = 4_000_000


@dataclass(frozen=True)
class UserTable:
    name: str
    header: list[str]
    rows: Sequence[Row]
    notes: Sequence[str] = ()  # for the user, about what the file holds beside this table

    def where(self, row: Row) -> str:
        return f"{self.name}, row {row.number}"


def read_table(path: str | os.PathLike[str], *, known: Collection[str] = ()) -> UserTable:
    """The table under the row that looks most like its header.

    `known` holds the column names that the user stated, which help to find that row. A column
    with no name can be stated as `column 1`, `column 2` and so on.
    """
    name = os.fspath(path)
    with open_grids(name) as grids:
        headers = header_rows(grids, set(map(simplified, known)) - {""})
        if not headers:
            for grid in grids:
                list(islice(grid.rows(), MOST_ROWS_ABOVE_HEADER))  # raises if they are malformed
            raise CtprepError(
                f"{name} is empty, at least in its first {MOST_ROWS_ABOVE_HEADER} rows; it needs "
                "a header row, such as `scan,label`"
            )
        header = headers[0]
        if header.looks_like_data():
            raise CtprepError(
                f"{name} needs a header row, such as `scan,label`, but row {header.number} looks "
                "like data. If that row is the header, name its column of scans with --key"
            )
        columns = _columns(name, header)
        rows, unnamed = _read_rows(name, header, columns)
    return UserTable(name, list(columns), rows, _notes(name, headers, unnamed))


def _placeholder(position: int) -> str:
    return f"column {position + 1}"


def _columns(name: str, header: HeaderRow) -> dict[str, int]:
    """Each column's position. One with no name counts only where it may be the key."""
    names = [
        cell or (_placeholder(i) if simplified(_placeholder(i)) in header.stated else "")
        for i, cell in enumerate(header.cells)
    ]
    if not names[0] and not any(map(key_kind, names)) and _has_named_index(header):
        names[0] = _placeholder(0)
    for column, times in Counter(cell.casefold() for cell in names if cell).items():
        if times > 1:
            raise CtprepError(
                f"{name} has {times} columns called {column!r}; rename or delete all but one"
            )
    return {column: position for position, column in enumerate(names) if column}


def _has_named_index(header: HeaderRow) -> bool:
    """pandas and R write an unnamed first column, which holds row numbers or else row names."""
    return any(row[0] and not row[0].isdecimal() for row in header.below)


def _read_rows(
    name: str, header: HeaderRow, columns: dict[str, int]
) -> tuple[PackedRows, list[int]]:
    """The rows, and the positions of the columns that were left out although they hold values."""
    rows, unnamed = PackedRows(columns), set()
    width = max(columns.values()) + 1
    gaps = set(range(0 if _has_named_index(header) else 1, width)) - set(columns.values())
    for number, cells in islice(enumerate(header.grid.rows(), 1), header.number, None):
        if not any(cells) or cells == header.cells:
            continue
        if header.grid.sheet is None and any(cells[len(header.cells) :]):
            raise CtprepError(
                f"{name}, row {number} has more cells than the header in row {header.number}; "
                "name every column, and put quotes around any cell that holds the separator"
            )
        if len(rows) == MAX_ROWS:
            raise CtprepError(
                f"{name} is past the limit of {MAX_ROWS:,} rows for a table; keep one row a scan"
            )
        if gaps or len(cells) > width:
            unnamed |= {i for i, cell in enumerate(cells) if cell and (i >= width or i in gaps)}
        if any(cells[:width]):
            rows.append(number, cells[:width])
    return rows, sorted(unnamed)


def _notes(name: str, headers: list[HeaderRow], unnamed: list[int]) -> list[str]:
    notes = []
    if unnamed:
        listed = some_of(list(map(_placeholder, unnamed)))
        notes.append(f"{name}: values with no name in the header row were not read ({listed}).")
    if others := [repr(h.grid.sheet) for h in headers[1:] if h.grid.sheet and h.has_key]:
        notes.append(
            f"{name}: only the sheet {headers[0].grid.sheet!r} was read, and not "
            f"{some_of(others)}. To use another sheet, save it as a file of its own."
        )
    return notes
