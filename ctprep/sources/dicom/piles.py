"""Bringing together the slices that may be one series, wherever their files lie."""

from collections.abc import Iterable
from typing import NamedTuple

from ctprep.identity import uid_digest
from ctprep.sources.dicom.records import Slice, pack_slices
from ctprep.sources.dicom.uids import Link, link_key
from ctprep.support.spool import Parcel


class Piece(NamedTuple):
    """The slices that one task found for a pile."""

    key: str
    length: int
    packed: bytes


def pieces(groups: Iterable[list[Slice]], link: Link) -> list[Piece]:
    """Each group goes to the pile of its first slice."""
    return [
        Piece(uid_digest(f"{link}/{link_key(link, group[0])}"), len(group), pack_slices(group))
        for group in groups
    ]


class Piles:
    """Slices by their `link_key`. Memory holds only where each piece lies."""

    def __init__(self) -> None:
        self.parcels: dict[str, Parcel] = {}
        self.lengths: dict[str, int] = {}

    def add(self, found: Iterable[Piece]) -> None:
        for key, length, packed in found:
            self.parcels.setdefault(key, Parcel().spooled()).add(packed)
            self.lengths[key] = self.lengths.get(key, 0) + length
