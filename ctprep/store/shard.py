"""A uint8 Zarr v3 array of one chunk a slice, held in one shard.

Chunks are stored uncompressed, each followed by its CRC-32C, so every offset is known beforehand.
That lets a scan stream to disk, and a slice be read with no library state that `fork` could break.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import google_crc32c
import numpy as np

from ctprep.store.files import Files

CRC_BYTES = 4


class ShardError(Exception):
    """A shard is absent or differs from what was written."""


def crc32c(data: bytes | np.ndarray) -> int:
    return int(google_crc32c.value(data))


def _trailer(checksum: int) -> bytes:
    return checksum.to_bytes(CRC_BYTES, "little")


@dataclass(frozen=True)
class Shard:
    array: str  # the array's folder in the store
    shape: tuple[int, int, int]

    @property
    def name(self) -> str:
        return f"{self.array}/c.0.0.0"

    @property
    def size(self) -> int:
        return self.shape[0] * (self._chunk_size + 16) + CRC_BYTES

    @property
    def _chunk_size(self) -> int:
        return self.shape[1] * self.shape[2] + CRC_BYTES

    @cached_property
    def _index(self) -> bytes:
        index = np.full((self.shape[0], 2), self._chunk_size, "<u8")  # offset, length
        index[:, 0] *= np.arange(self.shape[0], dtype="<u8")
        return index.tobytes() + _trailer(crc32c(index.tobytes()))

    def metadata(self) -> dict[str, Any]:
        codecs = [{"name": "bytes", "configuration": {"endian": "little"}}, {"name": "crc32c"}]
        sharding = {
            "chunk_shape": [1, *self.shape[1:]],
            "codecs": codecs,
            "index_codecs": codecs,
            "index_location": "end",
        }
        return {
            "zarr_format": 3,
            "node_type": "array",
            "shape": list(self.shape),
            "data_type": "uint8",
            "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": list(self.shape)}},
            "chunk_key_encoding": {"name": "default", "configuration": {"separator": "."}},
            "fill_value": 0,
            "codecs": [{"name": "sharding_indexed", "configuration": sharding}],
            "dimension_names": ["z", "y", "x"],
            "attributes": {},
        }

    def write(self, files: Files, slices: Iterable[np.ndarray]) -> list[int]:
        """Write the shard, and return each slice's checksum."""
        checksums = []

        def parts() -> Iterator[bytes]:
            for image in slices:
                data = np.ascontiguousarray(image)
                checksums.append(crc32c(data))
                yield b"".join([data.data, _trailer(checksums[-1])])
            yield self._index

        files.write(self.name, parts())
        return checksums

    def read(
        self,
        files: Files,
        indices: Sequence[int],
        checksums: Sequence[int],
        *,
        with_index: bool = True,
    ) -> Iterator[np.ndarray]:
        """The slices at `indices`, read-only. `checksums` has one for each slice asked for."""
        chunk, index = self._chunk_size, self._index
        # One byte past the index, to notice a shard that has grown.
        ranges = [(self.shape[0] * chunk, len(index) + 1), *((i * chunk, chunk) for i in indices)]
        try:
            found = files.read_ranges(self.name, ranges if with_index else ranges[1:])
            if with_index and next(found) != index:
                raise ShardError(f"{files.path(self.name)} is cut short or its index is damaged")
            for i, checksum, data in zip(indices, checksums, found, strict=True):
                # The trailer catches damage; the recorded checksum catches another scan's shard.
                if data[-CRC_BYTES:] != _trailer(checksum) or crc32c(data) != _INTACT:
                    raise ShardError(f"slice {i} of {files.path(self.name)} fails its checksum")
                yield np.frombuffer(data, np.uint8, chunk - CRC_BYTES).reshape(self.shape[1:])
        except FileNotFoundError:
            raise ShardError(f"{files.path(self.name)} is missing") from None


# Any data followed by its own CRC has this CRC, which saves copying the data to check it.
_INTACT = crc32c(_trailer(crc32c(b"")))
