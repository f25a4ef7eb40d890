"""Changing a store, so that it is whole wherever the run is killed.

A run first lists in the index the scans that it may touch. Readers look those up in the scans'
own records, and a record is the last thing written for a scan and the first thing deleted.
"""

from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import Self

import numpy as np

from ctprep.errors import StorageError
from ctprep.grid import Grid
from ctprep.metadata.recipe import Recipe
from ctprep.params import Params
from ctprep.store import layout, ome, parts
from ctprep.store.catalog import stored_keys
from ctprep.store.files import Files
from ctprep.store.index import write_index
from ctprep.store.recipe_file import StoredRecipe, write_recipe
from ctprep.store.records import Details, Entry, Root
from ctprep.store.root import read_root, write_root
from ctprep.store.state import StoreState
from ctprep.support.atomic import PARTIAL


def remove_scan(files: Files, key: str) -> None:
    files.delete(layout.metadata_name(layout.scan_folder(key)))
    files.delete_tree(layout.scan_folder(key))


class ScanCommit:
    """Replaces one scan: `write` its arrays, then `finish` with its record."""

    def __init__(self, files: Files, params: Params, entry: Entry) -> None:
        self._files, self._params, self._entry = files, params, entry
        self._shards = layout.shards(entry, params)

    def write(self, arrays: Sequence[Iterable[np.ndarray]]) -> None:
        """In the order of `layout.shards`."""
        _require_same_store(self._files, self._params)
        remove_scan(self._files, layout.scan_key(self._entry.id))
        self._written = []
        for shard, slices in zip(self._shards, arrays, strict=True):
            layout.write_array_metadata(self._files, shard)
            self._written.append(shard.write(self._files, slices))

    def finish(self, details: Details, grid: Grid, flags: dict[str, str]) -> Entry:
        """Returns the entry with its digests filled in."""
        entry, names = self._entry, sorted(self._entry.masks)
        pixels, thumbnails, *masks = (written.checksums for written in self._written)
        pairs = zip(self._shards, self._written, strict=True)
        compressed = {layout.below_scan(shard): each for shard, each in pairs if shard.compressed}
        details = replace(
            details,
            checksums=pixels,
            thumbnail_checksums=thumbnails,
            mask_checksums=dict(zip(names, masks, strict=True)),
            lengths={array: each.lengths for array, each in compressed.items()},
        )
        entry = replace(
            entry,
            flags=flags,
            params=layout.params_digest(self._params),
            content=layout.digest(pixels),
            sizes={array: each.size for array, each in compressed.items()},
        )
        labels = f"{layout.scan_folder(layout.scan_key(entry.id))}/{layout.LABELS}"
        groups = {f"{labels}/{layout.mask_folder(name)}": ome.label(name, grid) for name in names}
        groups |= {labels: ome.labels([*map(layout.mask_folder, names)])} if names else {}
        for folder, attributes in groups.items():
            layout.write_document(self._files, folder, layout.group(ome=attributes))
        layout.write_scan_record(self._files, entry, details, ome.image(entry.id, grid))
        return entry


def _require_same_store(files: Files, params: Params) -> None:
    """A cluster's worker may not see the store, or may outlive the run that it worked for."""
    stored = read_root(files)
    if stored is None or stored.root.params != params:
        raise StorageError(
            f"a worker cannot find this run's store at {files.root}; all workers must share it"
        )


