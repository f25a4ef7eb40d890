"""Finding the scans in a user's sources."""

import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from ctprep.errors import CtprepError
from ctprep.metadata.folder_names import fields_from_paths, layout_advice
from ctprep.metadata.labels import columns_by_scan, with_columns
from ctprep.metadata.manifest import is_manifest, read_manifest
from ctprep.metadata.matching import Matcher
from ctprep.metadata.table import UserTable
from ctprep.params import ReadOptions
from ctprep.sources.contents import read_contents
from ctprep.sources.discovery import find_scans
from ctprep.sources.headers import HeaderCache
from ctprep.sources.scan import Skipped, SourceScan, by_reason
from ctprep.store.records import Entry
from ctprep.support.text import natural_key
from ctprep.support.workers import Workers

Sources = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]


def _resolved(source: str | os.PathLike[str]) -> str:
    """An absolute path. A link keeps its own name, which may become an id."""
    parent, name = os.path.split(os.path.abspath(os.path.expanduser(source)))
    path = os.path.join(os.path.realpath(parent), name)
    if not os.path.exists(path):
        raise CtprepError(
            f"{source} does not exist. Name the folder that holds your scans, as in "
            "`ctprep crop FOLDER`, or write example scans with `ctprep demo`"
        )
    return path


class Inputs(NamedTuple):
    sources: list[str]
    scans: list[SourceScan]  # in natural order
    skipped: dict[str, Skipped]
    new_caches: dict[str, HeaderCache]  # by source
    notes: list[str]

    def nothing_found(self) -> CtprepError:
        message = (
            f"found no scans in {', '.join(self.sources) or 'the manifest'}. A scan is a DICOM CT "
            "series, a NIfTI file, or a folder of JPEG, PNG, TIFF or BMP slices."
        )
        return CtprepError("\n".join([message, *map(str, self.skipped.values())]))


def find_inputs(
    sources: Sources,
    options: ReadOptions,
    workers: Workers,
    store: str | None = None,
    read_cache: Callable[[str], bytes] = lambda source: b"",
) -> Inputs:
    """The scans in `sources`, with what folders and manifests say. `store` is not searched."""
    chosen: dict[str, list[UserTable | None]] = {}  # None takes the whole source
    for source in map(_resolved, [sources] if isinstance(sources, str | os.PathLike) else sources):
        tables = read_manifest(source) if is_manifest(source) else {source: None}
        for root, table in tables.items():
            chosen.setdefault(_resolved(root), []).append(table)
    listed, skipped, caches, notes = [], [], {}, []
    for source, tables_of_source in chosen.items():
        if store and (os.path.realpath(source) + os.sep).startswith(store + os.sep):
            raise CtprepError(f"the source {source} lies in the store; choose another --store")
        cache = HeaderCache.from_bytes(read_cache(source))
        contents = read_contents(source, cache, workers, store)
        found = find_scans(contents, options)
        fields = fields_from_paths(source, found.scans, options)
        scans = [with_columns(scan, fields[scan.id]) for scan in found.scans]
        scans = [replace(scan, columns={}) if not options.layout else scan for scan in scans]
        unlabelled = [scan for scan in scans if not scan.label]
        notes += layout_advice(
            source, found.scans, unlabelled, [s for s in scans if not s.split], options
        )
        for table in tables_of_source:
            listed += scans if table is None else _listed(scans, table)
        skipped += found.skipped
        if contents.cache.files.keys() != cache.files.keys():
            caches[source] = contents.cache
    listed.sort(key=lambda scan: natural_key(scan.id))
    refuse_repeats(listed)
    return Inputs(list(chosen), listed, by_reason(skipped), caches, notes)


def _listed(scans: list[SourceScan], manifest: UserTable) -> list[SourceScan]:
    matcher = Matcher(scans)
    match = matcher.match(manifest)
    for row in match.unmatched:
        raise CtprepError(
            f"{manifest.where(row)}: there is no scan {row.cells[match.column]!r} in its source; "
            "correct or delete the row"
        )
    columns = columns_by_scan(manifest, match, matcher, overrule_folders=True)
    return [with_columns(scan, columns[scan.id]) for scan in scans if scan.id in columns]


def refuse_repeats(scans: Iterable[SourceScan | Entry]) -> None:
    """Refuse one id for two scans, and one scan under two ids, as overlapping sources give."""
    by_id: dict[str, SourceScan | Entry] = {}
    by_place: dict[str, SourceScan | Entry] = {}
    for scan in scans:
        if first := by_id.get(scan.id):
            raise CtprepError(
                f"the id {scan.id} names a scan in {first.source} and one in {scan.source}. "
                "Give a SOURCE that holds both, so that their ids differ, or use two stores"
            )
        by_id[scan.id] = scan
        first = by_place.setdefault(os.path.join(scan.source, scan.path).rstrip("/"), scan)
        if first.source != scan.source:
            raise CtprepError(
                f"{first.id} in {first.source} and {scan.id} in {scan.source} are the same "
                "files. Give the same SOURCE each time, or use another store"
            )
