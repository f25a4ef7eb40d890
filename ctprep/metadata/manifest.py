"""A manifest: the scans of some sources as a table, which can be edited and read as a SOURCE."""

import os
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

from ctprep.errors import CtprepError
from ctprep.metadata.describe import MUST_AGREE, Metadata
from ctprep.metadata.mask_column import HEADERS as MASK_HEADERS, mask_path
from ctprep.metadata.recipe import FROM_HEADERS, MANIFEST, SCAN_OPTIONS, Cells, KnownScan, Recipe
from ctprep.metadata.table import UserTable, read_table
from ctprep.params import ReadOptions
from ctprep.sources.scan import SourceScan
from ctprep.support.tables import path_cell, to_csv
from ctprep.support.vocabulary import POSITIVE, answer_named, simplified

SUFFIXES = (".csv", ".tsv", ".txt", ".xlsx")
HEADER = (
    "scan",
    "source",
    "format",
    "slices",
    "label",
    "split",
    "patient",
    *FROM_HEADERS,
    "problem",
)
SOURCE_OPTIONS = ("layout", "single_images")  # these hold for a whole source
NOT_STORED = {
    simplified(name) for name in ("source", "format", "slices", "problem", *SOURCE_OPTIONS)
}


class Listed(NamedTuple):
    """What a manifest says of one source."""

    table: UserTable
    reading: ReadOptions


def is_manifest(source: str) -> bool:
    return source.lower().endswith(SUFFIXES) and os.path.isfile(source)


def manifest_csv(scans: Iterable[tuple[SourceScan, Metadata, ReadOptions]], recipe: Recipe) -> str:
    rows = []
    for scan, metadata, options in scans:
        cells = metadata.columns | {name: getattr(metadata, name) for name in MUST_AGREE}
        row = {name: getattr(scan, name) for name in ("format", "slices", "problem")}
        row |= {"scan": path_cell(scan.id), "source": path_cell(scan.source)}
        row |= _mask(recipe.sources[scan.source].scans[scan.id])
        row |= {name: getattr(scan.series, name, None) for name in FROM_HEADERS}
        stated = {name: getattr(options, name) for name in (*SOURCE_OPTIONS, *SCAN_OPTIONS)}
        row |= {name: value for name, value in stated.items() if value is not None}
        rows.append(cells | {name: v for name, v in row.items() if v is not None})
    header = list(dict.fromkeys([*HEADER, *(name for row in rows for name in row)]))
    return to_csv([header, *([row.get(name) for name in header] for row in rows)])


def _mask(scan: KnownScan) -> Cells:
    rows = scan.mask_rows()
    return {MASK_HEADERS[0]: path_cell(mask_path(rows[0][1]))} if rows else {}


def read_manifest(path: str) -> dict[str, Listed]:
    """The manifest's rows, by the source that they name."""
    table = read_table(path)
    named = {simplified(column): column for column in table.header}
    if "source" not in named or "scan" not in named:
        raise CtprepError(
            f"{path} is not a manifest: it needs the columns `scan` and `source`. Write one with "
            "`ctprep manifest`, or pass a label table as --labels"
        )
    rows = defaultdict(list)
    for row in table.rows:
        if not row.cells[named["source"]] or not row.cells[named["scan"]]:
            raise CtprepError(f"{table.where(row)} needs both a scan and a source")
        source = os.path.expanduser(row.cells[named["source"]].replace("\\", "/"))
        rows[os.path.normpath(os.path.join(os.path.dirname(path), source))].append(row)
    header = [column for column in table.header if simplified(column) not in NOT_STORED]
    listed = {}
    for source, part in rows.items():
        layout, single = (
            next(
                filter(None, (row.cells.get(named.get(simplified(name), "")) for row in part)), None
            )
            for name in SOURCE_OPTIONS
        )
        reading = ReadOptions(layout, answer_named(single) == POSITIVE if single else None)
        listed[source] = Listed(UserTable(table.name, header, part), reading)
    return listed


def options_for(scan: KnownScan, options: ReadOptions) -> ReadOptions:
    """A manifest's cells come before the options of the scan's whole source."""
    for row in scan.rows.get(MANIFEST, ()):
        offset, orientation = (row.cells.get(name) for name in SCAN_OPTIONS)
        try:
            options = replace(
                options,
                hu_offset=int(offset) if offset else options.hu_offset,
                orientation=orientation or options.orientation,
            )
        except ValueError as error:
            raise CtprepError(f"{row} has a wrong hu_offset or orientation: {error}") from None
    return options
