"""Placing a mask on a scan's slices by the geometry of both: each voxel takes the nearest label."""

from collections.abc import Iterator
from itertools import product

import numpy as np

from ctprep.errors import ScanError
from ctprep.geometry import Geometry
from ctprep.masks.annotations import SourceMask
from ctprep.masks.blocks import Block, gather

# In voxels. While these add up to less than a half, the nearest voxels are those of one shift.
MOST_OFFSET, MOST_DRIFT = 0.25, 0.1
HALF = 0.5 + 1e-4  # a tie rounds up, whatever the rounding errors
MOST_VOXELS_SAMPLED = 2**20
LATTICE = np.array(list(product((np.arange(9) + 0.5) / 9, repeat=3)))


def place(
    block: Block, affine: np.ndarray, geometry: Geometry, size: tuple[int, int]
) -> SourceMask:
    """`affine` is 3 × 4, from the mask's indices to LPS mm. `size` is that of the scan's slices."""
    if not np.isfinite(affine).all() or np.linalg.matrix_rank(affine[:, :3]) < 3:
        raise ScanError("it has a spacing of zero or invalid directions; save it again")
    grids = _Grids(affine, geometry, size)
    overlap = grids.overlap(block.shape)
    if not block.values.size and overlap:
        return block.as_mask()
    if block.values.size:
        mask = grids.shifted(block) or grids.resampled(block)
        # A mask may well cover more than its scan, but then most of the scan lies within it.
        if mask.block.size and (mask.outside <= 0.5 or overlap >= 0.5):
            return mask
    centre = grids.to_patient((np.array(block.shape) - 1) / 2)
    distance = np.linalg.norm(centre - grids.scan_points(LATTICE).mean(axis=0))
    raise ScanError(
        f"it does not lie on this scan: their centres are {distance:,.0f} mm apart, and most of "
        "what it marks misses the slices. It is another scan's mask, or was saved with a wrong "
        "origin or directions; save it with the scan's geometry"
    )


def scan_coordinates(geometry: Geometry) -> np.ndarray:
    """`points @ result` gives depth in millimetres, which grows from slice to slice, then row and
    column in pixels. All count from the patient's origin, since slices may be shifted by tilt."""
    return np.linalg.inv([geometry.normal, geometry.down, geometry.right])


def nearest_of(ascending: np.ndarray, values: np.ndarray) -> np.ndarray:
    """For each of `values`, the index of the nearest in `ascending`."""
    return np.searchsorted((ascending[1:] + ascending[:-1]) / 2, values)


