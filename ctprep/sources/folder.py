"""A folder of source files, on disk or inside a zip. Both are only ever read."""

import io
import os
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import IO, NamedTuple, cast

from ctprep.errors import BadSliceError
from ctprep.sources.zips import open_entry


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
                with open_entry(self.location, f"{self.inside}/{name}".lstrip("/")) as entry:
                    yield cast(IO[bytes], io.BufferedReader(entry) if buffering else entry)
        except (OSError, EOFError, zlib.error, zipfile.BadZipFile, NotImplementedError) as error:
            cause = getattr(error, "strerror", None) or str(error) or "it is cut short"
            raise BadSliceError(f"{self.below(name)} cannot be read: {cause}") from None

    def read(self, name: str, size: int) -> bytes:
        """A file listed with `size`. A zip that understates it cannot fill the memory."""
        with self.open(name, buffering=0) as file:
            return file.read(size) if self.inside is not None else file.read()

    def read_start(self, name: str, length: int) -> bytes:
        with self.open(name, buffering=0) as file:
            return file.read(length)

    def crc(self, name: str) -> int:
        """The checksum that a zip would give this file."""
        crc = 0
        with self.open(name, buffering=0) as file:
            while block := file.read(2**20):
                crc = zlib.crc32(block, crc)
        return crc
