"""A volume file of any format, read slab by slab so that its own voxels are never held whole."""

import math
import threading
from dataclasses import dataclass, replace

import numpy as np

from ctprep.errors import BadSliceError, ScanError
from ctprep.file_grid import FileGrid
from ctprep.geometry import Geometry
from ctprep.params import AIR_HU, STANDARD_WINDOW, STORED_HU, ReadOptions, check_size
from ctprep.sources.orientation import Reorientation, geometry_flags
from ctprep.sources.volumes import masks
from ctprep.sources.volumes.files import SLAB_VOXELS, VolumeFiles
from ctprep.sources.volumes.header import VolumeHeader
from ctprep.support.memory import spare_block
from ctprep.volume import HuScale, Volume, Window, stored_type


def survey(files: VolumeFiles) -> int | str:
    """The number of slices, or why the file is not a scan."""
    header = files.header()
    if masks.is_label_mask(files.slabs(header), header.scale):
        return masks.SKIP_REASON
    return header.shape[_axes(files.path, header)[0]]


def _axes(path: str, header: VolumeHeader) -> list[int]:
    """The axes of the file that become slice, row and column."""
    from nibabel.orientations import io_orientation

    if header.volumes > 1:
        raise ScanError(
            f"{path} holds {header.volumes} time points or channels; save each as a file of its own"
        )
    if header.affine is None or header.identity:
        return [2, 1, 0]
    if not np.isfinite(header.affine).all() or np.linalg.matrix_rank(header.affine[:, :3]) < 3:
        raise ScanError(f"{path} has a spacing of zero or invalid directions; convert it again")
    patient_axes = io_orientation(np.vstack([header.affine, [0, 0, 0, 1]]))[:, 0].tolist()
    return [patient_axes.index(axis) for axis in (2, 1, 0)]


@dataclass(frozen=True)
class VolumeReader:
    files: VolumeFiles
    slices: int

    def open(self, window: Window, options: ReadOptions) -> "FileVolume":
        header = self.files.header()
        if header.affine is None and not options.orientation:
            raise ScanError(
                f"{self.files.path} does not say how the patient lies in it; pass --orientation "
                "with the directions in which its slowest, middle and fastest axes grow. That is "
                "often SPL: to the head, to the back, and to the patient's left"
            )
        return FileVolume(self.files, header, window)


class FileVolume(Volume):
    """Where the header gives no orientation, the slices are those of the file, as they are."""

    def __init__(self, files: VolumeFiles, header: VolumeHeader, window: Window) -> None:
        self._source, self._header, self._window = files, header, window
        self._axes = _axes(files.path, header)
        slices, rows, columns = (header.shape[axis] for axis in self._axes)
        check_size(files.path, rows, columns, slices)
        self._step, self._turn, geometry = 1, Reorientation(False, False, False), None
        if header.affine is not None and not header.identity:
            across, down, right = header.affine[:, self._axes].T
            self._step = -1 if across[2] > 0 else 1
            self._turn = Reorientation(False, bool(down[1] < 0), bool(right[0] < 0))
            positions = header.affine[:, 3] + np.arange(slices)[:: self._step, None] * across
            geometry = self._turn.moved(Geometry(positions, down, right), (rows, columns))
        super().__init__([files.path] * slices, (rows, columns), geometry)
        self.flags = (geometry_flags(geometry) if geometry else {}) | header.flags
        self.orientation = header.identity or self.orientation
        flips = (self._step < 0, self._turn.flip_rows, self._turn.flip_columns)
        affine = None if header.affine is None else header.affine[:, [2, 1, 0, 3]].tolist()
        self.file_grid = FileGrid.of([2 - axis for axis in self._axes], flips, True, affine)
        # HU give the standard window too, so it needs no memory of its own.
        self._windows = [window] if window == STORED_HU else [*{window, STANDARD_WINDOW}]
        voxel_bytes = sum(stored_type(each).itemsize for each in self._windows)
        self._memory = spare_block.take(voxel_bytes * slices * rows * columns)
        self._greys: dict[Window, np.ndarray] = {}
        self._one_at_a_time = threading.Lock()

    def load(self, index: int) -> np.ndarray:
        with self._one_at_a_time:  # the first slice that is needed brings the whole file
            try:
                self._greys = self._greys or self._read()
            except BadSliceError as error:  # no other slice of this file can be read either
                raise ScanError(f"{error}; fetch it again") from None
        if self._window != STORED_HU:
            return np.ascontiguousarray(self._greys[STANDARD_WINDOW][index])
        hu = self.stored(index)
        grey = HuScale().to_grey(hu, STANDARD_WINDOW)
        np.clip(hu, np.int16(AIR_HU), np.int16(np.iinfo(np.int16).max), out=hu)
        return grey

    def stored(self, index: int) -> np.ndarray:
        return self._greys[self._window][index]

    def release(self) -> None:
        spare_block.give(self._memory)
        del self._memory, self._greys

    def _read(self) -> dict[Window, np.ndarray]:
        header, greys, used = self._header, {}, 0
        for window in self._windows:
            size = math.prod(header.shape) * stored_type(window).itemsize
            greys[window], used = (
                self._memory[used : used + size].view(stored_type(window)),
                used + size,
            )
        for number, slab in enumerate(self._source.slabs(header)):
            scale = self.values.note(number, slab, header.scale)
            scale = replace(scale, floor=int(STANDARD_WINDOW[0]))  # `load` raises it to air
            for window, grey in greys.items():
                scale.to_stored(slab, window, grey[number * SLAB_VOXELS :][: len(slab)])
        return {
            window: self._turn.apply(
                grey.reshape(header.shape, order="F").transpose(self._axes)[:: self._step]
            )
            for window, grey in greys.items()
        }
