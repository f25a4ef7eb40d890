"""SSFL++: a box and a lung area for each slice.

Each rule works in parts, so that a slice is thresholded while it is still in the cache: `add` puts
one uint8 slice into a mask from `new_mask`, and `measure` takes that mask. It returns each
slice's box, and its area in pixels.
"""

from dataclasses import dataclass

import cv2
import numpy as np

from ctprep.methods.bitmask import Box, DarkMask, extent, longest_run


@dataclass(frozen=True)
class MinimumRule:
    """The rule behind the paper's figures: minimum filters, and the longest run of the mask."""

    k: int
    t: int

    def new_mask(self, shape: tuple[int, ...]) -> DarkMask:
        return DarkMask(shape, margin=self.k)

    def add(self, mask: DarkMask, image: np.ndarray) -> None:
        mask.add(image, self.t)

    def measure(self, mask: DarkMask) -> tuple[list[Box], list[int]]:
        areas = mask.grown(self.k).hole_areas()
        return mask.grown(2 * self.k).boxes(longest_run), areas


@dataclass(frozen=True)
class MeanRule:
    """The paper's literal text: a mean filter, and the bounds of the whole mask."""

    k: int
    t: int

    def new_mask(self, shape: tuple[int, ...]) -> DarkMask:
        return DarkMask(shape, margin=0)

    def add(self, mask: DarkMask, image: np.ndarray) -> None:
        side = 2 * self.k + 1
        sums = cv2.boxFilter(
            image, cv2.CV_32S, (side, side), normalize=False, borderType=cv2.BORDER_REFLECT
        )
        mask.add((sums >= self.t * side * side).view(np.uint8), 1)

    def measure(self, mask: DarkMask) -> tuple[list[Box], list[int]]:
        framed = mask.grown(1)
        return framed.boxes(extent), framed.hole_areas()
