"""The tables of one run: those given replace earlier ones, and the others meet the new scans."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import reduce
from typing import NamedTuple

from ctprep.errors import CtprepError
from ctprep.identity import uid_digest
from ctprep.metadata.anonymity import Anonymity
from ctprep.metadata.binding import Binder, Bound
from ctprep.metadata.kept_rows import bind_arrivals
from ctprep.metadata.key_column import stated_column
from ctprep.metadata.matching import Matcher, Target
from ctprep.metadata.options import InputOptions, stated_over
from ctprep.metadata.recipe import (
    EXCLUDE,
    LABELS,
    MANIFEST,
    MIGRATED,
    POINTS,
    ColumnOptions,
    KeptTable,
    SourceRecipe,
)
from ctprep.metadata.table import UserTable
from ctprep.support.text import counted, some_of


class SourceTargets(NamedTuple):
    """The scans just found in one source."""

    present: list[Target]
    arrivals: list[Target]  # those of them that are new in their place
    manifests: Sequence[UserTable]


def apply_tables(
    sources: Mapping[str, SourceRecipe],
    found: Mapping[str, SourceTargets],
    options: InputOptions,
    patient_ids: Callable[[], Mapping[str, str]],
    anonymity: Anonymity | None,
) -> tuple[dict[str, SourceRecipe], list[str]]:
    """All the sources, with new rows for those in `found`, and notes for the user."""
    updated, notes = dict(sources), []
    aliases = anonymity.aliases if anonymity else {}
    columns = _columns_in_force([sources[path].columns for path in found], options)
    earlier = [table for source in sources.values() for table in source.tables.values()]
    patient_keys = {ids: keys for table in earlier for ids, keys in table.patient_keys.items()}
    has_others = any(path and path not in found and part.scans for path, part in sources.items())

    def bind(kind: str, tables: Sequence[UserTable], paths: Sequence[str]) -> None:
        present = Matcher([target for path in paths for target in found[path].present], patient_ids)
        former = Matcher([t for p in paths for t in _remembered(p, updated[p], kind, aliases)])
        masks = {each for path in paths for each in updated[path].masks.masks or ()}
        anonymous = anonymity is not None
        binder = Binder(present, former, columns, anonymous, patient_keys, masks, has_others)
        bound = binder.bind(kind, tables)
        notes.extend(bound.notes)
        for path in paths:
            updated[path] = replace(_with_table(updated[path], kind, bound), columns=columns)

    given = {LABELS: options.labels, EXCLUDE: options.exclude, POINTS: options.points}
    for path, targets in found.items():
        if targets.manifests:
            bind(MANIFEST, targets.manifests, [path])
        for kind, table in updated[path].tables.items():
            if targets.arrivals and not given.get(kind, targets.manifests):
                matcher = Matcher(targets.present, patient_ids, _digest_of(table, anonymity))
                updated[path] = _with_arrivals(updated[path], kind, matcher, targets.arrivals)
    for kind, tables in given.items():
        if tables:
            bind(kind, tables, list(found))
    for path, source in updated.items():
        lost = [f"--{kind}" for kind in given if not given[kind] and _waits(source, kind)]
        if lost and not source.scans:
            notes.append(
                f"All scans have moved from {path}, and have kept their rows. Pass "
                f"{' and '.join(lost)} again for any other scans that those tables name."
            )
    return updated, notes


def _waits(source: SourceRecipe, kind: str) -> bool:
    return kind in source.tables and bool(source.tables[kind].waiting)


def _columns_in_force(earlier: Sequence[ColumnOptions], options: InputOptions) -> ColumnOptions:
    """An earlier --label-column lapses with its table, if the new ones have no such column."""
    columns = reduce(stated_over, earlier, ColumnOptions())
    if options.labels and not any(stated_column(t, columns.label_column) for t in options.labels):
        columns = replace(columns, label_column=())
    return stated_over(columns, options.columns)


def _digest_of(table: KeptTable, anonymity: Anonymity | None) -> Callable[[str], str]:
    """What was done to the keys of the table's waiting rows."""
    if anonymity and table.is_salted:
        return lambda text: anonymity.salt(uid_digest(text))
    return uid_digest


def _remembered(
    path: str, source: SourceRecipe, kind: str, aliases: Mapping[str, str]
) -> list[Target]:
    """A manifest must name a scan where it lies now, since its cells overrule the folders."""
    return [
        Target(scan_id, (name, aliases.get(name, name)), name.partition("#")[0], path, scan.fields)
        for scan_id, scan in source.scans.items()
        for name in scan.former_ids * (kind != MANIFEST) + [scan_id] * scan.is_gone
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
            f"of an earlier run, whose other rows could not be kept. Pass --{kind} again"
        )
    return replace(source, scans=scans, tables=source.tables | {kind: table})