class Writer:
    """The one run that may change a store. `hint` is as for `read_root`."""

    def __init__(self, files: Files, hint: Params | None = None) -> None:
        self.files, self._hint = files, hint
        self._lock = ExitStack()
        self._pending: set[str] = set()
        self._changes: dict[str, Entry | None] = {}  # since the index was last written

    def __enter__(self) -> Self:
        """A store that exists is locked at once. A new one leaves no trace until `claim`."""
        with ExitStack() as lock:
            if read_root(self.files, self._hint) is not None:
                lock.enter_context(self.files.lock(layout.LOCK))
                self.state = StoreState.read(self.files, self._hint)
            else:
                self.state = StoreState(self.files)
            self._lock = lock.pop_all()
        self.entries = dict(self.state.catalog.entries)
        self._index, self._is_indexed = self.state.catalog.index, self.state.catalog.current
        self._recipe = StoredRecipe(self.state.recipe, self.state.recipe_parts)
        return self

    def __exit__(self, *error: object) -> None:
        self._lock.close()

    def claim(self, root: Root) -> None:
        """Create the store if it is new."""
        if self.state.root is None:
            self._lock.enter_context(self.files.lock(layout.LOCK))
            if read_root(self.files) is not None:
                raise self.files.busy()
            write_root(self.files, root)

    def save_recipe(self, recipe: Recipe) -> None:
        """It goes before any scan changes, so that the next run can finish what this one began."""
        if recipe != self._recipe.recipe:
            self._recipe = write_recipe(self.files, recipe, self._recipe.saved)

    def begin(self, root: Root, changing: set[str], removing: Sequence[str]) -> None:
        """Announce the scans that this run may change, and remove those that must go first."""
        files, state = self.files, self.state
        is_sound = state.is_current and files.sizes([layout.metadata_name(layout.RECIPE)])[0]
        if state.root is not None and not is_sound:
            write_root(files, state.root)  # an earlier release must not read what follows
        if not self._is_indexed or changing or removing:
            layout.write_document(files, layout.SCANS, layout.group())
            for folder in ("", f"{layout.INDEX}/", f"{layout.RECIPE}/"):
                for name in files.children(folder):
                    if name.endswith(PARTIAL):
                        files.delete(folder + name)
            self._sweep([*state.catalog.unfinished, *state.catalog.damaged])
            self._pending, self._is_indexed = changing | set(removing), False
            self._write_index()
            self._sweep(list(map(layout.scan_key, removing)))
            for scan_id in removing:
                self._forget(scan_id)
            self._pending = set(changing)
        if removing:
            self._write_index()
            self._drop_other_parts()  # they hold names, and the store may be turning anonymous
        if state.root not in (None, root):
            write_root(files, root)

    def committed(self, entry: Entry) -> None:
        """Note a scan that a worker has written."""
        self.entries[entry.id] = self._changes[entry.id] = entry
        self._pending.discard(entry.id)

    def amend(self, entry: Entry) -> None:
        """Change what a stored scan's record says, leaving its pixels alone."""
        key = layout.scan_key(entry.id)
        try:
            _, details, attributes = layout.read_scan_record(self.files, key)
            layout.write_scan_record(self.files, entry, details, attributes)
        except (FileNotFoundError, layout.DocumentError):
            pass  # the index still names the scan, so reading it reports the damage
        self.committed(entry)

    def forget_if_removed(self, scan_id: str) -> None:
        """After a failure: the scan's older version may or may not have outlived it."""
        key = layout.scan_key(scan_id)
        if not self.files.sizes([layout.metadata_name(layout.scan_folder(key))])[0]:
            self._forget(scan_id)
            remove_scan(self.files, key)
            self._pending.discard(scan_id)

    def finish(self) -> None:
        if not self._is_indexed:
            self._write_index()
        self._drop_other_parts()

    def _drop_other_parts(self) -> None:
        """Those that this run has replaced, and any that a killed one left."""
        parts.drop_other_parts(self.files, layout.INDEX, self._index.saved)
        parts.drop_other_parts(self.files, layout.RECIPE, self._recipe.saved)

    def _forget(self, scan_id: str) -> None:
        self.entries.pop(scan_id, None)
        self._changes[scan_id] = None

    def _sweep(self, keys: list[str]) -> None:
        present = set(stored_keys(self.files)).intersection(keys) if keys else set()
        list(self.files.map(lambda key: remove_scan(self.files, key), present))

    def _write_index(self) -> None:
        self._index = write_index(self.files, self._index.updated(self._changes), self._pending)
        self._changes = {}
