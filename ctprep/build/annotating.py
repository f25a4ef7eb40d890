"""Each scan's masks and points, from the recipe and the files that it names."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import PurePath

from ctprep.build.mask_files import MaskFinder
from ctprep.errors import CtprepError
from ctprep.masks.annotations import Annotations, MaskReader
from ctprep.masks.dicom import find_rois
from ctprep.masks.listing import is_within, location_of
from ctprep.masks.names import says_mask
from ctprep.masks.reader import FileMask
from ctprep.metadata.mask_column import mask_cell, mask_column, mask_locations
from ctprep.metadata.options import InputOptions
from ctprep.metadata.points import points_in
from ctprep.metadata.recipe import MASK, POINTS, POSITION, MaskOptions, Recipe, SourceRecipe
from ctprep.params import ReadOptions
from ctprep.sources.contents import Contents
from ctprep.sources.dicom.records import STRUCTURES
from ctprep.sources.discovery import Discovery
from ctprep.sources.scan import Skipped, SourceScan
from ctprep.sources.volumes.masks import SKIP_REASON
from ctprep.support.text import some_of


def without_masks(
    found: Discovery, source: str, known: SourceRecipe, options: InputOptions
) -> Discovery:
    """Masks that lie in the source are neither scans nor files that were skipped."""
    in_force = options.masks.over(known.masks)
    cells = [cell for scan in known.scans.values() for _, cell in scan.mask_rows()]
    cells += [r.cells[MASK] for t in known.tables.values() for _, r in t.waiting if MASK in r.cells]
    for table in options.labels:
        if column := mask_column(table, in_force.masks):
            cells += [cell for row in table.rows for cell in mask_cell(table, row, column).values()]
    places = {place for cell in cells for place in mask_locations(cell, in_force.masks)}
    places |= {each.location for each in in_force.masks or ()}
    if not places and not in_force.roi:
        return found
    is_mixed = any(is_within(source, place) for place in places)  # scans and masks in one tree
    inner = {place for place in places if not is_within(source, place)}

    def is_inner(path: str) -> bool:
        location = PurePath(location_of(source, path))
        return not inner.isdisjoint(map(str, [location, *location.parents]))

    def is_mask(scan: SourceScan) -> bool:
        by_name = is_mixed and scan.format == "images" and says_mask(scan.path)
        return by_name or (scan.format != "dicom" and is_inner(scan.path))

    def is_used(file: Skipped) -> bool:
        if file.reason == SKIP_REASON:
            return is_mixed or is_inner(file.example)
        return file.reason == STRUCTURES and bool(in_force.roi)

    return Discovery(
        [scan for scan in found.scans if not is_mask(scan)],
        [file for file in found.skipped if not is_used(file)],
    )


def annotate(
    recipe: Recipe,
    scans: Sequence[SourceScan],
    in_use: Mapping[str, ReadOptions],
    contents: Mapping[str, Contents],
    given: MaskOptions,
    *,
    anonymous: bool,
) -> tuple[dict[str, Annotations], list[str]]:
    """Those of the scans `in_use` that have any, by id; and notes for the user."""
    paired = MaskFinder(recipe, scans, in_use.keys(), given.masks or ()).pair(anonymous=anonymous)
    used = [scan for scan in scans if scan.id in in_use]
    rois, roi_problems, notes = _rois(recipe, scans, contents)
    problems = _shared_points(recipe, used) | roi_problems | paired.problems
    annotations = {}
    for scan in used:
        files, problem = paired.masks.get(scan.id, {}), problems.get(scan.id)
        masks = rois.get(scan.id, [])
        if twice := [mask.name for mask in masks if mask.name in files]:
            problem = f"--roi and --masks both give it {twice[0]!r}; use --masks OTHER_NAME=PATH"
        problem = problem or next((file.problem for file in files.values() if file.problem), None)
        orientation = in_use[scan.id].orientation
        masks = masks + [
            FileMask(name, file, scan.reader, orientation) for name, file in files.items()
        ]
        points = points_in(recipe.sources[scan.source].scans[scan.id].rows.get(POINTS, ()))
        if masks or points or problem:
            annotations[scan.id] = Annotations(tuple(masks), points, problem)
    return annotations, paired.notes + notes


def _rois(
    recipe: Recipe, scans: Sequence[SourceScan], contents: Mapping[str, Contents]
) -> tuple[dict[str, list[MaskReader]], dict[str, str], list[str]]:
    """A name must be found in one of the sources, though not in each."""
    sources_of, scans_of = defaultdict(list), defaultdict(list)
    for scan in scans:
        scans_of[scan.source].append(scan)
    for path in scans_of:
        for name in recipe.sources[path].masks.roi or ():
            sources_of[name].append(path)
    readers: dict[str, list[MaskReader]] = defaultdict(list)
    problems: dict[str, str] = {}
    notes = []
    for name, paths in sources_of.items():
        absent = []
        for path in paths:
            try:
                found, failed, said = find_rois(contents[path], scans_of[path], [name])
            except CtprepError as error:
                absent.append(error)
                continue
            problems |= failed
            notes += said
            for scan_id, own in found.items():
                readers[scan_id] += own
        if len(absent) == len(paths):
            raise absent[0]
        notes += map(str, absent)
    return readers, problems, list(dict.fromkeys(notes))


def _shared_points(recipe: Recipe, scans: Iterable[SourceScan]) -> dict[str, str]:
    """Coordinates hold for one study, while a row's key may name a patient with several."""
    scans_of = defaultdict(list)
    for scan in scans:
        for row in recipe.sources[scan.source].scans[scan.id].rows.get(POINTS, ()):
            scans_of[str(row), row.cells[POSITION]].append(scan)
    return {
        scan.id: f"the points of {row} fit scans of several studies: "
        f"{some_of([each.id for each in group])}. Name the scan in a `scan` or `seriesuid` column"
        for (row, _), group in scans_of.items()
        if len({each.series.study if each.series else each.id for each in group}) > 1
        for scan in group
    }
