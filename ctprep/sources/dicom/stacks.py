"""Sorting the images of one series into stacks: without copies, localizers or a second pass."""

from collections import Counter
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

import numpy as np

from ctprep.sources.dicom.order import (
    NUMBER,
    are_one_pass,
    directions,
    is_lossy,
    ordered_by,
)
from ctprep.sources.dicom.passes import may_be_mixed, passes
from ctprep.sources.dicom.records import LOCALIZER, Slice, grouped
from ctprep.sources.orientation import MOST_TILT_DEGREES, tilt_degrees
from ctprep.sources.scan import Skipped

COPIES = "copies of DICOM slices"
# Fewer images than this, unlike the rest of their series, are localizers or snapshots.
FEWEST_SLICES = 3
ROUNDING = 0.01  # of a direction cosine, or of a pixel spacing in millimetres


class Stack(NamedTuple):
    slices: list[Slice]  # head first
    repeats: int = 0  # other images at the same positions, left out
    problem: str | None = None


def find_stacks(series: list[Slice]) -> Iterator[Stack | Skipped]:
    images = by_image(series)
    yield from (Skipped(COPIES, copy.path) for files in images for copy in files[1:])
    distinct = _with_lost_orientation([best for best, *_ in images])
    planes = [(_problem(plane), plane) for plane in _by_plane(distinct)]
    planes.sort(key=lambda each: (bool(each[0]), -len(each[1])))
    largest, has_stack = max(len(plane) for _, plane in planes), False
    for problem, plane in planes:
        if len(plane) < min(FEWEST_SLICES, largest) or (has_stack and len(plane) == 1):
            yield Skipped(LOCALIZER, plane[0].path, len(plane))
            continue
        has_stack = True
        found = [] if problem else passes(plane)
        if may_be_mixed(found):
            problem = (
                f"{plane[0].path} lies among several passes with the same Instance Numbers, "
                "which nothing tells apart; give each pass a folder of its own"
            )
        if problem:
            yield Stack(plane, problem=problem)
            continue
        longest, repeats = max(found, key=len), len(plane) - sum(map(len, found))
        yield from (Stack(slices, repeats if slices is longest else 0) for slices in found)


def best_first(slices: list[Slice]) -> list[Slice]:
    """Of several copies, the one to read is lossless, unzipped, and in the fullest folder."""
    sizes = Counter(each.folder.path for each in slices)
    return sorted(
        slices,
        key=lambda s: (
            s.header.pixel_crc is None,
            is_lossy(s),
            s.folder.inside is not None,
            -sizes[s.folder.path],
            len(s.path),
            s.path,
        ),
    )


def by_image(slices: list[Slice]) -> list[list[Slice]]:
    """The files that hold each image, best first.

    Files that claim to be one image have been compared already (see `checksums`). One without a
    pixel CRC is the same as the others byte for byte, or is a damaged copy.
    """

    def claim(each: Slice) -> tuple:
        header = each.header
        return header.instance, header.instance_number, header.frame, header.position, header.phase

    images = []
    for files in grouped(best_first(slices), lambda each: (claim(each), each.header.location)):
        best = files[0].header.pixel_crc
        images += grouped(files, lambda each: each.header.pixel_crc or best)  # noqa: B023
    return images


def _with_lost_orientation(series: list[Slice]) -> list[Slice]:
    """Slices that lack an orientation take that of the others, if they fit in among them."""
    having = [each for each in series if each.tags.orientation]
    lacking = [each for each in series if not each.tags.orientation]
    is_placed = all(each.header.position for each in lacking)
    if not (having and lacking and is_placed and are_one_pass([having, lacking])):
        return series
    orientation = having[0].tags.orientation
    return having + [s.with_tags(s.tags._replace(orientation=orientation)) for s in lacking]


def _by_plane(series: list[Slice]) -> list[list[Slice]]:
    """Slices of one size and orientation. Those that differ in pixel spacing, or in having a
    position, stay together only if they make one pass."""
    known: list[np.ndarray] = []

    @cache
    def rounded(values: tuple[float, ...]) -> int:
        """The same number for values that differ only by rounding."""
        for number, other in enumerate(known):
            if len(other) == len(values) and np.abs(other - values).max() < ROUNDING:
                return number
        known.append(np.array(values))
        return len(known) - 1

    def shape(each: Slice) -> int:
        return rounded((each.tags.rows, each.tags.columns, *(each.tags.orientation or ())))

    planes = []
    for alike in grouped(series, shape):
        parts = grouped(alike, lambda s: (rounded(s.tags.spacing), s.header.position is None))
        planes += _joined(parts)
    return planes


def _joined(parts: list[list[Slice]]) -> list[list[Slice]]:
    """Join all the parts, or else all but the few stray images, if they make one pass."""
    for fewest in (1, FEWEST_SLICES):
        chosen = [part for part in parts if len(part) >= fewest]
        if len(chosen) > 1 and are_one_pass(chosen):
            strays = [part for part in parts if len(part) < fewest]
            return [[each for part in chosen for each in part], *strays]
    return parts


def _problem(plane: list[Slice]) -> str | None:
    first = plane[0]
    if not _is_axial(plane):
        return (
            f"{first.path} is coronal, sagittal or oblique, not axial; leave it out with "
            "--series best or --exclude"
        )
    if (first.tags.frames > 1 and not first.tags.enhanced) or _lacks_order(plane):
        return (
            f"{first.path} does not say where its slices lie: they have no Image Position, Slice "
            "Location or Instance Number of their own; export the series again"
        )
    return None


def _lacks_order(plane: list[Slice]) -> bool:
    if ordered_by(plane) != NUMBER:
        return False
    numbers = {(each.header.phase, each.header.instance_number) for each in plane}
    return len(numbers) < len(plane) or len({number for _, number in numbers}) == 1 < len(plane)


def _is_axial(plane: list[Slice]) -> bool:
    if axes := directions(plane[0].tags):
        return tilt_degrees(*axes) <= MOST_TILT_DEGREES
    # Without an orientation, the path of the positions is all there is to go by.
    positions = [each.header.position for each in plane if each.header.position]
    x, y, z = np.ptp(positions, axis=0) if positions else (0, 0, 0)
    return max(x, y) <= z
