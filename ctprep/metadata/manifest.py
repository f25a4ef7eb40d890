"""A manifest: the scans of some sources as a table, which can be edited and read as a SOURCE."""

import os
from collections import defaultdict
from collections.abc import Iterable

from ctprep.errors import CtprepError
from ctprep.metadata.table import UserTable, read_table
from ctprep.sources.scan import SourceScan
from ctprep.support.tables import to_csv
from ctprep.support.vocabulary import simplified

SUFFIXES = (".csv", ".tsv", ".txt", ".xlsx")
HEADER = (
    *("scan", "source", "format", "slices", "label", "split", "patient"),
    *("kernel", "thickness", "image_type", "body_part", "problem"),
)
NOT_STORED = ("source", "format", "slices", "problem")


def is_manifest(source: str) -> bool:
    return source.lower().endswith(SUFFIXES) and os.path.isfile(source)


def manifest_csv(scans: Iterable[SourceScan]) -> str:
    rows = []
    for scan in scans:
        row = {
            name: getattr(scan, name, None) or getattr(scan.series, name, None) for name in HEADER
        }
        rows.append(scan.columns | {name: v for name, v in row.items() if v} | {"scan": scan.id})
    header = list(dict.fromkeys([*HEADER, *(name for row in rows for name in row)]))
    return to_csv([header, *([row.get(name) for name in header] for row in rows)])


def read_manifest(path: str) -> dict[str, UserTable]:
    """The manifest's rows, as a label table for each source that they name."""
    table = read_table(path)
    named = {simplified(column): column for column in table.header}
    if "source" not in named or "scan" not in named:
        raise CtprepError(
            f"{path} is no manifest, which has the columns `scan` and `source`. Write one with "
            "`ctprep manifest`, or pass a label table as --labels"
        )
    rows = defaultdict(list)
    for row in table.rows:
        if not row.cells[named["source"]] or not row.cells[named["scan"]]:
            raise CtprepError(f"{table.where(row)} needs both a scan and a source")
        source = os.path.expanduser(row.cells[named["source"]].replace("\\", "/"))
        rows[os.path.join(os.path.dirname(path), source)].append(row)
    header = [column for column in table.header if simplified(column) not in NOT_STORED]
    return {source: UserTable(table.name, header, part) for source, part in rows.items()}
