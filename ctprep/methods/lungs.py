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
    find_cavities,
    tissue_level,
    usual_levels,
)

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
    masks[best] = (seed.areas >= min(large / 3, seed.areas.max()))[seed.labels]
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
            wanted = cavities.areas >= large * (1 if is_next else 2)
            if is_next:
                near = cv2.dilate(masks[last].view(np.uint8), reach).view(bool)
                overlap = np.bincount(cavities.labels[near], minlength=len(wanted))
                # Lung lies mostly over the slice before; gas under the diaphragm does not.
                wanted |= 2 * overlap >= cavities.areas
            # Past a stretch of solid lung, only what is as bright as this patient's lung counts.
            wanted &= _is_like_lung(cavities, darkest if is_next else max(darkest, usual - 4))
            if wanted.any() and (mask := wanted.take(cavities.labels))[:, aside].any():
                masks[index], last = mask, index
    return masks


def lung_box(small: np.ndarray, aspect: float = 1.0) -> LungBox | None:
    """One box and window for uint8 (slices, side, side). `aspect` is true width over height."""
    level = tissue_level(*usual_levels(small))
    slices = [find_cavities(image, level) for image in small]
    masks = follow_lungs(slices)
    if masks is None:
        return None
    side = small.shape[2]
    (start, stop), (top, bottom), (left, right) = (
        np.flatnonzero(masks.any(axis=others))[[0, -1]] + [0, 1]
        for others in ((1, 2), (0, 2), (0, 1))
    )

    # Dense lung cannot be seen, so the box also holds what the skeleton says should be lung:
    # the mirror image of the other side, and the whole depth down to the back of the spine.
    trunks = np.stack([cavities.trunk for cavities in slices[start:stop]])
    bones = trunks & (small[start:stop] >= BONE)
    middle = _midline(trunks, bones)
    margin = MARGIN * 2 * max(middle - left, right - middle)
    if 2 * middle - right < left - margin:
        left = 2 * middle - right
    elif 2 * middle - left > right + margin:
        right = 2 * middle - left
    bony_rows = bones[:, :, max(0, int(left)) : int(right)].sum(axis=2) > 2  # noise makes specks
    backs = side - bony_rows[bony_rows.any(axis=1), ::-1].argmax(axis=1)
    back = max(bottom + margin * aspect, np.median(backs) if len(backs) else 0)

    box = np.clip(
        np.array([top - margin * aspect, back, left - margin, right + margin]) / side, 0, 1
    )
    ends = round(END_MARGIN * (stop - start))
    return LungBox(
        tuple(box.tolist()), (max(0, int(start) - ends), min(len(small), int(stop) + ends))
    )


def _midline(trunks: np.ndarray, bones: np.ndarray) -> float:
    """The spine's column, looked for near the middle of the trunk and in its back half."""
    columns = np.arange(trunks.shape[2]) + 0.5
    widths = trunks.sum(axis=(0, 1))
    middle = float(widths @ columns / widths.sum())
    depths = trunks.sum(axis=(0, 2))
    back_half = int(depths @ np.arange(len(depths)) / depths.sum())
    near = np.abs(columns - middle) < np.count_nonzero(widths) / 8
    spine = bones[:, back_half:].sum(axis=(0, 1)) * near
    return float(spine @ columns / spine.sum()) if spine.any() else middle
