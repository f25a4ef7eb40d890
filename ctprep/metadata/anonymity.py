"""What an anonymous store's recipe may not hold: patients' names, and parts of paths."""

import re
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import NamedTuple

from ctprep.identity import id_keys, is_key, normalised
from ctprep.metadata.matching import ENDING, loose
from ctprep.metadata.privacy import identifies
from ctprep.metadata.recipe import OWN_COLUMNS, Cells, KeptRow, KeptTable, Recipe, SourceRecipe
from ctprep.support.columns import ROLES, key_kind

TABLE = "a table"
PATH = re.compile(r"[/\\].*[/\\]|^[/\\~]")
ALWAYS_KEPT = {*ROLES, *OWN_COLUMNS, "reason"}


class Anonymity(NamedTuple):
    aliases: Mapping[str, str]  # by true id
    salt: Callable[[str], str]


def anonymised(recipe: Recipe, salt: Callable[[str], str]) -> Recipe:
    """Ids and paths are left to the id map. Doing it twice changes nothing more."""
    sources = {path: _anonymised(source, salt) for path, source in recipe.sources.items()}
    names = [name for group in recipe.same_patients for name in group if not is_key(name)]
    keys = id_keys(names)
    links = [sorted(keys.get(name, name) for name in group) for group in recipe.same_patients]
    return replace(recipe, sources=sources, same_patients=links)


def _anonymised(source: SourceRecipe, salt: Callable[[str], str]) -> SourceRecipe:
    scans = source.scans.values()
    rows = [row for scan in scans for own in scan.rows.values() for row in own]
    rows += [row for table in source.tables.values() for _, row in table.waiting]
    everything = [*(scan.fields for scan in scans), *(row.cells for row in rows)]
    names = {
        normalised(c["patient"])
        for c in everything
        if not is_key(c.get("patient", ""))
        if "patient" in c
    }
    keys, unwanted = id_keys(names), _path_columns(source, rows)

    def clean(cells: Cells) -> Cells:
        cells = {column: value for column, value in cells.items() if column not in unwanted}
        if "patient" in cells:
            cells["patient"] = keys.get(normalised(cells["patient"]), cells["patient"])
        return cells

    def clean_row(row: KeptRow) -> KeptRow:
        return KeptRow(TABLE, row.number, clean(row.cells))

    def clean_table(table: KeptTable) -> KeptTable:
        digest = str if table.is_salted else salt
        waiting = [(key.digested(digest), clean_row(row)) for key, row in table.waiting]
        return replace(table, waiting=waiting, is_salted=True)

    return replace(
        source,
        scans={
            scan_id: replace(
                scan,
                fields=clean(scan.fields),
                rows={kind: [*map(clean_row, own)] for kind, own in scan.rows.items()},
            )
            for scan_id, scan in source.scans.items()
        },
        tables={kind: clean_table(table) for kind, table in source.tables.items()},
    )


def _path_columns(source: SourceRecipe, rows: list[KeptRow]) -> set[str]:
    """Columns that hold paths or scans' own names, and fields of --layout that identify."""
    unwanted = {
        column
        for row in rows
        for column, value in row.cells.items()
        if key_kind(column) or PATH.search(value) or ENDING.search(value)
    }
    fields = defaultdict(list)
    for scan_id, scan in source.scans.items():
        own_name = loose(scan_id).rpartition("/")[2]
        for cells in [scan.fields, *(row.cells for own in scan.rows.values() for row in own)]:
            named = (c for c, value in cells.items() if own_name in loose(value).split("/"))
            unwanted.update(() if own_name.isdigit() or len(own_name) < 3 else named)
        for column, value in scan.fields.items():
            fields[column].append(value)
    unwanted |= {column for column, values in fields.items() if identifies(column, values)}
    return unwanted - ALWAYS_KEPT - set(source.columns.keep_column)
