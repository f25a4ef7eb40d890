"""A user's CSV or xlsx table, however it was saved."""

import csv
import io
import os
import re
import warnings
import zipfile
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from ctprep.errors import CtprepError, ScanError
from ctprep.sources.zips import open_zip
from ctprep.support.columns import ROLES, column_key, key_kind
from ctprep.support.tables import from_csv_cell

MAX_TABLE_BYTES = 512 * 2**20
MOST_ROWS_ABOVE_HEADER = 50
DELIMITERS = ",;\t|"


class Row(NamedTuple):
    number: int  # as the user's editor counts
    cells: dict[str, str]


@dataclass(frozen=True)
class UserTable:
    name: str
    header: list[str]
    rows: list[Row]

    def where(self, row: Row) -> str:
        return f"{self.name}, row {row.number}"


def read_table(path: str | os.PathLike[str]) -> UserTable:
    """The table under the row that looks most like its header."""
    name = os.fspath(path)
    try:
        if os.path.getsize(path) > MAX_TABLE_BYTES:
            raise CtprepError(
                f"{name} is past the limit of {MAX_TABLE_BYTES // 2**20} MiB for a table"
            )
        data = Path(path).read_bytes()
    except OSError as error:
        raise CtprepError(f"{name}: {error.strerror}") from None
    grids = _sheets(name) if data.startswith(b"PK\3\4") else _readings(name, data)

    def likeness(row: list[str]) -> tuple[int, int]:
        """To a header. A title block may hold a word such as "Name", but fewer known ones."""
        known = sum(bool(key_kind(cell)) or column_key(cell) in ROLES for cell in row)
        return known, min(2, sum(map(bool, row)))

    candidates = [
        (grid, top)
        for grid in grids
        for top, row in enumerate(grid[:MOST_ROWS_ABOVE_HEADER])
        if any(map(key_kind, row))
    ]
    best = max(candidates, key=lambda found: likeness(found[0][found[1]]), default=None)
    if best is None:
        raise CtprepError(
            f"{name} needs a header row that names a column `scan`, `PatientID`, "
            "`StudyInstanceUID` or `SeriesInstanceUID`"
        )
    return _table(name, *best)


def _table(name: str, grid: list[list[str]], top: int) -> UserTable:
    header = grid[top]
    for column, times in Counter(cell.casefold() for cell in header if cell).items():
        if times > 1:
            raise CtprepError(f"{name} has {times} columns called {column!r}; keep one")
    rows = []
    for number, cells in enumerate(grid[top + 1 :], top + 2):
        if any(cells[len(header) :]):
            raise CtprepError(
                f"{name}, row {number} has more cells than the header; quote any that holds the "
                "separator"
            )
        padded = cells + [""] * (len(header) - len(cells))
        if any(cells) and cells != header:
            rows.append(Row(number, {h: c for h, c in zip(header, padded, strict=False) if h}))
    return UserTable(name, [column for column in header if column], rows)


def _readings(name: str, data: bytes) -> Iterator[list[list[str]]]:
    """The text, split by each separator in turn."""
    from charset_normalizer import from_bytes

    decoded = from_bytes(data, threshold=1, cp_isolation=["utf_8", "utf_16", "cp1252"]).best()
    if decoded is None or "\0" in (text := str(decoded)):
        raise CtprepError(f"{name} is neither text nor xlsx; save it as CSV (UTF-8) or xlsx")
    for delimiter in DELIMITERS:
        rows = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
        try:
            grid = [[from_csv_cell(_tidy(cell)) for cell in row] for row in rows]
        except csv.Error as error:
            raise CtprepError(f"{name}, row {rows.line_num}: {error}") from None
        if text.count('"') % 2 and grid and any("\n" in cell for cell in grid[-1]):
            raise CtprepError(f"{name}, row {len(grid)} opens a quote that is never closed")
        yield grid


def _tidy(cell: str) -> str:
    return cell.strip().strip("\ufeff\u200b").strip()


def _sheets(name: str) -> list[list[list[str]]]:
    import openpyxl

    try:
        if sum(info.file_size for info in open_zip(name)[1].values()) > MAX_TABLE_BYTES:
            raise ScanError(f"it expands past the limit of {MAX_TABLE_BYTES // 2**20} MiB")
        with open(name, "rb") as file, warnings.catch_warnings(action="ignore"):  # about styles
            book = openpyxl.load_workbook(file, read_only=True, data_only=True)
            sheets = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]
            for sheet in sheets:
                sheet.reset_dimensions()  # some programs record them wrongly
            return [[[*map(_shown, row)] for row in sheet.iter_rows()] for sheet in sheets]
    except (ScanError, zipfile.BadZipFile, KeyError, ValueError, OSError, SyntaxError) as error:
        raise CtprepError(f"{name} cannot be read as xlsx ({error}); save it again") from None


def _shown(cell: Any) -> str:
    """A cell as the spreadsheet shows it: 7.0 as 7, and as 007 where it is formatted so."""
    value = cell.value
    if isinstance(value, int | float) and not isinstance(value, bool) and value % 1 == 0:
        digits = len(cell.number_format) if re.fullmatch("0+", cell.number_format or "") else 0
        return f"{int(value):0{digits}}"
    return "" if value is None else _tidy(str(value)).removesuffix(" 00:00:00")
