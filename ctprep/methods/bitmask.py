"""Binary masks of eight slices at once: each has one bit of every byte."""

from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

SLICES = 8
ALL_DARK = 0xFF


class DarkMask:
    """Which pixels are dark. A minimum filter on the slices is a dilation of this mask.

    There is a clear margin above and to the left, so the mask can be shifted as one flat array.
    It may be grown to a size of 2 × `margin`.
    """

    def __init__(self, shape: tuple[int, ...], margin: int) -> None:
        self.shape, self.count = shape, 0
        self._corner = margin + 1
        self._reach = 1  # a pixel of the mask covers the square of this side that starts at it
        # One more row and column make a frame, and rows are whole words of 64 bits.
        rows, columns = (self._corner + length + 1 for length in shape)
        self._bits = np.zeros((rows, columns + -columns % 8), np.uint8)
        self._spare = np.zeros_like(self._bits)

    def add(self, image: np.ndarray, level: int) -> None:
        """The next slice, uint8, which is dark below `level`."""
        inside = self._spare[self._corner :, self._corner :][: self.shape[0], : self.shape[1]]
        cv2.threshold(image, level - 1, 1 << self.count, cv2.THRESH_BINARY_INV, inside)
        self._bits |= self._spare
        self.count += 1

    def grown(self, size: int) -> "FramedMask":
        """The mask after a `size` × `size` minimum filter, centred as SciPy centres it.

        A later call must ask for a larger size.
        """
        bits, spare = self._bits.ravel(), self._spare.ravel()
        while self._reach < size:
            step = min(self._reach, size - self._reach)
            for source, target, shift in (
                (bits, spare, step),
                (spare, bits, step * self._bits.shape[1]),
            ):
                np.bitwise_or(source[:-shift], source[shift:], out=target[:-shift])
                target[-shift:] = source[-shift:]
            self._reach += step
        start = self._corner - size // 2
        framed = self._bits.copy()
        framed[:start] = framed[start + self.shape[0] :] = ALL_DARK
        framed[:, :start] = framed[:, start + self.shape[1] :] = ALL_DARK
        return FramedMask(framed, self.shape, self.count, start)


@dataclass(frozen=True)
class FramedMask:
    """The slices start at row and column `start`, inside a dark frame."""

    bits: np.ndarray
    shape: tuple[int, ...]
    count: int
    start: int

    @cached_property
    def occupied(self) -> tuple[np.ndarray, np.ndarray]:
        """Which rows (slices, rows) and columns (slices, columns) hold a bright pixel."""
        words = self.bits.view(np.uint64)
        by_word = np.bitwise_and.reduce(words, axis=1)
        rows = np.bitwise_and.reduce(by_word.view(np.uint8).reshape(-1, 8).T.copy(), axis=0)
        columns = np.bitwise_and.reduce(words, axis=0).view(np.uint8)
        own_bits = 1 << np.arange(self.count, dtype=np.uint8)[:, None]
        return (
            rows[self.start :][: self.shape[0]] & own_bits == 0,
            columns[self.start :][: self.shape[1]] & own_bits == 0,
        )

    def hole_areas(self) -> np.ndarray:
        """Per slice, the dark pixels that are not 4-connected to the border."""
        # Only the bounding box and a frame of one pixel need flooding.
        boxes = np.hstack([*map(extent, self.occupied)]) + self.start + [-1, 1, -1, 1]
        areas = []
        for number, (top, bottom, left, right) in enumerate(boxes.tolist()):
            patch = cv2.bitwise_and(self.bits[top:bottom, left:right], (1 << number, 0, 0, 0))  # type: ignore[call-overload]
            cv2.floodFill(patch, None, (0, 0), (0,), flags=4)
            areas.append(cv2.countNonZero(patch))
        return np.array(areas, np.int64)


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
