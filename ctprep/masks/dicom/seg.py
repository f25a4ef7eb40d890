"""The frames of one segment in a DICOM SEG file."""

import math
from collections.abc import Iterator
from functools import partial
from typing import IO, NamedTuple

import cv2
import numpy as np
from pydicom import Dataset

from ctprep.errors import ScanError
from ctprep.geometry import Geometry
from ctprep.masks.annotations import SourceMask
from ctprep.masks.blocks import Block
from ctprep.masks.dicom.planes import (
    CONVERT,
    ELSEWHERE,
    ON_SLICE,
    THICKEST_PLANE_MM,
    Patch,
    Planes,
    RoiError,
    check_extent,
    group_planes,
    is_parallel,
    place_planes,
    trimmed,
)
from ctprep.masks.dicom.seg_pixels import read_frames
from ctprep.masks.placing import place, scan_coordinates
from ctprep.params import check_voxels
from ctprep.sources.dicom.fields import Fields
from ctprep.sources.dicom.structures import items

GEOMETRY_GROUPS = ("PlanePositionSequence", "PlaneOrientationSequence", "PixelMeasuresSequence")


class Frame(NamedTuple):
    """The marked rectangle of a frame. Its geometry is in the scan's depth, rows and columns."""

    bits: np.ndarray  # packed along the rows
    width: int
    origin: np.ndarray  # (3,): its first pixel
    steps: np.ndarray  # (2, 3): to its next row, and to its next column

    @property
    def pixels(self) -> np.ndarray:
        return np.unpackbits(self.bits, axis=1, count=self.width)

    @property
    def corners(self) -> np.ndarray:
        """(4, 3), at the outer edges of its pixels."""
        unit = np.array([[0, 0], [0, 1], [1, 0], [1, 1]])
        return self.origin + (unit * (len(self.bits), self.width) - 0.5) @ self.steps


def read_segment(
    header: Dataset,
    rest: IO[bytes],
    number: int,
    geometry: Geometry,
    shape: tuple[int, int],
    is_direct: bool,
) -> SourceMask:
    frames, thickness = _marked_frames(header, rest, number, scan_coordinates(geometry))
    reach = np.array([frame.corners[:, 0] for frame in frames]).reshape(-1, 4)
    slant = np.ptp(reach, axis=1).max(initial=0)
    if not is_parallel(slant, geometry):
        return _place_across(frames, thickness, geometry, shape)
    depths, members = group_planes(reach.mean(axis=1), slant)
    by_plane = [[frames[index] for index in each] for each in members]
    planes = Planes(depths, partial(_draw, by_plane), thickness)
    return place_planes(planes, geometry, shape, is_direct)


