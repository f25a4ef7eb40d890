"""One stored scan. It holds no open files, so it survives fork and pickling."""

import io
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ctprep.errors import CtprepError, DamagedScanError
from ctprep.geometry import Geometry
from ctprep.grid import Grid, Shape, grid_from
from ctprep.methods.cropped import CroppedScan, Indices, areas_on
from ctprep.params import Params
from ctprep.store import layout
from ctprep.store.files import Files
from ctprep.store.records import Details, Entry
from ctprep.store.shard import Shard, ShardError
from ctprep.support.columns import ATTRIBUTES, spelling

if TYPE_CHECKING:
    import zarr
    from matplotlib.figure import Figure


POINT_KEYS = ("x", "y", "z", "index", "row", "column", "inside")


class _PerSlice(NamedTuple):
    boxes: np.ndarray
    areas: np.ndarray
    kept_areas: np.ndarray
    shards: list[Shard]
    checksums: list[np.ndarray]  # for each shard


class Scan(CroppedScan):
    _was_read = False

    def __init__(self, files: Files, params: Params, entry: Entry) -> None:
        self._files, self.params = files, params
        self.entry = entry
        self.id, self.label, self.split = entry.id, entry.label, entry.split

    def _field(self, name: str) -> Any:
        return getattr(self.entry, name)

    @property
    def patient(self) -> str:
        return self._field("patient") or self.id

    @property
    def columns(self) -> Mapping[str, str]:
        return self._field("columns")

    @property
    def flags(self) -> Mapping[str, str]:
        return self.entry.flags

    @cached_property
    def shape(self) -> Shape:  # type: ignore[override]
        return layout.stored_shape(self.entry, self.params)

    @property
    def window(self) -> tuple[int, int]:
        start, stop = self._field("window")
        return start, stop

    @property
    def is_remote(self) -> bool:
        return self._files.is_remote

    def __repr__(self) -> str:
        return f"<Scan {self.id!r}: {self.dtype} {self.shape}, from {self.entry.slices} slices>"

    @property
    def path(self) -> str:
        """The scan's OME-Zarr image, for any other Zarr reader."""
        return self._files.path(layout.scan_folder(layout.scan_key(self.id)))

    @property
    def boxes(self) -> np.ndarray:
        """(source slices, 4): top, bottom, left, right; ends exclusive."""
        return self._per_slice.boxes.astype(np.int64)

    @property
    def areas(self) -> np.ndarray:
        """(source slices,): the lung area in pixels."""
        return self._per_slice.areas.astype(np.int64)

    @property
    def kept_areas(self) -> np.ndarray:
        """(z,): the lung area of each stored slice, in source pixels."""
        return self._per_slice.kept_areas.astype(np.int64)

    @property
    def files(self) -> list[str]:
        """The file that each source slice came from."""
        return self.details().files

    @property
    def skipped(self) -> list[str]:
        """The files that --skip-bad-slices left out, each with its cause."""
        return self.details().skipped

    @cached_property
    def grid(self) -> Grid:
        return self._grid_of(self.details())

    def _grid_of(self, details: Details) -> Grid:
        stored = details.geometry
        geometry = Geometry(**{name: np.array(v) for name, v in stored.items()}) if stored else None
        return grid_from(details.grid, self.shape, np.array(details.boxes), self.window, geometry)

    @property
    def masks(self) -> list[str]:
        """The names of its masks."""
        return [name for name, *_ in self._field("mask_figures")]

    @property
    def points(self) -> list[dict[str, Any]]:
        """Each has a fractional `index`, `row` and `column`, `inside`, and the kept columns."""
        points = self.details().points if self.entry.annotations else []
        if not points:
            return []
        indices = self.grid.from_patient(np.array([position for position, _ in points]))
        return [
            {
                f"{name} (table)" if name in POINT_KEYS else name: cell
                for name, cell in columns.items()
            }
            | dict(zip("xyz", position, strict=True))
            | dict(zip(("index", "row", "column"), place, strict=True), inside=inside)
            for (position, columns), place, inside in zip(
                points, indices.tolist(), self.grid.holds(indices).tolist(), strict=True
            )
        ]

    def value(self, column: str) -> str | None:
        """Its label, split, patient, or cell in a table's column. No other column fills a blank."""
        if spelling(column) in ATTRIBUTES:
            return getattr(self, spelling(column))
        if column in self.columns:
            return self.columns[column]
        cells = {self._field("label_column") or "": self.label} | dict(self.columns)
        return next((v for name, v in cells.items() if spelling(name) == spelling(column)), None)

    def _slices(self, indices: np.ndarray) -> Iterator[np.ndarray]:
        # A server's index is checked once, as each request costs; slices are checked always.
        yield from self._chunks(0, indices, with_index=not (self.is_remote and self._was_read))
        self._was_read = True

    def _chunks(
        self, array: int, indices: np.ndarray, *, with_index: bool = True
    ) -> Iterator[np.ndarray]:
        """`array` is a position in `layout.shards`."""
        shard, checksums = self._per_slice.shards[array], self._per_slice.checksums[array][indices]
        with self.reporting_damage():
            yield from shard.read(
                self._files, indices.tolist(), checksums.tolist(), with_index=with_index
            )

    def read_mask(self, name: str, indices: Indices = None) -> np.ndarray:
        """Whole numbers, shaped like `read(indices)`."""
        if name not in self.entry.masks:
            raise CtprepError(
                f"{self.id} has no mask {name!r}; it has {', '.join(self.masks) or 'none'}"
            )
        array, dtype = 2 + self.masks.index(name), self.entry.masks[name]["dtype"]
        return self._gathered(indices, lambda chosen: self._chunks(array, chosen), dtype)

    def thumbnails(self) -> np.ndarray:
        """Every source slice, uncropped, as uint8 (source slices, 32, 32)."""
        shard, checksums = (
            layout.shards(self.entry, self.params)[1],
            self.details().thumbnail_checksums,
        )
        with self.reporting_damage():
            return np.stack([*shard.read(self._files, range(len(checksums)), checksums)])

    def to_zarr(self) -> "zarr.Group":
        """Its OME-Zarr image, read-only: `["0"]` is the pixels, and `["labels"]` the masks."""
        from ctprep.store.zarr_view import open_group

        return open_group(self._files, layout.scan_folder(layout.scan_key(self.id)))

    def show(self) -> "Figure":
        """Three planes through it, and its outline on its source, with its masks and points."""
        from ctprep.store.picture import draw
        from ctprep.store.views import Shadow, point_indices, source_views

        masks, points = {name: self.read_mask(name) for name in self.masks}, self.points
        shadows = {name: Shadow.of(mask) for name, mask in masks.items()}
        views = source_views(
            self.grid, self.details(), self.thumbnails, shadows, point_indices(points)
        )
        return draw(self, masks, points, self.kept_areas, views)

    def _repr_png_(self) -> bytes:
        picture = io.BytesIO()
        self.show().savefig(picture, format="png", dpi=80)
        return picture.getvalue()

    def _source_shapes(self) -> np.ndarray:
        return np.array(self.details().shapes)

    def details(self) -> Details:
        with self.reporting_damage():
            entry, details, _ = layout.read_scan_record(self._files, layout.scan_key(self.id))
            if entry.params != layout.params_digest(self.params):
                raise layout.DocumentError("it was cropped with other parameters than the store's")
        if (entry.content, entry.annotations) != (self.entry.content, self.entry.annotations):
            raise DamagedScanError(f"scan {self.id} has changed since the store was opened")
        return details

    @contextmanager
    def reporting_damage(self) -> Iterator[None]:
        try:
            yield
        except (FileNotFoundError, ShardError, layout.DocumentError) as error:
            cause = f"{error} is missing" if isinstance(error, FileNotFoundError) else error
            raise damaged(self.id, cause, self.path) from None

    @cached_property
    def _per_slice(self) -> _PerSlice:
        """Held compactly, since a trainer keeps this for every scan."""
        details = self.details()
        areas = np.array(details.areas, np.int32)
        kept = (
            areas_on(self._grid_of(details), areas) if details.grid else areas[slice(*self.window)]
        )
        lengths = {array: np.array(each, np.uint32) for array, each in details.lengths.items()}
        return _PerSlice(
            np.array(details.boxes, np.int32),
            areas,
            kept,
            layout.shards(self.entry, self.params, lengths),
            [np.array(each, np.uint32) for each in details.all_checksums()],
        )


def damaged(name: str, cause: object, path: str) -> DamagedScanError:
    return DamagedScanError(
        f"scan {name} is damaged: {cause}. Delete {path} and run `ctprep crop` again"
    )
