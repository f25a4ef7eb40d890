"""SSFL++: a box and a lung area for each slice.

Each rule works in two parts, so that a slice is thresholded while it is still in the cache:
`dark` takes one uint8 slice, and `measure` the results for several of one shape. That returns boxes
(slices, 4) as top, bottom, left, right with exclusive ends, and areas (slices,) in pixels.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from ctprep.methods.bitmask import DarkMask, extent, longest_run, pack


@dataclass(frozen=True)
class MinimumRule:
    """The rule behind the paper's figures: minimum filters, and the longest run of the mask."""

    k: int
    t: int

    def dark(self, image: np.ndarray) -> np.ndarray:
        return pack(image < self.t)

    def measure(self, darks: Sequence[np.ndarray], columns: int) -> tuple[np.ndarray, np.ndarray]:
        for_area = DarkMask.of(darks, columns, margin=self.k).grown(self.k)
        sides = for_area.grown(2 * self.k).bright().occupied()
        return np.hstack([*map(longest_run, sides)]), for_area.bright().hole_areas()


@dataclass(frozen=True)
class MeanRule:
    """The paper's literal text: a mean filter, and the bounds of the whole mask."""

    k: int
    t: int

    def dark(self, image: np.ndarray) -> np.ndarray:
        side = 2 * self.k + 1
        sums = cv2.boxFilter(
            image, cv2.CV_32S, (side, side), normalize=False, borderType=cv2.BORDER_REFLECT
        )
        return pack(sums < self.t * side * side)

    def measure(self, darks: Sequence[np.ndarray], columns: int) -> tuple[np.ndarray, np.ndarray]:
        mask = DarkMask.of(darks, columns, margin=0).bright()
        return np.hstack([*map(extent, mask.occupied())]), mask.hole_areas()
