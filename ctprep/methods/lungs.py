"""Where the lungs are, from a scan's slices at low resolution. No learned model is used."""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from ctprep.methods.cavities import (
    AIR,
    BRIGHTEST_COUNTED,
    LUNG_AT_LEAST,
    Cavities,
    cavities_by_slice,
    tissue_level,
    usual_levels,
)
from ctprep.methods.solid_lung import whole_length

# On their best slice lungs fill about 40% of the trunk, and sinuses or bowel gas under 10%.
LEAST_LUNG_SHARE = 0.1
SURELY_LUNG_SHARE = 0.22  # however dark it is
# Of the best slice's lung area: a cavity this large needs no overlap with the slice before,
# and one twice as large counts even beyond a stretch of solid lung.
LARGE = 0.12
# Of the lungs' width, to each side of the midline: where the trachea and gullet run.
AIRWAY_BAND = 0.09

BONE = 245
MARGIN = 0.04  # of the lungs' width, which makes about 10 mm in an adult
SOLID_MARGIN = 0.08  # instead, where solid lobes hide the widest or deepest part
END_MARGIN = 0.02  # of the lungs' length, for tips too thin to see


class LungBox(NamedTuple):
    box: tuple[float, float, float, float]  # top, bottom, left, right, as shares of the slice
    window: tuple[int, int]


def _is_like_lung(cavities: Cavities, darkest: float) -> np.ndarray:
    """By label. A cavity too thin to judge passes."""
    return (cavities.areas > 0) & ~(cavities.brightness < darkest)


def lung_share(cavities: Cavities) -> float:
    """How much of the trunk is lung on this slice, judged without its neighbours."""
    trunk = max(cavities.trunk_area, cavities.labels.size / 25)
    if (share := cavities.areas.sum() / trunk) >= SURELY_LUNG_SHARE:
        return float(share)
    return float(cavities.areas[cavities.brightness >= LUNG_AT_LEAST].sum() / trunk)


