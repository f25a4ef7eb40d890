"""Binary masks of several slices at once, 64 pixels to a word."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np

WORD = np.dtype("<u8")


@dataclass(frozen=True)
class DarkMask:
    """Which pixels are dark. A minimum filter on the slices is a dilation of this mask.

    Each slice has a clear margin above and to its left, so the whole stack can be shifted as
    one flat array. A pixel of the mask covers the `reach` × `reach` square that starts at it.
    """

    words: np.ndarray  # (slices, rows with margin, words with margin)
    shape: tuple[int, int]
    top: int
    left: int
    reach: int = 1

    @classmethod
    def of(cls, packed: Sequence[np.ndarray], columns: int, *, margin: int) -> "DarkMask":
        """From slices that `pack` has packed. It may be grown to a size of 2 × `margin`."""
        rows = len(packed[0])
        top = margin + 1
        left = 8 * (top // 8 + 1)
        # One more row and column, for the frame that `hole_areas` floods from.
        words = np.zeros((len(packed), top + rows + 1, (left + columns + 1 + 63) // 64), WORD)
        inside = words.view(np.uint8)[:, top : top + rows, left // 8 : (left + columns + 7) // 8]
        np.stack(packed, out=inside)
        return cls(words, (rows, columns), top, left)

    def grown(self, size: int) -> "DarkMask":
        """The mask after a `size` × `size` minimum filter, centred as SciPy centres it."""
        words, reach = self.words.ravel(), self.reach
        result, shifted, carried = (np.empty_like(words) for _ in range(3))
        while reach < size:
            step = min(reach, size - reach, 63)
            np.right_shift(words, step, out=shifted)
            np.left_shift(words, 64 - step, out=carried)
            shifted[:-1] |= carried[1:]
            shifted |= words
            down = step * self.words.shape[2]
            np.bitwise_or(shifted[:-down], shifted[down:], out=result[:-down])
            result[-down:] = shifted[-down:]
            words, reach = result, reach + step
        return replace(self, words=words.reshape(self.words.shape), reach=reach)

    def bright(self) -> "BrightMask":
        rows, columns = self.shape
        top, left = self.top - self.reach // 2, self.left - self.reach // 2
        in_row = np.zeros(self.words.shape[2] * 64, bool)
        in_row[left : left + columns] = True
        in_slice = np.zeros(self.words.shape[1:], WORD)
        in_slice[top : top + rows] = np.packbits(in_row, bitorder="little").view(WORD)
        bright = ~self.words
        bright &= in_slice
        return BrightMask(bright, self.shape, top, left)


@dataclass(frozen=True)
class BrightMask:
    """Which pixels are kept. Each slice starts at (`top`, `left`), inside a clear frame."""

    words: np.ndarray
    shape: tuple[int, int]
    top: int
    left: int

    def occupied(self) -> tuple[np.ndarray, np.ndarray]:
        """Which rows (slices, rows) and columns (slices, columns) hold a kept pixel."""
        by_word = np.ascontiguousarray(self.words.transpose(0, 2, 1))  # long runs reduce faster
        rows = np.bitwise_or.reduce(by_word, axis=1) != 0
        columns = _unpack(np.bitwise_or.reduce(by_word, axis=2)).view(bool)
        return (
            rows[:, self.top : self.top + self.shape[0]],
            columns[:, self.left : self.left + self.shape[1]],
        )

    def hole_areas(self) -> np.ndarray:
        """Per slice, the dark pixels that are not 4-connected to the border."""
        rows, columns = self.occupied()
        kept = np.bitwise_count(self.words).reshape(len(rows), -1).sum(axis=1, dtype=np.uint32)
        # Only the bounding box and a frame of one pixel need flooding.
        tops, bottoms = (extent(rows) + np.array([self.top - 1, self.top + 1])).T.tolist()
        lefts, rights = (extent(columns) + np.array([self.left - 1, self.left + 1])).T.tolist()
        packed = self.words.view(np.uint8)
        areas = np.zeros(len(rows), np.int64)
        for i in np.flatnonzero(kept).tolist():
            part = packed[i, tops[i] : bottoms[i], lefts[i] // 8 : (rights[i] + 7) // 8]
            patch = _unpack(part.ravel()).reshape(len(part), -1)
            outside = cv2.floodFill(patch, None, (0, 0), (1,), flags=4)[0]
            areas[i] = patch.size - outside - int(kept[i])
        return areas


def pack(mask: np.ndarray) -> np.ndarray:
    if mask.shape[1] % 8:
        return np.packbits(mask, axis=1, bitorder="little")
    return np.packbits(mask, bitorder="little").reshape(len(mask), -1)  # a third faster


def _unpack(packed: np.ndarray) -> np.ndarray:
    return np.unpackbits(packed.view(np.uint8), axis=-1, bitorder="little")


def extent(flags: np.ndarray) -> np.ndarray:
    """Per row, (first true, last true + 1); the whole row where none is true."""
    return np.stack([flags.argmax(axis=1), flags.shape[1] - flags[:, ::-1].argmax(axis=1)], axis=1)


def longest_run(flags: np.ndarray) -> np.ndarray:
    """Per row, (start, stop) of the first longest run of true; the whole row where none is."""
    stops = np.arange(1, flags.shape[1] + 1, dtype=np.int32)
    lengths = stops - np.maximum.accumulate(stops * ~flags, axis=1)
    stop = lengths.argmax(axis=1) + 1
    longest = lengths.max(axis=1)
    return np.where(longest[:, None] > 0, np.stack([stop - longest, stop], axis=1), [0, len(stops)])
