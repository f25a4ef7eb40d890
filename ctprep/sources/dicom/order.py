"""Where slices lie along the body, and whether some parts fit together."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from ctprep.sources.dicom.records import SharedTags, Slice
from ctprep.sources.orientation import GAP_TOLERANCE, JITTER_MM

POSITION, LOCATION, NUMBER = "Image Position", "Slice Location", "Instance Number"
SAME_POSITION_MM = 0.02
MOST_UNEVEN_SEAMS = 0.2  # a missing slice makes one; two interleaved volumes make half
LOSSY = tuple(f".4.{end}" for end in (50, 51, 53, 55, 81, 91, 203))


def is_lossy(each: Slice) -> bool:
    return each.tags.syntax.endswith(LOSSY)


def directions(tags: SharedTags) -> tuple[np.ndarray, np.ndarray] | None:
    """Unit steps down a column and along a row, where the header gives them."""
    return _directions(tags.orientation) if tags.orientation else None


@lru_cache(maxsize=16)
def _directions(orientation: tuple[float, ...]) -> tuple[np.ndarray, np.ndarray] | None:
    right, down = np.reshape(orientation, (2, 3))
    return (down, right) if np.cross(down, right).any() else None


def without_false_position(series: list[Slice]) -> list[Slice]:
    """Converters and anonymisers may write one position on every slice. A true series at one
    level, such as bolus tracking, has one Slice Location too, and does not lie at the origin."""
    position = series[0].header.position
    if position is None or any(each.header.position != position for each in series):
        return series
    locations = {each.header.location for each in series} - {None}
    numbers = {each.header.instance_number for each in series}
    if len(locations) < 2 and (any(position) or len(numbers) < 2):
        return series
    return [each._replace(header=each.header._replace(position=None)) for each in series]


def ordered_by(slices: Sequence[Slice]) -> str:
    """The best of the tags that all these slices have."""
    if all(each.header.position for each in slices):
        return POSITION
    locations = {each.header.location for each in slices}
    return LOCATION if None not in locations and len(locations) > 1 else NUMBER


def depths(slices: Sequence[Slice]) -> np.ndarray:
    """How far towards the head each lies: in millimetres, unless they have only numbers."""
    tag = ordered_by(slices)
    if tag == LOCATION:
        return np.array([each.header.location for each in slices])
    if tag == NUMBER:
        return np.array([-each.header.instance_number for each in slices])
    axes = directions(slices[0].tags)
    normal = np.cross(*axes) if axes else np.array([0.0, 0.0, 1.0])
    normal *= np.copysign(1, normal[2]) / np.linalg.norm(normal)
    return np.array([each.header.position for each in slices]) @ normal


def are_one_pass(parts: Sequence[Sequence[Slice]]) -> bool:
    """Whether these parts fit together: each slice at its own level, and no jump at the seams."""
    slices = [each for part in parts for each in part]
    depth = depths(slices)
    order = np.argsort(depth)
    gaps = np.diff(depth[order])
    if len(gaps) < 2 or gaps.min() <= SAME_POSITION_MM:
        return False
    seams = np.diff(np.repeat(range(len(parts)), [*map(len, parts)])[order]) != 0
    usual = np.median(gaps)
    uneven = np.abs(gaps[seams] - usual) > max(GAP_TOLERANCE * usual, JITTER_MM)
    steps = np.sign(np.diff([slices[index].header.instance_number for index in order]))
    follow_one_another = seams.sum() == len(parts) - 1
    return uneven.mean() <= MOST_UNEVEN_SEAMS and (follow_one_another or len(set(steps)) == 1)
