"""Placing an ROI that is given plane by plane on the slices of a scan."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import cv2
import numpy as np

from ctprep.geometry import Geometry
from ctprep.masks.annotations import SourceMask
from ctprep.masks.placing import nearest_of, scan_coordinates
from ctprep.params import MAX_SLICE_PIXELS

SAME_PLANE_MM = 0.06  # some writers round positions to a tenth of a millimetre
ON_SLICE = 0.25  # a plane this near to a slice, as a share of the gap between slices, is on it
THICKEST_PLANE_MM = 10  # planes further apart than this are separate islands
ELSEWHERE = "lies outside the scan, so it was probably drawn on another one"
CONVERT = "convert it to NIfTI, as with 3D Slicer, and pass it with --masks"
NO_VOXEL = "holds the centre of no voxel: it is too small, or lies between two slices"


class RoiError(Exception):
    """Its text ends a sentence that starts with the ROI and its file."""


class Patch(NamedTuple):
    """A rectangle of a slice. It may reach beyond the slice's edges."""

    top: int
    left: int
    pixels: np.ndarray  # 0 or 1


class Planes(NamedTuple):
    """An ROI as planes that are parallel to the scan's slices."""

    depths: np.ndarray  # ascending, as `scan_coordinates` gives them
    # From planes' indices, and the row and column where the slice of each starts, to a patch each.
    draw: Callable[[np.ndarray, np.ndarray], Iterable[Patch]]
    thickness: float | None = None  # where the file states it


def slice_gap(geometry: Geometry) -> float:
    return geometry.spacing[0] or 1.0


def group_planes(depths: np.ndarray, slant: float) -> tuple[np.ndarray, list[np.ndarray]]:
    """The depth of each plane, and which of `depths` lie in it. `slant` is how far the depth
    varies within one contour or frame."""
    order = np.argsort(depths, kind="stable")
    breaks = np.flatnonzero(np.diff(depths[order]) > SAME_PLANE_MM + slant) + 1
    members = np.split(order, breaks) if len(depths) else []
    return np.array([depths[each[0]] + depths[each[-1]] for each in members]) / 2, members


def is_parallel(slant: float, geometry: Geometry) -> bool:
    return slant <= slice_gap(geometry) / 2


def check_extent(rows: float, columns: float) -> None:
    if not rows * columns <= MAX_SLICE_PIXELS or max(rows, columns) > MAX_SLICE_PIXELS**0.5 * 4:
        raise RoiError("is far larger than any scan, so its coordinates are wrong; export it again")


def place_planes(
    planes: Planes, geometry: Geometry, shape: tuple[int, int], is_direct: bool
) -> SourceMask:
    """`is_direct` says that the ROI was drawn on this very scan."""
    if not len(planes.depths):
        return _assemble({})
    origins, gap = geometry.positions @ scan_coordinates(geometry), slice_gap(geometry)
    depths = origins[:, 0]
    is_beyond = (planes.depths < depths[0] - gap / 2) | (planes.depths > depths[-1] + gap / 2)
    slices, shown, thickness = _match_slices(planes, is_beyond, depths, gap, is_direct)

    packed, inside, total = {}, 0, 0.0
    for index, patch in zip(slices, planes.draw(shown, origins[slices, 1:]), strict=True):
        total += np.count_nonzero(patch.pixels)
        top, left, pixels = trimmed(_clipped(patch, shape))
        if pixels.size:
            inside += int(np.count_nonzero(pixels))
            packed[int(index)] = top, left, pixels.shape[1], np.packbits(pixels, axis=1)
    beyond = np.setdiff1d(np.flatnonzero(is_beyond), shown)
    for patch in planes.draw(beyond, np.tile(origins[0, 1:], (len(beyond), 1))):
        total += np.count_nonzero(patch.pixels) * thickness / gap
    if not inside:
        raise RoiError(ELSEWHERE if total else NO_VOXEL)
    return _assemble(packed)._replace(outside=float(1 - inside / total))


def _match_slices(
    planes: Planes, is_beyond: np.ndarray, depths: np.ndarray, gap: float, is_direct: bool
) -> tuple[np.ndarray, np.ndarray, float]:
    """The slices that show a plane, the plane that each shows, and the planes' thickness."""
    within, gaps = np.flatnonzero(~is_beyond), np.diff(planes.depths)
    slices = nearest_of(depths, planes.depths[within])
    on_slices = (abs(depths[slices] - planes.depths[within]) <= ON_SLICE * gap).all()
    is_thicker = planes.thickness is not None and planes.thickness > 1.5 * gap
    if is_direct and on_slices and np.diff(slices).all() and not is_thicker:
        return slices, within, gap
    # It was drawn on other slices than these. Each plane then stands for a slab.
    gaps = np.sort(gaps[gaps <= THICKEST_PLANE_MM + SAME_PLANE_MM])
    thickness = planes.thickness or gap
    if len(gaps):
        usual = gaps[(len(gaps) - 1) // 2]
        thickness = min(usual, planes.thickness or usual)
    # A slice on the border of two slabs goes to the first. Rounding must open no crack there.
    nudged = depths - 1e-3
    nearest = nearest_of(planes.depths, nudged)
    is_joined = np.diff(planes.depths) < 1.5 * thickness
    in_run = np.pad(is_joined, 1)[np.searchsorted(planes.depths, nudged)]
    slices = np.flatnonzero(in_run | (abs(planes.depths[nearest] - nudged) <= thickness / 2))
    return slices, nearest[slices], thickness


def _clipped(patch: Patch, shape: Sequence[int]) -> Patch:
    top, left, pixels = patch
    rows = slice(max(0, -top), max(0, shape[0] - top))
    columns = slice(max(0, -left), max(0, shape[1] - left))
    return Patch(max(0, top), max(0, left), pixels[rows, columns])


def trimmed(patch: Patch) -> Patch:
    """Without its empty margins."""
    left, top, width, height = cv2.boundingRect(patch.pixels) if patch.pixels.size else (0,) * 4
    pixels = patch.pixels[top : top + height, left : left + width]
    return Patch(patch.top + top, patch.left + left, pixels)


def _assemble(packed: dict[int, tuple[int, int, int, np.ndarray]]) -> SourceMask:
    """From each slice's top, left, width and bits. As bits, they add little to the block's size."""
    if not packed:
        return SourceMask(np.zeros((0, 0, 0), np.uint8), (0, 0, 0))
    starts = np.array([(index, top, left) for index, (top, left, _, _) in packed.items()])
    sizes = np.array([(1, len(bits), width) for _, _, width, bits in packed.values()])
    corner = starts.min(axis=0)
    block = np.zeros((starts + sizes).max(axis=0) - corner, np.uint8)
    for (z, y, x), (_, _, width, bits) in zip(starts - corner, packed.values(), strict=True):
        block[z, y : y + len(bits), x : x + width] = np.unpackbits(bits, axis=1, count=width)
    return SourceMask(block, tuple(corner.tolist()))
