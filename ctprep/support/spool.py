"""Values that wait in a temporary file, since there is one for each of millions of source files.

Workers pack them, and unpack them. The process in between holds only where they lie.
"""

import mmap
import pickle
import tempfile
import weakref
from array import array
from collections.abc import Iterator
from functools import cached_property
from typing import IO, Any

from isal import isal_zlib

from ctprep.errors import StorageError


def pack(value: Any) -> bytes:
    return isal_zlib.compress(pickle.dumps(value, pickle.HIGHEST_PROTOCOL), 1)


class Spool:
    """The file has no name, so it goes when the process does, however that ends."""

    def __init__(self) -> None:
        self._size = 0

    @cached_property
    def _file(self) -> IO[bytes]:
        file = tempfile.TemporaryFile()  # noqa: SIM115 (it lives as long as its parcels)
        weakref.finalize(self, file.close)
        return file

    def write(self, data: bytes) -> tuple[int, int]:
        """Returns where it starts and ends."""
        try:
            self._file.write(data)
            self._file.flush()
        except OSError as error:
            raise StorageError(
                f"cannot write a temporary file: {error.strerror}; set TMPDIR to a folder with room"
            ) from None
        self._size += len(data)
        return self._size - len(data), self._size

    def read(self, start: int, end: int) -> bytes:
        """By mapping, since threads and forked processes would share a position in the file."""
        page = start - start % mmap.ALLOCATIONGRANULARITY
        with mmap.mmap(self._file.fileno(), end - page, access=mmap.ACCESS_READ, offset=page) as m:
            return m[start - page :]


class Parcel:
    """Packed values, in a spool or in memory. Sent to another process, it takes them along."""

    __slots__ = ("_bounds", "_carried", "_spool")

    def __init__(self, spool: Spool | None, *packed: bytes) -> None:
        self._spool, self._bounds = spool, array("q")
        self._carried = () if spool else packed
        for data in packed if spool else ():
            self.add(data)

    def add(self, packed: bytes) -> None:
        assert self._spool is not None
        self._bounds.extend(self._spool.write(packed))

    def moved_to(self, spool: Spool) -> "Parcel":
        return Parcel(spool, *self._packed())

    def _packed(self) -> Iterator[bytes]:
        if self._spool is None:
            return iter(self._carried)
        return map(self._spool.read, self._bounds[::2], self._bounds[1::2])

    def __iter__(self) -> Iterator[Any]:
        return (pickle.loads(isal_zlib.decompress(data)) for data in self._packed())

    def __reduce__(self) -> tuple:
        return Parcel, (None, *self._packed())
