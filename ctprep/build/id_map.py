"""--anonymous-ids: numbers in the store, and the paths that they stand for in a file outside."""

import csv
import os
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace

from ctprep.errors import CtprepError
from ctprep.identity import DIGEST, uid_digest
from ctprep.metadata.labels import with_columns
from ctprep.sources.scan import SourceScan
from ctprep.store.records import Entry
from ctprep.support.atomic import write_atomically
from ctprep.support.tables import from_csv_cell, to_csv

HEADER = ("scan", "original", "source", "path")


class IdMap:
    def __init__(self, path: str, store: str) -> None:
        self.path = os.path.realpath(path)
        if (self.path + os.sep).startswith(store + os.sep):
            raise CtprepError(f"{path} would give the paths away; keep it outside the store")
        self._rows: dict[str, tuple[str, str, str]] = {}  # by anonymous id
        if os.path.exists(path):
            with open(path, newline="", encoding="utf-8", errors="surrogateescape") as file:
                header, *rows = [*csv.reader(file)] or [[]]
            if tuple(header) != HEADER or any(len(row) != len(HEADER) for row in rows):
                raise CtprepError(f"{path} is not a map of anonymous ids as ctprep wrote it")
            self._rows = {row[0]: tuple(map(from_csv_cell, row[1:])) for row in rows}  # type: ignore[misc]

    def revealed(self, entries: Iterable[Entry]) -> dict[str, Entry]:
        """Stored scans under their true names."""
        revealed = {}
        for entry in entries:
            if entry.id not in self._rows:
                raise CtprepError(
                    f"the store's {entry.id} is not in {self.path}; name its map with --id-map, "
                    "or pass --overwrite to start afresh"
                )
            original, source, path = self._rows[entry.id]
            revealed[original] = replace(entry, id=original, source=source, path=path)
        return revealed

    def with_aliases(self, scans: list[SourceScan]) -> list[SourceScan]:
        """A scan keeps the number that it once got."""
        known = {row[0]: alias for alias, row in self._rows.items()}
        number = max((int(alias.rpartition("-")[2]) for alias in self._rows), default=0)
        for scan in scans:
            if scan.id not in known:
                number += 1
                known[scan.id] = f"scan-{number:06}"
            self._rows[known[scan.id]] = (scan.id, scan.source, scan.path)
        return [replace(scan, alias=known[scan.id]) for scan in scans]

    def save(self) -> None:
        text = to_csv([HEADER, *((alias, *row) for alias, row in self._rows.items())])
        write_atomically(self.path, [text.encode(errors="surrogateescape")])


def with_patients_hidden(scans: list[SourceScan]) -> list[SourceScan]:
    """A table's names for patients may be true ones. Those from headers are digests already."""
    named = defaultdict(list)
    for scan in scans:
        if scan.columns.get("patient") and not DIGEST.fullmatch(scan.columns["patient"]):
            named[scan.patient].append(scan.fingerprint)
    hidden = {name: f"patient-{uid_digest(min(prints))}" for name, prints in named.items()}
    return [
        with_columns(scan, scan.columns | {"patient": hidden[scan.patient]})
        if scan.patient in hidden
        else scan
        for scan in scans
    ]
