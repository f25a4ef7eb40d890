"""In an anonymous store, the paths of masks stand in the id map and not in the recipe."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain, repeat

from ctprep.metadata.recipe import (
    HIDDEN_PATH,
    MASK,
    KeptRow,
    KnownScan,
    MaskSet,
    Recipe,
    SourceRecipe,
)


def paths_of(source: SourceRecipe, scan: KnownScan) -> str:
    """The cell of one scan in the id map."""
    sets, own = source.masks.masks or (), [path for _, path in scan.mask_rows()]
    return json.dumps({"folders": dict(sets), "own": own}) if sets or own else ""


def hidden(recipe: Recipe) -> Recipe:
    paths = repeat(HIDDEN_PATH)
    tables = {
        id(table): replace(table, waiting=[(k, _with_path(r, paths)) for k, r in table.waiting])
        for table in recipe.tables()
    }
    sources = {}
    for name, source in recipe.sources.items():
        sets = source.masks.masks and tuple(MaskSet(n, HIDDEN_PATH) for n, _ in source.masks.masks)
        sources[name] = replace(
            source,
            scans={scan_id: _with_paths(scan, paths) for scan_id, scan in source.scans.items()},
            tables={kind: tables[id(table)] for kind, table in source.tables.items()},
            masks=replace(source.masks, masks=sets),
        )
    return replace(recipe, sources=sources)


def revealed(source: SourceRecipe, cells: Sequence[str]) -> SourceRecipe:
    """`cells` are those of its scans. After a kill they may be newer, and lack some paths."""
    folders: dict[str, str] = {}
    scans = {}
    for (scan_id, scan), cell in zip(source.scans.items(), cells, strict=True):
        paths = json.loads(cell or "{}")
        folders |= paths.get("folders", {})
        scans[scan_id] = _with_paths(scan, chain(paths.get("own", ()), repeat(HIDDEN_PATH)))
    sets = source.masks.masks and tuple(
        MaskSet(n, folders.get(n, p)) for n, p in source.masks.masks
    )
    return replace(source, scans=scans, masks=replace(source.masks, masks=sets))


def _with_paths(scan: KnownScan, paths: Iterator[str]) -> KnownScan:
    if not scan.mask_rows():
        return scan
    rows = {kind: [_with_path(row, paths) for row in scan.rows[kind]] for kind in sorted(scan.rows)}
    return replace(scan, rows=rows)


def _with_path(row: KeptRow, paths: Iterator[str]) -> KeptRow:
    return row._replace(cells=row.cells | {MASK: next(paths)}) if MASK in row.cells else row
