"""Requests to S3: retried when they fail for a moment, and reported in ctprep's own errors.

Credentials and the endpoint come from boto3's usual places, in each process that needs them.
"""

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import lru_cache
from itertools import count
from typing import Any

import botocore.session
from boto3.session import Session
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError
from urllib3.exceptions import HTTPError

from ctprep.errors import CtprepError, StorageError, StoreError

CONNECTIONS = 16
ATTEMPTS = 6  # of each request; boto3's three do not outlast a short burst of `SlowDown`

_creating = threading.Lock()
_guard: ContextVar[Callable[[], None] | None] = ContextVar("guard", default=None)


@lru_cache(maxsize=1)
def _client_for(_process: int, _environment: tuple[str | None, ...]) -> Any:
    session = botocore.session.get_session()
    attempts = session.get_config_variable("max_attempts") or ATTEMPTS
    config = Config(
        max_pool_connections=8 * CONNECTIONS,
        connect_timeout=10,
        read_timeout=30,
        retries={"mode": "standard", "total_max_attempts": attempts},
    )
    made = Session(botocore_session=session).client("s3", config=config)
    made.meta.events.register("before-send.s3", _ask_guard)
    return made


def client() -> Any:
    """One for each process, since connections do not survive a fork."""
    names = ("AWS_ENDPOINT_URL", "AWS_PROFILE", "AWS_ACCESS_KEY_ID")
    with _creating:
        return _client_for(os.getpid(), tuple(map(os.environ.get, names)))


@contextmanager
def guarded(guard: Callable[[], None]) -> Iterator[None]:
    """Call `guard` just before this thread sends a change, and again before each retry."""
    token = _guard.set(guard)
    try:
        yield
    finally:
        _guard.reset(token)


def _ask_guard(request: Any, **_: Any) -> None:
    if request.method not in ("GET", "HEAD") and (guard := _guard.get()):
        guard()


def error_code(error: ClientError) -> str:
    return str(error.response.get("Error", {}).get("Code"))


@contextmanager
def reporting(url: str) -> Iterator[None]:
    try:
        yield
    except CtprepError:
        raise
    except (BotoCoreError, ClientError, HTTPError, ValueError) as error:
        code = error_code(error) if isinstance(error, ClientError) else None
        if code == "NoSuchKey":
            raise FileNotFoundError(url) from None
        kind = StoreError if code == "NoSuchBucket" else StorageError
        raise kind(f"cannot use {url}: {error}") from None


def download(**request: str) -> tuple[bytes, str]:
    """An object's bytes and ETag. boto3 does not retry a reply that breaks off in its body."""
    attempts = count(1)
    while True:
        reply = client().get_object(**request)
        try:
            return reply["Body"].read(), reply["ETag"]
        except (BotoCoreError, HTTPError):
            if next(attempts) == ATTEMPTS:
                raise
