"""A table of points. The rows of one scan are kept as one, so that they bind as a label's does."""

import math
import re
import shlex
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from itertools import chain

from ctprep.errors import CtprepError
from ctprep.masks.annotations import Point
from ctprep.metadata.key_column import Match, stated_column
from ctprep.metadata.labels import ROWS_JUDGED
from ctprep.metadata.mask_options import CLEAR, Path
from ctprep.metadata.privacy import identifies
from ctprep.metadata.recipe import POSITION, Cells, KeptRow
from ctprep.metadata.table import Row, UserTable, read_table
from ctprep.support.columns import KEY_KINDS, column_key, key_kind

SPELLINGS = ("coord{}", "{}", "{}_mm", "{}_coord", "world_{}", "pos_{}", "center_{}", "centre_{}")
DECIMAL_COMMA = re.compile(r"[-+]?\d+,\d+")
NO_POINTS = UserTable(CLEAR, ["scan", "x", "y", "z"], [])
# Each of a scan's points has a line in every kept cell, unless all the lines would be the same.
LINE = "\n"


def read_points(path: Path, known: Collection[str]) -> UserTable:
    """`known` holds the column names that the user stated."""
    if path == CLEAR:
        return NO_POINTS
    table = read_table(path, known=known)
    _axes(table)
    return table


def _axes(table: UserTable) -> list[str]:
    for spelling in SPELLINGS:
        found = [stated_column(table, [spelling.format(axis)]) for axis in "xyz"]
        if all(found):
            return list(filter(None, found))
    raise CtprepError(
        f"{table.name} needs the columns coordX, coordY and coordZ, or x, y and z, with patient "
        f"coordinates (LPS) in millimetres. Its columns are {', '.join(table.header)}"
    )


@dataclass(frozen=True)
class PointGroups:
    table: UserTable  # the first row of each group of rows that name the same scan
    cells: dict[int, Cells]  # what is kept of each group, by the number of that row
    columns: list[str]  # the ones kept beside the position
    withheld: list[str]

    def notes(self, match: Match) -> list[str]:
        if self.table.name == CLEAR:
            return []
        sizes = {number: 1 + cells[POSITION].count(LINE) for number, cells in self.cells.items()}
        count, key = sum(sizes[row.number] for row, _ in match.rows), match.column
        columns = [column for column in self.columns if column != key]
        notes = [
            f"{count:,} of the {sum(sizes.values()):,} points in {self.table.name} match a scan, "
            f"by the column {key!r}." + f" Stored with them: {', '.join(columns)}." * bool(columns)
        ]
        if withheld := [column for column in self.withheld if column != key]:
            notes.append(
                f"Not stored with the points, as they could identify people: {', '.join(withheld)}"
                f". To keep one, pass --keep-column {shlex.quote(withheld[0])}."
            )
        return notes


def group_points(table: UserTable, keys: Collection[str], keep: Collection[str]) -> PointGroups:
    """`keys` and `keep` are the names given as --key and --keep-column."""
    axes, naming = _axes(table), _naming_columns(table, keys)
    asked = {stated_column(table, [name]) for name in keep}
    others = [column for column in table.header if column not in axes]
    sample = table.rows[:: 1 + len(table.rows) // ROWS_JUDGED]

    def is_withheld(header: str) -> bool:
        pairs = {(*(row.cells[c] for c in naming), row.cells[header]) for row in sample}
        return header not in asked and identifies(header, [pair[-1] for pair in pairs])

    withheld = list(filter(is_withheld, others))
    columns = [column for column in others if column not in withheld]
    firsts: dict[tuple[str, ...], Row] = {}
    lines: dict[int, list[list[str]]] = defaultdict(lambda: [[] for _ in range(1 + len(columns))])
    has_commas = any("," in row.cells[axis] for row in sample for axis in axes)

    @lru_cache(maxsize=1024)  # so that equal cells share their memory
    def shared(cell: str) -> str:
        is_decimal = has_commas and DECIMAL_COMMA.fullmatch(cell)
        return cell.replace(",", ".") if is_decimal else cell.replace(LINE, " ")

    for row in table.rows:
        first = firsts.setdefault(tuple([row.cells[column] for column in naming]), row)
        positions, *rest = lines[first.number]
        positions.append(" ".join([_number(table, row, axis) for axis in axes]))
        for column, own in zip(columns, rest, strict=True):
            own.append(shared(row.cells[column]))
    # The recipe would take a column called `patient` for the scan's own.
    names = [f"{c} (table)" if c in ("patient", POSITION) else c for c in columns]
    cells = {
        number: {POSITION: LINE.join(positions)}
        | {n: LINE.join(own) if len(set(own)) > 1 else own[0] for n, own in zip(names, rest)}  # noqa: B905
        for number, (positions, *rest) in lines.items()
    }
    groups = UserTable(table.name, naming or table.header, list(firsts.values()), table.notes)
    return PointGroups(groups, cells, columns, withheld)


def _naming_columns(table: UserTable, keys: Collection[str]) -> list[str]:
    """Those that may say which scan a row means. Beside an exact one, an `id` counts the points."""
    stated = stated_column(table, keys)
    is_exact = stated or any(key_kind(column) in KEY_KINDS[:3] for column in table.header)
    kinds = set(KEY_KINDS) - ({"any"} if is_exact else set())
    naming = [column for column in table.header if column == stated or key_kind(column) in kinds]
    return naming and naming + [c for c in table.header if column_key(c) == "split"]


def _number(table: UserTable, row: Row, column: str) -> str:
    cell = row.cells[column]
    text = cell.replace(",", ".").replace("\N{MINUS SIGN}", "-")
    try:
        if math.isfinite(float(text)) and "_" not in text:
            return text
    except ValueError:
        pass
    raise CtprepError(
        f"{table.where(row)}: its {column} is {cell!r}, which is not a number of millimetres; "
        "correct or delete the row"
    )


def points_in(rows: Sequence[KeptRow]) -> tuple[Point, ...]:
    """The points that a scan's kept rows hold."""
    return tuple(chain.from_iterable(_points(row.cells) for row in rows))


def _points(cells: Cells) -> list[Point]:
    positions = cells[POSITION].split(LINE)
    lines = {name: cell.split(LINE) for name, cell in cells.items() if name != POSITION}
    # Points with equal cells share them, which saves much of the memory.
    columns = cache(lambda *values: dict(zip(lines, values, strict=True)))
    full = (own if len(own) > 1 else own * len(positions) for own in lines.values())
    points = []
    for position, *values in zip(positions, *full, strict=True):
        x, y, z = map(float, position.split())
        points.append(Point((x, y, z), columns(*values)))
    return points
