"""Which scans a store holds: its index, completed from the scans themselves where it is behind."""

from dataclasses import dataclass

from ctprep.store import layout
from ctprep.store.files import Files
from ctprep.store.records import Entry


@dataclass
class Catalog:
    entries: dict[str, Entry]  # by id
    unfinished: list[str]  # keys of scans that a run began, or planned, and did not commit
    damaged: dict[str, str]  # key to cause, for scans that are known only by a damaged record
    current: bool  # whether the index on disk says all this


def stored_keys(files: Files) -> list[str]:
    return [name for name in files.children(layout.SCANS) if layout.KEY.fullmatch(name)]


def read_catalog(files: Files) -> Catalog:
    try:
        settled, pending = layout.read_index(files)
        current = not pending
    except (FileNotFoundError, layout.DocumentError):
        settled, pending, current = [], stored_keys(files), False
    catalog = Catalog({entry.id: entry for entry in settled}, [], {}, current)

    def look_up(key: str) -> None:
        try:
            entry = layout.read_scan_record(files, key)[0]
            catalog.entries[entry.id] = entry
        except FileNotFoundError:
            catalog.unfinished.append(key)
        except layout.DocumentError as error:
            catalog.damaged[key] = str(error)

    list(files.map(look_up, pending))
    return catalog
