"""Sorting a source's DICOM slices into scans, by their headers and wherever the files lie."""

import posixpath
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from functools import cache
from itertools import pairwise
from typing import NamedTuple, TypeVar

import numpy as np

from ctprep.sources.dicom.reader import SeriesReader, Slice, directions
from ctprep.sources.dicom.records import SCOUT, Common
from ctprep.sources.folder import Folder
from ctprep.sources.found import Discovery, Found, SeriesInfo, fingerprint
from ctprep.sources.naming import named_folders
from ctprep.sources.orientation import MOST_TILT_DEGREES, tilt_degrees

T = TypeVar("T")

SAME_POSITION_MM = 0.02
# Fewer images than this, unlike the rest of their series, are scouts or snapshots.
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
    source: str, slices: list[Slice], damaged: dict[Folder, list[str]], found: Discovery
) -> list[Found]:
    """`damaged` lists, by folder, the files that may be slices and could not be parsed."""

    def series_of(each: Slice) -> Hashable:
        common = each.header.common
        # A series filed under two classes or splits stays twice, so that `check` can say so.
        return common.series, common.study, common.patient, named_folders(each.folder.path)

    stacks = [s for series in _grouped(slices, series_of) for s in _stacks(series, found)]
    scans = []
    for together in _grouped(stacks, _place):
        together.sort(key=lambda stack: (_first(stack).number or 0, _first(stack).series))
        for stack, suffix in zip(together, _suffixes([*map(_first, together)]), strict=True):
            scans.append(_scan(source, stack, suffix if len(together) > 1 else "", damaged))
    return scans


def _suffixes(commons: list[Common]) -> Iterator[str]:
    """What tells the scans of one folder apart. None passes to another series as more are added."""
    parts = Counter((common.number, common.series) for common in commons)
    numbers = Counter(number for number, _ in parts)
    used: Counter[Hashable] = Counter()
    for common in commons:
        key = (common.number, common.series)
        used[key] += 1
        series = f"-{common.series[:8]}" if numbers[common.number] > 1 else ""
        yield f"#{common.number or 0}{series}" + (f".{used[key]}" if parts[key] > 1 else "")


def _first(stack: Stack) -> Common:
    return stack.slices[0].header.common


def _place(stack: Stack) -> str:
    return posixpath.commonpath({each.folder.path for each in stack.slices})


def _scan(source: str, stack: Stack, suffix: str, damaged: dict[Folder, list[str]]) -> Found:
    common, place = _first(stack), _place(stack)
    folders = dict.fromkeys(each.folder for each in stack.slices)
    causes = tuple(cause for folder in folders for cause in damaged.get(folder, ()))
    files = [(s.file.name, s.file.size, s.file.stamp, s.header.frame) for s in stack.slices]
    length = 0.0 if stack.problem else float(np.ptp(_depths(stack.slices)))
    return Found(
        id=(place or posixpath.basename(source.replace("\\", "/"))) + suffix,
        source=source,
        path=place,
        format="dicom",
        slices=len(stack.slices),
        fingerprint=fingerprint(files),
        reader=SeriesReader(tuple(stack.slices), causes, stack.repeats),
        problem=stack.problem,
        patient=common.patient,
        series=SeriesInfo(
            common.series,
            common.study,
            common.patient,
            common.kernel,
            common.thickness,
            common.image_type,
            common.body_part,
            length,
        ),
    )


def _stacks(series: list[Slice], found: Discovery) -> list[Stack]:
    planes = sorted(_by_plane(series), key=lambda plane: (bool(_problem(plane[0])), -len(plane)))
    largest = max(map(len, planes))
    stacks: list[Stack] = []
    for plane in planes:
        if len(plane) < min(FEWEST_SLICES, largest) or (stacks and len(plane) == 1):
            found.skip(SCOUT, plane[0].path, len(plane))
        elif problem := _problem(plane[0]):
            stacks.append(Stack(plane, problem=problem))
        else:
            stacks += _phases(_without_copies(plane, found))
    return stacks


def _by_plane(series: list[Slice]) -> list[list[Slice]]:
    """Slices of one size, spacing and orientation, give or take rounding."""
    planes: list[np.ndarray] = []

    @cache
    def plane_of(common: Common) -> int:
        plane = np.array(
            [common.rows, common.columns, *common.spacing, *(common.orientation or [0] * 6)]
        )
        for number, other in enumerate(planes):
            if np.abs(plane - other).max() < 0.01:
                return number
        planes.append(plane)
        return len(planes) - 1

    return _grouped(series, lambda s: (plane_of(s.header.common), s.header.position is None))


def _problem(each: Slice) -> str | None:
    common = each.header.common
    placed = each.header.position and common.orientation and np.cross(*directions(common)).any()
    if not placed or (common.frames > 1 and not common.enhanced):
        return f"{each.path} does not say where its slices lie; export the series again"
    if tilt_degrees(*directions(common)) > MOST_TILT_DEGREES:
        return (
            f"{each.path} is coronal, sagittal or oblique, not axial; leave it out with "
            "--series best or --exclude"
        )
    return None


def _depths(slices: list[Slice]) -> list[float]:
    """Millimetres towards the head, along the slices' normal."""
    normal = np.cross(*directions(slices[0].header.common))
    normal *= np.sign(normal[2]) / np.linalg.norm(normal)
    return (np.array([each.header.position for each in slices]) @ normal).tolist()


def _is_lossy(each: Slice) -> bool:
    return each.header.common.syntax.endswith(LOSSY)


def _without_copies(slices: list[Slice], found: Discovery) -> list[Slice]:
    """Of the files that hold one image, keep one: lossless, unzipped, from the fullest folder."""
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
    kept = []
    for first, *copies in _grouped(
        ranked, lambda s: (s.header.instance, s.header.frame, s.header.position, s.header.phase)
    ):
        kept.append(first)
        if copies:
            found.skip("copies of DICOM slices", copies[0].path, len(copies))
    return kept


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
