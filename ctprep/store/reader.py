"""Reading a store. `Store` and `Scan` hold no open files, so they survive fork and pickling."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ctprep.errors import CtprepError, DamagedScanError, StoreError
from ctprep.metadata.recipe import Recipe
from ctprep.params import Params
from ctprep.store import layout
from ctprep.store.catalog import read_catalog
from ctprep.store.files import Files
from ctprep.store.location import Location, files_at
from ctprep.store.migrations import recipe_from
from ctprep.store.recipe_file import read_recipe
from ctprep.store.records import Details, Entry
from ctprep.store.root import StoredRoot, read_root
from ctprep.store.shard import Shard, ShardError
from ctprep.support.columns import column_key
from ctprep.support.text import natural_key
from ctprep.support.vocabulary import simplified
from ctprep.volume import Geometry


class _PerSlice(NamedTuple):
    boxes: np.ndarray
    areas: np.ndarray
    checksums: np.ndarray


class Scan:
    """One stored scan. Indices count its kept slices, unless a name says "source"."""

    def __init__(self, files: Files, params: Params, entry: Entry) -> None:
        self._files, self._params = files, params
        self.entry = entry
        self.id = entry.id
        self.label = entry.label
        self.split = entry.split
        self.patient = entry.patient or entry.id
        self.columns: Mapping[str, str] = entry.columns
        self.flags: Mapping[str, str] = entry.flags
        self.size = params.size
        self.is_remote, self._was_read = files.is_remote, False
        self.window = (entry.window[0], entry.window[1])

    def __len__(self) -> int:
        return self.entry.kept

    def __repr__(self) -> str:
        return f"<Scan {self.id!r}: {len(self)} of {self.entry.slices} slices>"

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
        return self.areas[slice(*self.window)]

    @property
    def files(self) -> list[str]:
        """The file that each source slice came from."""
        return self.details().files

    @property
    def skipped(self) -> list[str]:
        """The files that --skip-bad-slices left out, each with its cause."""
        return self.details().skipped

    @cached_property
    def geometry(self) -> Geometry | None:
        """Where the source slices lie in the patient. Image stacks have none."""
        stored = self.details().geometry
        return Geometry(**{name: np.array(v) for name, v in stored.items()}) if stored else None

    def value(self, column: str) -> str | None:
        """Its label, split, patient, or its cell in any column of the label table."""
        cells = {simplified(name): value for name, value in self.columns.items()}
        cells |= {role: getattr(self, role) for role in ("label", "split", "patient")}
        return cells.get(simplified(column), cells.get(column_key(column)))

    def read(self, indices: Sequence[int] | np.ndarray | slice | None = None) -> np.ndarray:
        """Kept slices, all of them by default, as uint8 (n, size, size)."""
        chosen = self._checked(indices)
        pixels = np.empty((len(chosen), self.size, self.size), np.uint8)
        for row, image in zip(pixels, self.iter_slices(chosen), strict=True):
            row[...] = image
        return pixels

    def iter_slices(
        self, indices: Sequence[int] | np.ndarray | slice | None = None
    ) -> Iterator[np.ndarray]:
        """As `read`, but one read-only slice at a time, with no copy."""
        chosen = self._checked(indices)
        checksums = self._per_slice.checksums[chosen].tolist()
        with self.reporting_damage():
            # A server's index is checked once, as each request costs; slices are checked always.
            with_index = not (self.is_remote and self._was_read)
            yield from self._shard.read(
                self._files, chosen.tolist(), checksums, with_index=with_index
            )
        self._was_read = True

    def thumbnails(self) -> np.ndarray:
        """Every source slice, uncropped, as uint8 (source slices, 32, 32)."""
        shard = layout.thumbnail_shard(self.id, self.entry.slices)
        checksums = self.details().thumbnail_checksums
        with self.reporting_damage():
            return np.stack([*shard.read(self._files, range(len(checksums)), checksums)])

    def to_source(self, index: int, row: ArrayLike, column: ArrayLike) -> np.ndarray:
        """The source (slice, row, column) at the centre of stored pixels, as (..., 3)."""
        source_slice = self.window[0] + int(self._checked([index])[0])
        top, bottom, left, right = self._per_slice.boxes[source_slice].tolist()
        rows = top + (np.asarray(row) + 0.5) * (bottom - top) / self.size - 0.5
        columns = left + (np.asarray(column) + 0.5) * (right - left) / self.size - 0.5
        return np.stack(np.broadcast_arrays(source_slice, rows, columns), axis=-1)

    def to_patient(self, index: int, row: ArrayLike, column: ArrayLike) -> np.ndarray:
        """The patient coordinates (LPS, mm) of the centre of stored pixels, as (..., 3)."""
        if self.geometry is None:
            raise CtprepError(f"{self.id} came from image files, which record no position")
        source = self.to_source(index, row, column)
        origin = self.geometry.positions[source[..., 0].astype(int)]
        return origin + source[..., 1:] @ np.stack([self.geometry.down, self.geometry.right])

    def details(self) -> Details:
        with self.reporting_damage():
            entry, details, _ = layout.read_scan_record(self._files, layout.scan_key(self.id))
            if entry.params != layout.params_digest(self._params):
                raise layout.DocumentError("it was cropped with other parameters than the store's")
        if entry.content != self.entry.content:
            raise DamagedScanError(f"scan {self.id} has changed since the store was opened")
        return details

    @contextmanager
    def reporting_damage(self) -> Iterator[None]:
        try:
            yield
        except (FileNotFoundError, ShardError, layout.DocumentError) as error:
            cause = f"{error} is missing" if isinstance(error, FileNotFoundError) else error
            raise _damaged(self.id, cause, self.path) from None

    @cached_property
    def _shard(self) -> Shard:
        return layout.pixel_shard(self.id, len(self), self.size)

    @cached_property
    def _per_slice(self) -> _PerSlice:
        details = self.details()
        return _PerSlice(
            np.array(details.boxes, np.int32),
            np.array(details.areas, np.int32),
            np.array(details.checksums, np.uint32),
        )

    def _checked(self, indices: Sequence[int] | np.ndarray | slice | None) -> np.ndarray:
        if indices is None or isinstance(indices, slice):
            return np.arange(len(self))[indices or slice(None)]
        chosen = np.asarray(indices)
        if chosen.ndim != 1 or (chosen.size and chosen.dtype.kind not in "iu"):
            raise TypeError(f"expected a list of slice numbers, found {indices!r}")
        if chosen.size and not -len(self) <= chosen.min() <= chosen.max() < len(self):
            raise IndexError(f"scan {self.id} has {len(self)} kept slices; asked for {indices}")
        return chosen.astype(np.int64) % len(self)


def _damaged(name: str, cause: object, path: str) -> DamagedScanError:
    return DamagedScanError(
        f"scan {name} is damaged: {cause}. Delete {path} and run `ctprep crop` again"
    )


class Store:
    """A store's scans, in the natural order of their ids.

    Scans that have gone from their source or were excluded stand apart, in `retired`.
    """

    def __init__(self, files: Files, stored: StoredRoot, entries: Sequence[Entry]) -> None:
        self._files, self._root_document = files, stored.document
        self.path = files.root
        self.params = params = stored.root.params
        ordered = sorted(entries, key=lambda entry: natural_key(entry.id))
        self._scans = {e.id: Scan(files, params, e) for e in ordered if e.retired is None}
        self.retired = {e.id: Scan(files, params, e) for e in ordered if e.retired is not None}

    @property
    def excluded(self) -> dict[str, str]:
        """The reason for each excluded scan, by id, whether or not it was ever cropped."""
        return self._recipe.excluded()

    @property
    def failed(self) -> dict[str, str]:
        """Why each scan could not be read when its source was last cropped, by id."""
        return {scan_id: scan.failure for _, scan_id, scan in self._recipe.scans() if scan.failure}

    def layout_of(self, scan: Scan) -> str | None:
        """The --layout of the scan's source."""
        source = self._recipe.sources.get(scan.entry.source)
        return source.reading.layout if source else None

    @cached_property
    def _recipe(self) -> Recipe:
        try:
            return read_recipe(self._files)
        except (FileNotFoundError, layout.DocumentError):
            entries = [scan.entry for scan in [*self, *self.retired.values()]]
            return recipe_from(entries, self._root_document)

    def __len__(self) -> int:
        return len(self._scans)

    def __iter__(self) -> Iterator[Scan]:
        return iter(self._scans.values())

    def __contains__(self, scan_id: object) -> bool:
        return scan_id in self._scans

    def __getitem__(self, scan_id: str) -> Scan:
        if scan_id in self._scans:
            return self._scans[scan_id]
        if scan_id in self.retired:
            reason = self.retired[scan_id].entry.retired
            raise KeyError(f"scan {scan_id} is retired ({reason}); it is in store.retired")
        raise KeyError(f"no scan {scan_id!r} in {self.path}")

    def __repr__(self) -> str:
        return f"<Store {self.path!r}: {len(self)} scans>"


def require_root(files: Files) -> StoredRoot:
    if (stored := read_root(files)) is None:
        raise StoreError(
            f"there is no store at {files.root}; make one with `ctprep crop`, or name it with "
            "--store"
        )
    return stored


def open(store: Location = "data.zarr") -> Store:
    """Open a store for reading. Only its index is read."""
    files = files_at(store)
    root = require_root(files)
    catalog = read_catalog(files)
    for key, cause in catalog.damaged.items():
        raise _damaged(key, cause, files.path(layout.scan_folder(key)))
    return Store(files, root, list(catalog.entries.values()))
