"""Filling contours: the pixels whose centres lie inside them, or on their path.

Many slices are filled at once, as runs along the rows of one flattened array.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

ON_PATH = 1e-6  # pixels
# A contour with this share of its pixels inside a larger one is a hole in it. It is less than 1
# because a hole that touches the outline may cross it slightly.
NESTED = 0.9


class Runs(NamedTuple):
    starts: np.ndarray  # indices into the flattened array
    stops: np.ndarray
    owners: np.ndarray  # the contour of each


def fill(
    vertices: np.ndarray,
    counts: np.ndarray,
    slices: np.ndarray,
    shape: Sequence[int],
    is_xor: bool,
) -> np.ndarray:
    """An array of `shape` (slices, rows, columns), with 1 inside the contours.

    `vertices` is (2, points): the rows and columns of one contour after another, all within
    `shape`. Each contour has `counts` points and lies on one of `slices`. With `is_xor`, a pixel is
    inside if an odd number of contours hold it. Otherwise a contour within another is a hole, or
    an island in a hole, and contours that cross or repeat one another are joined.
    """
    _, rows, columns = shape
    owners = np.repeat(np.arange(len(counts)), counts)
    firsts = np.cumsum(counts) - counts
    y, x = vertices
    next_y, next_x = np.roll(vertices, -1, axis=1)
    next_y[firsts + counts - 1], next_x[firsts + counts - 1] = y[firsts], x[firsts]

    # An edge crosses the rows from its upper end to just before its lower one.
    row, next_row = (np.ceil(each).astype(np.intp) for each in (y, next_y))
    crossed = abs(next_row - row)
    edges = np.repeat(np.arange(len(y)), crossed)
    to_row = np.minimum(row, next_row) - (np.cumsum(crossed) - crossed)
    at_row = to_row[edges] + np.arange(len(edges))
    at_x = x[edges] + (at_row - y[edges]) * (next_x - x)[edges] / (next_y - y)[edges]
    at_column = np.ceil(at_x - ON_PATH).astype(np.intp)
    crossings = (slices[owners[edges]] * rows + at_row) * columns + at_column

    # In order along a row, a contour's crossings lead in and out by turns.
    size = int(np.prod(shape))
    groups = 0 if is_xor else owners[edges]
    groups, ordered = np.divmod(np.sort(groups * size + crossings), size)
    runs = Runs(ordered[::2], ordered[1::2], groups[::2])
    levels = np.zeros(len(runs.starts), np.intp)
    if not is_xor:
        areas = abs(np.add.reduceat(x * next_y - next_x * y, firsts))
        levels = _nesting(runs, areas)[runs.owners]

    # The path: the crossings that hit a centre, and the vertices and level edges on a row.
    on_row = np.flatnonzero(abs(y - np.rint(y)) <= ON_PATH)
    ends = np.where(abs(next_y - y)[on_row] <= ON_PATH, next_x[on_row], x[on_row])
    lines = (slices[owners[on_row]] * rows + np.rint(y[on_row]).astype(np.intp)) * columns
    starts = lines + np.ceil(np.minimum(x[on_row], ends) - ON_PATH).astype(np.intp)
    stops = lines + np.floor(np.maximum(x[on_row], ends) + ON_PATH).astype(np.intp) + 1
    top_level = 2 * (levels.max(initial=0) // 2 + 1)
    filled = _paint(
        np.concatenate([runs.starts, starts]),
        np.concatenate([runs.stops, stops]),
        np.concatenate([levels, np.full(len(starts), top_level)]),
        size,
    )
    filled[crossings[at_column - at_x <= ON_PATH]] = 1
    return filled.reshape(shape)


def _nesting(runs: Runs, areas: np.ndarray) -> np.ndarray:
    """How deep each contour lies within others: 1 for a hole, and 2 for an island in it."""
    order = np.argsort(runs.starts)
    starts, stops, owners = (each[order] for each in runs)
    # Pair each run with the later ones that start before it stops.
    positions = np.arange(len(starts))
    later = np.maximum(np.searchsorted(starts, stops) - positions - 1, 0)
    first = np.repeat(positions, later)
    second = np.repeat(positions + 1 - (np.cumsum(later) - later), later) + np.arange(len(first))
    overlaps = np.minimum(stops[first], stops[second]) - starts[second]

    one, other = owners[first], owners[second]
    inner = np.where(areas[one] < areas[other], one, other)
    pairs, pair_of = np.unique(inner * len(areas) + (one + other - inner), return_inverse=True)
    inner, outer = np.divmod(pairs, len(areas))
    pixels = np.bincount(owners, stops - starts, len(areas))
    is_nested = np.bincount(pair_of, overlaps) >= NESTED * pixels[inner]
    is_nested &= ~np.isclose(areas[inner], areas[outer])
    inner, outer = inner[is_nested], outer[is_nested]
    levels = np.zeros(len(areas), np.intp)
    while (levels[inner] <= levels[outer]).any():
        np.maximum.at(levels, inner, levels[outer] + 1)
    return levels


def _paint(starts: np.ndarray, stops: np.ndarray, levels: np.ndarray, size: int) -> np.ndarray:
    """Runs of an even level are 1, and those of an odd level 0. Higher levels cover lower ones."""
    borders = np.concatenate([starts, stops])
    order = np.argsort(borders, kind="stable")
    steps, levels = np.where(order < len(starts), 1, -1), np.tile(levels, 2)[order]
    values = np.zeros(len(borders) + 1, np.uint8)
    for level in np.flatnonzero(np.bincount(levels)):
        values[1:][np.cumsum(steps * (levels == level)) > 0] = level % 2 == 0
    return np.repeat(values, np.diff(borders[order], prepend=0, append=size))
