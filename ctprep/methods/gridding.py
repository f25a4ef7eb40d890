"""Choosing a scan's grid, from its boxes and window and the store's parameters."""

import math
from typing import Any

import numpy as np

from ctprep.errors import ScanError
from ctprep.geometry import Geometry, stacked
from ctprep.grid import Grid, PatientGrid, Shape, grid_from
from ctprep.params import NATIVE, Params

# From (z, y, x) to LPS: towards the feet, the back and the patient's left.
PATIENT_AXES = np.array([[0.0, 0, -1], [0, 1, 0], [1, 0, 0]])
# Slices that lie within a degree of those axes keep their own, which is far quicker to resample.
LEAST_COSINE = math.cos(math.radians(1))
# Where slices are shifted against one another by this many pixels, the grid grows to hold them all.
MOST_BOX_DRIFT = 0.5


def one_box(boxes: np.ndarray, window: tuple[int, int]) -> list[int]:
    """Around the boxes of all the kept slices."""
    kept = boxes[slice(*window)]
    return np.where([True, False] * 2, kept.min(axis=0), kept.max(axis=0)).tolist()


def lattice_start(low: int) -> int:
    """The source row or column whose edge resampled voxels are counted from.

    It lies just outside the box, so that the box's first voxels have neighbours on both sides.
    """
    return max(0, low - 1)


def choose_grid(
    boxes: np.ndarray, window: tuple[int, int], geometry: Geometry | None, params: Params
) -> Grid:
    start, stop = window
    if params.size is not None:
        return grid_from(None, (stop - start, params.size, params.size), boxes, window, geometry)
    top, bottom, left, right = box = one_box(boxes, window)
    if params.spacing == NATIVE:
        shape, offset, filled = _fitted((stop - start, bottom - top, right - left), params.shape)
        first, top, left = (offset + (start, top, left)).tolist()  # noqa: RUF005 (it is an array)
        box = [top, top + shape[1], left, left + shape[2]]
        ranges = [[part.start, part.stop] for part in filled]
        record = {"filled": ranges, "first": first, "box": box}
        return grid_from(record, shape, boxes, window, geometry)
    if geometry is None:
        raise ScanError(
            "its files give no positions in millimetres, so it cannot be resampled; crop it with "
            "--spacing native, or leave it out"
        )
    spacing = np.array(params.spacing)
    own_axes = np.array([geometry.normal, geometry.down, geometry.right])
    own_axes /= np.linalg.norm(own_axes, axis=1, keepdims=True)
    is_upright = (own_axes * PATIENT_AXES).sum(axis=1).min() >= LEAST_COSINE
    axes = own_axes if is_upright and abs(own_axes[1] @ own_axes[2]) < 1e-7 else PATIENT_AXES
    drift = np.ptp(geometry.positions[start:stop] @ own_axes[1:].T, axis=0) / geometry.spacing[1:]
    if axes is own_axes and drift.max() < MOST_BOX_DRIFT:
        lengths, origin = _along_slices(geometry, window, box, spacing)
    else:
        lengths, origin = _around_corners(geometry, window, box, spacing, axes)
    shape, offset, filled = _fitted(lengths, params.shape)
    steps = axes * spacing[:, None]
    return PatientGrid.along(shape, filled, geometry, steps, origin + offset @ steps)


def _fitted(lengths: Any, wanted: Shape | None) -> tuple[Shape, np.ndarray, Any]:
    """Cut or pad around the centre. Gives the shape, where it starts, and what is not padding."""
    z, y, x = map(int, wanted or lengths)
    offset = (np.array(lengths, int) - (z, y, x)) // 2
    ends = zip(np.maximum(-offset, 0), np.minimum(lengths - offset, (z, y, x)), strict=True)
    return (z, y, x), offset, tuple(slice(int(low), int(high)) for low, high in ends)


def _centred(low: float, high: float, step: float) -> tuple[int, float]:
    """How many voxels cover a stretch, and the centre of the first."""
    count = max(1, math.ceil((high - low) / step - 0.1))  # the tenth allows for rounded positions
    return count, (low + high - (count - 1) * step) / 2


def _along_slices(
    geometry: Geometry, window: tuple[int, int], box: list[int], spacing: np.ndarray
) -> tuple[list[int], np.ndarray]:
    lengths, first = [], []
    for (low, high), step in zip(
        (box[:2], box[2:]), spacing[1:] / geometry.spacing[1:], strict=True
    ):
        edge = lattice_start(low)
        # The voxels whose centres lie inside the box.
        skipped, count = (math.ceil((end - edge) / step - 0.5) for end in (low, high))
        lengths.append(max(1, count - skipped))
        first.append(
            edge + (skipped + 0.5) * step - 0.5 if count > skipped else (low + high - 1) / 2
        )
    ends = geometry.to_patient(np.array([[index - 0.5, *first] for index in window]))
    middle, half = ends.mean(axis=0), (ends[1] - ends[0]) @ geometry.normal / 2
    count, depth = _centred(-half, half, spacing[0])
    return [count, *lengths], middle + depth * geometry.normal


def _around_corners(
    geometry: Geometry,
    window: tuple[int, int],
    box: list[int],
    spacing: np.ndarray,
    axes: np.ndarray,
) -> tuple[list[int], np.ndarray]:
    depths = np.array([window[0] - 0.5, *range(*window), window[1] - 0.5])
    corners = stacked(*np.ix_(depths, np.subtract(box[:2], 0.5), np.subtract(box[2:], 0.5)))
    along = geometry.to_patient(corners).reshape(-1, 3) @ axes.T
    lengths, first = zip(*map(_centred, along.min(axis=0), along.max(axis=0), spacing), strict=True)
    return list(lengths), np.array(first) @ axes
