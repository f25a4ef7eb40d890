"""Each scan's masks and points, from the recipe and the files that it names."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from ctprep.build.mask_files import MaskFinder
from ctprep.errors import CtprepError
from ctprep.masks.annotations import Annotations, MaskReader
from ctprep.masks.dicom import find_rois
from ctprep.masks.reader import FileMask
from ctprep.metadata.points import points_in
from ctprep.metadata.recipe import POINTS, POSITION, MaskOptions, Recipe
from ctprep.params import ReadOptions
from ctprep.sources.contents import Contents
from ctprep.sources.scan import SourceScan
from ctprep.support.text import some_of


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


def masks_dropped(before: Recipe, after: Recipe) -> list[str]:
    """Notes on the masks that a run's --masks or --roi have replaced."""

    def names(recipe: Recipe) -> set[str]:
        stated = [source.masks for source in recipe.sources.values()]
        return {n for each in stated for n in (*dict(each.masks or ()), *(each.roi or ()))}

    return [
        f"The mask {name!r} has left the store: a new --masks or --roi replaces the earlier ones."
        for name in sorted(names(before) - names(after))
    ]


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
