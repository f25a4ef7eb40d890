"""Reading a zip in place, from any thread, with every file's checksum checked."""

import io
import os
import re
import threading
import zipfile
from functools import lru_cache
from typing import IO, Any

from ctprep.errors import ScanError

# The largest public CT collections expand to some hundred GiB, by a factor under 10.
MAX_ZIP_BYTES = 4 * 2**40
MAX_ZIP_ENTRY_BYTES = 16 * 2**30
MAX_ZIP_RATIO = 200
ZIP_RATIO_APPLIES_FROM = 2**30  # small zips of blank slices compress far better than that

METHODS = {zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA}
DEFLATE64 = 9
ENCRYPTED, UTF8_NAME = 0x1, 0x800  # an entry's flags
# WinZip writes a.z01, a.z02 and last a.zip; 7-Zip writes a.zip.001, a.zip.002.
SPLIT_PART = re.compile(r"\.(z\d\d|zip\.\d{3})$", re.IGNORECASE)
UNPACK = "unpack it first with 7-Zip (`7z x FILE`)"
IS_SPLIT = f"the zip is split into several files; put them all in one folder, and {UNPACK}"

Entries = dict[str, zipfile.ZipInfo]


def open_zip(location: str) -> tuple[zipfile.ZipFile, Entries]:
    """The zip and its files by path. Nothing is unpacked, so a name cannot place a file."""
    status = os.stat(location)
    return _open_zip(location, status.st_size, status.st_mtime_ns, os.getpid())


def open_entry(location: str, path: str) -> "Entry":
    archive, entries = open_zip(location)
    return Entry(archive.open(entries[path]))


class Entry(io.RawIOBase):
    """A file in a zip. It seeks by reading, since from Python 3.12 on a forward seek in an
    uncompressed entry turns off its checksum."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file, self.name = file, file.name

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._file.tell()

    def read(self, size: int = -1) -> bytes:
        return self._file.read(size)

    def readall(self) -> bytes:
        return self._file.read()

    def readinto(self, buffer: Any) -> int:
        data = self._file.read(len(buffer))
        buffer[: len(data)] = data
        return len(data)

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        while whence == os.SEEK_END and self.read(2**20):
            pass
        target = offset if whence == os.SEEK_SET else self.tell() + offset
        if target < self.tell():
            self._file.seek(0)
        while self.read(min(2**20, max(0, target - self.tell()))):
            pass
        return self.tell()

    def close(self) -> None:
        self._file.close()
        super().close()


class _ZipOnDisk(io.BufferedReader):
    """From Python 3.12 on, zipfile opens an entry with a relative seek, which goes astray if
    another thread has just read (CPython issue 127847). So each thread has its own position."""

    def __init__(self, file: io.FileIO) -> None:
        self._thread = threading.local()
        super().__init__(file)

    def __del__(self) -> None:
        self.close()  # zipfile closes only the files that it opened

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        if whence == os.SEEK_CUR:
            offset, whence = self._thread.position + offset, os.SEEK_SET
        self._thread.position = super().seek(offset, whence)
        return self._thread.position

    def read(self, size: int | None = -1) -> bytes:
        data = super().read(size)
        self._thread.position += len(data)
        return data


@lru_cache(maxsize=8)
def _open_zip(
    location: str, size: int, _changed: int, _process: int
) -> tuple[zipfile.ZipFile, Entries]:
    try:
        archive = zipfile.ZipFile(_ZipOnDisk(io.FileIO(location)))
    except zipfile.BadZipFile as error:
        if "multiple disks" in str(error) or os.path.exists(f"{location[:-4]}.z01"):
            raise ScanError(IS_SPLIT) from None
        raise
    entries = {}
    for info in archive.infolist():
        name = _name(info).replace("\\", "/")
        if not name.endswith("/"):
            entries["/".join(p for p in name.split("/") if p not in ("", ".", ".."))] = info
    _refuse_unreadable(list(entries.values()), size)
    return archive, entries


def _name(info: zipfile.ZipInfo) -> str:
    """macOS and Linux write UTF-8 without saying so, which zipfile takes for code page 437."""
    if info.flag_bits & UTF8_NAME or info.filename.isascii():
        return info.filename
    try:
        return info.filename.encode("cp437").decode("utf-8")
    except UnicodeError:
        return info.filename


def _refuse_unreadable(entries: list[zipfile.ZipInfo], size: int) -> None:
    if any(info.volume or info.header_offset < 0 for info in entries):
        raise ScanError(IS_SPLIT)
    sizes = [info.file_size for info in entries]
    allowed = min(MAX_ZIP_BYTES, max(ZIP_RATIO_APPLIES_FROM, MAX_ZIP_RATIO * size))
    if sum(sizes) > allowed or max(sizes, default=0) > MAX_ZIP_ENTRY_BYTES:
        raise ScanError(
            f"it expands to {sum(sizes):,} bytes, past the limits for a zip "
            f"({MAX_ZIP_RATIO} times its size, {MAX_ZIP_BYTES // 2**40} TiB in all, "
            f"{MAX_ZIP_ENTRY_BYTES // 2**30} GiB a file); if you trust it, unpack it first"
        )
    if any(info.flag_bits & ENCRYPTED for info in entries):
        raise ScanError("the zip needs a password; unpack it first")
    if unknown := {info.compress_type for info in entries} - METHODS:
        method = "Deflate64" if DEFLATE64 in unknown else f"method {min(unknown)}"
        raise ScanError(f"the zip is compressed with {method}, which ctprep cannot read; {UNPACK}")
