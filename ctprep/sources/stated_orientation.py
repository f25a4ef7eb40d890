"""--orientation: bringing slices into the standard view where their files do not say how they lie.

A code gives the directions in which slice, row and column grow, such as IPL for inferior,
posterior and left.
"""

import posixpath

import numpy as np

from ctprep.errors import BadSliceError, ScanError
from ctprep.file_grid import AXIS_OF, STANDARD
from ctprep.params import check_size
from ctprep.sources.orientation import Reorientation
from ctprep.volume import Volume


def standard_axes(code: str) -> list[int]:
    """Which of the axes that `code` describes become slice, row and column."""
    return [[AXIS_OF[letter] for letter in code].index(axis) for axis in range(3)]


def oriented(volume: Volume, stated: str | None) -> Volume:
    """`volume` in the standard view. Valid headers win over the `stated` code."""
    if volume.orientation is None:
        return volume
    code = stated or volume.orientation
    if code == STANDARD:
        volume.orientation = code
        return volume
    return _Turned(volume, code) if code[0] in "IS" else _Resliced(volume, code)


class _Reoriented(Volume):
    """A view of `source`, whose axes run as `code` says."""

    def __init__(self, source: Volume, code: str, files: list[str]) -> None:
        self._source = source
        self._axes = standard_axes(code)
        self._step = 1 if "I" in code else -1
        self._turn = Reorientation(self._axes[1] > self._axes[2], "A" in code, "R" in code)
        lengths = (len(files), *source.shape)
        slices, rows, columns = (lengths[axis] for axis in self._axes)
        check_size(files[0], rows, columns, slices)
        # A slice that is cut across many files is named after their folder.
        names = files if code[0] in "IS" else [posixpath.commonpath(files) or "."] * slices
        super().__init__(names[:: self._step], (rows, columns))
        self.flags, self.unreadable, self.values = source.flags, source.unreadable, source.values
        self.orientation, self.file_grid = code, source.file_grid.turned(code)

    def _place(self, index: int) -> int:
        return index if self._step > 0 else len(self.files) - 1 - index

    def release(self) -> None:
        self._source.release()


class _Turned(_Reoriented):
    """Axial slices, which are still decoded one by one."""

    def __init__(self, source: Volume, code: str) -> None:
        super().__init__(source, code, source.files)

    def load(self, index: int) -> np.ndarray:
        return np.ascontiguousarray(self._turn.apply(self._source.load(self._place(index))))

    def stored(self, index: int) -> np.ndarray:
        return self._turn.apply(self._source.stored(self._place(index)))


class _Resliced(_Reoriented):
    """Axial slices, each made of one line from every coronal or sagittal slice."""

    def __init__(self, source: Volume, code: str) -> None:
        self._standard, self._stored, read, unreadable = [], [], [], []
        for index, name in enumerate(source.files):
            try:
                image = source.load(index)
            except BadSliceError as error:
                unreadable.append(str(error))
                continue
            if image.shape != source.shape:
                raise ScanError(
                    f"{name} differs in size from the other slices, so --orientation {code} "
                    "cannot cut axial slices across them; give all the slices one size"
                )
            self._standard.append(image)
            self._stored.append(source.stored(index))
            read.append(index)
        if not read:
            raise ScanError(f"no slice can be read; for example, {unreadable[0]}")
        super().__init__(source, code, [source.files[index] for index in read])
        self.file_grid = source.file_grid.skipping(read, len(source.files)).turned(code)
        self.unreadable = [*source.unreadable, *unreadable]

    def _cut(self, slices: list[np.ndarray], index: int) -> np.ndarray:
        line = (slice(None),) * (self._axes[0] - 1) + (self._place(index),)
        return np.ascontiguousarray(self._turn.apply(np.array([each[line] for each in slices])))

    def load(self, index: int) -> np.ndarray:
        return self._cut(self._standard, index)

    def stored(self, index: int) -> np.ndarray:
        return self._cut(self._stored, index)
