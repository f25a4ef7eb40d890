"""What a cropped scan can do, whether it lies in a store or in memory."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ctprep.errors import CtprepError
from ctprep.geometry import Geometry, stacked
from ctprep.grid import BoxGrid, Grid, Shape, Spacing
from ctprep.methods.interpolation import interpolate
from ctprep.params import Params
from ctprep.support import windows
from ctprep.volume import HuScale

# One slice, some of them, or a block such as np.s_[10:20, 30:60, 40:90].
Indices = int | Sequence[int] | np.ndarray | slice | tuple[Any, ...] | None


def areas_on(grid: Grid, areas: np.ndarray) -> np.ndarray:
    """The lung area of each stored slice, in source pixels; 0 for padding."""
    z = np.arange(grid.shape[0])
    depths = grid.to_source(stacked(z, *((length - 1) / 2 for length in grid.shape[1:])))[:, 0]
    is_filled = (z >= grid.filled[0].start) & (z < grid.filled[0].stop)
    return np.rint(np.interp(depths, np.arange(len(areas)), areas) * is_filled).astype(np.int64)


class CroppedScan(ABC):
    """Indices count its stored slices, unless a name says "source"."""

    id: str
    params: Params
    shape: Shape  # (z, y, x)

    @property
    @abstractmethod
    def grid(self) -> Grid: ...

    @abstractmethod
    def _slices(self, indices: np.ndarray) -> Iterator[np.ndarray]: ...

    @abstractmethod
    def _source_shapes(self) -> np.ndarray:
        """(source slices, 2)."""

    def __len__(self) -> int:
        return self.shape[0]

    @property
    def size(self) -> int:
        """The longer side of a slice."""
        return max(self.shape[1:])

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(np.int16 if self.params.hu else np.uint8)

    @property
    def geometry(self) -> Geometry | None:
        """Where the *source* slices lie in the patient. Image stacks have none."""
        return self.grid.geometry

    @property
    def spacing(self) -> Spacing | None:
        """Of the stored voxels: (z, y, x) in millimetres. Boxes that differ give their mean."""
        return self.grid.spacing

    @property
    def affine(self) -> np.ndarray:
        """4 × 4, from stored (z, y, x) to LPS (x, y, z) in millimetres."""
        return self.grid.affine

    def iter_slices(self, indices: Indices = None) -> Iterator[np.ndarray]:
        """One read-only slice at a time, as stored and with no copy."""
        return self._slices(np.atleast_1d(self._checked(indices)))

    def read(self, indices: Indices = None, *, hu_window: Any = None) -> np.ndarray:
        """All slices by default, as (z, y, x), head first: uint8, or int16 HU from an --hu store.

        `hu_window`, a name or (low, high), gives uint8. A list of them gives (z, windows, y, x).
        """
        if hu_window is None:
            return self._gathered(indices, self._slices, self.dtype)
        is_several = isinstance(hu_window, list | tuple | np.ndarray) and any(
            not isinstance(each, int | float | np.number) for each in hu_window
        )
        chosen = [windows.hu_window(each) for each in (hu_window if is_several else [hu_window])]
        if not self.params.hu and set(chosen) != {self.params.hu_window}:
            raise CtprepError(
                f"{self.id} is stored in the one window {self.params.hu_window}, so it cannot be "
                f"read in {hu_window!r}; crop it with --hu"
            )

        def windowed(some: np.ndarray) -> Iterator[np.ndarray]:
            for image in self._slices(some):
                greys = [HuScale().to_grey(image, w) if self.params.hu else image for w in chosen]
                yield np.stack(greys) if is_several else greys[0]

        return self._gathered(indices, windowed, np.uint8, (len(chosen),) * is_several)

    def _gathered(
        self, indices: Indices, slices: Any, dtype: Any, channels: tuple[int, ...] = ()
    ) -> np.ndarray:
        within: tuple[Any, ...] = (slice(None), slice(None))
        parts = indices if isinstance(indices, tuple) else (indices,)
        if any(isinstance(part, slice) or part is ... for part in parts):
            gap = next((n for n, part in enumerate(parts) if part is ...), len(parts))
            rest = parts[gap + 1 :]
            whole = (*parts[:gap], *[slice(None)] * (3 - gap - len(rest)), *rest)
            indices, within = whole[0], whole[1:]
        chosen = self._checked(indices)
        part = np.broadcast_to(0, self.shape[1:])[within].shape
        out = np.empty((chosen.size, *channels, *part), dtype)
        images: Iterable[np.ndarray] = slices(np.atleast_1d(chosen))
        for number, image in zip(range(len(out)), images, strict=True):
            out[number] = image[(..., *within)]
        return out if chosen.ndim else out[0]

    def _checked(self, indices: Indices) -> np.ndarray:
        if indices is None or isinstance(indices, slice):
            return np.arange(len(self))[indices or slice(None)]
        chosen = np.asarray(indices)
        if chosen.ndim > 1 or (chosen.size and chosen.dtype.kind not in "iu"):
            raise TypeError(f"expected a slice number or a list of them, found {indices!r}")
        if chosen.size and not -len(self) <= chosen.min() <= chosen.max() < len(self):
            raise IndexError(f"scan {self.id} has {len(self)} kept slices; asked for {indices}")
        return np.asarray(chosen.astype(np.int64) % len(self))

    def _stored(self, index: ArrayLike, row: ArrayLike, column: ArrayLike) -> np.ndarray:
        """A whole number counts as in `read`, so -1 is the last slice."""
        is_whole = isinstance(index, int | np.integer)
        return stacked(self._checked(int(index)) if is_whole else index, row, column)  # type: ignore[arg-type]

    def to_source(self, index: ArrayLike, row: ArrayLike, column: ArrayLike) -> np.ndarray:
        """The source (slice, row, column) at the centre of stored voxels, as (..., 3)."""
        return self.grid.to_source(self._stored(index, row, column))

    def to_patient(self, index: ArrayLike, row: ArrayLike, column: ArrayLike) -> np.ndarray:
        """The patient coordinates (LPS, mm) of the centre of stored voxels, as (..., 3)."""
        return self.grid.to_patient(self._stored(index, row, column))

    def from_patient(self, x: ArrayLike, y: ArrayLike, z: ArrayLike) -> np.ndarray:
        """The fractional (index, row, column) of patient coordinates, as (..., 3)."""
        return self.grid.from_patient(stacked(x, y, z))

    def restore(self, array: ArrayLike, fill: float = 0) -> np.ndarray:
        """`array`, shaped like `read()`, on all the source slices, head first.

        Whole numbers are taken from the nearest voxel, and floats are interpolated linearly.
        What lies outside the crop gets `fill`.
        """
        shapes = np.unique(self._source_shapes(), axis=0)
        if len(shapes) > 1:
            raise CtprepError(
                f"the source slices of {self.id} differ in size, so they form no array"
            )
        slices = self.restored_slices(array, fill)
        out = np.empty((len(self._source_shapes()), *shapes[0]), np.asarray(array).dtype)
        for number, image in enumerate(slices):
            out[number] = image
        return out

    def restored_slices(self, array: ArrayLike, fill: float = 0) -> Iterator[np.ndarray]:
        """As `restore`, one source slice at a time."""
        values, grid = np.asarray(array), self.grid
        if values.shape != self.shape or values.dtype.kind not in "biuf":
            raise CtprepError(
                f"expected numbers shaped like {self.id}, {self.shape}; found {values.dtype} "
                f"{values.shape}"
            )
        if values.dtype.kind != "f" and not _fits(fill, values.dtype):
            raise CtprepError(
                f"an array of {values.dtype} cannot hold fill={fill}; pass another fill, or "
                "convert the array first"
            )
        is_cut = isinstance(grid, BoxGrid) and grid.is_native
        linear = values.dtype.kind == "f" and not is_cut
        # Padding shows nothing of the source, so what was predicted there belongs nowhere.
        values, corner = values[grid.filled], [part.start for part in grid.filled]
        planes = (
            grid.in_grid(number, np.s_[0:rows, 0:columns]).counted_from(*corner)
            for number, (rows, columns) in enumerate(self._source_shapes())
        )
        return (
            interpolate(values.__getitem__, len(values), plane, values.dtype, fill, linear=linear)
            for plane in planes
        )


def _fits(value: float, dtype: np.dtype) -> bool:
    low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return low <= value <= high and value % 1 == 0
