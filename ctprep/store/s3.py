"""A store in S3, or on a server that speaks its protocol.

Credentials and the endpoint come from boto3's usual places, in each process that needs them.
"""

import os
import posixpath
import tempfile
import threading
import time
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import lru_cache
from typing import Any

import boto3
from boto3.s3.transfer import TransferConfig
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

from ctprep.errors import StorageError, StoreError
from ctprep.store.files import Files, R, T
from ctprep.support.prefetch import read_ahead

CONNECTIONS = 16
SPOOL_BYTES = 32 * 2**20  # a longer object waits on disk for its upload
PART_BYTES = 64 * 2**20
RANGE_BYTES = 16 * 2**20  # neighbouring slices are fetched together up to this
# A writer renews its lock this often. A lock that stands still for four beats was left by a kill.
BEAT_SECONDS = 3.0

_creating = threading.Lock()


@lru_cache(maxsize=1)
def _client_for(_process: int, _environment: tuple[str | None, ...]) -> Any:
    config = Config(
        max_pool_connections=8 * CONNECTIONS,
        connect_timeout=10,
        read_timeout=30,
        retries={"mode": "standard"},
    )
    return boto3.session.Session().client("s3", config=config)


def _client() -> Any:
    """One for each process, since connections do not survive a fork."""
    names = ("AWS_ENDPOINT_URL", "AWS_PROFILE", "AWS_ACCESS_KEY_ID")
    with _creating:
        return _client_for(os.getpid(), tuple(map(os.environ.get, names)))


def _code(error: ClientError) -> str:
    return str(error.response.get("Error", {}).get("Code"))


class S3Files(Files):
    is_remote = True

    def __init__(self, url: str) -> None:
        self.root = url.rstrip("/")
        self._bucket, _, prefix = self.root.removeprefix("s3://").partition("/")
        if not prefix or any(character in self._bucket for character in "@:") or "?" in prefix:
            raise StoreError("write the store as s3://BUCKET/NAME.zarr, with no credentials in it")
        self._prefix = f"{prefix}/"
        self._lock_lost = False

    def beside(self, suffix: str) -> str:
        return os.path.basename(super().beside(suffix))

    def _at(self, name: str) -> dict[str, str]:
        return {"Bucket": self._bucket, "Key": self._prefix + name}

    @contextmanager
    def _reporting(self, name: str) -> Iterator[None]:
        try:
            yield
        except (BotoCoreError, ClientError, ValueError) as error:
            code = _code(error) if isinstance(error, ClientError) else None
            if code == "NoSuchKey":
                raise FileNotFoundError(self.path(name)) from None
            kind = StoreError if code == "NoSuchBucket" else StorageError
            raise kind(f"cannot use {self.path(name)}: {error}") from None

    def read(self, name: str) -> bytes:
        with self._reporting(name):
            return bytes(_client().get_object(**self._at(name))["Body"].read())

    def read_ranges(self, name: str, ranges: Sequence[tuple[int, int]]) -> Iterator[bytes]:
        runs: list[list[tuple[int, int]]] = []
        for offset, length in ranges:
            if runs and sum(runs[-1][-1]) == offset and offset - runs[-1][0][0] < RANGE_BYTES:
                runs[-1].append((offset, length))
            else:
                runs.append([(offset, length)])

        def fetch(run: list[tuple[int, int]]) -> list[bytes]:
            start, data = run[0][0], b""
            with self._reporting(name):
                try:
                    span = f"bytes={start}-{sum(run[-1]) - 1}"
                    data = _client().get_object(**self._at(name), Range=span)["Body"].read()
                except ClientError as error:
                    if _code(error) != "InvalidRange":
                        raise
            return [data[offset - start : offset - start + length] for offset, length in run]

        for parts in read_ahead(fetch, runs, 4) if len(runs) > 1 else map(fetch, runs):
            yield from parts

    def write(self, name: str, parts: Iterable[Any], *, sync: bool = False) -> None:
        if self._lock_lost:
            raise self.busy()
        with tempfile.SpooledTemporaryFile(SPOOL_BYTES) as spool:
            for part in parts:
                spool.write(part)
            is_long = spool.tell() > 16 * PART_BYTES
            spool.seek(0)
            with self._reporting(name):
                if is_long:
                    config = TransferConfig(multipart_chunksize=PART_BYTES, use_threads=False)
                    _client().upload_fileobj(spool, **self._at(name), Config=config)
                else:
                    _client().put_object(**self._at(name), Body=spool)

    def delete(self, name: str) -> None:
        with self._reporting(name):
            _client().delete_object(**self._at(name))

    def delete_tree(self, name: str) -> None:
        for found in self._sizes_below(name):
            self.delete(found)

    def _pages(self, name: str, **options: str) -> list[dict[str, Any]]:
        prefix = f"{self._prefix}{name}".rstrip("/") + "/"
        with self._reporting(name):
            paginator = _client().get_paginator("list_objects_v2")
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
        def swap(old: str | None) -> str | None:
            """Write a new token if the lock is still as it was, and return its tag."""
            condition = {"IfMatch": old} if old else {"IfNoneMatch": "*"}
            with self._reporting(name):
                try:
                    reply = _client().put_object(
                        **self._at(name), Body=uuid.uuid4().bytes, **condition
                    )
                except ClientError as error:
                    if _code(error) in (
                        "PreconditionFailed",
                        "ConditionalRequestConflict",
                        "NoSuchKey",
                    ):
                        return None
                    raise
            return str(reply["ETag"])

        def current() -> str | None:
            with suppress(FileNotFoundError), self._reporting(name):
                return str(_client().get_object(**self._at(name))["ETag"])
            return None

        found = current()
        for _ in range(8 if found else 0):
            time.sleep(BEAT_SECONDS / 2)
            if current() != found:
                raise self.busy()
        tag = swap(found)
        if tag is None:
            raise self.busy()
        done = threading.Event()

        def renew() -> None:
            nonlocal tag
            while tag and not done.wait(BEAT_SECONDS):
                with suppress(StoreError):  # the run's own requests report a server that is down
                    tag = swap(tag)
            self._lock_lost = tag is None

        renewing = threading.Thread(target=renew, daemon=True)
        renewing.start()
        try:
            yield
        finally:
            done.set()
            renewing.join()
            with suppress(StoreError):
                if tag:
                    self.delete(name)
