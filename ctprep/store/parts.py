"""A long list of rows as several files, so that a small change rewrites few of them.

A part is named after its bytes and never changes. One small document, the head, names the parts
in force. It is written after them, and the parts that it no longer names are deleted after it.
"""

import hashlib
import json
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from typing import Any, TypeVar

from isal import igzip

from ctprep.store.files import Files
from ctprep.store.layout import DocumentError
from ctprep.store.shard import crc32c

T = TypeVar("T")

MEAN_ROWS = 1024  # more would make a change dearer, and fewer would need more requests to read
NAME = re.compile(r"[a-z]+-[0-9a-f]{16}(?P<checksum>[0-9a-f]{8})\.[a-z.]+")


def ends_part(key: str) -> bool:
    """A row's key decides, so a new row moves no other cut, and equal lists give equal files."""
    return crc32c(key.encode(errors="surrogatepass")) % MEAN_ROWS == 0


def cut(rows: Iterable[T], is_last: Callable[[T], bool]) -> Iterator[list[T]]:
    part = []
    for row in rows:
        part.append(row)
        if is_last(row):
            yield part
            part = []
    if part:
        yield part


def pack(lines: Iterable[bytes]) -> bytes:
    """JSON documents as gzipped JSON Lines."""
    return igzip.compress(b"\n".join([*lines, b""]), mtime=0)


def unpack(data: bytes) -> list[Any]:
    """Parsed as one array, which is quicker and lets the rows share their keys."""
    return json.loads(b"[%b]" % igzip.decompress(data)[:-1].replace(b"\n", b","))


def unpack_row(data: bytes, position: int) -> Any:
    return json.loads(igzip.decompress(data).split(b"\n", position + 1)[position])


def name_of(pattern: str, data: bytes) -> str:
    """`pattern` with a digest in it, and a checksum, which is much quicker to test."""
    return pattern.format(f"{hashlib.blake2b(data, digest_size=8).hexdigest()}{crc32c(data):08x}")


def write_parts(
    files: Files,
    folder: str,
    parts: Mapping[str, bytes],
    saved: Collection[str],
    *,
    sync: bool = False,
) -> None:
    """`saved` names those that are known to be there, and intact."""
    new = [name for name in parts if name not in saved]
    list(files.map(lambda name: files.write(f"{folder}/{name}", [parts[name]], sync=sync), new))


def read_parts(
    files: Files, folder: str, read_head: Callable[[Files], dict[str, Any]]
) -> tuple[dict[str, Any], dict[str, bytes]]:
    """The head, and the files that it names under `parts`, all as they were at one moment."""

    def read(name: str) -> bytes:
        data, named = files.read(f"{folder}/{name}"), NAME.fullmatch(name)
        if not named or crc32c(data) != int(named["checksum"], 16):
            raise DocumentError(f"{files.path(f'{folder}/{name}')} fails its checksum")
        return data

    head = read_head(files)
    while True:
        names = head.get("parts", [])
        try:
            return head, dict(zip(names, files.map(read, names), strict=True))
        except FileNotFoundError as error:
            earlier, head = head, read_head(files)
            if head == earlier:  # so it was not a writer that replaced the part
                raise DocumentError(f"{error} is missing") from None


def drop_other_parts(files: Files, folder: str, kept: Collection[str]) -> None:
    stale = [name for name in files.children(folder) if NAME.fullmatch(name) and name not in kept]
    list(files.map(lambda name: files.delete(f"{folder}/{name}"), stale))
