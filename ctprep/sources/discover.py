"""Finding the scans in a user's sources."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence

from ctprep.errors import CtprepError
from ctprep.natural import natural_key
from ctprep.parallel import Workers
from ctprep.progress import progress_bar
from ctprep.sources.found import Discovery, Found, Placed
from ctprep.sources.labels import columns_by_scan, with_columns
from ctprep.sources.manifest import is_manifest, read_manifest
from ctprep.sources.matching import Matcher
from ctprep.sources.probe import HeaderCache, probe_all
from ctprep.sources.scans import scans_in
from ctprep.sources.table import UserTable
from ctprep.sources.walk import Listing, walk
from ctprep.summary import skipped_lines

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


def discover(
    sources: Sources,
    *,
    store: str | None = None,
    read_cache: Callable[[str], bytes] = lambda source: b"",
    workers: Workers,
    progress: bool = False,
) -> tuple[Discovery, dict[str, HeaderCache]]:
    """The scans in `sources` in natural order, and the headers parsed in each source.

    `store` is a folder to stay out of.
    """
    chosen: dict[str, list[UserTable | None]] = {}  # None takes the whole source
    for source in map(_resolved, [sources] if isinstance(sources, str | os.PathLike) else sources):
        tables = read_manifest(source) if is_manifest(source) else {source: None}
        for root, table in tables.items():
            chosen.setdefault(_resolved(root), []).append(table)
    found = Discovery(sources=list(chosen))
    caches: dict[str, HeaderCache] = {}
    for source, tables_of_source in chosen.items():
        if store and (os.path.realpath(source) + os.sep).startswith(store + os.sep):
            raise CtprepError(f"the source {source} lies in the store; choose another --store")

        def probe(files: list, source: str = source) -> list:
            caches[source] = HeaderCache.from_bytes(read_cache(source))
            return probe_all(files, caches[source], workers=workers, progress=progress)

        scans = scans_in(source, _listings(source, found, store, progress), found, probe)
        scans += found.take_unreadable(source, {scan.id for scan in scans})
        for table in tables_of_source:
            found.scans += scans if table is None else _listed(scans, table, caches)
    found.scans.sort(key=lambda scan: natural_key(scan.id))
    refuse_repeats(found.scans)
    return found, caches


def _listings(
    source: str, found: Discovery, store: str | None, progress: bool
) -> Iterator[Listing]:
    with progress_bar("list", None, "files", show=progress) as bar:
        for listing in walk(source, found, avoid=store):
            bar.update(len(listing.files))
            yield listing


def _listed(scans: list[Found], manifest: UserTable, caches: dict[str, HeaderCache]) -> list[Found]:
    matcher = Matcher(scans, caches)
    match = matcher.match(manifest)
    for row in match.unmatched:
        raise CtprepError(
            f"{manifest.where(row)}: there is no scan {row.cells[match.column]!r} in its source; "
            "correct or delete the row"
        )
    columns = columns_by_scan(manifest, match, matcher, overrule_folders=True)
    return [with_columns(scan, columns[scan.id]) for scan in scans if scan.id in columns]


def refuse_repeats(scans: Iterable[Placed]) -> None:
    """Refuse one id for two scans, and one scan under two ids, as overlapping sources give."""
    by_id: dict[str, Placed] = {}
    by_place: dict[str, Placed] = {}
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


def nothing_found(found: Discovery) -> CtprepError:
    message = (
        f"found no scans in {', '.join(found.sources) or 'the manifest'}. A scan is a DICOM CT "
        "series, a NIfTI file, or a folder of JPEG, PNG, TIFF or BMP slices."
    )
    return CtprepError("\n".join([message, *skipped_lines(found.skipped)]))
