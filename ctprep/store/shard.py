"""A Zarr v3 array of one chunk a slice, held in one shard.

Each chunk is followed by its CRC-32C, and the scan's record holds the length of any that is
compressed, so every offset is known beforehand. That lets a scan stream to disk, and a slice be
read with no library state that `fork` could break.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import google_crc32c
import numpy as np

from ctprep.store.files import Files

CRC_BYTES = 4
BLOSC_LEVEL = 5


class ShardError(Exception):
    """A shard is absent or differs from what was written."""


def crc32c(data: bytes | np.ndarray) -> int:
    return int(google_crc32c.value(data))


def _trailer(checksum: int) -> bytes:
    return checksum.to_bytes(CRC_BYTES, "little")


def _index_of(lengths: Any) -> bytes:
    places = np.zeros((len(lengths), 2), "<u8")
    places[:, 1] = lengths
    places[1:, 0] = places[:-1, 1].cumsum()
    index = places.tobytes()
    return index + _trailer(crc32c(index))


class Written(NamedTuple):
    checksums: list[int]
    lengths: list[int]  # of the chunks, with their trailers
    size: int  # of the shard


@dataclass(frozen=True)
class Shard:
    array: str  # the array's folder in the store
    shape: tuple[int, int, int]
    dtype: str = "uint8"
    compressed: bool = False
    lengths: Sequence[int] | np.ndarray | None = None  # needed to read one that is compressed

    @property
    def name(self) -> str:
        return f"{self.array}/c.0.0.0"

    @property
    def plain_size(self) -> int:
        """Its size, unless it is compressed."""
        return self.shape[0] * (self._slice_bytes + CRC_BYTES + 16) + CRC_BYTES

    @cached_property
    def _type(self) -> np.dtype:
        return np.dtype(self.dtype).newbyteorder("<")

    @property
    def _slice_bytes(self) -> int:
        return self.shape[1] * self.shape[2] * self._type.itemsize

    @cached_property
    def _index(self) -> bytes:
        plain = np.full(self.shape[0], self._slice_bytes + CRC_BYTES)
        return _index_of(np.asarray(self.lengths) if self.compressed else plain)

    def metadata(self) -> dict[str, Any]:
        plain = [{"name": "bytes", "configuration": {"endian": "little"}}, {"name": "crc32c"}]
        blosc = {"cname": "lz4", "clevel": BLOSC_LEVEL, "shuffle": "shuffle", "blocksize": 0}
        compressor = {"name": "blosc", "configuration": blosc | {"typesize": self._type.itemsize}}
        sharding = {
            "chunk_shape": [1, *self.shape[1:]],
            "codecs": [plain[0], compressor, plain[1]] if self.compressed else plain,
            "index_codecs": plain,
            "index_location": "end",
        }
        return {
            "zarr_format": 3,
            "node_type": "array",
            "shape": list(self.shape),
            "data_type": self.dtype,
            "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": list(self.shape)}},
            "chunk_key_encoding": {"name": "default", "configuration": {"separator": "."}},
            "fill_value": 0,
            "codecs": [{"name": "sharding_indexed", "configuration": sharding}],
            "dimension_names": ["z", "y", "x"],
            "attributes": {},
        }

    def write(self, files: Files, slices: Iterable[np.ndarray]) -> Written:
        checksums, lengths = [], []

        def parts() -> Iterator[bytes]:
            last, chunk, checksum = None, b"", 0
            for image in slices:
                if image is not last:  # most slices of a mask are one blank
                    data = self._encoded(image)
                    last, checksum = image, crc32c(data)
                    chunk = b"".join([memoryview(data), _trailer(checksum)])  # type: ignore[arg-type]
                checksums.append(checksum)
                lengths.append(len(chunk))
                yield chunk
            yield _index_of(lengths)

        files.write(self.name, parts())
        return Written(checksums, lengths, sum(lengths) + 16 * len(lengths) + CRC_BYTES)

    def _encoded(self, image: np.ndarray) -> bytes | np.ndarray:
        data: Any = np.ascontiguousarray(image, self._type)
        if not self.compressed:
            return data
        # numcodecs writes the same bytes, but can be kept to one thread only for a whole process.
        from imagecodecs import blosc_encode

        options: dict[str, Any] = {"compressor": "lz4", "shuffle": 1, "numthreads": 1}
        return bytes(blosc_encode(data, BLOSC_LEVEL, typesize=data.itemsize, **options))

    def _decoded(self, chunk: bytes) -> np.ndarray:
        if self.compressed:
            from imagecodecs import blosc_decode

            chunk = bytes(blosc_decode(chunk[:-CRC_BYTES], numthreads=1))
        count = self.shape[1] * self.shape[2]
        return np.frombuffer(chunk, self._type, count).reshape(self.shape[1:])

    def read(
        self,
        files: Files,
        indices: Sequence[int],
        checksums: Sequence[int],
        *,
        with_index: bool = True,
    ) -> Iterator[np.ndarray]:
        """The slices at `indices`, read-only. `checksums` has one for each slice asked for."""
        index = self._index
        places = np.frombuffer(index, "<u8", 2 * self.shape[0]).reshape(-1, 2)
        # One byte past the index, to notice a shard that has grown.
        ranges = [(sum(places[-1].tolist()), len(index) + 1)]
        ranges += [tuple(places[i].tolist()) for i in indices]
        try:
            found = files.read_ranges(self.name, ranges if with_index else ranges[1:])
            if with_index and next(found) != index:
                raise ShardError(f"{files.path(self.name)} is cut short or its index is damaged")
            for i, checksum, data in zip(indices, checksums, found, strict=True):
                # The trailer catches damage; the recorded checksum catches another scan's shard.
                if data[-CRC_BYTES:] != _trailer(checksum) or crc32c(data) != _INTACT:
                    raise ShardError(f"slice {i} of {files.path(self.name)} fails its checksum")
                yield self._decoded(data)
        except FileNotFoundError:
            raise ShardError(f"{files.path(self.name)} is missing") from None


# Any data followed by its own CRC has this CRC, which saves copying the data to check it.
_INTACT = crc32c(_trailer(crc32c(b"")))
