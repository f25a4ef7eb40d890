"""A scan as a group of the zarr library, read through the store's own files."""

import asyncio
from collections.abc import AsyncIterator, Iterable
from typing import Any

import zarr
from zarr.abc.store import ByteRequest, RangeByteRequest, Store, SuffixByteRequest
from zarr.core.buffer import Buffer, BufferPrototype

from ctprep.errors import DamagedScanError
from ctprep.store.files import Files


def open_group(files: Files, folder: str) -> zarr.Group:
    return zarr.open_group(_ReadOnly(files), path=folder, mode="r", zarr_format=3)


class _ReadOnly(Store):
    """zarr's own would need another S3 client, and gives zeros where a shard is missing."""

    supports_writes = supports_deletes = False
    supports_listing = True

    def __init__(self, files: Files) -> None:
        super().__init__(read_only=True)
        self._files = files

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _ReadOnly) and other._files.root == self._files.root

    def _read(self, key: str, part: ByteRequest | None) -> bytes:
        if part is None:
            return self._files.read(key)
        if isinstance(part, RangeByteRequest):
            start, stop = part.start, part.end
        elif (stop := self._files.sizes([key])[0] or 0) == 0:
            raise FileNotFoundError(key)
        else:
            start = (
                max(0, stop - part.suffix) if isinstance(part, SuffixByteRequest) else part.offset
            )
        return b"".join(self._files.read_ranges(key, [(start, stop - start)]))

    async def get(
        self, key: str, prototype: BufferPrototype, byte_range: ByteRequest | None = None
    ) -> Buffer | None:
        try:
            return prototype.buffer.from_bytes(await asyncio.to_thread(self._read, key, byte_range))
        except FileNotFoundError:
            if key.endswith("/c.0.0.0"):
                raise DamagedScanError(f"{self._files.path(key)} is missing") from None
            return None

    async def get_partial_values(
        self, prototype: BufferPrototype, key_ranges: Iterable[tuple[str, ByteRequest | None]]
    ) -> list[Buffer | None]:
        return [await self.get(key, prototype, part) for key, part in key_ranges]

    async def exists(self, key: str) -> bool:
        return self._files.sizes([key])[0] is not None

    async def list_dir(self, prefix: str) -> AsyncIterator[str]:
        for name in self._files.children(prefix):
            yield name

    def _unsupported(self, *arguments: Any) -> Any:
        raise NotImplementedError("a scan's group can only be read, one folder at a time")

    set = delete = list = list_prefix = _unsupported  # type: ignore[assignment]
