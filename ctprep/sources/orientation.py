"""Turning slices so that the front is at the top and the patient's right is on the left."""

import math
from dataclasses import dataclass

import numpy as np

from ctprep.geometry import Geometry

# Gantries tilt by up to 30°.
MOST_TILT_DEGREES = 35
FLAGGED_TILT_DEGREES = 1
# Rounded positions make gaps differ by a tenth of a millimetre; a missing slice doubles one.
GAP_TOLERANCE = 0.4
JITTER_MM = 0.15


def degrees_between(first: np.ndarray, second: np.ndarray) -> float:
    """Between two lines, whichever way they point."""
    cosine = abs(first @ second) / (np.linalg.norm(first) * np.linalg.norm(second))
    return math.degrees(math.acos(min(1.0, cosine)))


def tilt_degrees(down: np.ndarray, right: np.ndarray) -> float:
    return degrees_between(np.cross(down, right), np.array([0, 0, 1]))


@dataclass(frozen=True)
class Reorientation:
    """The transposition and flips that bring a slice into the standard view."""

    transpose: bool
    flip_rows: bool
    flip_columns: bool

    @classmethod
    def of(cls, down: np.ndarray, right: np.ndarray) -> "Reorientation":
        transpose = abs(right[1]) > abs(right[0])
        if transpose:
            down, right = right, down
        return cls(bool(transpose), bool(down[1] < 0), bool(right[0] < 0))

    def apply(self, slices: np.ndarray) -> np.ndarray:
        """A view of (..., rows, columns)."""
        turned = slices.swapaxes(-1, -2) if self.transpose else slices
        return turned[..., :: -1 if self.flip_rows else 1, :: -1 if self.flip_columns else 1]

    def moved(self, geometry: Geometry, shape: tuple[int, int]) -> Geometry:
        """The geometry of slices of `shape` once they are turned."""
        positions, axes, lengths = geometry.positions, [geometry.down, geometry.right], [*shape]
        if self.transpose:
            axes.reverse()
            lengths.reverse()
        for axis, flip in enumerate((self.flip_rows, self.flip_columns)):
            if flip:
                positions = positions + (lengths[axis] - 1) * axes[axis]
                axes[axis] = -axes[axis]
        return Geometry(positions, *axes)


def geometry_flags(geometry: Geometry) -> dict[str, str]:
    flags = {}
    tilt = tilt_degrees(geometry.down, geometry.right)
    path = geometry.positions[-1] - geometry.positions[0]
    if np.linalg.norm(path) > 10:  # over less, rounding alone could make an angle
        tilt = max(tilt, degrees_between(path, np.cross(geometry.down, geometry.right)))
    if tilt > FLAGGED_TILT_DEGREES:
        flags["tilt"] = f"the slices are tilted by {tilt:.1f}°"
    if usual := geometry.spacing[0]:
        gaps = geometry.gaps
        uneven = np.abs(gaps - usual) > max(GAP_TOLERANCE * usual, JITTER_MM)
        if uneven.any():
            flags["missing-slices"] = (
                f"slices lie {usual:.3g} mm apart, but {uneven.sum()} of the gaps differ; the "
                f"first is {gaps[uneven][0]:.3g} mm, after slice {uneven.argmax()}"
            )
    return flags
