"""What discovery returns."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from ctprep.params import ReadOptions
from ctprep.volume import Volume, Window


class Reader(Protocol):
    """All that a worker needs to read one scan. It is small, and can be pickled."""

    def open(self, window: Window, options: ReadOptions) -> Volume: ...


@dataclass(frozen=True)
class Found:
    """A scan in a source, not yet decoded."""

    id: str
    source: str  # the SOURCE, as an absolute path
    path: str  # where it lies below the SOURCE
    format: str
    slices: int
    fingerprint: str
    reader: Reader
    label: str | None = None
    split: str | None = None
    patient: str | None = None
    columns: dict[str, str] = field(default_factory=dict)  # its row of the label table
    header: dict[str, str] = field(default_factory=dict)  # for the manifest; never stored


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
    failures: list[Failure] = field(default_factory=list)
    skipped: dict[str, Skipped] = field(default_factory=dict)  # by reason
    sources: list[str] = field(default_factory=list)  # those that were read in full

    def skip(self, reason: str, path: str, count: int = 1) -> None:
        self.skipped.setdefault(reason, Skipped(0, path)).count += count


def fingerprint(files: Iterable[tuple]) -> str:
    return hashlib.blake2b(ascii(sorted(files)).encode(), digest_size=12).hexdigest()
