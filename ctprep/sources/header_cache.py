"""What earlier runs parsed of one source, so that a rerun opens none of its files."""

import json
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

from isal import igzip
from isal.igzip_lib import IsalError

from ctprep.support.spool import Parcel, pack

FIRST_LINE = b'{"version": 7}'  # raise it when parsing changes
PART_BYTES = 2**19  # on average, before compression


def packed_entry(value: Any) -> bytes:
    """What `HeaderCache.put` takes. `value` holds no path, name or identifier."""
    return pack(json.dumps(value, separators=(",", ":")).encode())


def entry_value(entry: Parcel | None) -> Any:
    return json.loads(*entry) if entry else None


class HeaderCache:
    """A key is a `uid_digest`. An entry that a run does not ask for is dropped."""

    def __init__(self, parts: Iterable[bytes] = ()) -> None:
        """A part that is damaged, or of another version, is passed over."""
        self._earlier: dict[str, Parcel] = {}
        self._kept: dict[str, Parcel] = {}
        self._has_new = False
        for part in parts:
            with suppress(OSError, EOFError, IsalError):  # type: ignore[arg-type]
                first, *lines = igzip.decompress(part).split(b"\n")
                for line in lines if first == FIRST_LINE else ():
                    key, _, value = line[2:-1].partition(b'",')
                    self._earlier[key.decode()] = Parcel(pack(value)).spooled()

    def get(self, key: str) -> Parcel | None:
        if key in self._earlier:
            self._kept[key] = self._earlier.pop(key)
        return self._kept.get(key)

    def put(self, key: str, entry: bytes) -> None:
        self._kept[key] = Parcel(entry).spooled()
        self._has_new = True

    @property
    def has_changed(self) -> bool:
        return self._has_new or bool(self._earlier)

    def parts(self) -> Iterator[bytes]:
        """Gzipped JSON Lines. The keys decide where a part ends, so a new entry changes one."""
        lines, keys = [FIRST_LINE], sorted(self._kept)
        for key in keys:
            lines.append(b'["%b",%b]' % (key.encode(), *self._kept[key]))
            if key is keys[-1] or int(key, 16) % PART_BYTES < len(lines[-1]):
                yield igzip.compress(b"\n".join(lines), 1, mtime=0)
                lines = [FIRST_LINE]
