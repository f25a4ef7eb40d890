"""Is there a trachea? It stays open when the lungs are solid, and an abdomen has none."""

import cv2
import numpy as np

from ctprep.methods.cavities import SQUARE, Cavities

# Where it runs, as shares of the trunk's depth from the front, and of its width.
DEPTHS, WIDTHS = (0.1, 0.5), (0.43, 0.57)
LEAST_SHARE_OF_SLICES, FEWEST_SLICES = 0.08, 3
# The trunk's width over its depth. Along the trachea it falls, from the shoulders to the chest.
# Hips are as flat as shoulders, but they stay so along the rectum.
SHOULDERS, LEAST_FALL = 1.7, 0.12


def shows_trachea(slices: list[Cavities]) -> bool:
    """Whether a tube of air runs through neighbouring slices, from the shoulders into the chest."""
    needed = max(FEWEST_SLICES, LEAST_SHARE_OF_SLICES * len(slices))
    tube, flatness = np.zeros_like(slices[0].trunk, np.uint8), list[float]()
    for cavities in slices:
        left, top, width, depth = cv2.boundingRect(cavities.trunk.view(np.uint8))
        rows = slice(*(top + round(share * depth) for share in DEPTHS))
        columns = slice(*(left + round(share * width) for share in WIDTHS))
        air = np.zeros_like(tube)
        air[rows, columns] = cavities.mask[rows, columns]
        tube = air * (cv2.dilate(tube, SQUARE) > 0)
        if not tube.any():
            tube, flatness = air, []
        flatness.append(width / max(1, depth))
        at_shoulders = max(flatness) > SHOULDERS
        gets_rounder = max(flatness) > min(flatness) / (1 - LEAST_FALL)
        if len(flatness) >= needed and at_shoulders and gets_rounder:
            return True
    return False
