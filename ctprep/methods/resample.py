"""A scan's pixels on its grid, one slice at a time, so that no whole output is ever held."""

from collections.abc import Callable, Iterator
from functools import lru_cache

import cv2
import numpy as np

from ctprep.geometry import stacked
from ctprep.grid import BoxGrid, Grid
from ctprep.methods.crop import Measured, blocks, mapper
from ctprep.methods.gridding import lattice_start, one_box
from ctprep.methods.interpolation import bands, interpolate
from ctprep.params import AIR_HU, MAX_SLICE_PIXELS, STORED_HU
from ctprep.volume import HuScale, Volume, Window

# Pixels handled together: enough to hide a thread's overhead, few enough to stay in cache.
RESIZE_PIXELS = 8 * 384 * 384
# Slices whose corners drift by less than this many pixels lie straight above one another.
MOST_DRIFT = 5e-4

Slice = Callable[[int], np.ndarray]


@lru_cache(maxsize=16)
def air_in(window: Window) -> int:
    """The stored value of padding."""
    return AIR_HU if window == STORED_HU else int(HuScale().to_grey(np.array([AIR_HU]), window)[0])


def resampler(volume: Volume, measured: Measured, grid: Grid, air: int) -> Slice:
    """The function that gives stored slice z."""
    indices = measured.indices.tolist()

    def source(index: int) -> np.ndarray:
        return volume.stored(indices[index])

    if isinstance(grid, BoxGrid) and not grid.is_native:
        return lambda z: _stretched(source(grid.first + z), grid.boxes[z].tolist(), grid.shape[1])
    dtype, inside = source(0).dtype, grid.filled[1:]

    def anywhere(z: int) -> np.ndarray:
        out = np.empty(grid.shape[1:], dtype)
        for band in bands(inside):
            plane = grid.in_source(z, band)
            out[band] = interpolate(source, len(indices), plane, dtype, air, linear=True)
        return out[inside]

    if isinstance(grid, BoxGrid):
        filled = _cut(source, grid, air)
    else:
        filled = _straight(source, measured, grid) or anywhere

    def padded(z: int) -> np.ndarray:
        image = filled(z) if grid.filled[0].start <= z < grid.filled[0].stop else None
        if image is not None and image.shape == grid.shape[1:]:
            return image
        out = np.full(grid.shape[1:], air, dtype)
        out[inside] = air if image is None else image
        return out

    return padded


def _stretched(image: np.ndarray, box: list[int], size: int) -> np.ndarray:
    top, bottom, left, right = box
    return cv2.resize(image[top:bottom, left:right], (size, size), interpolation=cv2.INTER_LINEAR)


def _cut(source: Slice, grid: BoxGrid, air: int) -> Slice:
    top, _, left, _ = grid.boxes[0].tolist()
    _, rows, columns = grid.filled
    shape = (rows.stop - rows.start, columns.stop - columns.start)

    def cut(z: int) -> np.ndarray:
        image = source(grid.first + z)[top + rows.start :, left + columns.start :]
        image = image[: shape[0], : shape[1]]
        if image.shape == shape:
            return image
        lacking = [(0, wanted - found) for wanted, found in zip(shape, image.shape, strict=True)]
        return np.pad(image, lacking, constant_values=air)  # a smaller slice among larger ones

    return cut


def _straight(source: Slice, measured: Measured, grid: Grid) -> Slice | None:
    """The usual case, several times faster: resize each source slice once, and blend two."""
    z, rows, columns = grid.filled
    corners = grid.to_source(stacked(np.arange(grid.shape[0]), rows.start, columns.start))
    if not grid.is_parallel or np.ptp(corners[z, 1:], axis=0).max() > MOST_DRIFT:
        return None
    corner = corners[z.start, 1:]
    step = grid.to_source(stacked(z.start, rows.start + 1, columns.start + 1))[1:] - corner
    top, bottom, left, right = one_box(measured.boxes, measured.window)
    edge = np.array([lattice_start(top), lattice_start(left)])
    skipped = (corner + 0.5 - edge) / step - 0.5
    region = np.s_[edge[0] : bottom + 1, edge[1] : right + 1]
    lengths = np.array([rows.stop - rows.start, columns.stop - columns.start])
    before = np.array(source(0)[region].shape)
    whole, first = np.rint(before / step), np.rint(skipped).astype(int)
    is_on_lattice = np.abs((skipped - first) * step).max() < MOST_DRIFT
    if not is_on_lattice or (first + lengths > whole).any() or whole.prod() > MAX_SLICE_PIXELS / 4:
        return None
    # OpenCV only copies a picture whose size does not change, whatever the factors are.
    if (whole == before).all() and np.abs(before * (step - 1)).max() > MOST_DRIFT:
        return None
    wanted = np.s_[first[0] : first[0] + lengths[0], first[1] : first[1] + lengths[1]]
    depths = corners[:, 0].clip(0, len(measured.indices) - 1).round(7).tolist()

    @lru_cache(maxsize=max(2, min(8, int(8 * RESIZE_PIXELS / whole.prod()))))
    def resized(index: int) -> np.ndarray:
        return cv2.resize(source(index)[region], None, fx=1 / step[1], fy=1 / step[0])[wanted]

    def blended(z: int) -> np.ndarray:
        index, weight = int(depths[z]), depths[z] % 1
        if weight == 0:
            return resized(index)
        return cv2.addWeighted(resized(index), 1 - weight, resized(index + 1), weight, 0)

    return blended


def all_slices(stored: Slice, grid: Grid, *, threads: int = 1) -> Iterator[np.ndarray]:
    """In order. Only a few are held at a time."""
    length = max(1, RESIZE_PIXELS // (grid.shape[1] * grid.shape[2]))
    with mapper(threads) as map_blocks:
        for batch in blocks(range(grid.shape[0]), length * threads):
            for images in map_blocks(lambda block: [*map(stored, block)], blocks(batch, length)):
                yield from images
