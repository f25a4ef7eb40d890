"""The index: a row for each scan, in the natural order of the ids, cut into parts."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from ctprep.store import layout, parts
from ctprep.store.files import Files
from ctprep.store.index_part import IndexPart, NewPart, PackedPart, PartFile
from ctprep.store.migrations import FORMAT, entry_from
from ctprep.store.records import Entry
from ctprep.support.text import natural_key

Changes = Mapping[str, Entry | None]  # by id; None takes the scan out


@dataclass(frozen=True)
class Index:
    parts: Sequence[IndexPart] = ()
    saved: frozenset[str] = frozenset()  # the files that the head on disk names

    def updated(self, changes: Changes) -> "Index":
        """Parts that hold none of the changes stay as they are."""
        if not changes:
            return self
        ends = [natural_key(part.column("id")[-1]) for part in self.parts[:-1]]
        by_part: dict[int, dict[str, Entry | None]] = defaultdict(dict)
        for scan_id, entry in changes.items():
            by_part[bisect_left(ends, natural_key(scan_id)) if ends else 0][scan_id] = entry

        result: list[IndexPart] = []
        unended: list[Entry] = []  # a part that has lost its last row joins the next
        for number, part in enumerate(self.parts or [NewPart([])]):
            if number not in by_part and not unended:
                result.append(part)
                continue
            rows = {entry.id: entry for entry in [*unended, *part.entries]} | by_part[number]
            ordered = sorted(filter(None, rows.values()), key=lambda entry: natural_key(entry.id))
            runs = list(parts.cut(ordered, _ends_part))
            unended = runs.pop() if runs and not _ends_part(runs[-1][-1]) else []
            result += map(NewPart, runs)
        return replace(self, parts=[*result, NewPart(unended)] if unended else result)


def _ends_part(entry: Entry) -> bool:
    return parts.ends_part(entry.id)


def write_index(files: Files, index: Index, pending: Iterable[str] = ()) -> Index:
    """Returns it as saved. `pending` are the ids whose rows readers must not trust."""
    packed = [part.packed() for part in index.parts]
    named = [file for part in packed for file in (part.rows, part.columns)]
    parts.write_parts(files, layout.INDEX, dict(named), index.saved)
    head = {
        "format": FORMAT,
        "parts": [file.name for file in named],
        "offsets": [part.offsets for part in packed],
        "pending": sorted(pending),
    }
    layout.write_sealed(files, layout.INDEX, layout.closed_folder(ctprep=head))
    return Index(packed, frozenset(file.name for file in named))


def read_index(files: Files) -> tuple[Index, list[str]]:
    """The settled scans, and the keys of those that a run may have changed since."""
    head, data = parts.read_parts(files, layout.INDEX, _read_head)
    if "scans" in head:  # format 1 kept the settled rows in the head
        entries = (entry_from(row, head) for row in head["scans"])
        return Index().updated({entry.id: entry for entry in entries}), head["pending"]
    named = [PartFile(name, data[name]) for name in head["parts"]]
    index = Index([*map(PackedPart, named[::2], named[1::2], head["offsets"])], frozenset(data))
    return index.updated(dict.fromkeys(head["pending"])), [*map(layout.scan_key, head["pending"])]


def _read_head(files: Files) -> dict[str, Any]:
    return layout.read_sealed(files, layout.INDEX)["ctprep"]
