"""Whether solid lung hides an end of the lungs, judged from the shape of the lung that is seen.

Lungs reach lowest at the back, behind the diaphragm, while their apex lies near the middle. So if
the lowest lung that holds air lies at the front, the lower lobes are solid or lie under fluid.
If the highest lies at the back, the upper lobes are solid.
"""

import cv2
import numpy as np

from ctprep.methods.cavities import SQUARE

END = 0.1  # of the lungs' volume
# How much of an end lies in the back third of the chest. Clear lungs have 0.4 to 0.7 at the base,
# and 0.1 to 0.35 at the apex. Solid lobes leave 0 at the base, or 0.65 and more at the apex.
LEAST_AT_BASE, MOST_AT_APEX = 0.15, 0.55
# The sum for both ends stays within this range in a clear stack that runs feet first.
USUAL_SUM = 0.5, 1.05
# The tips are left out of the seen length, as a thin rim of air can run along solid lung.
TIP = 0.02  # of the lungs' volume
# The most lung that solid lobes hide, against the seen length.
HIDDEN_ABOVE, HIDDEN_BELOW = 0.6, 0.7


def whole_length(
    lungs: np.ndarray, trunks: np.ndarray, bones: np.ndarray, back: float
) -> tuple[int, int]:
    """The start and stop of the lungs with their solid parts, which may lie outside the slices.

    `lungs` is the lung's area by (slice, row), from its first slice to its last. `trunks` and
    `bones` are masks of the same slices, and `back` is the row at which the chest ends.
    """
    front = lungs.any(axis=0).argmax()
    if front == 0:  # the picture shows only a part of the chest's depth
        return 0, len(lungs)
    running = np.cumsum(lungs.sum(axis=1)) / lungs.sum()
    first, apex_end, base_start, last = np.searchsorted(running, [TIP, END, 1 - END, 1 - TIP])
    back_third = round(back - (back - front) / 3)
    apex, base = (
        end[:, back_third:].sum() / end.sum() for end in (lungs[: apex_end + 1], lungs[base_start:])
    )
    is_base_hidden = base < LEAST_AT_BASE and apex + base < USUAL_SUM[0]
    is_apex_hidden = apex > MOST_AT_APEX and apex + base > USUAL_SUM[1]
    if not (is_base_hidden or is_apex_hidden) or _is_upside_down(trunks, bones):
        return 0, len(lungs)
    if is_base_hidden:
        return 0, max(len(lungs), int(np.ceil((1 + HIDDEN_BELOW) * (last + 1))))
    return min(0, int(np.floor(first - HIDDEN_ABOVE * (len(lungs) - first)))), len(lungs)


def _is_upside_down(trunks: np.ndarray, bones: np.ndarray) -> bool:
    """Most bone lies at the back. Only thin bone counts, as contrast makes the heart as bright."""
    stacked = bones.reshape(-1, bones.shape[2]).view(np.uint8)
    thin = cv2.morphologyEx(stacked, cv2.MORPH_TOPHAT, SQUARE).reshape(bones.shape).sum(axis=(0, 2))
    depth = np.cumsum(trunks.sum(axis=(0, 2))) / np.count_nonzero(trunks)
    return bool(thin[depth < 0.3].sum() > thin[depth > 0.7].sum())
