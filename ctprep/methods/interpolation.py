"""The values of a volume at the places that a `Plane` names, nearest or linear."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from ctprep.grid import Part, Plane

Slices = Callable[[int], np.ndarray | None]  # None is a slice that holds only the fill value

# Interpolating takes up to 150 bytes a pixel, so a large slice is done in bands of this many.
BAND_PIXELS = 2**18


def bands(part: Part) -> Iterator[Part]:
    rows, columns = part
    height = max(1, BAND_PIXELS // max(1, columns.stop - columns.start))
    for top in range(rows.start, rows.stop, height):
        yield slice(top, min(top + height, rows.stop)), columns


def interpolate(
    slices: Slices, count: int, plane: Plane, dtype: Any, fill: float = 0, *, linear: bool
) -> np.ndarray:
    """A volume reaches half a voxel past its outer centres, as in ITK. Beyond that lies `fill`."""
    out = np.full(plane.shape, fill, dtype)
    near, _, weight, inside = _taps(np.asarray(plane.depth), count, linear)

    def values(
        index: int, rows: np.ndarray, columns: np.ndarray, weights: Any, as_grid: bool
    ) -> Any:
        first = _in_slice(slices(index), rows, columns, fill, linear, as_grid)
        if linear and np.any(weights):
            second = _in_slice(
                slices(min(index + 1, count - 1)), rows, columns, fill, True, as_grid
            )
            first = first + (second - first) * weights
        return np.rint(first) if linear and out.dtype.kind in "iu" else first

    if near.ndim == 0:
        if inside:
            out[...] = values(int(near), plane.rows, plane.columns, weight, True)
        return out
    # A tilted plane crosses many slices, which are visited one at a time.
    if near.ndim == 1:
        for index in np.unique(near[inside]).tolist():
            part = np.flatnonzero(inside & (near == index))
            out[part] = values(index, plane.rows[part], plane.columns, weight[part, None], True)
        return out
    places = np.flatnonzero(inside)
    places = places[np.argsort(near.flat[places], kind="stable")]
    rows, columns, weight = (np.ravel(each) for each in (plane.rows, plane.columns, weight))
    indices, starts = np.unique(near.flat[places], return_index=True)
    for index, part in zip(indices.tolist(), np.split(places, starts[1:]), strict=False):
        out.flat[part] = values(index, rows[part], columns[part], weight[part], False)
    return out


def _taps(at: np.ndarray, length: int, linear: bool) -> tuple[np.ndarray, ...]:
    """The neighbours on each side, the weight of the second, and whether `at` is in the volume."""
    at = at.round(7)  # so that a tie always goes the same way
    inside = (at >= -0.5) & (at < length - 0.5)
    clamped = np.minimum(np.maximum(at, 0), length - 1)
    near = np.floor(clamped if linear else clamped + 0.5).astype(np.intp)
    return near, np.minimum(near + 1, length - 1), (clamped - near).astype(np.float32), inside


def _in_slice(
    image: np.ndarray | None,
    rows: np.ndarray,
    columns: np.ndarray,
    fill: float,
    linear: bool,
    as_grid: bool,
) -> Any:
    """At every row with every column if `as_grid`, and otherwise at their pairs."""
    if image is None or not image.size:
        return fill
    top, bottom, down, in_rows = _taps(rows, image.shape[0], linear)
    left, right, across, in_columns = _taps(columns, image.shape[1], linear)

    def across_at(some_rows: np.ndarray) -> np.ndarray:
        lines = image[some_rows] if as_grid else image

        def at(some_columns: np.ndarray) -> np.ndarray:
            found = lines.take(some_columns, 1) if as_grid else lines[some_rows, some_columns]
            return found.astype(np.result_type(found, np.float32), copy=False) if linear else found

        found = at(left)
        if linear:
            found += (at(right) - found) * across
        return found

    if as_grid and linear:  # a row that serves several is interpolated once
        needed, back = np.unique([top, bottom], return_inverse=True)
        found, *below = across_at(needed)[back.reshape(2, -1)]
    else:
        found, *below = map(across_at, [top, bottom][: 1 + linear])
    if linear:
        below[0] -= found
        below[0] *= down[:, None] if as_grid else down
        found += below[0]
    if as_grid:
        found[~in_rows], found[:, ~in_columns] = fill, fill
    else:
        found[~(in_rows & in_columns)] = fill
    return found
