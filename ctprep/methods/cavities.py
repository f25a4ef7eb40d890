"""The dark regions inside the trunk on one small slice: lungs, airways and bowel gas."""

from typing import NamedTuple

import cv2
import numpy as np

# Grey levels in the standard window.
AIR = 26
TISSUE = 135  # −355 HU: ground glass is darker, and fat is brighter
SOFT_WINDOW_TISSUE = 16  # there, lung is black and fat nearly so
# Lung is a little brighter than air throughout. A blanket is much brighter along thin lines,
# which must not lift the mean.
LUNG_AT_LEAST, BRIGHTEST_COUNTED = AIR + 7, 2 * AIR
OPEN_LUNG_AT_LEAST = AIR + 15  # the air beside the body holds clothes and scatter

SQUARE = np.ones((3, 3), np.uint8)
# A hollow in the skin has less area than this times the square of its mouth.
SHALLOW = 2
# A tight field of view cuts the trunk into pieces. They count from this share of the largest.
PIECE = 0.1


class Cavities(NamedTuple):
    labels: np.ndarray  # 0 outside any cavity
    areas: np.ndarray  # by label; 0 for label 0 and for what is no cavity
    brightness: np.ndarray  # by label, away from the walls; NaN where there is no such room
    trunk: np.ndarray  # its convex hull, as a mask
    trunk_area: int

    @property
    def mask(self) -> np.ndarray:
        return (self.areas > 0).take(self.labels)


def usual_levels(small: np.ndarray) -> tuple[int, int]:
    """The median grey of what is dark and of what is bright, inside the field of view."""
    side = small.shape[1]
    inside = small[:: max(1, len(small) // 8), side // 7 : -side // 7, side // 7 : -side // 7]
    running = np.cumsum(np.bincount(inside.ravel(), minlength=256))
    cut = min(100, np.searchsorted(running, 0.95 * running[-1]) // 2 + 1)  # lower if all is dim
    darks = running[cut - 1]
    dark, bright = np.searchsorted(running, [darks / 2, (darks + running[-1]) / 2]).tolist()
    return dark, bright


def tissue_level(dark: int, bright: int) -> int:
    """The grey level that parts tissue from lung, given a scan's `usual_levels`."""
    if dark >= AIR / 2 or bright >= 165:
        return TISSUE
    return SOFT_WINDOW_TISSUE if bright >= 100 else max(SOFT_WINDOW_TISSUE, 2 * bright // 3)


def find_cavities(image: np.ndarray, level: int) -> Cavities:
    tissue = (image >= level).view(np.uint8)
    # Opening sheds the couch, blankets and tubes.
    solid = cv2.morphologyEx(tissue, cv2.MORPH_OPEN, SQUARE)
    outlines = cv2.findContours(solid, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]
    trunk = np.zeros_like(tissue)
    if sizes := [cv2.contourArea(outline) for outline in outlines]:
        least = PIECE * max(sizes)
        pieces = [outline for outline, size in zip(outlines, sizes, strict=True) if size >= least]
        cv2.fillConvexPoly(trunk, cv2.convexHull(np.concatenate(pieces)), (1,))

    flooded = cv2.copyMakeBorder(tissue, 1, 1, 1, 1, cv2.BORDER_CONSTANT, value=(0,))
    cv2.floodFill(flooded, None, (0, 0), (2,))
    flooded = flooded[1:-1, 1:-1]
    # A lung behind a gap in a thin wall, or cut by the field of view, is open but in the hull.
    opened = (flooded == 2).view(np.uint8) & trunk
    dark = (flooded == 0).view(np.uint8) | opened
    count, labels = cv2.connectedComponents(dark, connectivity=4, ltype=cv2.CV_16U)

    def total(mask: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
        chosen = mask.view(bool)
        return np.bincount(labels[chosen], None if weights is None else weights[chosen], count)

    inner = cv2.erode(dark, SQUARE)
    areas, room = total(dark), total(inner)
    brightness = total(inner, np.minimum(image, BRIGHTEST_COUNTED)) / np.where(room, room, np.nan)
    mouth = total(opened > cv2.erode(trunk, SQUARE, borderValue=(0,)))
    is_cut_lung = (room > image.size / 500) & (brightness >= OPEN_LUNG_AT_LEAST)
    is_closed = areas >= SHALLOW * mouth**2
    in_trunk = total(dark > trunk) < 0.7 * areas  # the couch has hollows too
    areas = areas * (in_trunk & (is_closed | is_cut_lung))
    return Cavities(labels, areas, brightness, trunk.view(bool), cv2.countNonZero(trunk))
