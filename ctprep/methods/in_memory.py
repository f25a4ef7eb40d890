"""A scan cropped in memory, with no store."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ctprep.errors import CtprepError, ScanError
from ctprep.geometry import Geometry
from ctprep.grid import Grid, Spacing
from ctprep.methods import hounsfield
from ctprep.methods.crop import Measured, measure
from ctprep.methods.cropped import CroppedScan, areas_on
from ctprep.methods.gridding import choose_grid
from ctprep.methods.resample import air_in, all_slices, resampler
from ctprep.params import (
    MAX_SCAN_VOXELS,
    MAX_SLICE_PIXELS,
    STANDARD_WINDOW,
    Params,
    check_size,
    checked_spacing,
)
from ctprep.volume import ArrayVolume, HuScale, SliceVolume, Volume, Window


class MeasuredScan(CroppedScan):
    """Only the slices that are asked for are resampled."""

    def __init__(self, scan_id: str, volume: Volume, measured: Measured, params: Params) -> None:
        self.id, self.params, self.volume, self.measured = scan_id, params, volume, measured
        self.boxes, self.areas, self.window = measured.boxes, measured.areas, measured.window
        self.shape = z, y, x = self.grid.shape
        if params.spacing and (y * x > MAX_SLICE_PIXELS or z * y * x > MAX_SCAN_VOXELS):
            raise ScanError(
                f"its crop would be {z} × {y} × {x} voxels, which is past the limit of "
                f"{MAX_SLICE_PIXELS:,} a slice or {MAX_SCAN_VOXELS:,} a scan; use a coarser "
                "--spacing, or cut it with --shape"
            )
        self._stored_slice = resampler(volume, measured, self.grid, air_in(params.stored_window))

    @cached_property
    def grid(self) -> Grid:
        geometry = self.volume.geometry
        if geometry is not None:
            positions = geometry.positions[self.measured.indices]
            geometry = Geometry(positions, geometry.down, geometry.right)
        return choose_grid(self.boxes, self.window, geometry, self.params)

    @property
    def kept_areas(self) -> np.ndarray:
        return areas_on(self.grid, self.areas)

    def _slices(self, indices: np.ndarray) -> Iterator[np.ndarray]:
        return map(self._stored_slice, indices.tolist())

    def _source_shapes(self) -> np.ndarray:
        return self.measured.shapes

    def all_slices(self, threads: int = 1) -> Iterator[np.ndarray]:
        return all_slices(self._stored_slice, self.grid, threads=threads)

    def whole_slice(self, source_slice: int) -> np.ndarray:
        """A source slice as uint8, in the store's window or else the standard one."""
        image = self.volume.stored(int(self.measured.indices[source_slice]))
        return HuScale().to_grey(image, STANDARD_WINDOW) if self.params.hu else image


@dataclass(frozen=True)
class Crop:
    """A cropped volume."""

    pixels: np.ndarray  # (z, y, x): uint8, or int16 HU
    boxes: np.ndarray  # (source slices, 4): top, bottom, left, right; ends exclusive
    areas: np.ndarray  # (source slices,)
    window: tuple[int, int]  # (start, stop) in source slices
    grid: Grid

    @property
    def kept_areas(self) -> np.ndarray:
        return areas_on(self.grid, self.areas)

    @property
    def spacing(self) -> Spacing | None:
        return self.grid.spacing


def crop_volume(
    volume: np.ndarray, *, source_spacing: float | Sequence[float] | None = None, **params: Any
) -> Crop:
    """Crop one array of (slices, rows, columns), head first, in memory.

    It holds HU, or uint8 in the standard window, −1150..350. `source_spacing` is its (z, y, x) in
    millimetres. The other keywords are those of `Params`; HU with a `spacing` stay HU.
    """
    volume = np.asarray(volume)
    if volume.dtype.kind not in "iuf" or volume.ndim != 3 or volume.size == 0:
        raise CtprepError(
            "expected HU, or uint8 grey levels, as (slices, rows, columns); found "
            f"{volume.dtype} {volume.shape}"
        )
    check_size("the volume", volume.shape[1], volume.shape[2], len(volume))
    is_grey = volume.dtype == np.uint8
    is_true_volume = any(params.get(name) is not None for name in ("spacing", "shape"))
    params.setdefault("hu", is_true_volume and not is_grey and "hu_window" not in params)
    settings = Params(**params)
    if settings.crop_to:
        raise CtprepError("crop_to needs masks, which only ctprep.crop reads")
    if is_grey and settings.stored_window != STANDARD_WINDOW:
        raise CtprepError("hu and hu_window cannot apply to a uint8 array, which holds no HU")
    if isinstance(settings.spacing, tuple) and source_spacing is None:
        raise CtprepError("resampling needs source_spacing: the array's (z, y, x) in millimetres")

    geometry = None
    if source_spacing is not None:
        between, down, right = checked_spacing(source_spacing, "source_spacing")
        positions = np.arange(len(volume))[:, None] * [0, 0, -between]
        geometry = Geometry(positions, np.array([0, down, 0]), np.array([right, 0, 0]))
    source: Volume = (
        ArrayVolume(volume, volume, "the volume", geometry)
        if is_grey
        else _HuArray(volume, settings.stored_window, geometry)
    )
    measured = measure(source, settings)
    if not is_grey:
        _require_hu(source)
    scan = MeasuredScan("the volume", source, measured, settings)
    pixels = np.empty(scan.shape, scan.dtype)
    for row, image in zip(pixels, scan.all_slices(), strict=True):
        row[...] = image
    return Crop(pixels, measured.boxes, measured.areas, measured.window, scan.grid)


def _require_hu(volume: Volume) -> None:
    try:
        found = hounsfield.correction(volume.values.hu(), None, is_8_bit=False)
    except CtprepError:
        found = None
    if found != hounsfield.AS_THEY_ARE:
        raise CtprepError(
            "the array's values are not HU, where air is near −1000 and tissue near 0. Pass HU, or "
            "grey levels as uint8"
        )


class _HuArray(SliceVolume):
    def __init__(self, values: np.ndarray, window: Window, geometry: Geometry | None) -> None:
        super().__init__(["the volume"] * len(values), values.shape[1:], geometry, window)
        self._array, self._window = values, window

    def load(self, index: int) -> np.ndarray:
        return self._hold_hu(
            index, np.ascontiguousarray(self._array[index]), self._window, HuScale()
        )
