"""Decompressing a file piece by piece, so that memory stays bounded."""

from typing import IO, Any

from ctprep.errors import ScanError

CHUNK_BYTES = 2**17
GZIP_MAGIC = b"\x1f\x8b"
CUT_SHORT = "it is cut short; fetch it again"


class Decompressed:
    """A gzip, zlib or bzip2 stream.

    Unlike `gzip.open`, it checks the checksum without looking at what follows the stream.
    """

    def __init__(self, file: IO[bytes], compression: str) -> None:
        self._file, self._compression = file, compression
        self._begin(b"")

    def _begin(self, unused: bytes) -> None:
        import bz2

        from isal import igzip_lib

        self._input = unused + self._file.read(CHUNK_BYTES)
        self._errors: Any = (OSError, igzip_lib.IsalError)
        self._decoder: Any
        if self._compression == "bzip2":
            self._decoder = bz2.BZ2Decompressor()
        else:  # MetaImage says zlib, but its writers use either wrapper
            is_gzip = self._input.startswith(GZIP_MAGIC)
            wrapper = igzip_lib.DECOMP_GZIP if is_gzip else igzip_lib.DECOMP_ZLIB
            self._decoder = igzip_lib.IgzipDecompressor(wrapper)

    def _next(self, size: int) -> bytes:
        data, self._input = self._input, b""
        is_drained = False
        if not data and self._decoder.needs_input:
            data = self._file.read(CHUNK_BYTES)
            is_drained = not data
        try:
            piece = self._decoder.decompress(data, size)
        except self._errors as error:
            raise ScanError(f"its compressed data is damaged ({error}); fetch it again") from None
        if is_drained and not piece and not self._decoder.eof:
            raise ScanError(CUT_SHORT)
        return piece

    def read(self, size: int) -> bytes:
        """Exactly `size` bytes."""
        pieces = []
        while size:
            if self._decoder.eof:  # parallel compressors write many streams in a row
                self._begin(self._decoder.unused_data)
            pieces.append(self._next(size))
            size -= len(pieces[-1])
        return b"".join(pieces)

    def verify(self) -> None:
        """Read on to the checksum, unless much more data comes before it."""
        left = CHUNK_BYTES
        while left and not self._decoder.eof:
            left -= len(self._next(left))


class Plain:
    """An uncompressed stream."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file

    def read(self, size: int) -> bytes:
        """Exactly `size` bytes."""
        if len(data := self._file.read(size)) < size:
            raise ScanError(CUT_SHORT)
        return data

    def verify(self) -> None:
        self._file.read(CHUNK_BYTES)  # a zip checks an entry's CRC at its end


def pass_over(stream: Plain | Decompressed, size: int) -> None:
    """Seeking instead would switch off a zip's CRC."""
    for start in range(0, size, CHUNK_BYTES):
        stream.read(min(CHUNK_BYTES, size - start))
