"""Sorting a source's DICOM slices into scans, by their headers and wherever the files lie."""

import posixpath
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from functools import cache
from itertools import pairwise
from typing import NamedTuple, TypeVar

import numpy as np

from ctprep.sources.dicom.reader import SeriesReader, Slice, directions
from ctprep.sources.dicom.records import LOCALIZER, SharedTags
from ctprep.sources.folder import Folder
from ctprep.sources.orientation import MOST_TILT_DEGREES, tilt_degrees
from ctprep.sources.scan import SeriesInfo, Skipped, SourceScan, fingerprint
from ctprep.support.vocabulary import named_folders

T = TypeVar("T")

SAME_POSITION_MM = 0.02
# Fewer images than this, unlike the rest of their series, are localizers or snapshots.
FEWEST_SLICES = 3
LOSSY = tuple(f".4.{end}" for end in (50, 51, 53, 55, 81, 91, 203))


class Stack(NamedTuple):
    slices: list[Slice]
    repeats: int = 0
    problem: str | None = None


def _grouped(items: Iterable[T], key: Callable[[T], Hashable]) -> list[list[T]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return list(groups.values())


def find_series(
    source: str, slices: list[Slice], damaged: dict[Folder, list[str]]
) -> Iterator[SourceScan | Skipped]:
    """`damaged` lists, by folder, the files that may be slices and could not be parsed."""

    def series_of(each: Slice) -> Hashable:
        tags = each.header.tags
        # A series filed under two classes or splits stays twice, so that `check` can say so.
        return tags.series, tags.study, tags.patient, named_folders(each.folder.path)

    found = [each for series in _grouped(slices, series_of) for each in _stacks(series)]
    yield from (each for each in found if isinstance(each, Skipped))
    stacks = [each for each in found if isinstance(each, Stack)]
    for together in _grouped(stacks, _place):
        together.sort(key=lambda stack: (_first(stack).number or 0, _first(stack).series))
        for stack, suffix in zip(together, _suffixes([*map(_first, together)]), strict=True):
            yield _scan(source, stack, suffix if len(together) > 1 else "", damaged)


def _suffixes(all_tags: list[SharedTags]) -> Iterator[str]:
    """What tells the scans of one folder apart. None passes to another series as more are added."""
    parts = Counter((tags.number, tags.series) for tags in all_tags)
    numbers = Counter(number for number, _ in parts)
    used: Counter[Hashable] = Counter()
    for tags in all_tags:
        key = (tags.number, tags.series)
        used[key] += 1
        series = f"-{tags.series[:8]}" if numbers[tags.number] > 1 else ""
        yield f"#{tags.number or 0}{series}" + (f".{used[key]}" if parts[key] > 1 else "")


def _first(stack: Stack) -> SharedTags:
    return stack.slices[0].header.tags


def _place(stack: Stack) -> str:
    return posixpath.commonpath({each.folder.path for each in stack.slices})


def _scan(source: str, stack: Stack, suffix: str, damaged: dict[Folder, list[str]]) -> SourceScan:
    tags, place = _first(stack), _place(stack)
    folders = dict.fromkeys(each.folder for each in stack.slices)
    causes = tuple(cause for folder in folders for cause in damaged.get(folder, ()))
    files = [(s.file.name, s.file.size, s.file.stamp, s.header.frame) for s in stack.slices]
    length = 0.0 if stack.problem else float(np.ptp(_depths(stack.slices)))
    return SourceScan(
        id=(place or posixpath.basename(source.replace("\\", "/"))) + suffix,
        source=source,
        path=place,
        format="dicom",
        slices=len(stack.slices),
        fingerprint=fingerprint(files),
        reader=SeriesReader(tuple(stack.slices), causes, stack.repeats),
        problem=stack.problem,
        patient=tags.patient,
        series=SeriesInfo(
            tags.series,
            tags.study,
            tags.patient,
            tags.has_birth_date,
            tags.kernel,
            tags.thickness,
            tags.image_type,
            tags.body_part,
            length,
        ),
    )


def _stacks(series: list[Slice]) -> Iterator[Stack | Skipped]:
    planes = sorted(_by_plane(series), key=lambda plane: (bool(_problem(plane[0])), -len(plane)))
    largest, has_stack = max(map(len, planes)), False
    for plane in planes:
        if len(plane) < min(FEWEST_SLICES, largest) or (has_stack and len(plane) == 1):
            yield Skipped(LOCALIZER, plane[0].path, len(plane))
            continue
        has_stack = True
        if problem := _problem(plane[0]):
            yield Stack(plane, problem=problem)
            continue
        images = _by_image(plane)
        yield from (Skipped("copies of DICOM slices", c.path) for i in images for c in i[1:])
        yield from _phases([best for best, *_ in images])


def _by_plane(series: list[Slice]) -> list[list[Slice]]:
    """Slices of one size, spacing and orientation, give or take rounding."""
    planes: list[np.ndarray] = []

    @cache
    def plane_of(tags: SharedTags) -> int:
        plane = np.array([tags.rows, tags.columns, *tags.spacing, *(tags.orientation or [0] * 6)])
        for number, other in enumerate(planes):
            if np.abs(plane - other).max() < 0.01:
                return number
        planes.append(plane)
        return len(planes) - 1

    return _grouped(series, lambda s: (plane_of(s.header.tags), s.header.position is None))


def _problem(each: Slice) -> str | None:
    tags = each.header.tags
    placed = each.header.position and tags.orientation and np.cross(*directions(tags)).any()
    if not placed or (tags.frames > 1 and not tags.enhanced):
        return f"{each.path} does not say where its slices lie; export the series again"
    if tilt_degrees(*directions(tags)) > MOST_TILT_DEGREES:
        return (
            f"{each.path} is coronal, sagittal or oblique, not axial; leave it out with "
            "--series best or --exclude"
        )
    return None


def _depths(slices: list[Slice]) -> list[float]:
    """Millimetres towards the head, along the slices' normal."""
    normal = np.cross(*directions(slices[0].header.tags))
    normal *= np.sign(normal[2]) / np.linalg.norm(normal)
    return (np.array([each.header.position for each in slices]) @ normal).tolist()


def _is_lossy(each: Slice) -> bool:
    return each.header.tags.syntax.endswith(LOSSY)


def _by_image(slices: list[Slice]) -> list[list[Slice]]:
    """The files that hold each image, best first: lossless, unzipped, from the fullest folder."""
    sizes = Counter(each.folder for each in slices)
    ranked = sorted(
        slices,
        key=lambda s: (
            _is_lossy(s),
            s.folder.inside is not None,
            -sizes[s.folder],
            len(s.path),
            s.path,
        ),
    )
    return _grouped(
        ranked, lambda s: (s.header.instance, s.header.frame, s.header.position, s.header.phase)
    )


def _phases(slices: list[Slice]) -> list[Stack]:
    """Split passes that cover the same stretch of the body; join those that follow one another."""
    slices = sorted(slices, key=lambda s: (s.header.phase, _is_lossy(s), s.header.instance_number))
    depth_of = _depths(slices)
    depths = sorted(set(depth_of), reverse=True)
    level_of = {depths[0]: 0}
    for above, depth in pairwise(depths):
        level_of[depth] = level_of[above] + (above - depth > SAME_POSITION_MM)

    levels = [level_of[depth] for depth in depth_of]
    if len(set(levels)) == len(slices):
        by_level = [each for _, each in sorted(zip(levels, slices, strict=True))]
        steps = np.diff([each.header.instance_number for each in by_level])
        if (steps > 0).all() or (
            steps < 0
        ).all():  # one pass, however its acquisitions are numbered
            return [Stack(by_level)]

    # A run has at most one slice a level, all of one acquisition.
    runs: dict[Hashable, dict[int, Slice]] = defaultdict(dict)
    taken: Counter[Hashable] = Counter()
    for each, level in zip(slices, levels, strict=True):
        phase = each.header.phase
        runs[phase, taken[phase, level]][level] = each
        taken[phase, level] += 1

    phases: list[dict[int, Slice]] = []
    for run in runs.values():
        phase_with_room = next((phase for phase in phases if not _overlap(run, phase)), None)
        if phase_with_room is None:
            phases.append(run)
        else:
            phase_with_room |= run | phase_with_room
    longest = max(phases, key=len)
    kept = [
        phase
        for phase in phases
        if phase is longest
        or len(phase) >= max(2, len(longest) / 4)
        or not phase.keys() <= longest.keys()
    ]
    repeats = len(slices) - sum(map(len, kept))
    return [Stack([p[level] for level in sorted(p)], repeats if p is longest else 0) for p in kept]


def _overlap(run: dict[int, Slice], phase: dict[int, Slice]) -> bool:
    """A few shared slices at a seam are no second pass."""
    if len(run) == 1:
        return run.keys() <= phase.keys()
    low, high = min(phase), max(phase)
    return sum(low <= level <= high for level in run) > min(len(run), len(phase)) / 4