class _Grids:
    """Between the indices of a mask and those of a scan, whose slices may lie unevenly."""

    def __init__(self, affine: np.ndarray, geometry: Geometry, size: tuple[int, int]) -> None:
        self._affine, self._geometry, self._size = affine, geometry, np.array(size)
        self._to_mask = np.linalg.inv(affine[:, :3]).T
        # In the mask's indices: each slice's first pixel, and the steps along rows and columns.
        self._starts = (geometry.positions - affine[:, 3]) @ self._to_mask
        self._steps = np.array([geometry.down, geometry.right]) @ self._to_mask
        self._to_scan = scan_coordinates(geometry)
        self._slices = geometry.positions @ self._to_scan

    def to_patient(self, indices: np.ndarray) -> np.ndarray:
        return indices @ self._affine[:, :3].T + self._affine[:, 3]

    def scan_points(self, shares: np.ndarray) -> np.ndarray:
        """The patient coordinates at some shares of the scan's length, height and width."""
        geometry = self._geometry
        starts = geometry.positions[(shares[:, 0] * len(geometry.positions)).astype(int)]
        return starts + (shares[:, 1:] * self._size - 0.5) @ [geometry.down, geometry.right]

    def in_scan(self, indices: np.ndarray) -> np.ndarray:
        """Which of these voxels of the mask lie within the scan."""
        points, depths = self.to_patient(indices) @ self._to_scan, self._slices[:, 0]
        half = (self._geometry.spacing[0] or np.abs(self._affine[:, :3]).max()) / 2
        pixels = points[:, 1:] - self._slices[nearest_of(depths, points[:, 0]), 1:]
        in_depth = (points[:, 0] >= depths[0] - half) & (points[:, 0] <= depths[-1] + half)
        return in_depth & _within(pixels, self._size)

    def overlap(self, shape: tuple[int, ...]) -> float:
        """About which share of the smaller of the two grids lies within the other."""
        indices = (self.scan_points(LATTICE) - self._affine[:, 3]) @ self._to_mask
        in_mask = _within(indices, np.array(shape))
        return float(max(in_mask.mean(), self.in_scan(LATTICE * shape - 0.5).mean()))

    def shifted(self, block: Block) -> SourceMask | None:
        """The usual case, where the voxels coincide, needs no copy. None for any other case."""
        starts, steps = np.rint(self._starts).astype(int), np.rint(self._steps).astype(int)
        across = starts[1] - starts[0] if len(starts) > 1 else np.cross(*steps)
        turn = np.array([across, *steps])
        if (
            not np.array_equal(turn @ turn.T, np.eye(3))
            or (np.diff(starts, axis=0) != across).any()
            or np.abs(self._starts - starts).max() > MOST_OFFSET
            or (np.abs(self._steps - steps).T * self._size).max() > MOST_DRIFT
        ):
            return None
        flips = turn.sum(axis=1) < 0
        values, corner, shape = block.turned(np.abs(turn).argmax(axis=1).tolist(), flips.tolist())
        first = np.array(corner) - turn @ starts[0] - flips * (np.array(shape) - 1)
        low, high = (
            np.clip(edge, 0, [len(starts), *self._size]) for edge in (first, first + values.shape)
        )
        inside = values[tuple(map(slice, (low - first).clip(0), (high - first).clip(0)))]
        if inside.size == values.size:
            return Block(values, tuple(low), shape).as_mask()
        outside = 1 - np.count_nonzero(inside) / np.count_nonzero(values)
        return _from(low, gather(inside if inside.size else [])).as_mask(outside)

    def resampled(self, block: Block) -> SourceMask:
        corners = np.array(list(product(*((-0.5, n - 0.5) for n in block.values.shape))))
        points = self.to_patient(corners + block.corner) @ self._to_scan
        low, high = points.min(axis=0) - self._slices, points.max(axis=0) - self._slices
        slices = np.flatnonzero((low[:, 0] <= 0.01) & (high[:, 0] >= -0.01))
        if not len(slices):
            return gather([]).as_mask()
        first = np.floor(low[slices, 1:].min(axis=0)).clip(0, self._size - 1).astype(int)
        last = np.ceil(high[slices, 1:].max(axis=0)).clip(0, self._size - 1).astype(int)
        planes = self._planes(block, range(slices[0], slices[-1] + 1), first, last + 1)
        return _from(np.array([slices[0], *first]), gather(planes)).as_mask(self._outside(block))

    def _planes(
        self, block: Block, slices: range, first: np.ndarray, end: np.ndarray
    ) -> Iterator[np.ndarray]:
        pixels = np.ix_(*map(np.arange, first, end))
        # Leaving out the terms that are zero keeps the indices of parallel grids one-dimensional.
        offsets = [
            sum(
                (p * step for p, step in zip(pixels, steps, strict=True) if abs(step) > 1e-9),
                np.zeros((1, 1)),
            )
            for steps in self._steps.T
        ]
        for index in slices:
            indices, inside = [], np.ones(end - first, bool)
            starts = self._starts[index] - block.corner + HALF
            for offset, start, length in zip(offsets, starts, block.values.shape, strict=True):
                nearest = np.floor(offset + start).astype(np.intp)
                indices.append(nearest.clip(0, length - 1))
                inside &= nearest == indices[-1]
            yield _picked(block.values, indices) * inside

    def _outside(self, block: Block) -> float:
        """The share of the marked voxels that lie beyond the scan. Large masks are sampled."""
        corners = np.array(list(product(*((0, n - 1) for n in block.values.shape))))
        if self.in_scan(corners + block.corner).all():
            return 0.0
        step = 1 + np.count_nonzero(block.values) // MOST_VOXELS_SAMPLED
        inside = total = 0
        for index, plane in enumerate(block.values):
            rows, columns = np.divmod(np.flatnonzero(plane)[::step], plane.shape[1])
            voxels = np.column_stack([np.full(len(rows), index), rows, columns]) + block.corner
            inside, total = inside + int(self.in_scan(voxels).sum()), total + len(voxels)
        return 1 - inside / total


def _picked(values: np.ndarray, indices: list[np.ndarray]) -> np.ndarray:
    """`values[indices]`. On parallel grids, taking rows and then columns is twice as fast."""
    axes = sorted(range(3), key=lambda axis: (indices[axis].shape[1] > 1, indices[axis].size > 1))
    plane, rows, columns = (indices[axis] for axis in axes)
    if plane.size == rows.shape[1] == columns.shape[0] == 1:
        return values.transpose(axes)[plane.item()][rows[:, 0]].take(columns[0], axis=1)
    return values[tuple(indices)]


def _within(indices: np.ndarray, shape: np.ndarray) -> np.ndarray:
    return ((indices >= -HALF) & (indices <= shape - 1 + HALF)).all(axis=1)


def _from(start: np.ndarray, block: Block) -> Block:
    """A block that was gathered from the part of a scan which begins at `start`."""
    return block._replace(corner=tuple(start + block.corner))
