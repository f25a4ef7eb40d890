"""A writer's lock in S3, which has no locks: an object that names its owner, and keeps changing.

A lock that stops changing is taken over. Its owner may only have stalled, so each of the owner's
processes reads the lock before it changes the store, and trusts what it read for one beat.
A new owner waits for two beats, until all such trust has run out.

The object is never deleted. MinIO ignores If-Match on an absent object, so a stalled owner's
renewal would bring its lock back.
"""

import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import NamedTuple

from botocore.exceptions import ClientError

from ctprep.errors import StorageError, StoreError
from ctprep.store.s3_client import client, download, error_code, reporting

BEAT_SECONDS = 3.0
STALE_BEATS = 4
HANDOVER_BEATS = 2
CONFLICTS = ("PreconditionFailed", "ConditionalRequestConflict", "NoSuchKey")
# What stands in place of an owner once a run has ended. After a failure, workers may still run.
FINISHED, FAILED = b"finished", b"failed"

# When this process last saw each owner in its lock. Every task unpickles a Lease of its own.
_confirmed: dict[bytes, float] = {}


class LockState(NamedTuple):
    owner: bytes
    etag: str


@dataclass(frozen=True)
class Lease:
    """One run's right to change a store. Its workers get a copy."""

    bucket: str
    key: str
    owner: bytes
    beat_seconds: float

    @classmethod
    def new(cls, bucket: str, key: str) -> "Lease":
        return cls(bucket, key, uuid.uuid4().hex.encode(), BEAT_SECONDS)

    @property
    def url(self) -> str:
        return f"s3://{self.bucket}/{self.key}"

    def require(self) -> None:
        """Raise unless this run still holds the lock. It costs one request a beat at most."""
        for _ in range(3):  # the process can also stall while it waits for the answer
            # The wall clock, since the monotonic one stops while a laptop sleeps.
            if 0 <= time.time() - _confirmed.get(self.owner, 0) < self.beat_seconds:
                return
            self._confirm()

    @contextmanager
    def held(self, busy: StoreError) -> Iterator[None]:
        etag = self._take(busy)
        ended, succeeded = threading.Event(), threading.Event()
        keeper = threading.Thread(target=self._keep, args=(etag, ended, succeeded), daemon=True)
        keeper.start()
        try:
            yield
            succeeded.set()
        finally:
            ended.set()
            keeper.join(STALE_BEATS * self.beat_seconds)  # by then the lock has lapsed anyway
            _confirmed.pop(self.owner, None)

    def _take(self, busy: StoreError) -> str:
        found = self._read()
        if found and found.owner not in (FINISHED, FAILED):
            for _ in range(2 * STALE_BEATS):
                time.sleep(self.beat_seconds / 2)
                if self._read() != found:
                    raise busy
        etag = self._replace(found.etag if found else None, self.owner)
        if etag and found and found.owner != FINISHED:
            time.sleep(HANDOVER_BEATS * self.beat_seconds)
            etag = self._replace(etag, self.owner)
        if etag is None:
            raise busy
        return etag

    def _keep(self, etag: str | None, ended: threading.Event, succeeded: threading.Event) -> None:
        """Renew the lock until the run ends, and then give it up."""
        while etag and not ended.wait(self.beat_seconds):
            with suppress(StoreError):  # the run's own requests report a server that is down
                etag = self._replace(etag, self.owner)
        with suppress(StoreError):
            # A renewal that seemed to fail may have changed the ETag.
            if etag := self._own_etag():
                self._replace(etag, FINISHED if succeeded.is_set() else FAILED)

    def _confirm(self) -> None:
        asked = time.time()
        if self._own_etag() is None:
            raise StorageError(
                f"this run no longer holds the lock {self.url}, so it has stopped. Another run "
                "probably took over while this one was paused or offline. When that run has "
                "ended, run the same command again"
            )
        _confirmed[self.owner] = asked

    def _read(self) -> LockState | None:
        with suppress(FileNotFoundError), reporting(self.url):
            text, etag = download(Bucket=self.bucket, Key=self.key)
            return LockState(text.partition(b" ")[0], etag)
        return None

    def _own_etag(self) -> str | None:
        found = self._read()
        return found.etag if found and found.owner == self.owner else None

    def _replace(self, etag: str | None, owner: bytes) -> str | None:
        """Write the lock if it still has `etag`. Returns its new ETag, or None if it is lost."""
        condition = {"IfMatch": etag} if etag else {"IfNoneMatch": "*"}
        text = owner + b" " + uuid.uuid4().hex.encode()  # new text gives a new ETag
        with reporting(self.url):
            try:
                reply = client().put_object(
                    Bucket=self.bucket, Key=self.key, Body=text, **condition
                )
            except ClientError as error:
                if error_code(error) not in CONFLICTS:
                    raise
                return self._own_etag()  # after a lost reply, the retry meets our own write
        return str(reply["ETag"])
