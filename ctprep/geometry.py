"""Where a scan's slices lie in the patient."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

FAR = 2**14  # slices; no point that matters lies further beyond a scan


def stacked(*coordinates: Any) -> np.ndarray:
    """Three numbers or arrays as (..., 3)."""
    points = np.empty((*np.broadcast(*coordinates).shape, 3))
    points[..., 0], points[..., 1], points[..., 2] = coordinates
    return points


@dataclass(frozen=True)
class Geometry:
    """Where the source slices lie, in DICOM's patient coordinates (LPS, millimetres)."""

    positions: np.ndarray  # (slices, 3): the centre of each slice's top left pixel
    down: np.ndarray  # (3,): from one row to the next
    right: np.ndarray  # (3,): from one column to the next

    def to_dict(self) -> dict[str, list]:
        return {name: getattr(self, name).tolist() for name in ("positions", "down", "right")}

    @cached_property
    def normal(self) -> np.ndarray:
        """The unit vector at right angles to the slices, towards the feet."""
        normal = np.cross(self.down, self.right)
        return normal / (-np.sign(normal[2]) * np.linalg.norm(normal))

    @cached_property
    def _track(self) -> np.ndarray:
        """The positions, with one far before and one far after, so that the ends go on straight."""
        ends = [self.normal] * 2
        if len(self.positions) > 1:
            ends = [self.positions[1] - self.positions[0], self.positions[-1] - self.positions[-2]]
        before, after = self.positions[0] - FAR * ends[0], self.positions[-1] + FAR * ends[1]
        return np.vstack([before, self.positions, after])

    @cached_property
    def _numbers(self) -> np.ndarray:
        return np.array([-FAR, *range(len(self.positions)), len(self.positions) - 1 + FAR], float)

    @cached_property
    def _in_plane(self) -> np.ndarray:
        return np.linalg.pinv(np.stack([self.down, self.right]))

    def _corners(self, slices: np.ndarray) -> np.ndarray:
        return stacked(*(np.interp(slices, self._numbers, axis) for axis in self._track.T))

    def to_patient(self, indices: np.ndarray) -> np.ndarray:
        """From fractional (slice, row, column) to (x, y, z), both as (..., 3)."""
        return self._corners(indices[..., 0]) + indices[..., 1:] @ np.array([self.down, self.right])

    def to_index(self, points: np.ndarray) -> np.ndarray:
        """The inverse of `to_patient`."""
        slices = np.asarray(
            np.interp(points @ self.normal, self._track @ self.normal, self._numbers)
        )
        within = (points - self._corners(slices)) @ self._in_plane
        return np.concatenate([slices[..., None], within], axis=-1)

    @property
    def gaps(self) -> np.ndarray:
        """The distances between neighbouring slices, along their normal."""
        normal = np.cross(self.down, self.right)
        return np.abs(np.diff(self.positions @ normal)) / np.linalg.norm(normal)

    @cached_property
    def spacing(self) -> tuple[float | None, float, float]:
        """Between slices (None for a single one), rows and columns."""
        between = None
        if len(gaps := self.gaps):
            # The mean of the usual gaps undoes rounding in the positions.
            usual = np.sort(gaps)[(len(gaps) - 1) // 2]
            between = float(gaps[np.abs(gaps - usual) <= usual / 3].mean())
        return between, float(np.linalg.norm(self.down)), float(np.linalg.norm(self.right))
