"""The recipe on disk: one gzipped JSON document, which only `crop` needs."""

import gzip
import json
import zlib
from dataclasses import replace
from typing import Any

from ctprep.identity import Marks
from ctprep.metadata.recipe import (
    ColumnOptions,
    KeptRow,
    KeptTable,
    KnownScan,
    MaskOptions,
    MaskSet,
    Recipe,
    RowKey,
    SourceRecipe,
)
from ctprep.params import ReadOptions
from ctprep.store.files import Files
from ctprep.store.layout import RECIPE, DocumentError
from ctprep.store.migrations import FORMAT

NAME = f"{RECIPE}/recipe.json.gz"


def write_recipe(files: Files, recipe: Recipe) -> None:
    """A table that several sources share is written once: `*.nii.gz` may name thousands."""
    tables = recipe.tables()
    numbers = {id(table): number for number, table in enumerate(tables)}
    sources = {
        path: vars(source) | {"tables": {k: numbers[id(t)] for k, t in source.tables.items()}}
        for path, source in recipe.sources.items()
    }
    document = {"format": FORMAT, "recipe": vars(recipe) | {"sources": sources}, "tables": tables}
    text = json.dumps(document, default=vars, separators=(",", ":"), sort_keys=True)
    files.write(NAME, [gzip.compress(text.encode(), 1, mtime=0)], sync=True)


def read_recipe(files: Files) -> Recipe:
    """Raises FileNotFoundError where there is none."""
    data = files.read(NAME)
    try:
        document = json.loads(gzip.decompress(data))
    except (OSError, EOFError, ValueError, zlib.error):
        raise DocumentError(f"{files.path(NAME)} fails its checksum") from None
    recipe, tables = document["recipe"], list(map(_table, document["tables"]))
    sources = {path: _source(source, tables) for path, source in recipe["sources"].items()}
    return Recipe(**recipe | {"sources": sources})


def _source(source: dict[str, Any], tables: list[KeptTable]) -> SourceRecipe:
    return SourceRecipe(
        {scan_id: _scan(scan) for scan_id, scan in source["scans"].items()},
        ReadOptions(**source["reading"]),
        ColumnOptions(**{name: tuple(names) for name, names in source["columns"].items()}),
        {kind: tables[number] for kind, number in source["tables"].items()},
        source["listed_only"],
        _masks(**source["masks"]),
    )


def _masks(masks: list[list[str]] | None, roi: list[str] | None) -> MaskOptions:
    sets = None if masks is None else tuple(MaskSet(*each) for each in masks)
    return MaskOptions(sets, _tupled(roi))


def _scan(scan: dict[str, Any]) -> KnownScan:
    rows = {kind: [KeptRow(*row) for row in own] for kind, own in scan["rows"].items()}
    return replace(KnownScan(**scan), marks=Marks(*scan["marks"]), rows=rows)


def _table(table: dict[str, Any]) -> KeptTable:
    waiting = [(RowKey(*_tupled(key)), KeptRow(*row)) for key, row in table["waiting"]]
    return replace(KeptTable(**table), waiting=waiting)


def _tupled(value: Any) -> Any:
    return tuple(map(_tupled, value)) if isinstance(value, list) else value
