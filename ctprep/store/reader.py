"""Reading a store. It holds no open files, so it survives fork and pickling."""

from collections.abc import Iterator, Sequence
from functools import cached_property

from ctprep.errors import StoreError
from ctprep.metadata.recipe import Recipe
from ctprep.store import layout
from ctprep.store.catalog import read_catalog
from ctprep.store.files import Files
from ctprep.store.location import Location, files_at
from ctprep.store.migrations import recipe_from
from ctprep.store.recipe_file import read_recipe
from ctprep.store.records import Entry
from ctprep.store.root import StoredRoot, read_root
from ctprep.store.scan import Scan, damaged
from ctprep.support.text import natural_key


class Store:
    """A store's scans, in the natural order of their ids.

    Scans that have gone from their source or were excluded stand apart, in `retired`.
    """

    def __init__(self, files: Files, stored: StoredRoot, entries: Sequence[Entry]) -> None:
        self._files, self._root_document = files, stored.document
        self.path = files.root
        self.params = params = stored.root.params
        self.anonymous = stored.root.anonymous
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

    @cached_property
    def _in_order(self) -> list[Scan]:
        return list(self)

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
    return Store(files, root, list(catalog.entries.values()))
