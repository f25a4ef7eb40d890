"""Values that wait in a temporary file, since there is one for each of millions of source files.

Workers pack them, and unpack them. The process in between holds only where they lie.
"""

import mmap
import os
import pickle
import tempfile
import threading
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
    """The file has no name, so it goes when its last parcel or the process does."""

    def __init__(self) -> None:
        self._one_at_a_time = threading.Lock()

    @cached_property
    def _file(self) -> IO[bytes]:
        # Unbuffered, or closing would try again to write what did not fit.
        file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        weakref.finalize(self, file.close)
        return file

    def write(self, data: bytes) -> tuple[int, int]:
        """Returns where it starts and ends."""
        try:
            with self._one_at_a_time:
                start, rest = self._file.tell(), memoryview(data)
                while rest:
                    rest = rest[self._file.write(rest) :]
        except OSError as error:
            raise StorageError(
                f"cannot write a temporary file: {error.strerror}; set TMPDIR to a folder with room"
            ) from None
        return start, start + len(data)

    def read(self, start: int, end: int) -> bytes:
        """By mapping, since threads and forked processes would share a position in the file."""
        page = start - start % mmap.ALLOCATIONGRANULARITY
        with mmap.mmap(self._file.fileno(), end - page, access=mmap.ACCESS_READ, offset=page) as m:
            return m[start - page :]


_spools: weakref.WeakValueDictionary[int, Spool] = weakref.WeakValueDictionary()


def _own_spool() -> Spool:
    """One for each process, since a run may have more sources than it may have open files."""
    return _spools.get(os.getpid()) or _spools.setdefault(os.getpid(), Spool())


class Parcel:
    """Packed values, in a spool or in memory. Sent to another process, it takes them along."""

    __slots__ = ("_bounds", "_carried", "_spool")

    def __init__(self, *packed: bytes) -> None:
        self._spool: Spool | None = None
        self._bounds, self._carried = array("q"), packed

    def spooled(self) -> "Parcel":
        """The same values, out of memory."""
        parcel = Parcel()
        parcel._spool = _own_spool()
        for data in self._packed():
            parcel.add(data)
        return parcel

    def add(self, packed: bytes) -> None:
        assert self._spool is not None
        self._bounds.extend(self._spool.write(packed))

    def _packed(self) -> Iterator[bytes]:
        if self._spool is None:
            return iter(self._carried)
        return map(self._spool.read, self._bounds[::2], self._bounds[1::2])

    def __iter__(self) -> Iterator[Any]:
        return (pickle.loads(isal_zlib.decompress(data)) for data in self._packed())

    def __reduce__(self) -> tuple:
        return Parcel, tuple(self._packed())
