"""A scan's whole source, with the crop drawn on it. The report and `scan.show()` both show this."""

from collections.abc import Callable
from dataclasses import dataclass, field

import cv2
import numpy as np

from ctprep.geometry import stacked
from ctprep.grid import Grid
from ctprep.methods import thumbnails
from ctprep.store.records import Details

# Places in a picture are (x, y), from 0 to this at its far edges.
EXTENT = 1000
OUTLINE_ERROR = 1.5
# Of a projection: its height over its width. Without positions, that of a usual chest is assumed.
USUAL_ASPECT, ASPECT_LIMITS = 0.85, (0.2, 3.0)
# Stays inside a voxel, so that it is placed by its own slice's box.
ALMOST_HALF = 0.499
ROW, COLUMN = 1, 2


@dataclass(frozen=True)
class View:
    title: str
    jpeg: str  # in base64
    aspect: float  # height over width
    crop: np.ndarray  # the outline of what is stored, as (n, 2)
    masks: dict[str, list[np.ndarray]] = field(default_factory=dict)  # outlines, by name
    points: np.ndarray = field(default_factory=lambda: np.empty((0, 2), int))


@dataclass(frozen=True)
class Shadow:
    """Where a mask lies, seen along the stored rows and columns."""

    front: np.ndarray  # bool (z, x)
    side: np.ndarray  # bool (z, y)

    @classmethod
    def of(cls, mask: np.ndarray) -> "Shadow":
        return cls(*(np.asarray(mask.any(axis=axis)) for axis in (ROW, COLUMN)))

    @property
    def widest_slice(self) -> int:
        return int((self.front.sum(axis=1) * self.side.sum(axis=1)).argmax())


def source_views(
    grid: Grid,
    details: Details,
    read_thumbnails: Callable[[], np.ndarray],
    shadows: dict[str, Shadow],
    points: np.ndarray,
) -> list[View]:
    """One source slice and then, unless it is the only one, the front and the side.

    `points` are stored indices, as (n, 3).
    """
    shapes, number = np.array(details.shapes), details.preview["slice"]
    _, (top, bottom), (left, right) = _edges(grid)
    corners = stacked(
        nearest_slice(grid, number), [top, top, bottom, bottom], [left, right, right, left]
    )
    box = _placed(grid, shapes, corners)[:, [COLUMN, ROW]]
    rows, columns = shapes[number].tolist()
    views = [View(f"Source slice {number}", details.preview["jpeg"], rows / columns, box)]
    if len(shapes) == 1:
        return views
    if details.projections:
        both = thumbnails.from_text(details.projections)
    else:  # format 1 recorded none
        both = thumbnails.projections(read_thumbnails())
    halves = zip(("Front", "Side"), (COLUMN, ROW), np.hsplit(both, 2), strict=True)
    for title, across, image in halves:
        masks = {
            name: [
                _projected(grid, shapes, across, line[:, 1], line[:, 0])
                for line in contours(shadow.front if across == COLUMN else shadow.side)
            ]
            for name, shadow in shadows.items()
        }
        jpeg = thumbnails.to_text(
            cv2.normalize(image, np.empty_like(image), 0, 255, cv2.NORM_MINMAX)
        )
        places = _placed(grid, shapes, points)[:, [across, 0]]
        crop = _crop_outline(grid, shapes, across)
        views.append(View(title, jpeg, _aspect(grid, shapes, across), crop, masks, places))
    return views


def point_indices(points: list[dict]) -> np.ndarray:
    """`scan.points` as (n, 3)."""
    return np.array([[p["index"], p["row"], p["column"]] for p in points]).reshape(-1, 3)


def source_depths(grid: Grid, z: np.ndarray) -> np.ndarray:
    """The source slice, as a fraction, in the middle of each of the stored slices `z`."""
    return grid.to_source(stacked(z, *_edges(grid)[1:].mean(axis=1)))[..., 0]


def nearest_slice(grid: Grid, source_slice: int) -> int:
    """The stored slice that lies nearest and is not padding."""
    z = np.arange(grid.shape[0])[grid.filled[0]]
    return int(z[np.abs(source_depths(grid, z) - source_slice).argmin()])


def contours(marked: np.ndarray) -> list[np.ndarray]:
    """The outlines of a bool picture, along its pixels' edges. Each is (n, 2) indices, x first."""
    if not marked.any():
        return []
    # OpenCV follows the centres of the outer pixels, which would hide a mask of one voxel.
    finer = cv2.resize(marked.view(np.uint8), None, fx=3, fy=3, interpolation=cv2.INTER_NEAREST)
    found = cv2.findContours(finer, cv2.RETR_LIST, cv2.CHAIN_APPROX_NONE)[0]
    return [(line[:, 0] + 0.5) / 3 - 0.5 for line in found]


def simplified(outline: np.ndarray) -> np.ndarray:
    """With whole numbers, and fewer of them."""
    return cv2.approxPolyDP(outline.round().astype(np.int32), OUTLINE_ERROR, closed=True)[:, 0]


def _edges(grid: Grid) -> np.ndarray:
    """(3, 2): where the voxels that are not padding begin and end, on each axis."""
    return np.array([(part.start, part.stop) for part in grid.filled]) - 0.5


def _placed(grid: Grid, shapes: np.ndarray, indices: np.ndarray) -> np.ndarray:
    """Stored indices (n, 3) as (slice, row, column) in the source, each from 0 to EXTENT."""
    source = grid.to_source(indices)
    own_shapes = shapes[source[:, 0].round().clip(0, len(shapes) - 1).astype(int)]
    sizes = np.column_stack([np.full(len(source), len(shapes)), own_shapes])
    return np.asarray((EXTENT * (source + 0.5) / sizes).round().astype(int))


def _projected(
    grid: Grid, shapes: np.ndarray, across: int, z: np.ndarray, sideways: np.ndarray
) -> np.ndarray:
    """An outline in the stored plane that runs through the middle of the crop."""
    indices = stacked(z, *_edges(grid)[1:].mean(axis=1))
    indices[:, across] = sideways
    return simplified(_placed(grid, shapes, indices)[:, [across, 0]])


def _crop_outline(grid: Grid, shapes: np.ndarray, across: int) -> np.ndarray:
    """Down one edge of each slice's box, and up the other."""
    z = (np.arange(grid.shape[0])[grid.filled[0], None] + (-ALMOST_HALF, ALMOST_HALF)).ravel()
    return _projected(grid, shapes, across, np.r_[z, z[::-1]], _edges(grid)[across].repeat(len(z)))


def _aspect(grid: Grid, shapes: np.ndarray, across: int) -> float:
    if grid.geometry is None or not grid.geometry.spacing[0]:
        return USUAL_ASPECT
    lengths = np.array([len(shapes), *shapes[0]]) * np.array(grid.geometry.spacing)
    return float(np.clip(lengths[0] / lengths[across], *ASPECT_LIMITS))
