"""Neighbouring rows of the index, which are decoded only as far as they are used."""

from abc import ABC, abstractmethod
from functools import cached_property
from itertools import accumulate
from typing import Any, NamedTuple

from ctprep.store import parts
from ctprep.store.layout import encode
from ctprep.store.records import Entry

# What listing a store and `stats` need. These are stored a second time, column by column, because
# whole rows take ten times as long to decode.
COLUMNS = (
    *("id", "retired", "label", "split", "patient", "label_column", "columns", "mask_figures"),
    *("slices", "window", "kept", "image_pixels", "box_pixels", "shares_removed"),
)
SINGLE_ROWS = 6  # a part's first rows are decoded alone, since a sample of scans wants no more


class PartFile(NamedTuple):
    name: str
    data: bytes

    @classmethod
    def of(cls, pattern: str, data: bytes) -> "PartFile":
        return cls(parts.name_of(pattern, data), data)


class IndexPart(ABC):
    @property
    @abstractmethod
    def entries(self) -> list[Entry]: ...

    @abstractmethod
    def packed(self) -> "PackedPart": ...

    def entry(self, position: int) -> Entry:
        return self.entries[position]

    def column(self, name: str) -> list[Any]:
        """One attribute of each entry."""
        return [getattr(entry, name) for entry in self.entries]

    def cell(self, name: str, position: int) -> Any:
        return getattr(self.entries[position], name)


class NewPart(IndexPart):
    """Not yet written."""

    def __init__(self, entries: list[Entry]) -> None:
        self._entries = entries

    @property
    def entries(self) -> list[Entry]:
        return self._entries

    def packed(self) -> "PackedPart":
        rows = parts.pack(encode(vars(entry)) for entry in self.entries)
        columns = [parts.pack([encode(self.column(name))]) for name in COLUMNS]
        return PackedPart(
            PartFile.of("scans-{}.jsonl.gz", rows),
            PartFile.of("columns-{}.gz", b"".join(columns)),
            [0, *accumulate(map(len, columns))],
        )


class PackedPart(IndexPart):
    """Holds the bytes of its two files, since a later run may delete them."""

    def __init__(self, rows: PartFile, columns: PartFile, offsets: list[int]) -> None:
        self.rows, self.columns = rows, columns
        self.offsets = offsets  # where each of COLUMNS begins, and where the last ends
        self._cells: dict[str, list[Any]] = {}
        self._requests = 0

    @cached_property
    def entries(self) -> list[Entry]:
        return [Entry(**row) for row in parts.unpack(self.rows.data)]

    def packed(self) -> "PackedPart":
        return self

    def entry(self, position: int) -> Entry:
        self._requests += 1
        if self._requests > SINGLE_ROWS:
            return self.entries[position]
        return Entry(**parts.unpack_row(self.rows.data, position))

    def column(self, name: str) -> list[Any]:
        if name not in COLUMNS:
            return super().column(name)
        number = COLUMNS.index(name)
        return parts.unpack(self.columns.data[self.offsets[number] : self.offsets[number + 1]])[0]

    def cell(self, name: str, position: int) -> Any:
        if name not in self._cells:
            self._cells[name] = self.column(name)
        return self._cells[name][position]
