"""What an anonymous store's recipe may not hold: patients' names, and parts of paths."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from typing import NamedTuple

from ctprep.identity import id_keys, is_key, normalised
from ctprep.metadata.matching import ENDING, loose
from ctprep.metadata.privacy import identifies, is_measurement
from ctprep.metadata.recipe import (
    MANIFEST,
    MASK,
    OWN_COLUMNS,
    POSITION,
    Cells,
    KeptRow,
    KeptTable,
    KnownScan,
    Recipe,
    SourceRecipe,
)
from ctprep.support.columns import ROLES, key_kind
from ctprep.support.vocabulary import simplified

TABLE = "a table"
PATH = re.compile(r"[/\\].*[/\\]|^[/\\~]")
ALWAYS_KEPT = {*ROLES, *OWN_COLUMNS, "reason", MASK, POSITION}


class Anonymity(NamedTuple):
    aliases: Mapping[str, str]  # by true id
    salt: Callable[[str], str]
    was_anonymous: bool  # else this run makes the store so


def anonymised(recipe: Recipe, salt: Callable[[str], str]) -> Recipe:
    """Ids and paths are left to the id map. Doing it twice changes nothing more."""
    scans = [(scan_id, scan) for _, scan_id, scan in recipe.scans()]
    rows = [row.cells for table in recipe.tables() for _, row in table.waiting]
    rows += [cells for _, scan in scans for cells in _rows_of(scan)]
    patients = {cells.get("patient", "") for cells in [*rows, *(s.fields for _, s in scans)]}
    patients |= {name for group in recipe.same_patients for name in group}
    keys = id_keys(normalised(name) for name in patients if name and not is_key(name))
    asked = {
        simplified(c) for source in recipe.sources.values() for c in source.columns.keep_column
    }
    unwanted = {c for c in _private_columns(scans, rows) if simplified(c) not in asked}

    def key_of(patient: str) -> str:
        return keys.get(normalised(patient), patient)

    def clean(cells: Cells) -> Cells:
        return {
            c: key_of(v) if c == "patient" else v for c, v in cells.items() if c not in unwanted
        }

    def clean_row(row: KeptRow) -> KeptRow:
        return KeptRow(TABLE, row.number, clean(row.cells))

    def clean_table(table: KeptTable) -> KeptTable:
        digest = str if table.is_salted else salt
        waiting = [(key.digested(digest), clean_row(row)) for key, row in table.waiting]
        return replace(table, waiting=waiting, is_salted=True)

    def clean_scan(scan: KnownScan) -> KnownScan:
        # The folders of a scan that has gone may have been read before the store was anonymous.
        stale = ("label", "split") if scan.is_gone else ()
        fields = {name: value for name, value in scan.fields.items() if name not in stale}
        own = {kind: [*map(clean_row, rows)] for kind, rows in scan.rows.items()}
        return replace(scan, fields=clean(fields), rows=own)

    tables = {id(table): clean_table(table) for table in recipe.tables()}
    sources = {
        path: replace(
            source,
            scans={scan_id: clean_scan(scan) for scan_id, scan in source.scans.items()},
            tables={kind: tables[id(table)] for kind, table in source.tables.items()},
        )
        for path, source in recipe.sources.items()
    }
    links = [sorted({*map(key_of, group)}) for group in recipe.same_patients]
    return replace(recipe, sources=sources, same_patients=links)


def holds_paths(header: str, cells: Collection[str]) -> bool:
    """A column such as `file` does, unless it is a measurement, as `volume` may be."""
    if key_kind(header) and not is_measurement(header, cells):
        return True
    return any(PATH.search(cell) or ENDING.search(cell) for cell in cells)


def names_scan(scan_id: str, cell: str) -> bool:
    own_name = loose(scan_id).rpartition("/")[2]
    return len(own_name) > 2 and not own_name.isdigit() and own_name in loose(cell).split("/")


def without_folder_names(source: SourceRecipe, plain: Mapping[str, Cells]) -> SourceRecipe:
    """`ctprep manifest` makes any folder beside covid/ a label, and that may be a patient's.

    `plain` has the fields that each scan would get in a store that is not anonymous.
    """
    private = {
        (name, value)
        for scan_id, fields in plain.items()
        for name, value in fields.items()
        if name in ("label", "split") and source.scans[scan_id].fields.get(name) != value
    }
    if not private or MANIFEST not in source.tables:
        return source

    def clean(row: KeptRow) -> KeptRow:
        return row._replace(cells={c: v for c, v in row.cells.items() if (c, v) not in private})

    table = source.tables[MANIFEST]
    table = replace(
        table,
        waiting=[(key, clean(row)) for key, row in table.waiting],
        classes=[label for label in table.classes if ("label", label) not in private],
    )
    listed = {
        scan_id: replace(scan, rows=scan.rows | {MANIFEST: [*map(clean, scan.rows[MANIFEST])]})
        for scan_id, scan in source.scans.items()
        if MANIFEST in scan.rows
    }
    return replace(source, scans=source.scans | listed, tables=source.tables | {MANIFEST: table})


def _rows_of(scan: KnownScan) -> list[Cells]:
    return [row.cells for rows in scan.rows.values() for row in rows]


def _private_columns(scans: list[tuple[str, KnownScan]], rows: list[Cells]) -> set[str]:
    """Columns that hold paths or scans' own names, and fields of --layout that identify."""
    in_tables, in_paths, private = defaultdict(set), defaultdict(list), set[str]()
    for cells in rows:
        for column, value in cells.items():
            in_tables[column].add(value)
    for scan_id, scan in scans:
        for column, value in scan.fields.items():
            in_paths[column].append(value)
        for cells in [scan.fields, *_rows_of(scan)]:
            others = cells.keys() - ALWAYS_KEPT
            private.update(column for column in others if names_scan(scan_id, cells[column]))
    private |= {column for column, values in in_tables.items() if holds_paths(column, values)}
    private |= {column for column, values in in_paths.items() if identifies(column, values)}
    return private - ALWAYS_KEPT
