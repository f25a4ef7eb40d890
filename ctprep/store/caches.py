"""The sources' header caches, which a store keeps as parts that are named by their content."""

from collections.abc import Iterable, Iterator

from ctprep.identity import slow_digest, uid_digest
from ctprep.store.files import Files
from ctprep.store.layout import INDEX
from ctprep.store.shard import crc32c

PREFIX = "headers-"


def cache_name(source: str, *, anonymous: bool) -> str:
    """Paths can be guessed, so an anonymous store makes each guess dear."""
    return f"{PREFIX}{slow_digest(source) if anonymous else uid_digest(source)}-"


def _parts(files: Files, name: str) -> list[str]:
    return [f"{INDEX}/{child}" for child in files.children(INDEX) if child.startswith(name)]


def read_cache(files: Files, name: str) -> Iterator[bytes]:
    for part in _parts(files, name):
        try:
            yield files.read(part)
        except FileNotFoundError:  # a run has just replaced it
            continue


def write_cache(files: Files, name: str, parts: Iterable[bytes]) -> None:
    stale = set(_parts(files, name))
    for data in parts:
        part = f"{INDEX}/{name}{crc32c(data):08x}.jsonl.gz"
        if part not in stale or files.read(part) != data:
            files.write(part, [data])
        stale.discard(part)
    list(files.map(files.delete, stale))


def drop_caches(files: Files) -> None:
    write_cache(files, PREFIX, [])
