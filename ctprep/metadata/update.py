"""Step 3, metadata: the recipe, brought up to date with the scans found and the tables given."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from ctprep.errors import CtprepError
from ctprep.identity import is_key, uid_digest
from ctprep.metadata.best_series import passed_over
from ctprep.metadata.binding import Binder, Bound, bind_arrivals
from ctprep.metadata.folder_names import fields_from_paths
from ctprep.metadata.labels import label_named
from ctprep.metadata.matching import Matcher, Target
from ctprep.metadata.options import InputOptions, stated_over
from ctprep.metadata.recipe import (
    EXCLUDE,
    LABELS,
    MANIFEST,
    MIGRATED,
    Cells,
    ColumnOptions,
    KnownScan,
    Recipe,
    SourceRecipe,
)
from ctprep.metadata.table import UserTable
from ctprep.params import ReadOptions
from ctprep.sources.scan import SourceScan
from ctprep.support.text import counted, some_of

Place = tuple[str, str]  # a scan's source and id


class FoundSource(NamedTuple):
    scans: list[SourceScan]
    reading: ReadOptions
    manifests: (
        list[UserTable] | None
    )  # empty where it was named itself; None where it was not named


class Anonymity(NamedTuple):
    aliases: Mapping[str, str]  # by true id
    salt: Callable[[str], str]


def update_recipe(
    recipe: Recipe,
    found: Mapping[str, FoundSource],
    recognised: Mapping[str, Place],
    options: InputOptions,
    patient_ids: Callable[[], Mapping[str, str]],
    anonymity: Anonymity | None,
) -> tuple[Recipe, list[str]]:
    """The new recipe, and notes for the user.

    `recognised` gives, for the id of each scan that the recipe knows, where it was before.
    """
    scans = [scan for source in found.values() for scan in source.scans]
    moved_away = set(recognised.values())
    taken = {scan.id for scan in scans}
    sources = {
        path: replace(
            part,
            scans={
                scan_id: replace(scan, is_gone=True) if path in found else scan
                for scan_id, scan in part.scans.items()
                if (path, scan_id) not in moved_away and scan_id not in taken
            },
        )
        for path, part in recipe.sources.items()
    }
    columns, fields = ColumnOptions(), dict[str, Cells]()
    for path, source in found.items():
        part = sources.get(path, SourceRecipe())
        fields |= _fields(path, source, anonymity is not None)
        known = _known_scans(source, fields, recipe, recognised)
        # Rows that come from another source keep their meaning.
        origins = sorted({recognised[s.id][0] for s in source.scans if s.id in recognised} - {path})
        brought = {
            kind: replace(table, waiting=[], is_whole=True)
            for origin in origins
            for kind, table in recipe.sources[origin].tables.items()
        }
        columns = stated_over(columns, part.columns)
        listed_only = part.listed_only if source.manifests is None else bool(source.manifests)
        reading = replace(source.reading, skip_bad_slices=False)  # it holds for one run
        sources[path] = SourceRecipe(
            part.scans | known, reading, part.columns, brought | part.tables, listed_only
        )

    aliases = anonymity.aliases if anonymity else {}
    targets = {
        path: [_target(scan, fields[scan.id], aliases) for scan in source.scans]
        for path, source in found.items()
    }
    memo = {
        k: v for s in sources.values() for t in s.tables.values() for k, v in t.patient_keys.items()
    }
    columns, notes = stated_over(columns, options.columns), []

    def bind(kind: str, tables: Sequence[UserTable], paths: Sequence[str]) -> None:
        present = Matcher([target for path in paths for target in targets[path]], patient_ids)
        former = Matcher([t for path in paths for t in _remembered(path, sources[path], aliases)])
        bound = Binder(present, former, columns, anonymity is not None, memo).bind(kind, tables)
        notes.extend(bound.notes)
        for path in paths:
            sources[path] = replace(_with_table(sources[path], kind, bound), columns=columns)

    given = {LABELS: options.labels, EXCLUDE: options.exclude}
    for path, source in found.items():
        if source.manifests:
            bind(MANIFEST, source.manifests, [path])
        arrivals = [t for t in targets[path] if recognised.get(t.id) != (path, t.id)]
        kinds = [k for k in sources[path].tables if not given.get(k, source.manifests)]
        for kind in kinds if arrivals else ():
            salt = anonymity.salt if anonymity and sources[path].tables[kind].is_salted else str
            matcher = Matcher(targets[path], patient_ids, lambda t, salt=salt: salt(uid_digest(t)))  # type: ignore[misc]
            sources[path] = _with_arrivals(sources[path], kind, matcher, arrivals)
    for kind, tables in given.items():
        if tables:
            bind(kind, tables, list(found))

    series = options.series or recipe.series
    best = _best_series(scans, sources) if series == "best" else {}
    for path in found:
        kept = {i: scan for i, scan in sources[path].scans.items() if scan.rows or not scan.is_gone}
        kept = {
            i: replace(s, best=best.get(i)) if s.best is not None or best else s
            for i, s in kept.items()
        }
        sources[path] = replace(sources[path], scans=kept)
    in_use = {path: part for path, part in sources.items() if part.scans}
    return replace(recipe, sources=in_use, series=series), notes


def _fields(path: str, source: FoundSource, anonymous: bool) -> dict[str, Cells]:
    found = fields_from_paths(path, source.scans, source.reading, anonymous=anonymous)
    return {
        scan_id: {name: label_named(v) if name == "label" else v for name, v in cells.items()}
        for scan_id, cells in found.items()
    }


def _known_scans(
    source: FoundSource,
    fields: Mapping[str, Cells],
    recipe: Recipe,
    recognised: Mapping[str, Place],
) -> dict[str, KnownScan]:
    known = {}
    for scan in source.scans:
        cells = dict(fields[scan.id])
        before = KnownScan(scan.marks)
        if scan.id in recognised:
            old_path, old_id = recognised[scan.id]
            before = recipe.sources[old_path].scans[old_id]
            if old_id != scan.id and before.rows:
                former = [name for name in before.former_ids if name != scan.id]
                before = replace(before, former_ids=[*former, old_id])
            same_layout = recipe.sources[old_path].reading.layout == source.reading.layout
            if old_id == scan.id and same_layout and is_key(before.fields.get("patient", "")):
                cells["patient"] = before.fields["patient"]  # saves digesting it on every run
        dated = bool(scan.series and scan.series.has_birth_date)
        known[scan.id] = replace(
            before,
            marks=scan.marks,
            path=scan.path,
            has_birth_date=dated,
            fields=cells,
            is_gone=False,
        )
    return known


def _target(scan: SourceScan, fields: Cells, aliases: Mapping[str, str]) -> Target:
    target = Target(
        scan.id, (scan.id, aliases.get(scan.id, scan.id)), scan.path, scan.source, fields
    )
    if series := scan.series:
        return target._replace(
            uids=(series.series, series.study),
            patient=series.patient,
            has_birth_date=series.has_birth_date,
        )
    return target


def _remembered(path: str, source: SourceRecipe, aliases: Mapping[str, str]) -> list[Target]:
    return [
        Target(scan_id, (name, aliases.get(name, name)), name.partition("#")[0], path, scan.fields)
        for scan_id, scan in source.scans.items()
        for name in scan.former_ids + [scan_id] * scan.is_gone
    ]


def _with_table(source: SourceRecipe, kind: str, bound: Bound) -> SourceRecipe:
    replaced = (kind, MIGRATED) if kind == LABELS else (kind,)
    scans = {}
    for scan_id, scan in source.scans.items():
        rows = {other: own for other, own in scan.rows.items() if other not in replaced}
        rows |= {kind: bound.rows[scan_id]} if scan_id in bound.rows else {}
        scans[scan_id] = replace(scan, rows=rows)
    tables = {other: table for other, table in source.tables.items() if other not in replaced}
    return replace(source, scans=scans, tables=tables | {kind: bound.table})


def _with_arrivals(
    source: SourceRecipe, kind: str, matcher: Matcher, arrivals: list[Target]
) -> SourceRecipe:
    rows, table = bind_arrivals(source.tables[kind], matcher, arrivals)
    scans = dict(source.scans)
    for scan_id, own in rows.items():
        earlier = scans[scan_id].rows.get(kind, [])
        own = earlier + [row for row in own if row not in earlier]
        scans[scan_id] = replace(scans[scan_id], rows=scans[scan_id].rows | {kind: own})
    missed = [target.id for target in arrivals if kind not in scans[target.id].rows]
    if missed and not table.is_whole:
        raise CtprepError(
            f"{counted(len(missed), 'new scan')} ({some_of(missed)}) may be in the --{kind} table "
            f"of an earlier run, which had too many other rows to keep. Pass --{kind} again"
        )
    return replace(source, scans=scans, tables=source.tables | {kind: table})


def _best_series(scans: list[SourceScan], sources: Mapping[str, SourceRecipe]) -> dict[str, str]:
    """For each DICOM scan, its study's chosen series.

    An excluded choice stands, so that the study stays out and no sibling takes its place.
    """
    known = {scan.id: sources[scan.source].scans[scan.id] for scan in scans}
    listed = [
        scan
        for scan in scans
        if scan.series and (not sources[scan.source].listed_only or MANIFEST in known[scan.id].rows)
    ]
    others = passed_over(listed)
    best = {scan.id: others.get(scan.id, scan).id for scan in listed}
    held = {
        best[i]: i
        for i in best
        if known[i].exclusion and known[i].best in (i, *known[i].former_ids)
    }
    return {scan_id: held.get(chosen, chosen) for scan_id, chosen in best.items()}
