"""From what an earlier format left on disk to what this one expects.

Each document states its own format, so a store may hold several, and no record is rewritten only
to bring it up to date.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

from ctprep.identity import Marks
from ctprep.metadata.describe import EXCLUDED, GONE, PASSED_OVER
from ctprep.metadata.recipe import (
    EXCLUDE,
    MANIFEST,
    MIGRATED,
    NO_SOURCE,
    Cells,
    KeptRow,
    KeptTable,
    KnownScan,
    Recipe,
    SourceRecipe,
)
from ctprep.params import ReadOptions
from ctprep.store.records import Entry

FORMAT = 2
EARLIER_TABLE = "an earlier table"


def entry_from(row: dict[str, Any], document: Mapping[str, Any]) -> Entry:
    """`document` is the index or the scan's record that holds the row."""
    if document.get("format", 1) < 2:
        orientation = None if row["series"] else ""
        row = row | {"orientation": orientation, "label_column": None, "patient_links": []}
        if stated := re.match(r"about (\d+)%", row["flags"].get("box-cuts-lung", "")):
            row["lung_cut"] = int(stated[1]) / 100
    return Entry(**row)


def recipe_from(entries: Iterable[Entry], root: Mapping[str, Any]) -> Recipe:
    """The recipe that gives the scans what they have: for format 1, or where it was lost."""
    excluded, by_source = dict(root.get("excluded", {})), defaultdict(list)
    links, best = set(), False
    for entry in entries:
        by_source[entry.source].append(entry)
        best |= entry.retired == PASSED_OVER
        if entry.patient and entry.patient_links:
            links.add(tuple(sorted([entry.patient, *entry.patient_links])))
        if (entry.retired or "").startswith(EXCLUDED):
            excluded.setdefault(entry.id, (entry.retired or "").removeprefix(EXCLUDED))
    sources = {path: _source(members, excluded) for path, members in by_source.items()}

    stored = {scan_id for source in sources.values() for scan_id in source.scans}
    series = root.get("excluded_series", {})
    never_stored = {
        scan_id: KnownScan(Marks("", 0, series.get(scan_id)), rows=_exclusion(reason))
        for scan_id, reason in excluded.items()
        if scan_id not in stored
    }
    if never_stored:
        placeless = sources.get(NO_SOURCE, SourceRecipe()).scans
        sources[NO_SOURCE] = SourceRecipe(placeless | never_stored)
    rule = root.get("series", "best" if best else "all")
    return Recipe(sources, rule, [*map(list, sorted(links))])


def _source(entries: list[Entry], excluded: Mapping[str, str]) -> SourceRecipe:
    scans, is_listed = {}, _is_from_manifest([e.columns for e in entries if e.retired != GONE])
    for entry in entries:
        rows = {MIGRATED: [KeptRow(EARLIER_TABLE, 0, entry.columns)]} if entry.columns else {}
        if is_listed and entry.retired != GONE:
            rows[MANIFEST] = [KeptRow(EARLIER_TABLE, 0, {})]
        in_path = {"label": entry.label, "split": entry.split}
        scans[entry.id] = KnownScan(
            Marks(entry.fingerprint, entry.slices, entry.series, entry.header_patient),
            entry.path,
            fields={name: v for name, v in in_path.items() if v and name not in entry.columns},
            rows=rows | _exclusion(excluded.get(entry.id)),
            best="" if entry.retired == PASSED_OVER else None,
            is_gone=entry.retired == GONE,
        )
    offsets = Counter(entry.hu_offset for entry in entries if entry.hu_offset is not None)
    reading = ReadOptions(hu_offset=offsets.most_common(1)[0][0] if offsets else None)
    classes = sorted({entry.columns["label"] for entry in entries if entry.columns.get("label")})
    tables = {MIGRATED: KeptTable(classes=classes)}
    return SourceRecipe(scans, reading, tables=tables, listed_only=is_listed)


def _is_from_manifest(rows: list[Cells]) -> bool:
    """Only a manifest leaves an empty label or split, or the column `image_type`."""
    return all({"label", "split"} <= row.keys() for row in rows) and any(
        "" in (row["label"], row["split"]) or "image_type" in row for row in rows
    )


def _exclusion(reason: str | None) -> dict[str, list[KeptRow]]:
    return {EXCLUDE: [KeptRow(EARLIER_TABLE, 0, {"reason": reason})]} if reason else {}
