"""What one scan's pixels show to be wrong with it. A few small slices are enough to tell."""

from collections import Counter
from math import ceil

import cv2
import numpy as np

from ctprep.methods.appearance import appearance_flags, is_inverted
from ctprep.methods.cavities import SQUARE, TISSUE, Cavities, cavities_by_slice, find_cavities
from ctprep.methods.crop import QUALITY_SIDE, Measured
from ctprep.methods.lungs import LEAST_LUNG_SHARE, lung_share
from ctprep.methods.orientation_flags import orientation_flags
from ctprep.methods.sample import Sample, evenly
from ctprep.methods.sequence import MANY_SLICES, disorder_flags, jump_flags
from ctprep.methods.thumbnails import shrink
from ctprep.methods.trachea import shows_trachea
from ctprep.support.text import counted, some_of
from ctprep.volume import Volume

FEWEST_SLICES = 10
# Fewer slices cannot show how the body lies, nor that it has no lung.
FEWEST_JUDGED = 8
WINDOW_SAMPLE = 5
MOST_LUNG_CUT = 0.05
SOME_LUNG_SHARE = 0.035  # of the trunk; bowel gas that is as bright as lung fills less
LUNG_SEARCH_SLICES = 48
# In a label mask, this many grey levels make up this share of all that is not background.
MASK_LEVELS, MASK_SHARE = 3, 0.85
FILLED_SHARE = 0.7
# After these, the grey levels no longer tell lung from other things.
PREPARED = ("pre-cropped", "masked", "other-window")


def flags_of(measured: Measured, volume: Volume) -> dict[str, str]:
    """Kind to detail, with what the reader found."""
    flags = _pixel_flags(measured, volume) | _bookkeeping(measured)
    count = len(measured.areas)
    if count < FEWEST_SLICES and not (count == 1 and volume.is_single_image):
        flags["few-slices"] = f"it has only {counted(count, 'slice')}"
    return flags | volume.flags


def _pixel_flags(measured: Measured, volume: Volume) -> dict[str, str]:
    small = measured.small
    sample = Sample(small)
    if np.ptp(sample.images) <= 2 and np.ptp(small) <= 2:
        return {"no-lung": "its slices are blank"}
    if is_inverted(sample.images):  # which would mislead every other check
        return {"inverted": "air is bright and tissue is dark"}
    is_judged = len(small) >= FEWEST_JUDGED
    if is_judged and small.min() >= TISSUE:
        return {"no-lung": "nothing is as dark as air or lung; the low values may be cut off"}
    flags = appearance_flags(sample)
    if not flags.keys().isdisjoint(("masked", "other-window")) and _is_mask(small[sample.indices]):
        return {"no-lung": "its slices have only a few grey levels, like a label mask"}
    if (
        np.bincount(sample.images.ravel())[TISSUE:].max(initial=0)
        > FILLED_SHARE * sample.images.size
    ):
        return {"masked": "most of each slice is one bright grey, as if masked with 0 HU"}

    # Slices that were cut out one by one, to different sizes, no longer line up.
    lines_up = is_judged and _is_one_size(measured)
    if volume.geometry is None and (lines_up or len(small) >= MANY_SLICES):
        flags |= disorder_flags(small)
    is_one_scan = flags.keys().isdisjoint(("out-of-order", "unrelated-slices"))
    if lines_up and is_one_scan and sample.tissue.any():
        if "masked" not in flags or sample.bright >= 100:  # lungs alone show too little
            found = orientation_flags(sample, volume.orientation)
            if "non-axial" in found:
                return found
            flags |= found
        if volume.geometry is None and "missing-slices" not in volume.flags:
            flags |= jump_flags(small)

    rows = evenly(*measured.window, WINDOW_SAMPLE)
    may_lack_lung = is_judged and flags.keys().isdisjoint(PREPARED)
    if may_lack_lung and not measured.lungs_found and not _has_lung(sample, rows):
        flags |= _without_lung(sample)
    elif (cut := _lung_cut(measured, rows, sample.level)) > MOST_LUNG_CUT:
        flags["box-cuts-lung"] = (
            f"about {cut:.0%} of the lung on the kept slices is outside the box"
        )
    return flags


def _is_mask(images: np.ndarray) -> bool:
    counts = np.sort(np.bincount(images.ravel()))[:-1]  # the most common level is the background
    return bool(counts[-MASK_LEVELS:].sum() > MASK_SHARE * counts.sum())


