"""What discovery gives: scans that are not yet decoded, and the files that were passed over."""

import hashlib
import os
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from ctprep.identity import Marks
from ctprep.params import ReadOptions
from ctprep.volume import Volume, Window


class Reader(Protocol):
    """All that a worker needs to read one scan. It is small, and can be pickled."""

    def open(self, window: Window, options: ReadOptions) -> Volume: ...


class SeriesInfo(NamedTuple):
    """What the headers say of a DICOM series."""

    series: str  # these three are digests
    study: str
    patient: str
    has_birth_date: bool
    kernel: str
    thickness: float | None
    image_type: str
    body_part: str
    length_mm: float


@dataclass(frozen=True)
class SourceScan:
    """A scan in a source, not yet decoded."""

    id: str
    source: str  # the SOURCE, as an absolute path
    path: str  # where it lies below the SOURCE
    format: str
    slices: int
    fingerprint: str
    reader: Reader | None
    problem: str | None = None  # why it cannot be read, where that is known already
    series: SeriesInfo | None = None

    @property
    def marks(self) -> Marks:
        series, patient = (self.series.series, self.series.patient) if self.series else (None, None)
        return Marks(self.fingerprint, self.slices, series, patient)


class Skipped(NamedTuple):
    """Files that were passed over for one reason."""

    reason: str
    example: str
    count: int = 1  # type: ignore[assignment]

    def __str__(self) -> str:
        return f"Skipped {self.reason}: {self.count:,}, such as {self.example}."


class Unreadable(NamedTuple):
    """A folder or file that may hold a scan, and cannot be read."""

    path: str
    cause: str

    def as_scan(self, source: str, taken: set[str]) -> SourceScan:
        """As a scan that fails, so that it can be listed and excluded."""
        name = self.path or os.path.basename(source)
        name += "#unread" * (name in taken)
        return SourceScan(name, source, self.path, "", 0, "", None, self.cause)


def by_reason(skipped: Iterable[Skipped]) -> dict[str, Skipped]:
    totals: dict[str, Skipped] = {}
    for files in skipped:
        first = totals.get(files.reason, files._replace(count=0))
        totals[files.reason] = first._replace(count=first.count + files.count)
    return totals


def fingerprint(files: Iterable[tuple]) -> str:
    return hashlib.blake2b(ascii(sorted(files)).encode(), digest_size=12).hexdigest()
