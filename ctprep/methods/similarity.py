"""Whether two scans are one acquisition, judged by the fine detail of their thumbnails."""

from functools import cache

import numpy as np

PROBES = 8
# Correlation of fine detail. Copies reach 0.96; the closest two of 2,000 phantoms 0.90, and 0.96
# on a single slice.
MOST_PROBES, SOME_PROBES = 0.945, 0.98
VIEWS = range(8)  # four quarter turns, and then each mirrored


def same_acquisition(first_thumbnails: np.ndarray, second_thumbnails: np.ndarray) -> bool:
    """For two uint8 arrays (slices, 32, 32). A re-encoded, thinned or trimmed copy counts."""
    if np.array_equal(first_thumbnails, second_thumbnails):
        return True
    return same_slices(fine_detail(first_thumbnails), fine_detail(second_thumbnails))


def turned(images: np.ndarray, view: int) -> np.ndarray:
    """(slices, rows, columns) in one of `VIEWS`. View 0 is as they lie."""
    return np.rot90(images, view, (1, 2))[:, :, :: -1 if view >= 4 else 1]


def unit_rows(rows: np.ndarray) -> np.ndarray:
    return rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-6)


def fine_detail(thumbnails: np.ndarray) -> np.ndarray:
    """Each slice that shows anything, minus its blurred self, as a unit vector."""
    slices = thumbnails.astype(np.float32)
    blur = _blur(slices.shape[1])
    detail = (slices - blur @ slices @ blur.T).reshape(len(slices), -1)
    return unit_rows(detail[np.abs(detail).mean(axis=1) > 0.5])


def same_slices(first: np.ndarray, second: np.ndarray) -> bool:
    """For two results of `fine_detail`: whether the shorter scan's slices are in the longer."""
    shorter, longer = sorted((first, second), key=len)
    return probes_match(evenly_spaced(shorter, PROBES), longer)


def evenly_spaced(rows: np.ndarray, most: int) -> np.ndarray:
    return rows[np.linspace(0, len(rows) - 1, min(most, len(rows))).round().astype(int)]


def probes_match(probes: np.ndarray, slices: np.ndarray) -> bool:
    """Whether most probes have a close match among `slices`, or three have a very close one."""
    if not len(probes) or not len(slices):
        return False
    matches = np.sort((probes @ slices.T).max(axis=1))
    if len(matches) < 3:
        return bool(matches[0] >= SOME_PROBES)
    return bool(matches[(len(matches) - 1) // 2] >= MOST_PROBES or matches[-3] >= SOME_PROBES)


@cache
def _blur(side: int) -> np.ndarray:
    weights = np.exp(-0.5 * (np.arange(side)[:, None] - np.arange(side)) ** 2)
    return (weights / weights.sum(axis=1, keepdims=True)).astype(np.float32)
