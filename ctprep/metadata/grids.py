"""The cells of a CSV or xlsx file, row by row, before it is known which row is the header."""

import csv
import io
import math
import os
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import datetime, time
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple
from zipfile import ZipFile

from ctprep.errors import CtprepError
from ctprep.metadata.number_formats import shown_number
from ctprep.support.tables import BLANKS, from_csv_cell

MAX_TABLE_BYTES = 256 * 2**20
MAX_LINE_LENGTH = 2**20
DELIMITERS = ",;\t|"


class Grid(NamedTuple):
    """A workbook's sheet, or a text split at one delimiter."""

    rows: Callable[[], Iterator[list[str]]]
    sheet: str | None = None


@contextmanager
def open_grids(name: str) -> Iterator[list[Grid]]:
    """The grids that could hold the file's table. Their rows are parsed only when asked for."""
    try:
        _require_small(name, os.path.getsize(name))
        data = Path(name).read_bytes()
    except OSError as error:
        raise CtprepError(f"{name}: {error.strerror}") from None
    if data.startswith(b"PK\3\4"):
        with warnings.catch_warnings(action="ignore"):  # openpyxl's, about styles
            yield _sheets(name, data)
    else:
        data = _as_utf8(name, data)
        yield [Grid(partial(_text_rows, name, data, delimiter)) for delimiter in DELIMITERS]


def _require_small(name: str, size: int) -> None:
    if size > MAX_TABLE_BYTES:
        raise CtprepError(
            f"{name} holds {size / 2**20:,.0f} MiB, past the limit of {MAX_TABLE_BYTES // 2**20} "
            "MiB for a table; save only the rows and columns that you need, as CSV"
        )


def _as_utf8(name: str, data: bytes) -> bytes:
    from charset_normalizer import from_bytes

    # These settings take the first encoding that fits. Judged by its looks, a table in UTF-8
    # can pass for Windows-1252.
    decoded = from_bytes(
        data,
        steps=1,
        chunk_size=1,
        threshold=math.inf,
        cp_isolation=["utf_8", "utf_16", "cp1252"],
        preemptive_behaviour=False,
    ).best()
    if decoded is None or "\0" in (text := str(decoded)):
        raise CtprepError(
            f"{name} is neither text nor xlsx: it holds NUL bytes, or has an unknown encoding; "
            "save it as CSV (UTF-8) or xlsx"
        )
    return text.encode()


def _text_rows(name: str, data: bytes, delimiter: str) -> Iterator[list[str]]:
    split = partial(csv.reader, delimiter=delimiter, skipinitialspace=True)
    number = 1
    row_lines: list[str] = []

    def lines() -> Iterator[str]:
        stream = io.TextIOWrapper(io.BytesIO(data), "utf-8", newline="")
        while line := stream.readline(MAX_LINE_LENGTH):
            if len(line) == MAX_LINE_LENGTH:
                raise CtprepError(
                    f"{name}, row {number} is past the limit of {MAX_LINE_LENGTH:,} characters "
                    "for a line; is this file a table?"
                )
            row_lines.append(line)
            yield line

    try:
        for row in split(lines()):
            if len(row_lines) > 1:  # a stray quote would swallow the rows below it
                next(split(row_lines, strict=True))
            cells = [cell.strip(BLANKS) for cell in row]
            yield list(map(from_csv_cell, cells)) if "'" in "".join(row_lines) else cells
            number += 1
            row_lines.clear()
    except csv.Error:
        raise CtprepError(
            f"{name}, row {number} opens a quote that is never closed, or has a cell of more than "
            f"{csv.field_size_limit():,} characters"
        ) from None


@contextmanager
def _reading_xlsx(name: str) -> Iterator[None]:
    try:
        yield
    except (CtprepError, MemoryError):
        raise
    except Exception as error:  # openpyxl raises anything on a damaged file
        raise CtprepError(
            f"{name} cannot be read as xlsx ({error}); save it again as xlsx or CSV"
        ) from None


def _sheets(name: str, data: bytes) -> list[Grid]:
    import openpyxl

    with _reading_xlsx(name):
        file = io.BytesIO(data)
        _require_small(name, sum(info.file_size for info in ZipFile(file).infolist()))
        book = openpyxl.load_workbook(file, read_only=True, data_only=True)
    visible = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]
    return [Grid(partial(_sheet_rows, name, sheet), sheet.title) for sheet in visible]


def _sheet_rows(name: str, sheet: Any) -> Iterator[list[str]]:
    with _reading_xlsx(name):
        sheet.reset_dimensions()  # some programs record them wrongly
        for row in sheet.iter_rows():
            yield [_shown(cell).strip(BLANKS) for cell in row]


def _shown(cell: Any) -> str:
    """A cell as the spreadsheet shows it, except that dates are always in ISO form."""
    value = cell.value
    if isinstance(value, int | float) and not isinstance(value, bool):
        return shown_number(value, cell.number_format or "")
    if isinstance(value, datetime) and value.time() == time.min:
        return value.date().isoformat()
    return "" if value is None else str(value)
