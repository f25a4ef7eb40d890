"""Which scans a store holds: its index, completed from the scans themselves where it is behind."""

from dataclasses import dataclass, field
from functools import cached_property

from ctprep.store import layout
from ctprep.store.files import Files
from ctprep.store.index import Index, read_index
from ctprep.store.records import Entry


@dataclass
class Catalog:
    index: Index = field(default_factory=Index)
    unfinished: list[str] = field(default_factory=list)  # keys of scans planned and not committed
    damaged: dict[str, str] = field(default_factory=dict)  # key to cause, where only that is known
    current: bool = False  # whether the index on disk says all this, in this format

    @cached_property
    def entries(self) -> dict[str, Entry]:
        """By id. This decodes the whole index."""
        return {entry.id: entry for part in self.index.parts for entry in part.entries}


def stored_keys(files: Files) -> list[str]:
    return [name for name in files.children(layout.SCANS) if layout.KEY.fullmatch(name)]


def read_catalog(files: Files) -> Catalog:
    try:
        settled, pending = read_index(files)
        current = not pending and bool(settled.saved or not settled.parts)
    except (FileNotFoundError, layout.DocumentError):
        settled, pending, current = Index(), stored_keys(files), False
    found, unfinished, damaged = {}, [], {}

    def look_up(key: str) -> None:
        try:
            entry = layout.read_scan_record(files, key)[0]
            found[entry.id] = entry
        except FileNotFoundError:
            unfinished.append(key)
        except layout.DocumentError as error:
            damaged[key] = str(error)

    list(files.map(look_up, pending))
    return Catalog(settled.updated(found), unfinished, damaged, current)
