"""A few small slices of a scan, on which its flags are judged."""

from functools import cached_property

import cv2
import numpy as np

from ctprep.methods.cavities import SQUARE, Cavities, cavities_by_slice, tissue_level, usual_levels
from ctprep.methods.crop import QUALITY_SIDE
from ctprep.methods.thumbnails import shrink

SAMPLE_SIZE = 12


def evenly(start: int, stop: int, count: int) -> list[int]:
    """The middles of `count` equal parts."""
    count = min(count, stop - start)
    return [start + (2 * part + 1) * (stop - start) // (2 * count) for part in range(count)]


class Sample:
    """Evenly spaced slices of `small`, which is uint8 (slices, side, side).

    The masks are (sampled slices, rows, columns), and are made only when they are needed.
    """

    def __init__(self, small: np.ndarray, count: int = SAMPLE_SIZE) -> None:
        self.small = small
        self.indices = evenly(0, len(small), count)
        self.images = shrink(small[self.indices], QUALITY_SIDE)
        self.dark, self.bright = usual_levels(self.images)
        self.level = tissue_level(self.dark, self.bright)

    @cached_property
    def tissue(self) -> np.ndarray:
        return self.images >= self.level

    @cached_property
    def frame(self) -> tuple[slice, slice, slice]:
        """The index that leaves out black bars around the pictures. There must be tissue."""
        lit = self.images.max(axis=0) > 2
        rows, columns = np.flatnonzero(lit.any(axis=1)), np.flatnonzero(lit.any(axis=0))
        return slice(None), slice(rows[0], rows[-1] + 1), slice(columns[0], columns[-1] + 1)

    @cached_property
    def at_edges(self) -> np.ndarray:
        """The share of the body's breadth at each edge, as [[top, bottom], [left, right]]."""
        tissue = self.tissue[self.frame]
        amounts = tissue.sum(axis=(1, 2))
        full = tissue[2 * amounts >= amounts.max()]
        profiles = full.sum(axis=2), full.sum(axis=1)
        shares = np.sort([p[:, [0, -1]] / p.max(axis=1, keepdims=True) for p in profiles], axis=1)
        # The median. On so few values, np.median takes ten times as long.
        return (shares[:, (len(full) - 1) // 2] + shares[:, len(full) // 2]) / 2

    @property
    def is_cropped(self) -> bool:
        least, second = np.sort(self.at_edges, axis=None)[:2]
        return bool(least > 0.1 or second > 0.5)

    @cached_property
    def cavities(self) -> list[Cavities]:
        return cavities_by_slice(self.images, self.level)

    @cached_property
    def lungs(self) -> np.ndarray:
        """With the airways and any bowel gas."""
        return np.stack([each.mask for each in self.cavities])

    @cached_property
    def trunks(self) -> np.ndarray:
        return np.stack([each.trunk for each in self.cavities])

    @cached_property
    def bones(self) -> np.ndarray:
        """How much brighter small details are than the soft tissue around them.

        A threshold would not do: contrast makes the heart as bright as bone, but it is smooth.
        """
        above_soft_tissue = np.maximum(self.images, self.bright).reshape(-1, QUALITY_SIDE)
        fine, coarse = (
            cv2.morphologyEx(above_soft_tissue, cv2.MORPH_TOPHAT, SQUARE, iterations=reach)
            for reach in (1, 3)  # for ribs and for vertebrae
        )
        return cv2.addWeighted(fine, 0.75, coarse, 0.25, 0).reshape(self.images.shape) * self.trunks


def centre(profiles: np.ndarray) -> np.ndarray:
    """The centre of mass along the last axis, in pixels."""
    return profiles @ np.arange(profiles.shape[-1]) / np.maximum(profiles.sum(axis=-1), 1e-9)


def spread(profile: np.ndarray) -> float:
    """The standard deviation around `centre`, and at least one pixel."""
    offsets = np.arange(len(profile)) - centre(profile)
    return max(1.0, float(np.sqrt(profile @ offsets**2 / max(profile.sum(), 1e-9))))


def valleys(profiles: np.ndarray) -> np.ndarray:
    """How far each value lies below the lower of the peaks to its left and right."""
    from_left = np.maximum.accumulate(profiles, axis=-1)
    from_right = np.maximum.accumulate(profiles[..., ::-1], axis=-1)[..., ::-1]
    return np.minimum(from_left, from_right) - profiles


def side_by_side(lungs: np.ndarray) -> float:
    """About 0.35 if two lungs lie left and right of each other, and −0.35 if one is on top."""
    across, down = (valleys(lungs.sum(axis=axis)).sum() for axis in (1, 2))
    return float((across - down) / max(1, np.count_nonzero(lungs)))


def spine_profile(bones: np.ndarray, trunks: np.ndarray) -> np.ndarray:
    """The bone near the trunk's middle column, row by row."""
    columns = trunks.sum(axis=(0, 1))
    midline = np.abs(np.arange(len(columns)) - centre(columns)) < 0.3 * spread(columns)
    return bones[:, :, midline].sum(axis=(0, 2))