def _marked_frames(
    header: Dataset, rest: IO[bytes], number: int, to_scan: np.ndarray
) -> tuple[list[Frame], float | None]:
    """The segment's frames that are not empty, and the spacing that the file states for them."""
    kind = header.SegmentationType
    shared = [*items(header, "SharedFunctionalGroupsSequence")]
    groups = [[own, *shared] for own in header.PerFrameFunctionalGroupsSequence]
    wanted = [i for i, each in enumerate(groups) if kind == "LABELMAP" or _segment(each) == number]
    # A fractional segment holds the voxels that are at least half in it.
    least = -(-int(header.MaximumFractionalValue) // 2) if kind == "FRACTIONAL" else 1
    frames, thickness, highest = [], None, 0
    for index, values in read_frames(header, rest, wanted):
        highest = max(highest, int(values.max()))
        marked = values == number if kind == "LABELMAP" else values >= least
        top, left, pixels = trimmed(Patch(0, 0, marked.view(np.uint8)))
        if pixels.size:
            fields = Fields(*_groups(groups[index], *GEOMETRY_GROUPS))
            origin, steps = (each @ to_scan for each in _frame_geometry(fields))
            origin = origin + (top, left) @ steps
            frames.append(Frame(np.packbits(pixels, axis=1), pixels.shape[1], origin, steps))
            thickness = abs(fields.number("SpacingBetweenSlices") or 0) or None
    if highest == 1 < least:
        raise RoiError(
            f"holds only 0 and 1, but is FRACTIONAL up to {header.MaximumFractionalValue}, so "
            "nothing in it reaches one half; export it as BINARY"
        )
    return frames, thickness


def _groups(holders: list[Dataset], *sequences: str) -> Iterator[Dataset]:
    return (group for holder in holders for name in sequences for group in items(holder, name))


def _segment(holders: list[Dataset]) -> int:
    group, *_ = _groups(holders, "SegmentIdentificationSequence")
    return Fields(group).whole("ReferencedSegmentNumber")


def _frame_geometry(fields: Fields) -> tuple[np.ndarray, np.ndarray]:
    """A frame's first pixel, and the steps to its next row and column, in patient coordinates."""
    position, spacing = fields.numbers("ImagePositionPatient", 3), fields.numbers("PixelSpacing", 2)
    orientation = fields.numbers("ImageOrientationPatient", 6)
    if not (position and spacing and orientation):
        raise RoiError(
            "has a frame without an Image Position, Image Orientation or Pixel Spacing; export it "
            "again"
        )
    return np.array(position), np.reshape(orientation, (2, 3))[::-1] * np.reshape(spacing, (2, 1))


def _draw(by_plane: list[list[Frame]], planes: np.ndarray, origins: np.ndarray) -> Iterator[Patch]:
    """Each pixel of a slice takes the value of the frame's pixel that holds its centre."""
    for plane, origin in zip(planes, origins, strict=True):
        corners = np.concatenate([frame.corners[:, 1:] for frame in by_plane[plane]]) - origin
        corner = np.floor(corners.min(axis=0))
        rows, columns = np.ceil(corners.max(axis=0)) - corner + 1
        check_extent(rows, columns)
        pixels = np.zeros((int(rows), int(columns)), np.uint8)
        for frame in by_plane[plane]:
            to_frame = np.linalg.inv(frame.steps[:, 1:])
            start = (origin + corner - frame.origin[1:]) @ to_frame
            placed = cv2.warpAffine(
                frame.pixels,
                np.column_stack([to_frame.T[::-1, ::-1], start[::-1]]),  # it counts x first
                pixels.shape[::-1],
                flags=cv2.INTER_NEAREST | cv2.WARP_INVERSE_MAP,
            )
            np.maximum(pixels, placed, out=pixels)
        yield Patch(int(corner[0]), int(corner[1]), pixels)


def _place_across(
    frames: list[Frame], thickness: float | None, geometry: Geometry, shape: tuple[int, int]
) -> SourceMask:
    """Frames that cut across the scan's slices, such as sagittal ones, are stacked first."""
    to_patient = np.linalg.inv(scan_coordinates(geometry))
    origins = np.array([frame.origin for frame in frames]) @ to_patient
    steps = np.array([frame.steps for frame in frames]) @ to_patient
    normal = np.cross(*steps[0]) / np.linalg.norm(np.cross(*steps[0]))
    depths, _ = group_planes(origins @ normal, 0)
    step = thickness or np.diff(depths).min(initial=THICKEST_PLANE_MM)
    axes = np.array([normal * step, *steps[0]])
    exact = (origins - origins[0]) @ np.linalg.inv(axes)
    starts = np.rint(exact).astype(int)
    is_even = abs(exact - starts).max() <= ON_SLICE and np.allclose(steps, steps[0], atol=1e-3)
    if not is_even or (len(depths) == 1 and not thickness):
        raise RoiError(f"has frames that are neither parallel to the slices nor a grid; {CONVERT}")
    first = starts.min(axis=0)
    size = (starts + [(1, len(each.bits), each.width) for each in frames]).max(axis=0) - first
    check_voxels("the segment", math.prod(size.tolist()))
    values = np.zeros(size, np.uint8)
    for (z, y, x), frame in zip(starts - first, frames, strict=True):
        values[z, y : y + len(frame.bits), x : x + frame.width] |= frame.pixels
    affine = np.column_stack([*axes, origins[0] + first @ axes])
    try:
        return place(Block(values, (0, 0, 0), values.shape), affine, geometry, shape)
    except ScanError:
        raise RoiError(ELSEWHERE) from None
