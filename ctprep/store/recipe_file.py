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
    document = {"format": FORMAT, "recipe": recipe}
    text = json.dumps(document, default=vars, separators=(",", ":"), sort_keys=True)
    files.write(NAME, [gzip.compress(text.encode(), 1, mtime=0)], sync=True)


def read_recipe(files: Files) -> Recipe:
    """Raises FileNotFoundError where there is none."""
    data = files.read(NAME)
    try:
        recipe = json.loads(gzip.decompress(data))["recipe"]
    except (OSError, EOFError, ValueError, zlib.error):
        raise DocumentError(f"{files.path(NAME)} fails its checksum") from None
    return Recipe(**recipe | {"sources": {p: _source(s) for p, s in recipe["sources"].items()}})


def _source(source: dict[str, Any]) -> SourceRecipe:
    return SourceRecipe(
        {scan_id: _scan(scan) for scan_id, scan in source["scans"].items()},
        ReadOptions(**source["reading"]),
        ColumnOptions(**{name: tuple(names) for name, names in source["columns"].items()}),
        {kind: _table(table) for kind, table in source["tables"].items()},
        source["listed_only"],
    )


def _scan(scan: dict[str, Any]) -> KnownScan:
    rows = {kind: [KeptRow(*row) for row in own] for kind, own in scan["rows"].items()}
    return replace(KnownScan(**scan), marks=Marks(*scan["marks"]), rows=rows)


def _table(table: dict[str, Any]) -> KeptTable:
    waiting = [(RowKey(*_tupled(key)), KeptRow(*row)) for key, row in table["waiting"]]
    return replace(KeptTable(**table), waiting=waiting)


def _tupled(value: Any) -> Any:
    return tuple(map(_tupled, value)) if isinstance(value, list) else value
