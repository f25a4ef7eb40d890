"""Errors whose message is written for the user. The commands print them without a traceback."""

from typing import NamedTuple


class Failure(NamedTuple):
    scan: str
    cause: str


class CtprepError(ValueError):
    """A wrong call or unusable input."""

    exit_status = 2


class ScanError(CtprepError):
    """One scan cannot be read. The others go on."""

    exit_status = 1


class BadSliceError(ScanError):
    """One slice cannot be decoded, though the rest of its scan might be."""


class StoreError(CtprepError):
    """The store is missing, is not a store, or cannot take this run."""


class StorageError(StoreError):
    """The disk or server that holds the store failed."""

    exit_status = 1


class DamagedScanError(StoreError):
    """A stored scan is missing bytes, or they do not match their checksum."""

    exit_status = 1
