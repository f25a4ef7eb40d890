"""What discovery returns."""

import hashlib
import os
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Protocol

from ctprep.params import ReadOptions
from ctprep.store.records import Entry
from ctprep.volume import Volume, Window


class Reader(Protocol):
    """All that a worker needs to read one scan. It is small, and can be pickled."""

    def open(self, window: Window, options: ReadOptions) -> Volume: ...


class SeriesInfo(NamedTuple):
    """What the headers say of a DICOM series."""

    series: str  # these three are digests
    study: str
    patient: str
    kernel: str
    thickness: float | None
    image_type: str
    body_part: str
    length_mm: float


@dataclass(frozen=True)
class Found:
    """A scan in a source, not yet decoded."""

    id: str
    source: str  # the SOURCE, as an absolute path
    path: str  # where it lies below the SOURCE
    format: str
    slices: int
    fingerprint: str
    reader: Reader | None
    problem: str | None = None  # why it cannot be read, where that is known already
    label: str | None = None
    split: str | None = None
    patient: str | None = None
    columns: dict[str, str] = field(default_factory=dict)  # its row of the label table
    series: SeriesInfo | None = None
    alias: str | None = None  # its anonymous id

    @property
    def stored_id(self) -> str:
        return self.alias or self.id

    def describe(self, entry: Entry) -> Entry:
        """`entry` with all that is known of this scan without reading it."""
        source, path = ("", "") if self.alias else (self.source, self.path)
        known = {name: getattr(self, name) for name in ("label", "split", "patient", "columns")}
        if self.series:
            known |= {"series": self.series.series, "header_patient": self.series.patient}
        return replace(entry, id=self.stored_id, source=source, path=path, retired=None, **known)


class Placed(Protocol):
    """A scan with a place in a source: one just found, or one in a store."""

    @property
    def id(self) -> str: ...
    @property
    def source(self) -> str: ...
    @property
    def path(self) -> str: ...


class Failure(NamedTuple):
    scan: str
    cause: str


@dataclass
class Skipped:
    """Files that were passed over for one reason."""

    count: int
    example: str


@dataclass
class Discovery:
    scans: list[Found] = field(default_factory=list)
    skipped: dict[str, Skipped] = field(default_factory=dict)  # by reason
    sources: list[str] = field(default_factory=list)
    _unreadable: dict[str, str] = field(default_factory=dict)

    def fail(self, path: str, cause: str) -> None:
        """Note a folder or file that may hold a scan and cannot be read."""
        self._unreadable[path] = cause

    def take_unreadable(self, source: str, taken: set[str]) -> list["Found"]:
        """Those noted since the last call, as scans, so that they can be listed and excluded."""
        causes, self._unreadable = self._unreadable, {}
        names = {path: path or os.path.basename(source) for path in causes}
        return [
            Found(name + "#unread" * (name in taken), source, path, "", 0, "", None, causes[path])
            for path, name in names.items()
        ]

    def skip(self, reason: str, path: str, count: int = 1) -> None:
        self.skipped.setdefault(reason, Skipped(0, path)).count += count


def fingerprint(files: Iterable[tuple]) -> str:
    return hashlib.blake2b(ascii(sorted(files)).encode(), digest_size=12).hexdigest()
