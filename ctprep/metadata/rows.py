"""A table's rows, packed so that they take little more memory than their file."""

from array import array
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import accumulate, islice
from typing import Any, NamedTuple


class Row(NamedTuple):
    number: int  # as the user's editor counts
    cells: Mapping[str, str]


class PackedRows(Sequence[Row]):
    """All cells in one buffer, at 4 bytes each on top of their text. A dict of str takes 80."""

    def __init__(self, columns: dict[str, int]) -> None:
        self.columns = columns  # each column's position in a row
        self._text = bytearray()
        self._cell_starts = array("I", [0])  # in `_text`
        self._row_starts = array("I", [0])  # in `_cell_starts`
        self._numbers = array("I")

    def append(self, number: int, cells: list[str]) -> None:
        """`cells` may leave out empty cells at the end."""
        encoded = list(map(str.encode, cells))
        ends = accumulate(map(len, encoded), initial=len(self._text))
        self._cell_starts.extend(islice(ends, 1, None))
        self._text += b"".join(encoded)
        self._row_starts.append(len(self._cell_starts) - 1)
        self._numbers.append(number)

    def cell(self, row: int, column: str) -> str:
        index = self._row_starts[row] + self.columns[column]
        if index >= self._row_starts[row + 1]:
            return ""
        return self._text[self._cell_starts[index] : self._cell_starts[index + 1]].decode()

    def __len__(self) -> int:
        return len(self._numbers)

    def __iter__(self) -> Iterator[Row]:
        return map(self._row, range(len(self)))

    def __getitem__(self, index: Any) -> Any:
        chosen = range(len(self))[index]
        return list(map(self._row, chosen)) if isinstance(chosen, range) else self._row(chosen)

    def _row(self, index: int) -> Row:
        return Row(self._numbers[index], _Cells(self, index))


class ChosenRows(Sequence[Row]):
    """The rows at some positions, left packed."""

    def __init__(self, rows: Sequence[Row], positions: Iterable[int]) -> None:
        self._rows, self._positions = rows, array("I", positions)

    def __len__(self) -> int:
        return len(self._positions)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return ChosenRows(self._rows, self._positions[index])
        return self._rows[self._positions[index]]


class _Cells(Mapping[str, str]):
    __slots__ = ("_index", "_rows")

    def __init__(self, rows: PackedRows, index: int) -> None:
        self._rows, self._index = rows, index

    def __getitem__(self, column: str) -> str:
        return self._rows.cell(self._index, column)

    def __iter__(self) -> Iterator[str]:
        return iter(self._rows.columns)

    def __len__(self) -> int:
        return len(self._rows.columns)

    def __repr__(self) -> str:
        return repr(dict(self))
