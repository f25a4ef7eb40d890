"""A lock file that keeps a second process out of a folder, on any file system."""

import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager

from ctprep.errors import CtprepError
from ctprep.support.atomic import PARTIAL

# filelock clears a dead process's lock in one attempt, and may only take it in the next.
SOFT_LOCK_SECONDS = 0.5


@contextmanager
def locked(path: str | os.PathLike[str], busy: CtprepError) -> Iterator[None]:
    """Hold the lock file at `path`, or raise `busy` if another process holds it.

    Without flock, the lock is the file's existence. A run that was killed on another machine
    then leaves it behind, so the error also says which file to delete.
    """
    from filelock import FileLock, SoftFileLock, Timeout

    folder = os.path.dirname(path) or "."
    os.makedirs(folder, exist_ok=True)
    native = _has_native_locks(folder)
    lock = FileLock(path, timeout=0) if native else SoftFileLock(path, timeout=SOFT_LOCK_SECONDS)
    try:
        lock.acquire()
    except Timeout:
        advice = "" if native else f". If you are sure that none is running, delete {path}"
        raise type(busy)(f"{busy}{advice}") from None
    try:
        yield
    finally:
        lock.release()


def _has_native_locks(folder: str) -> bool:
    """filelock notices only ENOSYS (Lustre), and not ENOLCK (NFS) or EOPNOTSUPP (SMB)."""
    if sys.platform == "win32":
        return True
    import fcntl

    with tempfile.TemporaryFile(dir=folder, suffix=PARTIAL) as probe:
        try:
            fcntl.flock(probe, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError:
            return False
    return True
