"""Which row of a table is its header. Titles and notes may stand above it."""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from itertools import islice
from statistics import median_low

from ctprep.errors import CtprepError
from ctprep.metadata.grids import Grid
from ctprep.support.columns import ROLES, column_key, key_kind
from ctprep.support.text import DIGITS
from ctprep.support.vocabulary import simplified

MOST_ROWS_ABOVE_HEADER = 50
ROWS_COMPARED = 10  # below a row, to judge it by
NUMBER = re.compile(r"[-+]?\d[\d.,]*")


@dataclass(frozen=True)
class HeaderRow:
    """A row that could be the header."""

    grid: Grid
    number: int
    cells: list[str]
    above: list[str]
    below: list[list[str]]  # the next rows that are not empty
    stated: Collection[str]  # the column names that the user gave, simplified

    @property
    def has_key(self) -> bool:
        return any(key_kind(cell) or simplified(cell) in self.stated for cell in self.cells)

    @property
    def known_names(self) -> int:
        return sum(
            bool(key_kind(cell)) or column_key(cell) in ROLES or simplified(cell) in self.stated
            for cell in self.cells
        )

    def likeness(self) -> tuple[int, ...]:
        """Higher for a likelier header. A title may hold a word such as "Name", but fewer."""
        width = _width(self.cells)
        return (
            self.has_key,
            self.known_names,
            width >= median_low(map(_width, self.below or [self.cells])),
            width > _width(self.above),
            sum(simplified(cell) in self.stated for cell in self.cells),
            self._is_split(),
        )

    def likeness_between_grids(self) -> tuple[int, ...]:
        """Known names settle it. Without them, the shape of the rows has to."""
        if self.has_key:
            return True, self.known_names, self._is_split()
        return *self.likeness(), -self.number, _width(self.cells)

    def _is_split(self) -> bool:
        """Whether it and most rows below have several cells, as with the right delimiter."""
        return _width(self.cells) > 1 and median_low(map(len, self.below or [self.cells])) > 1

    def looks_like_data(self) -> bool:
        """It names no known column, and has a number or a cell like the one below it."""
        return not self.known_names and (
            any(map(NUMBER.fullmatch, self.cells))
            or any(
                cell and DIGITS.sub("0", cell) == DIGITS.sub("0", other)
                for row in self.below
                if row != self.cells
                for cell, other in zip(self.cells, row, strict=False)
            )
        )


def header_rows(grids: list[Grid], stated: Collection[str]) -> list[HeaderRow]:
    """The likeliest header of each grid that has rows, the best first."""
    best = (max(_candidates(grid, stated), key=HeaderRow.likeness, default=None) for grid in grids)
    return sorted(filter(None, best), key=HeaderRow.likeness_between_grids, reverse=True)


def _candidates(grid: Grid, stated: Collection[str]) -> Iterator[HeaderRow]:
    rows: list[list[str]] = []
    try:
        for row in islice(grid.rows(), MOST_ROWS_ABOVE_HEADER + ROWS_COMPARED):
            rows.append(row)
    except CtprepError:
        # The delimiter may be the wrong one. If it is chosen, the error comes again.
        if grid.sheet is not None:
            raise
    for index, row in enumerate(rows[:MOST_ROWS_ABOVE_HEADER]):
        if any(map(simplified, row)):
            below = list(islice(filter(any, rows[index + 1 :]), ROWS_COMPARED))
            yield HeaderRow(grid, index + 1, row, rows[index - 1] if index else [], below, stated)


def _width(row: list[str]) -> int:
    """Without the empty cells at its end."""
    return next((width for width in range(len(row), 0, -1) if row[width - 1]), 0)
