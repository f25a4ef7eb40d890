"""Step 3, metadata: the recipe, brought up to date with the scans found and the tables given."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import reduce
from typing import NamedTuple

from ctprep.identity import is_key
from ctprep.metadata.anonymity import Anonymity, without_folder_names
from ctprep.metadata.apply_tables import SourceTargets, apply_tables
from ctprep.metadata.best_series import passed_over
from ctprep.metadata.folder_names import fields_from_paths
from ctprep.metadata.matching import Target
from ctprep.metadata.options import InputOptions
from ctprep.metadata.recipe import (
    MANIFEST,
    MIGRATED,
    Cells,
    KeptRow,
    KnownScan,
    MaskOptions,
    Recipe,
    SourceRecipe,
)
from ctprep.metadata.table import UserTable
from ctprep.params import ReadOptions
from ctprep.sources.images import Pictures
from ctprep.sources.scan import SourceScan
from ctprep.support.vocabulary import label_named

Place = tuple[str, str]  # a scan's source and id


class FoundSource(NamedTuple):
    scans: list[SourceScan]
    reading: ReadOptions
    # Empty where the source was named itself, and None where the run named no source.
    manifests: list[UserTable] | None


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
    sources = _without_found(recipe, found, recognised)
    aliases = anonymity.aliases if anonymity else {}
    targets = {}
    for path, source in found.items():
        fields = _fields(path, source, anonymity is not None)
        if anonymity and anonymity.was_anonymous:
            fields = _with_stored_names(path, source, fields, recipe)
        rest = sources.get(path, SourceRecipe())
        rest = replace(rest, masks=options.masks.over(rest.masks))
        sources[path] = _with_found(rest, source, fields, recipe, recognised)
        present = [_target(scan, fields[scan.id], aliases) for scan in source.scans]
        arrivals = [t for t in present if recognised.get(t.id) != (path, t.id)]
        targets[path] = SourceTargets(present, arrivals, source.manifests or ())
    sources, notes = apply_tables(sources, targets, options, patient_ids, anonymity)
    for path, source in found.items():
        if anonymity and MANIFEST in sources[path].tables:
            sources[path] = without_folder_names(sources[path], _fields(path, source, False))

    series = options.series or recipe.series
    scans = [scan for source in found.values() for scan in source.scans]
    best = _best_series(scans, sources) if series == "best" else {}
    for path in found:
        # A scan that has gone is remembered only for the sake of its rows.
        kept = {
            scan_id: replace(scan, best=best.get(scan_id))
            for scan_id, scan in sources[path].scans.items()
            if scan.rows or not scan.is_gone
        }
        sources[path] = replace(sources[path], scans=kept)
    in_use = {path: part for path, part in sources.items() if part.scans}
    return replace(recipe, sources=in_use, series=series), notes


def _without_found(
    recipe: Recipe, found: Mapping[str, FoundSource], recognised: Mapping[str, Place]
) -> dict[str, SourceRecipe]:
    """The known scans that were not found. Those of a source that was read have gone."""
    former_places = set(recognised.values())
    taken = {scan.id for source in found.values() for scan in source.scans}
    sources = {}
    for path, part in recipe.sources.items():
        scans = {
            scan_id: replace(scan, is_gone=True) if path in found else scan
            for scan_id, scan in part.scans.items()
            if (path, scan_id) not in former_places and scan_id not in taken
        }
        sources[path] = replace(part, scans=scans)
    return sources


def _with_found(
    rest: SourceRecipe,
    source: FoundSource,
    fields: Mapping[str, Cells],
    recipe: Recipe,
    recognised: Mapping[str, Place],
) -> SourceRecipe:
    # Rows that come from another source keep their meaning, so their table comes with them.
    origins = sorted({recognised[scan.id][0] for scan in source.scans if scan.id in recognised})
    brought = {
        kind: replace(table, waiting=[], is_whole=True)
        for origin in origins
        for kind, table in recipe.sources[origin].tables.items()
    }
    return replace(
        rest,
        scans=rest.scans | _known_scans(source, fields, recipe, recognised),
        reading=replace(source.reading, skip_bad_slices=False),  # it holds for one run
        tables=brought | rest.tables,
        masks=reduce(MaskOptions.over, [recipe.sources[o].masks for o in origins], rest.masks),
        listed_only=rest.listed_only if source.manifests is None else bool(source.manifests),
    )


def _fields(path: str, source: FoundSource, anonymous: bool) -> dict[str, Cells]:
    found = fields_from_paths(path, source.scans, source.reading, anonymous=anonymous)
    return {
        scan_id: {name: label_named(v) if name == "label" else v for name, v in cells.items()}
        for scan_id, cells in found.items()
    }


def _with_stored_names(
    path: str, source: FoundSource, fields: dict[str, Cells], recipe: Recipe
) -> dict[str, Cells]:
    """In format 1, anonymous stores took labels and splits from any folder. Those stay in use."""
    if source.reading.layout:
        return fields
    sources = [part for part in recipe.sources.values() if not part.reading.layout]
    stored = {
        pair for part in sources for scan in part.scans.values() for pair in scan.fields.items()
    }
    if stored <= {pair for cells in fields.values() for pair in cells.items()}:
        return fields
    return {
        scan_id: fields[scan_id] | dict(plain.items() & stored)
        for scan_id, plain in _fields(path, source, False).items()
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
            if old_id != scan.id:
                before = _after_move(before, cells)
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


def _after_move(scan: KnownScan, fields: Cells) -> KnownScan:
    """A manifest's cell that only repeated the old folder gives way to the new one."""
    changed = {
        name: value for name, value in scan.fields.items() if fields.get(name, value) != value
    }

    def current(row: KeptRow) -> KeptRow:
        return row._replace(cells={c: v for c, v in row.cells.items() if changed.get(c) != v})

    copied = {
        kind: [*map(current, scan.rows[kind])] for kind in scan.rows.keys() & {MANIFEST, MIGRATED}
    }
    return replace(scan, rows=scan.rows | copied)


def _target(scan: SourceScan, fields: Cells, aliases: Mapping[str, str]) -> Target:
    target = Target(
        scan.id, (scan.id, aliases.get(scan.id, scan.id)), scan.path, scan.source, fields
    )
    if isinstance(scan.reader, Pictures):
        return target._replace(slice_names=scan.reader.names)
    if series := scan.series:
        return target._replace(
            uids=(series.series, series.study),
            patient=series.patient,
            has_birth_date=series.has_birth_date,
        )
    return target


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
