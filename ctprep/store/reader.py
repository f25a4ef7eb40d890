"""Reading a store. It holds no open files, so it survives fork and pickling."""

from collections.abc import Iterator
from functools import cached_property
from itertools import chain, compress
from typing import Any

from ctprep.errors import StoreError
from ctprep.metadata.recipe import Recipe
from ctprep.store import layout
from ctprep.store.catalog import read_catalog
from ctprep.store.files import Files
from ctprep.store.index import Index
from ctprep.store.listed_scan import ListedScan
from ctprep.store.location import Location, files_at
from ctprep.store.migrations import recipe_from
from ctprep.store.recipe_file import recipe_if_intact
from ctprep.store.root import StoredRoot, read_root
from ctprep.store.scan import Scan, damaged


class Store:
    """A store's scans, in the natural order of their ids.

    Scans that have gone from their source or were excluded stand apart, in `retired`.
    """

    def __init__(self, files: Files, stored: StoredRoot, index: Index) -> None:
        self._files, self._root_document = files, stored.document
        self.path = files.root
        self.params = stored.root.params
        self.anonymous = stored.root.anonymous
        self._parts = index.parts
        self._in_use = [[why is None for why in part.column("retired")] for part in self._parts]
        self._count = sum(map(sum, self._in_use))

    @cached_property
    def retired(self) -> dict[str, Scan]:
        return {scan.id: scan for scan in self._listed(in_use=False)}

    def with_retired(self) -> list[Scan]:
        """The scans in use, and then the retired ones."""
        return [*self, *self.retired.values()]

    @cached_property
    def _in_order(self) -> list[Scan]:
        return list(self._listed(in_use=True))

    @cached_property
    def _scans(self) -> dict[str, Scan]:
        return {scan.id: scan for scan in self}

    def _listed(self, *, in_use: bool) -> Iterator[Scan]:
        for part, uses in zip(self._parts, self._in_use, strict=True):
            if in_use in uses:
                names = zip(*map(part.column, ("id", "label", "split")), strict=True)
                for position, each in enumerate(names):
                    if uses[position] == in_use:
                        yield ListedScan(self._files, self.params, part, position, each)

    def field(self, name: str) -> Iterator[Any]:
        """One attribute of each scan's entry, far quicker than a loop over the scans."""
        columns = (part.column(name) for part in self._parts)
        return chain.from_iterable(map(compress, columns, self._in_use))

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
        entries = (entry for part in self._parts for entry in part.entries)
        return recipe_if_intact(self._files).recipe or recipe_from(entries, self._root_document)

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[Scan]:
        return iter(self._in_order)

    def __contains__(self, scan_id: object) -> bool:
        return scan_id in self._scans

    def __getitem__(self, scan_id: str | int) -> Scan:
        """By id, or by position."""
        if not isinstance(scan_id, str):
            return self._in_order[scan_id]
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


def open(store: Location | Store = "data.zarr") -> Store:
    """Open a store for reading. Only its index is read. One that is open is returned as it is."""
    if isinstance(store, Store):
        return store
    files = files_at(store)
    root = require_root(files)
    catalog = read_catalog(files)
    for key, cause in catalog.damaged.items():
        raise damaged(key, cause, files.path(layout.scan_folder(key)))
    return Store(files, root, catalog.index)
