"""The dark regions inside the trunk on small slices: lungs, airways and bowel gas."""

from collections.abc import Callable
from itertools import pairwise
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

# Pixels handled together: enough to hide NumPy's call overhead, few enough to stay in cache.
BLOCK_PIXELS = 16 * 128 * 128
# A pixel's kind is a sum of these bits. A dark pixel can also lie away from the walls (INNER),
# where its region opens through the edge of the hull (MOUTH), or outside the hull (OUTSIDE).
DARK, INNER, MOUTH, OUTSIDE = 1, 2, 4, 8
KINDS = 2 * OUTSIDE
HAS_BIT = np.sign(np.arange(KINDS) & [[DARK], [INNER], [MOUTH], [OUTSIDE]])


class Cavities(NamedTuple):
    labels: np.ndarray  # 0 outside any cavity
    areas: np.ndarray  # by label; 0 for label 0 and for what is no cavity
    brightness: np.ndarray  # by label, away from the walls; NaN where there is no such room
    trunk: np.ndarray  # its convex hull, as a mask
    trunk_area: int
    # `labels` again, run-length encoded, from which a mask is several times faster to make.
    run_labels: np.ndarray
    run_lengths: np.ndarray

    @property
    def mask(self) -> np.ndarray:
        return self.mask_of(self.areas > 0)

    def mask_of(self, chosen: np.ndarray) -> np.ndarray:
        """The pixels of the labels for which `chosen` is true."""
        return chosen.take(self.run_labels).repeat(self.run_lengths).reshape(self.labels.shape)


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
    return cavities_by_slice(image[None], level)[0]


def cavities_by_slice(images: np.ndarray, level: int) -> list[Cavities]:
    """For uint8 (slices, rows, columns), in which tissue is at least `level`."""
    step = max(1, BLOCK_PIXELS // images[0].size)
    blocks = (images[start : start + step] for start in range(0, len(images), step))
    return [cavities for block in blocks for cavities in _find_in_block(block, level)]


def _find_in_block(images: np.ndarray, level: int) -> list[Cavities]:
    tissue = (images >= level).view(np.uint8)
    trunks = _hulls(tissue)
    kinds = _dark_kinds(tissue, trunks)
    labels = np.zeros(images.shape, np.uint16)
    counts = [_label(each, out) for each, out in zip(kinds, labels, strict=True)]

    # Sums are taken over runs of pixels of one kind, which are far fewer than the pixels.
    is_start = np.empty(images.shape, bool)
    np.not_equal(kinds.ravel()[1:], kinds.ravel()[:-1], out=is_start.ravel()[1:])
    is_start[:, :, 0] |= kinds[:, :, 0] > 0  # a run must not join two regions
    is_start[:, 0, 0] = True
    starts = np.flatnonzero(is_start)
    lengths = np.diff(starts, append=images.size)
    run_kinds, run_labels = kinds.take(starts), labels.take(starts)
    run_bounds = np.searchsorted(starts, np.arange(len(images) + 1) * images[0].size)
    bounds = np.cumsum([0, *counts])  # each slice's labels follow those of the slice before
    block_labels = run_labels + bounds[:-1].repeat(np.diff(run_bounds))

    # By label and kind.
    pixels = np.bincount(block_labels * KINDS + run_kinds, lengths, bounds[-1] * KINDS)
    pixels = pixels.reshape(-1, KINDS).astype(np.int64)

    areas, room, mouths, outside = HAS_BIT @ pixels.T
    inner_runs = np.flatnonzero(run_kinds & INNER > 0)
    inner_lengths = lengths.take(inner_runs)
    greys = np.minimum(images[kinds & INNER > 0], BRIGHTEST_COUNTED, dtype=np.int32)
    run_greys = np.add.reduceat(greys, inner_lengths.cumsum() - inner_lengths)
    grey_sums = np.bincount(block_labels.take(inner_runs), run_greys, len(room))
    brightness = grey_sums / np.where(room, room, np.nan)
    is_cut_lung = (room > images[0].size / 500) & (brightness >= OPEN_LUNG_AT_LEAST)
    is_closed = areas >= SHALLOW * mouths**2
    in_trunk = outside < 0.7 * areas  # the couch has hollows too
    areas *= in_trunk & (is_closed | is_cut_lung)
    return [
        Cavities(
            labels[index],
            areas[own],
            brightness[own],
            trunks[index].view(bool),
            cv2.countNonZero(trunks[index]),
            run_labels[runs],
            lengths[runs],
        )
        for index, (own, runs) in enumerate(zip(_spans(bounds), _spans(run_bounds), strict=True))
    ]


def _spans(bounds: np.ndarray) -> list[slice]:
    return [slice(*pair) for pair in pairwise(bounds.tolist())]


def _label(dark: np.ndarray, out: np.ndarray) -> int:
    """Write the labels of the connected regions into `out`, and return their count with label 0."""
    left, top, width, height = cv2.boundingRect(dark)
    if not width:
        return 1
    box = np.s_[top : top + height, left : left + width]
    return cv2.connectedComponents(dark[box], out[box], 4, cv2.CV_16U)[0]


def _hulls(tissue: np.ndarray) -> np.ndarray:
    """The trunk's convex hull on each slice."""
    # Opening sheds the couch, blankets and tubes.
    solids = _filter(cv2.dilate, _filter(cv2.erode, tissue, beyond=1), beyond=0)
    hulls = np.zeros(tissue.shape, np.uint8)
    for solid, hull in zip(solids, hulls, strict=True):
        outlines = cv2.findContours(solid, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]
        if sizes := [cv2.contourArea(outline) for outline in outlines]:
            least = PIECE * max(sizes)
            pieces = [each for each, size in zip(outlines, sizes, strict=True) if size >= least]
            cv2.fillConvexPoly(hull, cv2.convexHull(np.concatenate(pieces)), (1,))
    return hulls


def _dark_kinds(tissue: np.ndarray, trunks: np.ndarray) -> np.ndarray:
    """The kind of each dark pixel that tissue encloses or the hull holds. The rest is 0."""
    count, rows, columns = tissue.shape
    flooded = np.zeros((count, rows + 2, columns + 2), np.uint8)
    flooded[:, 1:-1, 1:-1] = tissue
    cv2.floodFill(flooded.reshape(-1, columns + 2), None, (0, 0), (2,))
    flooded = np.ascontiguousarray(flooded[:, 1:-1, 1:-1])
    # A lung behind a gap in a thin wall, or cut by the field of view, is open but in the hull.
    opened = (flooded == 2).view(np.uint8) & trunks
    dark = (flooded == 0).view(np.uint8) | opened
    inner = _filter(cv2.erode, dark, beyond=1)
    mouth = (opened > _filter(cv2.erode, trunks, beyond=0)).view(np.uint8)
    return dark + INNER * inner + MOUTH * mouth + OUTSIDE * (dark > trunks).view(np.uint8)


def _filter(operation: Callable[..., np.ndarray], masks: np.ndarray, beyond: int) -> np.ndarray:
    """Erode or dilate all slices in one call. `beyond` is the value outside each slice."""
    count, rows, columns = masks.shape
    parted = np.empty((count, rows + 1, columns), np.uint8)
    parted[:, :-1], parted[:, -1] = masks, beyond
    stacked = operation(parted.reshape(-1, columns), SQUARE, borderValue=(beyond,))
    return stacked.reshape(parted.shape)[:, :-1]