def _has_lung(sample: Sample, rows: list[int]) -> bool:
    """A no keeps the scan out of training, so little, dense or very dark lung counts too."""
    if max(map(lung_share, sample.cavities)) >= LEAST_LUNG_SHARE:
        return True
    # Dense lung passes for tissue at the usual level, but it is still darker than fat.
    below_fat = sample.bright - (sample.bright - sample.dark) // 7
    rows = [*rows, *evenly(0, len(sample.small), LUNG_SEARCH_SLICES)]
    for image in shrink(sample.small[rows], QUALITY_SIDE):
        without_streaks = cv2.morphologyEx(image, cv2.MORPH_CLOSE, SQUARE)
        tries = find_cavities(image, sample.level), find_cavities(without_streaks, below_fat)
        if any(map(_holds_some_lung, tries)):
            return True
    return False


def _without_lung(sample: Sample) -> dict[str, str]:
    """The sickest patients have no air in their lungs either, and they must stay in training."""
    images = shrink(sample.small[evenly(0, len(sample.small), LUNG_SEARCH_SLICES)], QUALITY_SIDE)
    if shows_trachea(cavities_by_slice(images, sample.level)):
        return {"solid-lung": "it shows a trachea, but almost no lung that holds air"}
    return {"no-lung": "no lung was found"}


def _holds_some_lung(cavities: Cavities) -> bool:
    if (share := lung_share(cavities)) < SOME_LUNG_SHARE:
        return False
    # The gap between two thighs is as large, but it reaches the outline of the body.
    inside = cv2.erode(cavities.trunk.view(np.uint8), SQUARE).view(bool)
    return share >= LEAST_LUNG_SHARE or not (cavities.mask & ~inside).any()


def _lung_cut(measured: Measured, rows: list[int], level: int) -> float:
    """The share of the lung on the slices `rows` that lies outside their boxes."""
    scaled = measured.boxes[rows] / measured.shapes[rows].repeat(2, axis=1) * QUALITY_SIDE
    boxes = [np.s_[int(t) : ceil(b), int(le) : ceil(r)] for t, b, le, r in scaled.tolist()]
    images = shrink(measured.small[rows], QUALITY_SIDE)
    # Lung lies within tissue, so a box that holds all the tissue cuts none.
    if all(
        np.count_nonzero(tissue[box]) == np.count_nonzero(tissue)
        for tissue, box in zip(images >= level, boxes, strict=True)
    ):
        return 0.0
    total = inside = 0.0
    for cavities, box in zip(cavities_by_slice(images, level), boxes, strict=True):
        if lung_share(cavities) >= LEAST_LUNG_SHARE:
            total += np.count_nonzero(cavities.mask)
            inside += np.count_nonzero(cavities.mask[box])
    return 1 - inside / total if total else 0.0


def box_cut(measured: Measured) -> float:
    """The share that `box-cuts-lung` states."""
    rows = evenly(*measured.window, WINDOW_SAMPLE)
    return float(_lung_cut(measured, rows, Sample(measured.small).level))


def most_cut_slice(measured: Measured) -> int:
    """Of the slices that `box-cuts-lung` is judged on, the one that loses the most lung."""
    rows, level = evenly(*measured.window, WINDOW_SAMPLE), Sample(measured.small).level
    return max(rows, key=lambda row: _lung_cut(measured, [row], level))


def _is_one_size(measured: Measured) -> bool:
    return bool((measured.shapes == measured.shapes[0]).all())


def _bookkeeping(measured: Measured) -> dict[str, str]:
    flags = {}
    if not _is_one_size(measured):
        sizes = sorted({f"{columns} × {rows}" for rows, columns in measured.shapes.tolist()})
        flags["mixed-sizes"] = f"its slices are {some_of(sizes)}"
    pictures = [small.tobytes() for small in measured.small[:, ::2]]
    repeats = sum(
        n - 1 for picture, n in Counter(pictures).items() if n > 1 and len(set(picture)) > 8
    )
    if repeats:
        flags["repeated-slices"] = f"{repeats} of its slices repeat another"
    if measured.skipped:
        flags["skipped-slices"] = f"{len(measured.skipped)} of its slices could not be read"
    return flags
