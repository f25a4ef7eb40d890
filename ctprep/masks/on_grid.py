"""Masks on a scan's grid, and their sizes."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from ctprep.geometry import Geometry, stacked
from ctprep.grid import Grid
from ctprep.masks.annotations import SourceMask
from ctprep.methods.interpolation import bands, interpolate


class GridMask:
    """`indices` are the slices of the volume that could be read, which are the source slices."""

    def __init__(self, mask: SourceMask, indices: np.ndarray, grid: Grid) -> None:
        self._mask, self._grid = mask, grid
        self._rows = (indices - mask.corner[0]).tolist()  # of the block, for each source slice
        low = int(mask.block.min(initial=0)) if mask.block.dtype.kind == "i" else 0
        high = int(mask.block.max(initial=0))
        self.dtype = np.result_type(np.min_scalar_type(low), np.min_scalar_type(high))
        self._is_binary = (low, high) == (0, 1)
        self._stored: set[int] = set()

    def _marked(self, source_slice: int) -> np.ndarray | None:
        row = self._rows[source_slice]
        return self._mask.block[row] if 0 <= row < len(self._mask.block) else None

    def slices(self) -> Iterator[np.ndarray]:
        grid, (_, top, left) = self._grid, self._mask.corner
        blank = np.zeros(grid.shape[1:], self.dtype)
        depths, rows, columns = self._reach()
        image, repeats = blank, self._repeats()
        for z in range(grid.shape[0]):
            if not depths.start <= z < depths.stop:
                yield blank
                continue
            if repeats[z] and z > depths.start:
                yield image
                continue
            image = blank.copy()
            for band in bands((rows, columns)):
                plane = grid.in_source(z, band).counted_from(0, top, left)
                image[band] = interpolate(
                    self._marked, len(self._rows), plane, self.dtype, linear=False
                )
            self._stored |= self._labels(image[rows, columns])
            yield image

    def _repeats(self) -> list[bool]:
        """Whether each stored slice shows the same source voxels as the one before."""
        grid = self._grid
        ends = np.ix_([*range(grid.shape[0])], [0, grid.shape[1]], [0, grid.shape[2]])
        corners = grid.to_source(stacked(*ends)).reshape(-1, 4, 3).round(7)
        corners[..., 0] = np.floor(corners[..., 0] + 0.5)
        return [False, *((corners[1:] == corners[:-1]).all(axis=(1, 2)) & grid.is_parallel)]

    def _labels(self, image: np.ndarray) -> set[int]:
        if self._is_binary:
            return {1} if image.max(initial=0) else set()  # several times as fast as any()
        # Only the ends of runs are sorted, which are few.
        flat = image.ravel()
        return {*np.unique(flat[1:][flat[1:] != flat[:-1]]).tolist(), *flat[:1].tolist()} - {0}

    def lost_labels(self) -> tuple[list[int], bool]:
        """Once `slices` has ended: the values that no stored voxel has, and whether that is all."""
        labels = {1} if self._is_binary else set().union(*map(self._labels, self._mask.block))
        return sorted(labels - self._stored), not self._stored

    def _reach(self) -> list[slice]:
        """The stored slices, rows and columns that can meet the block."""
        grid = self._grid
        held = [n for n in range(len(self._rows)) if self._marked(n) is not None]
        if not held:
            return [slice(0, 0)] * 3
        (_, top, left), (_, rows, columns) = self._mask.corner, self._mask.block.shape
        depths = list(range(held[0] - 1, held[-1] + 2))
        ends = np.ix_(depths, [top - 1, top + rows], [left - 1, left + columns])
        places = grid.from_source(stacked(*ends)).reshape(-1, 3)
        low, high = np.floor(places.min(axis=0)), np.ceil(places.max(axis=0)) + 1
        return [
            slice(*np.clip([start, stop], part.start, part.stop).astype(int).tolist())
            for start, stop, part in zip(low, high, grid.filled, strict=True)
        ]

    def figures(self) -> dict[str, Any]:
        """Its voxels and millilitres in the source, and the share of it that the crop cuts off."""
        grid, (_, top, left) = self._grid, self._mask.corner
        _, rows, columns = self._mask.block.shape
        ends = np.ix_([*range(len(self._rows))], [top, top + rows - 1], [left, left + columns - 1])
        is_inside = np.asarray(grid.holds(grid.from_source(stacked(*ends))).all(axis=(1, 2)))
        by_row = [int(np.count_nonzero(image)) for image in self._mask.block]
        counts, kept = np.zeros(len(self._rows)), 0
        for number, row in enumerate(self._rows):
            if (image := self._marked(number)) is not None:
                counts[number] = count = by_row[row]
                kept += count if is_inside[number] or not count else self._kept(number, image)
        voxels = sum(by_row)
        cut = 1 - (1 - self._mask.outside) * (kept / voxels if voxels else 1)
        return {"voxels": voxels, "millilitres": _millilitres(counts, grid.geometry), "cut": cut}

    def _kept(self, number: int, image: np.ndarray) -> int:
        grid, (_, top, left) = self._grid, self._mask.corner
        plane = grid.in_grid(number, np.s_[top : top + len(image), left : left + image.shape[1]])
        z, rows, columns = (
            (at >= part.start - 0.5) & (at < part.stop - 0.5)
            for at, part in zip(map(np.asarray, plane), grid.filled, strict=True)
        )
        if columns.ndim == 1:  # whole rows and columns are in or out
            return int(np.count_nonzero(image[_run(z & rows), _run(columns)]))
        return int(np.count_nonzero(image[z & rows & columns]))


def _run(flags: np.ndarray) -> slice:
    """Where `flags` are true, given that those lie together."""
    start = flags.argmax()
    return slice(start, start + np.count_nonzero(flags))


def _millilitres(counts: np.ndarray, geometry: Geometry | None) -> float | None:
    if geometry is None or len(counts) < 2:
        return None
    thickness = np.gradient(geometry.positions @ geometry.normal)
    area = np.linalg.norm(np.cross(geometry.down, geometry.right))
    return float(counts @ thickness * area / 1000)
