"""What the tables count of each scan, as arrays, so that a large store is summed quickly."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from ctprep.store.reader import Store
from ctprep.store.scan import Scan

Members = np.ndarray  # the positions of a group's scans


def field_of(scans: Iterable[Scan], name: str) -> Iterable[Any]:
    """One attribute of each scan's entry."""
    if isinstance(scans, Store):
        return scans.field(name)
    return (getattr(scan.entry, name) for scan in scans)


class Categories:
    """A column with few distinct values."""

    def __init__(self, cells: Iterable[str | None]) -> None:
        values: dict[str | None, int] = {}
        self._codes = np.array([values.setdefault(cell, len(values)) for cell in cells], int)
        self.values = values  # each with its code

    def select(self, members: Members, value: str | None) -> Members:
        return members[self._codes[members] == self.values.get(value, -1)]


class Census:
    def __init__(self, scans: Iterable[Scan]) -> None:
        self.scans = scans if isinstance(scans, Store) else list(scans)
        self.everyone: Members = np.arange(len(self.scans))
        self.labels = Categories(field_of(self.scans, "label"))
        self.splits = Categories(field_of(self.scans, "split"))
        self.slices, self.kept, self.image_pixels, self.box_pixels = (
            np.fromiter(field_of(self.scans, name), np.int64)
            for name in ("slices", "kept", "image_pixels", "box_pixels")
        )
        self.shares_removed = np.fromiter(field_of(self.scans, "shares_removed"), np.float64)
