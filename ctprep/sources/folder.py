"""A folder of source files, on disk or inside a zip. Both are only ever read."""

import os
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from typing import IO, NamedTuple

from ctprep.errors import BadSliceError, ScanError

# The largest public CT collections expand to some hundred GiB, by a factor under 10.
MAX_ZIP_BYTES = 4 * 2**40
MAX_ZIP_ENTRY_BYTES = 16 * 2**30
MAX_ZIP_RATIO = 200
ZIP_RATIO_APPLIES_FROM = 2**30  # small zips of blank slices compress far better than that


class File(NamedTuple):
    name: str
    size: int
    stamp: int  # the time of its last change; in a zip, its CRC


@dataclass(frozen=True)
class Folder:
    path: str  # below the SOURCE, with forward slashes; empty for the SOURCE itself
    location: str  # the folder or the zip on disk
    inside: str | None = None  # its path in the zip

    def below(self, name: str) -> str:
        return f"{self.path}/{name}" if self.path else name

    @contextmanager
    def open(self, name: str, buffering: int = -1) -> Iterator[IO[bytes]]:
        try:
            if self.inside is None:
                with open(os.path.join(self.location, name), "rb", buffering) as file:
                    yield file
            else:
                archive, entries = open_zip(self.location)
                with archive.open(entries[f"{self.inside}/{name}".lstrip("/")]) as file:
                    yield file
        except (OSError, EOFError, zlib.error, zipfile.BadZipFile, NotImplementedError) as error:
            cause = getattr(error, "strerror", None) or error
            raise BadSliceError(f"{self.below(name)} cannot be read: {cause}") from None

    def read(self, name: str, size: int) -> bytes:
        """A file listed with `size`. A zip that understates it cannot fill the memory."""
        with self.open(name, buffering=0) as file:
            return file.read(size) if self.inside is not None else file.read()


def open_zip(location: str) -> tuple[zipfile.ZipFile, dict[str, zipfile.ZipInfo]]:
    """The zip and its files by path. Nothing is unpacked, so a name cannot place a file."""
    status = os.stat(location)
    return _open_zip(location, status.st_size, status.st_mtime_ns, os.getpid())


@lru_cache(maxsize=8)
def _open_zip(
    location: str, size: int, _changed: int, _process: int
) -> tuple[zipfile.ZipFile, dict[str, zipfile.ZipInfo]]:
    archive = zipfile.ZipFile(location)
    entries = {}
    for info in archive.infolist():
        name = info.filename.replace("\\", "/")
        if not name.endswith("/"):
            entries["/".join(p for p in name.split("/") if p not in ("", ".", ".."))] = info
    sizes = [info.file_size for info in entries.values()]
    allowed = min(MAX_ZIP_BYTES, max(ZIP_RATIO_APPLIES_FROM, MAX_ZIP_RATIO * size))
    if sum(sizes) > allowed or max(sizes, default=0) > MAX_ZIP_ENTRY_BYTES:
        raise ScanError(
            f"it expands to {sum(sizes):,} bytes, past the limits for a zip "
            f"({MAX_ZIP_RATIO} times its size, {MAX_ZIP_BYTES // 2**40} TiB in all, "
            f"{MAX_ZIP_ENTRY_BYTES // 2**30} GiB a file); if you trust it, unpack it first"
        )
    if any(info.flag_bits & 1 for info in entries.values()):
        raise ScanError("it needs a password; unpack it first")
    return archive, entries
