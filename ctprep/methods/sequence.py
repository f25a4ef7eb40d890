"""Do a stack's slices follow each other, as those of one scan do?"""

import numpy as np

from ctprep.methods.sample import evenly
from ctprep.methods.similarity import unit_rows
from ctprep.methods.thumbnails import shrink

PAIRS = 20
MANY_SLICES = 30  # so many lie close together, if they are one scan
SIDE = 16  # the body's shape is left, and its detail is gone
# Correlations. Slices 30 mm apart are above the first, and each slice of a shuffled scan has a
# match above the second. Pictures of different patients are near 0.6.
NEIGHBOURS, SAME_PLACE = 0.8, 0.94
# The mean difference, in grey levels, that a jump from one scan to another exceeds.
LEAST_JUMP = 20


def disorder_flags(small: np.ndarray) -> dict[str, str]:
    """For a stack whose neighbouring slices are no more alike than distant ones."""
    rows = np.array(evenly(0, len(small) - 1, PAIRS))
    here, near, far = (_coarse(small, r) for r in (rows, rows + 1, rows - len(small) // 2))
    if np.abs(here - near).sum() <= 0.7 * np.abs(here - far).sum():
        return {}
    # A few slices may truly lie far apart, and those of a short run are all alike.
    alike = np.median((_unit(here) * _unit(near)).sum(axis=1))
    if len(small) < MANY_SLICES and alike > NEIGHBOURS:
        return {}
    matches = _unit(here) @ _unit(_coarse(small, np.arange(len(small)))).T
    matches[np.arange(len(rows)), rows] = 0
    if np.median(matches.max(axis=1)) > SAME_PLACE:
        return {"out-of-order": "neighbouring slices are no more alike than distant ones"}
    return {"unrelated-slices": "its pictures are too unlike each other to be one scan"}


def jump_flags(small: np.ndarray) -> dict[str, str]:
    """For a stack that runs smoothly, but for a few places."""
    step = small.shape[1] // SIDE
    changes = np.abs(np.diff(small[:, ::step, ::step].astype(np.int16), axis=0)).mean(axis=(1, 2))
    usual = np.sort(changes)[3 * len(changes) // 4]
    if len(jumps := np.flatnonzero(changes > max(LEAST_JUMP, 3 * usual))):
        return {"unrelated-slices": f"the picture changes abruptly after slice {jumps[0]}"}
    return {}


def _coarse(small: np.ndarray, rows: np.ndarray) -> np.ndarray:
    return shrink(small[rows], SIDE).reshape(len(rows), -1).astype(np.float32)


def _unit(pictures: np.ndarray) -> np.ndarray:
    """Scaled so that their dot products are correlations."""
    return unit_rows(pictures - pictures.mean(axis=1, keepdims=True))
