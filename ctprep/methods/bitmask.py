"""Binary masks of eight slices at once: each has one bit of every byte."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

SLICES = 8
ALL_DARK = 0xFF
BRIGHT = ord("#")
_BIT_TABLES = [
    bytes(ord(" ") if byte >> bit & 1 else BRIGHT for byte in range(256)) for bit in range(SLICES)
]

Box = tuple[int, int, int, int]  # top, bottom, left, right; ends exclusive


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
    def occupied(self) -> list[tuple[bytes, bytes]]:
        """For each slice, its rows and its columns: BRIGHT if they hold a bright pixel, or a space.

        On so few values, the methods of bytes are several times faster than NumPy.
        """
        words = self.bits.view(np.uint64)
        by_word = np.bitwise_and.reduceat(words.ravel(), np.arange(0, words.size, words.shape[1]))
        rows = np.bitwise_and.reduce(by_word.view(np.uint8).reshape(-1, 8).T.copy(), axis=0)
        columns = np.bitwise_and.reduce(words, axis=0)
        down, across = (
            line.tobytes()[self.start :][:length]
            for line, length in zip((rows, columns), self.shape, strict=True)
        )
        return [(down.translate(bit), across.translate(bit)) for bit in _BIT_TABLES[: self.count]]

    def boxes(self, span: Callable[[bytes], tuple[int, int]]) -> list[Box]:
        """Each slice's box, where `span` gives its ends on one axis."""
        return [(*span(rows), *span(columns)) for rows, columns in self.occupied]

    def hole_areas(self) -> list[int]:
        """Per slice, the dark pixels that are not 4-connected to the border."""
        # Only the bounding box and a frame of one pixel need flooding.
        from_frame, areas = self.bits[self.start - 1 :, self.start - 1 :], []
        for number, (top, bottom, left, right) in enumerate(self.boxes(extent)):
            box = from_frame[top : bottom + 2, left : right + 2]
            patch = cv2.bitwise_and(box, (1 << number, 0, 0, 0))  # type: ignore[call-overload]
            cv2.floodFill(patch, None, (0, 0), (0,), flags=4)
            areas.append(cv2.countNonZero(patch))
        return areas


def extent(line: bytes) -> tuple[int, int]:
    """From the first BRIGHT to just past the last; the whole line where there is none."""
    return (line.index(BRIGHT), line.rindex(BRIGHT) + 1) if BRIGHT in line else (0, len(line))


def longest_run(line: bytes) -> tuple[int, int]:
    """(start, stop) of the first longest run of BRIGHT; the whole line where there is none."""
    run = max(line.split(), key=len, default=line)
    start = line.index(run)
    return start, start + len(run)
