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
from ctprep.metadata.recipe import Recipe
from ctprep.params import Params
from ctprep.store import layout
from ctprep.store.catalog import stored_keys
from ctprep.store.files import Files
from ctprep.store.recipe_file import write_recipe
from ctprep.store.records import Details, Entry, Root
from ctprep.store.root import read_root, write_root
from ctprep.store.state import StoreState
from ctprep.support.atomic import PARTIAL


def remove_scan(files: Files, key: str) -> None:
    files.delete(layout.metadata_name(layout.scan_folder(key)))
    files.delete_tree(layout.scan_folder(key))


def commit_scan(
    files: Files,
    params: Params,
    entry: Entry,
    details: Details,
    pixels: Iterable[np.ndarray],
    thumbnails: np.ndarray,
    scale: tuple[list[float], list[str | None]],
) -> Entry:
    """Replace one scan, and return its entry with the digests filled in."""
    _require_same_store(files, params)
    remove_scan(files, layout.scan_key(entry.id))
    checksums = []
    for shard, slices in zip(layout.shards(entry, params.size), (pixels, thumbnails), strict=True):
        layout.write_document(files, shard.array, shard.metadata())
        checksums.append(shard.write(files, slices))
    details = replace(details, checksums=checksums[0], thumbnail_checksums=checksums[1])
    entry = replace(entry, params=layout.params_digest(params), content=layout.digest(checksums[0]))
    layout.write_scan_record(files, entry, details, layout.image_metadata(entry.id, *scale))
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
        self._recipe, self._is_indexed = self.state.recipe, self.state.catalog.current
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
        if recipe != self._recipe:
            write_recipe(self.files, recipe)
            self._recipe = recipe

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
                del self.entries[scan_id]
            self._pending = set(changing)
        if state.root not in (None, root):
            write_root(files, root)
        if removing:
            self._write_index()

    def drop_caches(self) -> None:
        for name in self.files.children(layout.INDEX):
            if name.startswith(layout.CACHE_PREFIX):
                self.files.delete(f"{layout.INDEX}/{name}")

    def committed(self, entry: Entry) -> None:
        """Note a scan that a worker has written."""
        self.entries[entry.id] = entry
        self._pending.discard(entry.id)

    def amend(self, entry: Entry) -> None:
        """Change what a stored scan's record says, leaving its pixels alone."""
        key = layout.scan_key(entry.id)
        try:
            _, details, ome = layout.read_scan_record(self.files, key)
            layout.write_scan_record(self.files, entry, details, ome)
        except (FileNotFoundError, layout.DocumentError):
            pass  # the index still names the scan, so reading it reports the damage
        self.committed(entry)

    def forget_if_removed(self, scan_id: str) -> None:
        """After a failure: the scan's older version may or may not have outlived it."""
        key = layout.scan_key(scan_id)
        if not self.files.sizes([layout.metadata_name(layout.scan_folder(key))])[0]:
            self.entries.pop(scan_id, None)
            remove_scan(self.files, key)
            self._pending.discard(scan_id)

    def finish(self) -> None:
        if not self._is_indexed:
            self._write_index()

    def _sweep(self, keys: list[str]) -> None:
        present = set(stored_keys(self.files)).intersection(keys) if keys else set()
        list(self.files.map(lambda key: remove_scan(self.files, key), present))

    def _write_index(self) -> None:
        settled = [entry for entry in self.entries.values() if entry.id not in self._pending]
        layout.write_index(self.files, settled, map(layout.scan_key, self._pending))
