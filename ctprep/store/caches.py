"""The sources' header caches, which a store keeps as parts that are named by their content."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cached_property

from ctprep.identity import slow_digest, uid_digest
from ctprep.store.files import Files
from ctprep.store.layout import INDEX
from ctprep.store.shard import crc32c

PREFIX = "headers-"


class Caches:
    def __init__(self, files: Files, *, anonymous: bool) -> None:
        # Paths can be guessed, so an anonymous store makes each guess dear.
        self._files, self._digest = files, slow_digest if anonymous else uid_digest

    @cached_property
    def _parts(self) -> dict[str, set[str]]:
        """By the start of their names. They are listed once, since sources may be thousands."""
        parts = defaultdict(set)
        for part in _all_parts(self._files):
            parts[part.rpartition("-")[0]].add(part)
        return parts

    def _name(self, source: str) -> str:
        return f"{INDEX}/{PREFIX}{self._digest(source)}"

    def read(self, source: str) -> Iterator[bytes]:
        for part in sorted(self._parts[self._name(source)]):
            try:
                yield self._files.read(part)
            except FileNotFoundError:  # a run has just replaced it
                continue

    def write(self, source: str, parts: Iterable[bytes]) -> None:
        files, name = self._files, self._name(source)
        earlier, written = self._parts[name], set()
        for data in parts:
            part = f"{name}-{crc32c(data):08x}.jsonl.gz"
            if part not in earlier or files.read(part) != data:
                files.write(part, [data])
            written.add(part)
        list(files.map(files.delete, earlier - written))
        self._parts[name] = written


def _all_parts(files: Files) -> list[str]:
    return [f"{INDEX}/{child}" for child in files.children(INDEX) if child.startswith(PREFIX)]


def drop_caches(files: Files) -> None:
    list(files.map(files.delete, _all_parts(files)))
