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
    cache_key: str
    length: int
    packed: bytes


def pieces(groups: Iterable[list[Slice]], link: Link) -> list[Piece]:
    """Each group goes to the pile of its first slice."""
    found = []
    for group in groups:
        first = group[0]
        key = uid_digest(f"{link}/{link_key(link, first)}")
        # A folder's name could be guessed from a digest of that alone, and no store may tell it.
        cache_key = uid_digest(f"{key}/{first.file}") if link == "folder" else key
        found.append(Piece(key, cache_key, len(group), pack_slices(group)))
    return found


class Piles:
    """Slices by their `link_key`. Memory holds only where each piece lies."""

    def __init__(self) -> None:
        self.parcels: dict[str, Parcel] = {}
        self.lengths: dict[str, int] = {}
        self.cache_keys: dict[str, str] = {}

    def add(self, found: Iterable[Piece]) -> None:
        for key, cache_key, length, packed in found:
            self.cache_keys[key] = min(self.cache_keys.get(key, cache_key), cache_key)
            self.parcels.setdefault(key, Parcel().spooled()).add(packed)
            self.lengths[key] = self.lengths.get(key, 0) + length
