"""The recipe on disk: a list of rows, cut into parts.

A row is a kind, a key and a value. The rows of a table or a source follow its own. The last part
stands in the head, so that most small stores have one file to sync.
"""

import json
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from itertools import chain
from typing import Any, NamedTuple

from isal import igzip, isal_zlib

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
from ctprep.store import parts
from ctprep.store.files import Files
from ctprep.store.layout import RECIPE, DocumentError
from ctprep.store.migrations import FORMAT

NAME = f"{RECIPE}/recipe.json.gz"
_ENCODER = json.JSONEncoder(default=vars, separators=(",", ":"), sort_keys=True)

Row = tuple[str, Any, Any]


class StoredRecipe(NamedTuple):
    recipe: Recipe | None = None  # None in format 1, and where it was lost
    saved: frozenset[str] = frozenset()  # the files that its head names


def write_recipe(files: Files, recipe: Recipe, saved: Collection[str] = ()) -> StoredRecipe:
    """Parts that are among `saved` are not written again."""
    *whole, last = ([*map(_encoded, rows)] for rows in parts.cut(_rows_of(recipe), _ends_part))
    named = [(parts.name_of("rows-{}.jsonl.gz", data), data) for data in map(parts.pack, whole)]
    parts.write_parts(files, RECIPE, dict(named), saved, sync=True)
    names = [name for name, _ in named]
    head = b'{"format":%d,"parts":%b,"rows":[%b]}' % (FORMAT, _encoded(names), b",".join(last))
    files.write(NAME, [parts.pack([head])], sync=True)
    return StoredRecipe(recipe, frozenset(names))


def read_recipe(files: Files) -> StoredRecipe:
    """Raises FileNotFoundError where there is none."""
    head, data = parts.read_parts(files, RECIPE, _read_head)
    rows = (row for name in head["parts"] for row in parts.unpack(data[name]))
    return StoredRecipe(_recipe_of(chain(rows, head["rows"])), frozenset(data))


def recipe_if_intact(files: Files) -> StoredRecipe:
    try:
        return read_recipe(files)
    except (FileNotFoundError, DocumentError):
        return StoredRecipe()


def _read_head(files: Files) -> dict[str, Any]:
    data = files.read(NAME)
    try:
        return json.loads(igzip.decompress(data))
    except (OSError, EOFError, ValueError, isal_zlib.error):  # type: ignore[misc]
        raise DocumentError(f"{files.path(NAME)} fails its checksum") from None


def _encoded(value: Any) -> bytes:
    return _ENCODER.encode(value).encode()


def _ends_part(row: Row) -> bool:
    """By the whole row where its key is no name, since many rows may share such a key."""
    return parts.ends_part(row[1] if isinstance(row[1], str) else _ENCODER.encode(row))


def _rows_of(recipe: Recipe) -> Iterator[Row]:
    """A table that several sources share is written once: `*.nii.gz` may name thousands."""
    yield "recipe", None, replace(recipe, sources={}, same_patients=[])
    yield from (("same_patients", None, keys) for keys in recipe.same_patients)
    numbers = {}
    for number, table in enumerate(recipe.tables()):
        numbers[id(table)] = number
        yield "table", None, replace(table, waiting=[], patient_keys={})
        yield from (("waiting", *each) for each in table.waiting)
        yield from (("patient_keys", *each) for each in sorted(table.patient_keys.items()))
    for path, source in sorted(recipe.sources.items()):
        tables = {kind: numbers[id(table)] for kind, table in source.tables.items()}
        yield "source", path, vars(source) | {"scans": {}, "tables": tables}
        yield from (("scan", *each) for each in sorted(source.scans.items()))


def _recipe_of(rows: Iterable[Row]) -> Recipe:
    recipe, source, tables = Recipe(), SourceRecipe(), list[KeptTable]()
    for kind, key, value in rows:
        match kind:
            case "recipe":
                recipe = Recipe(**value)
            case "same_patients":
                recipe.same_patients.append(value)
            case "table":
                tables.append(KeptTable(**value))
            case "waiting":
                tables[-1].waiting.append((RowKey(*_tupled(key)), KeptRow(*value)))
            case "patient_keys":
                tables[-1].patient_keys[key] = value
            case "source":
                source = recipe.sources[key] = _source(value, tables)
            case "scan":
                source.scans[key] = _scan(value)
    return recipe


def _source(source: dict[str, Any], tables: list[KeptTable]) -> SourceRecipe:
    return SourceRecipe(
        {},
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
    scan.update(marks=Marks(*scan["marks"]), rows=rows)
    return KnownScan(**scan)


def _tupled(value: Any) -> Any:
    return tuple(map(_tupled, value)) if isinstance(value, list) else value
