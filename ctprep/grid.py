"""The grid of a stored scan: the one mapping that pixels, masks, points and the way back all use.

Stored indices are (z, y, x), and source indices (slice, row, column) in the standard view. Both
count voxel centres, and may be fractions.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from ctprep.errors import CtprepError
from ctprep.geometry import Geometry, stacked

Shape = tuple[int, int, int]
Spacing = tuple[float | None, float, float]
Part = tuple[slice, slice]  # some rows and columns

# Positions are often rounded to a tenth of a millimetre.
MOST_AFFINE_ERROR_MM, MOST_AFFINE_ERROR_GAPS = 0.15, 0.1


class Plane(NamedTuple):
    """Where the pixels of one slice lie in another volume.

    There is a value for each row and for each column, and `depth` is one number, or one for each
    row under a gantry's tilt. At any other angle, each of the three is a whole picture.
    """

    depth: Any
    rows: np.ndarray
    columns: np.ndarray

    @property
    def shape(self) -> tuple[int, ...]:
        return self.rows.shape if self.rows.ndim == 2 else (len(self.rows), len(self.columns))

    def counted_from(self, depth: int, row: int, column: int) -> "Plane":
        return Plane(self.depth - depth, self.rows - row, self.columns - column)


@dataclass(frozen=True)
class Grid(ABC):
    shape: Shape
    filled: tuple[slice, slice, slice]  # the voxels that come from the source; the rest is air
    geometry: Geometry | None

    @abstractmethod
    def to_source(self, indices: np.ndarray) -> np.ndarray:
        """(..., 3) to (..., 3), as are the next three."""

    @abstractmethod
    def from_source(self, indices: np.ndarray) -> np.ndarray: ...

    def to_patient(self, indices: np.ndarray) -> np.ndarray:
        return self._placed().to_patient(self.to_source(indices))

    def from_patient(self, points: np.ndarray) -> np.ndarray:
        return self.from_source(self._placed().to_index(points))

    @property
    @abstractmethod
    def affine(self) -> np.ndarray:
        """4 × 4, from stored (z, y, x) to LPS (x, y, z) in millimetres."""

    @property
    @abstractmethod
    def scale(self) -> Spacing:
        """A voxel's size, in millimetres or else in source pixels; a mean where boxes differ."""

    @property
    def spacing(self) -> Spacing | None:
        return self.scale if self.geometry else None

    @property
    def is_parallel(self) -> bool:
        """Whether its axes run along those of the source's slices."""
        return True

    @property
    def _shares_x_axis(self) -> bool:
        """Whether each of its columns lies along one column of the source, as under a tilt."""
        return True

    def in_source(self, z: int, part: Part) -> Plane:
        """Where `part` of stored slice z lies in the source."""
        return self._plane(self.to_source, z, part)

    def in_grid(self, source_slice: int, part: Part) -> Plane:
        return self._plane(self.from_source, source_slice, part)

    def _plane(self, mapping: Any, depth: int, part: Part) -> Plane:
        rows, columns = (np.arange(each.start, each.stop) for each in part)
        if self.is_parallel:
            corner, far = mapping(np.array([[depth, 0.0, 0.0], [depth, 1.0, 1.0]]))
            _, down, right = far - corner
            return Plane(corner[0], corner[1] + rows * down, corner[2] + columns * right)
        if self._shares_x_axis:
            depths, places, _ = mapping(stacked(depth, rows, 0)).T
            return Plane(depths, places, mapping(stacked(depth, 0, columns))[:, 2])
        return Plane(*np.moveaxis(mapping(stacked(depth, rows[:, None], columns)), -1, 0))

    def holds(self, indices: np.ndarray) -> np.ndarray:
        """Whether each of the stored indices (..., 3) lies in a voxel that is not padding."""
        low, high = np.array([(part.start, part.stop) for part in self.filled]).T - 0.5
        return np.asarray(((indices >= low) & (indices < high)).all(axis=-1))

    def _placed(self) -> Geometry:
        if self.geometry is None:
            raise CtprepError("this scan's files record no positions, so it has no millimetres")
        return self.geometry

    @abstractmethod
    def record(self) -> dict[str, Any] | None:
        """What a store must keep of it, beside the scan's boxes, window and geometry."""

    def _filled_record(self) -> dict[str, Any]:
        return {"filled": [[part.start, part.stop] for part in self.filled]}


