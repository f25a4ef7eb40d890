"""The marked part of a mask, gathered plane by plane so that the whole is never held."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from ctprep.errors import ScanError
from ctprep.masks.annotations import SourceMask

# Some tools mark voxels to ignore with -1. Far lower values are Hounsfield units.
LOWEST_LABEL, HIGHEST_LABEL = -128, 2**31 - 1


class Block(NamedTuple):
    values: np.ndarray  # the box around all that is not 0
    corner: tuple[int, ...]  # where it starts in the whole mask
    shape: tuple[int, ...]  # of the whole mask

    def turned(self, axes: Sequence[int], flips: Sequence[bool]) -> "Block":
        """A view with its axes in the order `axes`, of which some are then reversed."""
        values = self.values.transpose(axes)[tuple(slice(None, None, 1 - 2 * f) for f in flips)]
        shape = tuple(self.shape[axis] for axis in axes)
        corner = tuple(
            whole - self.corner[axis] - length if flip else self.corner[axis]
            for axis, flip, whole, length in zip(axes, flips, shape, values.shape, strict=True)
        )
        return Block(values, corner, shape)

    def as_mask(self, outside: float = 0.0) -> SourceMask:
        first, top, left = map(int, self.corner if self.values.size else (0, 0, 0))
        return SourceMask(self.values, (first, top, left), outside)


class _Piece(NamedTuple):
    """The marked part of one plane. It is compressed, or a large mask would be held twice."""

    start: np.ndarray
    shape: tuple[int, ...]
    dtype: np.dtype
    data: bytes

    @classmethod
    def of(cls, start: np.ndarray, labels: np.ndarray) -> "_Piece":
        from imagecodecs import lz4_encode

        data = bytes(lz4_encode(labels.tobytes(), header=True))
        return cls(start, labels.shape, labels.dtype, data)

    def values(self) -> np.ndarray:
        from imagecodecs import lz4_decode

        return np.frombuffer(lz4_decode(self.data, header=True), self.dtype).reshape(self.shape)


def gather(planes: Iterable[np.ndarray]) -> Block:
    """The block of some planes of one size, in the smallest integer type that holds it."""
    import cv2

    pieces: list[_Piece] = []
    shape: tuple[int, ...] = (0, 0, 0)
    for index, plane in enumerate(planes):
        shape = (index + 1, *plane.shape)
        marked = plane if plane.dtype == np.uint8 else (plane != 0).view(np.uint8)
        left, top, width, height = cv2.boundingRect(marked)
        if width:
            labels = _labels(plane[top : top + height, left : left + width])
            pieces.append(_Piece.of(np.array([index, top, left]), labels[None]))
    if not pieces:
        return Block(np.zeros((0, 0, 0), np.uint8), (0, 0, 0), shape)
    first = np.min([piece.start for piece in pieces], axis=0)
    end = np.max([piece.start + piece.shape for piece in pieces], axis=0)
    values = np.zeros(end - first, np.result_type(*{piece.dtype for piece in pieces}))
    for piece in pieces:
        start = piece.start - first
        values[tuple(map(slice, start, start + piece.shape))] = piece.values()
    return Block(values, tuple(first.tolist()), shape)


def _labels(values: np.ndarray) -> np.ndarray:
    if values.dtype == np.uint8:
        return values
    low, high = values.min(), values.max()
    if low < LOWEST_LABEL or high > HIGHEST_LABEL:
        raise ScanError(
            f"it holds the value {low if low < LOWEST_LABEL else high:g}, which is no label. Is it "
            "a scan? Give --masks a folder that holds only masks"
        )
    if values.dtype.kind == "f" and (broken := values[values != np.rint(values)]).size:
        raise ScanError(
            f"it holds values such as {broken[0]:g}, and labels are whole numbers. If it is a "
            "probability map, apply a threshold and save it again"
        )
    kinds = (np.uint8, np.int16, np.int32) if low < 0 else (np.uint8, np.uint16, np.int32)
    return values.astype(
        next(k for k in kinds if np.iinfo(k).min <= low <= high <= np.iinfo(k).max)
    )