def follow_lungs(slices: Sequence[Cavities]) -> np.ndarray | None:
    """The lungs' mask, followed up and down from their best slice. None if there are none."""
    shares = np.array([lung_share(cavities) for cavities in slices])
    if shares.max() < LEAST_LUNG_SHARE:
        return None
    best = int(np.argmax(shares * [cavities.trunk_area for cavities in slices]))
    seed = slices[best]
    large = LARGE * seed.areas.sum()
    usual = np.nan_to_num(seed.brightness[seed.areas.argmax()], nan=BRIGHTEST_COUNTED)
    # Emphysema, or a soft-tissue window, can make lung as dark as air.
    darkest = min(LUNG_AT_LEAST, (AIR + usual) / 2 if usual > AIR + 4 else -1)

    masks = np.zeros((len(slices), *seed.labels.shape), bool)
    masks[best] = seed.mask_of(seed.areas >= min(large / 3, seed.areas.max()))
    columns = np.flatnonzero(masks[best].any(axis=0))
    middle = np.flatnonzero(seed.trunk.any(axis=0))[[0, -1]].mean()
    half_width = np.abs(columns[[0, -1]] - middle).max()
    aside = np.abs(np.arange(masks.shape[2]) - middle) > 2 * AIRWAY_BAND * half_width
    reach = np.ones((2 * (masks.shape[2] // 64) + 1,) * 2, np.uint8)

    for direction in (-1, 1):
        last = best
        for index in range(best + direction, len(slices) if direction > 0 else -1, direction):
            cavities = slices[index]
            is_next = abs(index - last) == 1
            # Past a stretch of solid lung, only what is as bright as this patient's lung counts.
            like_lung = _is_like_lung(cavities, darkest if is_next else max(darkest, usual - 4))
            wanted = cavities.areas >= large * (1 if is_next else 2)
            if is_next and (like_lung > wanted).any():
                near = cv2.dilate(masks[last].view(np.uint8), reach).view(bool)
                overlap = np.bincount(cavities.labels[near], minlength=len(wanted))
                # Lung lies mostly over the slice before; gas under the diaphragm does not.
                wanted |= 2 * overlap >= cavities.areas
            wanted &= like_lung
            if wanted.any() and ((mask := cavities.mask_of(wanted)) & aside).any():
                masks[index], last = mask, index
    return masks


def lung_box(small: np.ndarray, aspect: float = 1.0) -> LungBox | None:
    """One box and window for uint8 (slices, side, side). `aspect` is true width over height."""
    level = tissue_level(*usual_levels(small))
    slices = cavities_by_slice(small, level)
    masks = follow_lungs(slices)
    if masks is None:
        return None
    side = small.shape[2]
    start, stop = _extent(masks, 0)
    outline = masks.max(axis=0)
    (top, bottom), (left, right) = _extent(outline, 0), _extent(outline, 1)

    # Solid lung cannot be seen, so the box also holds what the skeleton says should be lung:
    # the mirror image of the other side, and the whole depth down to the back of the spine.
    trunks = np.stack([cavities.trunk for cavities in slices[start:stop]])
    bones = small[start:stop] >= BONE
    bones &= trunks
    middle = _midline(_count_slices(trunks), _count_slices(bones))
    width = 2 * max(middle - left, right - middle)
    margin = MARGIN * width
    if 2 * middle - right < left - margin:
        left = 2 * middle - right
    elif 2 * middle - left > right + margin:
        right = 2 * middle - left
    chest_bones = bones[:, :, max(0, int(left)) : int(right)]
    bony_rows = _count_columns(chest_bones) > 2  # noise makes specks
    backs = side - bony_rows[bony_rows.any(axis=1), ::-1].argmax(axis=1)
    back = max(bottom, np.median(backs) if len(backs) else 0)

    row_areas = _count_columns(masks[start:stop])
    first, last = (start + end for end in whole_length(row_areas, trunks, bones, back))
    if max(0, first) < start or min(len(small), last) > stop:
        margin, bottom = SOLID_MARGIN * width, back
    back = max(bottom + margin * aspect, back)
    box = np.clip(
        np.array([top - margin * aspect, back, left - margin, right + margin]) / side, 0, 1
    )
    ends = round(END_MARGIN * (stop - start))
    return LungBox(
        tuple(box.tolist()), (max(0, int(first) - ends), min(len(small), int(last) + ends))
    )


def _extent(mask: np.ndarray, axis: int) -> np.ndarray:
    """The start and stop of `mask` along `axis`."""
    others = tuple(each for each in range(mask.ndim) if each != axis)
    return np.flatnonzero(mask.any(axis=others))[[0, -1]] + [0, 1]


def _count_columns(masks: np.ndarray) -> np.ndarray:
    """`masks.sum(axis=2)`, which OpenCV computes ten times as fast."""
    rows = masks.view(np.uint8).reshape(-1, masks.shape[2])
    return cv2.reduce(rows, 1, cv2.REDUCE_SUM, dtype=cv2.CV_32S).reshape(masks.shape[:2])


def _count_slices(masks: np.ndarray) -> np.ndarray:
    """Likewise `masks.sum(axis=0)`."""
    slices = masks.view(np.uint8).reshape(len(masks), -1)
    return cv2.reduce(slices, 0, cv2.REDUCE_SUM, dtype=cv2.CV_32S).reshape(masks.shape[1:])


def _midline(trunks: np.ndarray, bones: np.ndarray) -> float:
    """The spine's column, looked for near the middle of the trunk and in its back half.

    Both arguments count slices, by (row, column).
    """
    columns = np.arange(trunks.shape[1]) + 0.5
    widths = trunks.sum(axis=0)
    middle = float(widths @ columns / widths.sum())
    depths = trunks.sum(axis=1)
    back_half = int(depths @ np.arange(len(depths)) / depths.sum())
    near = np.abs(columns - middle) < np.count_nonzero(widths) / 8
    spine = bones[back_half:].sum(axis=0) * near
    return float(spine @ columns / spine.sum()) if spine.any() else middle
