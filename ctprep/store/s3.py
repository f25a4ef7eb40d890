"""A store in S3, or on a server that speaks its protocol."""

import os
import posixpath
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from tempfile import SpooledTemporaryFile
from typing import Any

from boto3.s3.transfer import TransferConfig
from botocore.exceptions import ClientError

from ctprep.errors import StoreError
from ctprep.store.files import Files, R, T
from ctprep.store.s3_client import CONNECTIONS, client, download, error_code, guarded, reporting
from ctprep.store.s3_lock import Lease
from ctprep.support.prefetch import read_ahead

SPOOL_BYTES = 32 * 2**20  # a longer object waits on disk for its upload
PART_BYTES = 64 * 2**20
RANGE_BYTES = 16 * 2**20  # neighbouring slices are fetched together up to this


class _Upload(SpooledTemporaryFile[bytes]):
    """Calls `guard` for each block that is sent, so that a stalled upload is not finished."""

    def __init__(self, guard: Callable[[], None]) -> None:
        super().__init__(SPOOL_BYTES)
        self._guard = guard

    def read(self, size: int = -1, /) -> bytes:
        self._guard()
        return super().read(size)


class S3Files(Files):
    is_remote = True

    def __init__(self, url: str) -> None:
        self.root = url.rstrip("/")
        self._bucket, _, prefix = self.root.removeprefix("s3://").partition("/")
        if not prefix or any(character in self._bucket for character in "@:") or "?" in prefix:
            raise StoreError("write the store as s3://BUCKET/NAME.zarr, with no credentials in it")
        self._prefix = f"{prefix}/"
        self._lease: Lease | None = None

    def beside(self, suffix: str) -> str:
        return os.path.basename(super().beside(suffix))

    def _at(self, name: str) -> dict[str, str]:
        return {"Bucket": self._bucket, "Key": self._prefix + name}

    def _require_lease(self) -> None:
        if self._lease is not None:
            self._lease.require()

    def read(self, name: str) -> bytes:
        with reporting(self.path(name)):
            return download(**self._at(name))[0]

    def read_ranges(self, name: str, ranges: Sequence[tuple[int, int]]) -> Iterator[bytes]:
        runs: list[list[tuple[int, int]]] = []
        for offset, length in ranges:
            if runs and sum(runs[-1][-1]) == offset and offset - runs[-1][0][0] < RANGE_BYTES:
                runs[-1].append((offset, length))
            else:
                runs.append([(offset, length)])

        def fetch(run: list[tuple[int, int]]) -> list[bytes]:
            start, data = run[0][0], b""
            with reporting(self.path(name)):
                try:
                    span = f"bytes={start}-{sum(run[-1]) - 1}"
                    data = download(**self._at(name), Range=span)[0]
                except ClientError as error:
                    if error_code(error) != "InvalidRange":
                        raise
            return [data[offset - start : offset - start + length] for offset, length in run]

        for parts in read_ahead(fetch, runs, 4) if len(runs) > 1 else map(fetch, runs):
            yield from parts

    def write(self, name: str, parts: Iterable[Any], *, sync: bool = False) -> None:
        with _Upload(self._require_lease) as spool:
            for part in parts:
                spool.write(part)
            is_long = spool.tell() > 16 * PART_BYTES
            spool.seek(0)
            with reporting(self.path(name)), guarded(self._require_lease):
                if is_long:
                    config = TransferConfig(multipart_chunksize=PART_BYTES, use_threads=False)
                    client().upload_fileobj(spool, **self._at(name), Config=config)
                else:
                    client().put_object(**self._at(name), Body=spool)

    def delete(self, name: str) -> None:
        with reporting(self.path(name)), guarded(self._require_lease):
            client().delete_object(**self._at(name))

    def delete_tree(self, name: str) -> None:
        for found in self._sizes_below(name):
            self.delete(found)

    def _pages(self, name: str, **options: str) -> list[dict[str, Any]]:
        prefix = f"{self._prefix}{name}".rstrip("/") + "/"
        with reporting(self.path(name)):
            paginator = client().get_paginator("list_objects_v2")
            return list(paginator.paginate(Bucket=self._bucket, Prefix=prefix, **options))

    def _sizes_below(self, name: str) -> dict[str, int]:
        items = (item for page in self._pages(name) for item in page.get("Contents", ()))
        return {item["Key"].removeprefix(self._prefix): item["Size"] for item in items}

    def children(self, name: str = "") -> list[str]:
        pages = self._pages(name, Delimiter="/")
        folders = [item["Prefix"][:-1] for page in pages for item in page.get("CommonPrefixes", ())]
        keys = [item["Key"] for page in pages for item in page.get("Contents", ())]
        return sorted(filter(None, (key.rpartition("/")[2] for key in folders + keys)))

    def sizes(self, names: Sequence[str]) -> list[int | None]:
        folders = [posixpath.dirname(name) for name in names]
        found = self._sizes_below(posixpath.commonpath(folders)) if names else {}
        return [found.get(name) for name in names]

    def map(self, function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
        return read_ahead(function, items, CONNECTIONS)

    @contextmanager
    def lock(self, name: str) -> Iterator[None]:
        lease = Lease.new(self._bucket, self._prefix + name)
        with lease.held(self.busy()):
            self._lease = lease
            try:
                yield
            finally:
                self._lease = None