@dataclass(frozen=True)
class BoxGrid(Grid):
    """Each stored slice is a box of one source slice: stretched, or cut out as it is."""

    first: int  # the source slice of z = 0; below 0 where air was added
    boxes: np.ndarray  # (z, 4): top, bottom, left, right; ends exclusive
    is_native: bool = False

    @cached_property
    def _frames(self) -> np.ndarray:
        """(2, z, 2): the source row and column of each slice's corner, and its pixels' size."""
        starts, stops = self.boxes[:, ::2], self.boxes[:, 1::2]
        return np.array([starts - 0.5, (stops - starts) / self.shape[1:]])

    def _nearest_frames(self, z: np.ndarray) -> np.ndarray:
        return self._frames.take((z + 0.5).astype(int), axis=1, mode="clip")

    def to_source(self, indices: np.ndarray) -> np.ndarray:
        corner, step = self._nearest_frames(indices[..., 0])
        within = corner + (indices[..., 1:] + 0.5) * step
        return np.concatenate([indices[..., :1] + self.first, within], axis=-1)

    def from_source(self, indices: np.ndarray) -> np.ndarray:
        corner, step = self._nearest_frames(indices[..., 0] - self.first)
        within = (indices[..., 1:] - corner) / step - 0.5
        return np.concatenate([indices[..., :1] - self.first, within], axis=-1)

    @property
    def scale(self) -> Spacing:
        rows, columns = self._frames[1].mean(axis=0).tolist()
        between, down, right = self.geometry.spacing if self.geometry else (1.0, 1.0, 1.0)
        return between, rows * down, columns * right

    @property
    def affine(self) -> np.ndarray:
        geometry = self._placed()
        if (self.boxes != self.boxes[0]).any():
            raise CtprepError(
                "this scan has another box on each slice, so no affine describes it. Use "
                "to_patient, or crop with --spacing or --method lungs"
            )
        z = np.arange(self.filled[0].start, max(self.filled[0].stop, self.filled[0].start + 2))
        corners = self.to_patient(stacked(z, 0, 0))
        across = (corners[-1] - corners[0]) / (len(z) - 1)
        error = np.abs(corners - corners[0] - (z - z[0])[:, None] * across).max()
        if error > max(MOST_AFFINE_ERROR_MM, MOST_AFFINE_ERROR_GAPS * np.linalg.norm(across)):
            raise CtprepError(
                "this scan's slices are unevenly spaced, so no affine describes it. Use "
                "to_patient, or crop with a --spacing in millimetres"
            )
        down, right = self._frames[1, 0, :, None] * [geometry.down, geometry.right]
        return _affine([across, down, right], corners[0] - z[0] * across)

    def record(self) -> dict[str, Any] | None:
        if not self.is_native:
            return None
        return self._filled_record() | {"first": self.first, "box": self.boxes[0].tolist()}


@dataclass(frozen=True)
class PatientGrid(Grid):
    """Evenly spaced in the patient, wherever the source's slices lie."""

    matrix: np.ndarray  # the affine

    @classmethod
    def along(
        cls, shape: Shape, filled: Any, geometry: Geometry, steps: Any, origin: np.ndarray
    ) -> "PatientGrid":
        return cls(shape, filled, geometry, _affine(steps, origin))

    def to_patient(self, indices: np.ndarray) -> np.ndarray:
        return indices @ self.matrix[:3, :3].T + self.matrix[:3, 3]

    def from_patient(self, points: np.ndarray) -> np.ndarray:
        return (points - self.matrix[:3, 3]) @ self._inverse.T

    def to_source(self, indices: np.ndarray) -> np.ndarray:
        return self._placed().to_index(self.to_patient(indices))

    def from_source(self, indices: np.ndarray) -> np.ndarray:
        return self.from_patient(self._placed().to_patient(indices))

    @cached_property
    def _inverse(self) -> np.ndarray:
        return np.linalg.inv(self.matrix[:3, :3])

    @cached_property
    def _steps(self) -> np.ndarray:
        """How far a source row and a source column reach along z, y and x, as (3, 2)."""
        return np.abs(self._inverse @ np.stack([self._placed().down, self._placed().right], axis=1))

    @cached_property
    def is_parallel(self) -> bool:
        return bool(self._steps[[0, 0, 1, 2], [0, 1, 1, 0]].max() < 1e-6)

    @cached_property
    def _shares_x_axis(self) -> bool:
        drift = np.ptp(self.from_patient(self._placed().positions)[:, 2])
        return bool(self._steps[[0, 1, 2], [1, 1, 0]].max() < 1e-6 and drift < 1e-4)

    @property
    def affine(self) -> np.ndarray:
        return self.matrix.copy()

    @property
    def scale(self) -> Spacing:
        between, rows, columns = np.linalg.norm(self.matrix[:3, :3], axis=0).round(9).tolist()
        return between, rows, columns

    def record(self) -> dict[str, Any]:
        return self._filled_record() | {"affine": self.matrix.tolist()}


def _affine(steps: Any, origin: np.ndarray) -> np.ndarray:
    matrix = np.eye(4)
    matrix[:3, :3], matrix[:3, 3] = np.transpose(steps), origin
    return matrix + 0.0  # no negative zeros


def grid_from(
    record: dict[str, Any] | None,
    shape: Shape,
    boxes: np.ndarray,
    window: tuple[int, int],
    geometry: Geometry | None,
) -> Grid:
    """The inverse of `Grid.record`. Without a record, each kept slice's box is stretched."""
    ranges = record["filled"] if record else [(0, length) for length in shape]
    filled: Any = tuple(slice(*part) for part in ranges)
    if record is None:
        return BoxGrid(shape, filled, geometry, window[0], boxes[slice(*window)])
    if "affine" in record:
        return PatientGrid(shape, filled, geometry, np.array(record["affine"]))
    one_box = np.broadcast_to(record["box"], (shape[0], 4))
    return BoxGrid(shape, filled, geometry, record["first"], one_box, is_native=True)
