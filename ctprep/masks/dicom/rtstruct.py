"""The contours of one ROI in an RTSTRUCT file."""

from collections.abc import Iterator
from functools import partial
from typing import IO

import numpy as np
from pydicom import Dataset

from ctprep.geometry import Geometry
from ctprep.masks.annotations import SourceMask
from ctprep.masks.dicom import polygons
from ctprep.masks.dicom.contour_data import contours_of, points
from ctprep.masks.dicom.planes import (
    CONVERT,
    Patch,
    Planes,
    RoiError,
    check_extent,
    group_planes,
    is_parallel,
    place_planes,
)
from ctprep.masks.placing import scan_coordinates

CLOSED, XOR = "CLOSED_PLANAR", "CLOSEDPLANAR_XOR"
ENCLOSING_NOTHING = ("POINT", "OPEN_PLANAR", "OPEN_NONPLANAR")
SLICES_AT_ONCE = 16
ROUNDING = 0.02  # pixels; coordinates are often written to a hundredth of a millimetre


def read_contours(
    header: Dataset,
    rest: IO[bytes],
    number: int,
    geometry: Geometry,
    shape: tuple[int, int],
    is_direct: bool,
) -> SourceMask:
    to_scan, kinds, contours = scan_coordinates(geometry).T, set(), []
    for kind, data in contours_of(rest, number, bool(header.original_encoding[1])):
        kinds.add(kind)
        if kind in (CLOSED, XOR) and data.strip():
            contours.append(to_scan @ points(data))
    if unknown := kinds - {CLOSED, XOR, *ENCLOSING_NOTHING}:
        raise RoiError(f"has contours of the unknown type {min(unknown)[:20]!r}; export it again")
    if kinds and not kinds & {CLOSED, XOR}:
        raise RoiError("has only points or open lines, which enclose nothing; choose another --roi")
    lowest = np.array([each[0].min() for each in contours])
    highest = np.array([each[0].max() for each in contours])
    slant = (highest - lowest).max(initial=0)
    if not is_parallel(slant, geometry):
        raise RoiError(f"has contours that are not parallel to the scan's slices; {CONVERT}")
    depths, members = group_planes((lowest + highest) / 2, slant)
    by_plane = [[contours[index][1:] for index in each] for each in members]
    planes = Planes(depths, partial(_draw, by_plane, XOR in kinds))
    return place_planes(planes, geometry, shape, is_direct)


def _draw(
    by_plane: list[list[np.ndarray]], is_xor: bool, planes: np.ndarray, origins: np.ndarray
) -> Iterator[Patch]:
    for start in range(0, len(planes), SLICES_AT_ONCE):
        batch = [by_plane[plane] for plane in planes[start : start + SLICES_AT_ONCE]]
        contours = [contour for plane in batch for contour in plane]
        counts = np.array([contour.shape[1] for contour in contours])
        slices = np.repeat(np.arange(len(batch)), [*map(len, batch)])
        vertices = np.concatenate(contours, axis=1)
        vertices -= np.repeat(origins[start + slices].T, counts, axis=1)
        # Contours that were traced through the centres of pixels must keep those pixels.
        centres = np.rint(vertices)
        if abs(vertices - centres).max() <= ROUNDING:
            vertices = centres
        corner = np.floor(vertices.min(axis=1))
        rows, columns = np.ceil(vertices.max(axis=1)) - corner + 2
        check_extent(rows, columns)
        shape = (len(batch), int(rows), int(columns))
        for pixels in polygons.fill(vertices - corner[:, None], counts, slices, shape, is_xor):
            yield Patch(int(corner[0]), int(corner[1]), pixels)
