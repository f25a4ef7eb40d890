"""SSFL++: a box and a lung area for each slice.

Both functions take uint8 slices of one shape. They return boxes (slices, 4) as top, bottom,
left, right with exclusive ends, and areas (slices,) in pixels.
"""

from collections.abc import Sequence

import cv2
import numpy as np

from ctprep.methods.bitmask import DarkMask, extent, longest_run


def measure(slices: Sequence[np.ndarray], *, k: int, t: int) -> tuple[np.ndarray, np.ndarray]:
    """The rule behind the paper's figures: minimum filters, and the longest run of the mask."""
    for_area = DarkMask.below(slices, t, margin=k).grown(k)
    rows, columns = for_area.grown(2 * k).bright().occupied()
    return np.hstack([longest_run(rows), longest_run(columns)]), for_area.bright().hole_areas()


def measure_mean(slices: Sequence[np.ndarray], *, k: int, t: int) -> tuple[np.ndarray, np.ndarray]:
    """The paper's literal text: a mean filter, and the bounds of the whole mask."""
    side = 2 * k + 1
    sums = [
        cv2.boxFilter(
            image, cv2.CV_32S, (side, side), normalize=False, borderType=cv2.BORDER_REFLECT
        )
        for image in slices
    ]
    mask = DarkMask.below(sums, t * side * side, margin=0).bright()
    rows, columns = mask.occupied()
    return np.hstack([extent(rows), extent(columns)]), mask.hole_areas()
