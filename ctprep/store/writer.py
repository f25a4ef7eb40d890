"""Changing a store, so that it is whole wherever the run is killed.

A run first lists in the index the scans that it may touch. Readers look those up in the scans'
own records, and a record is the last thing written for a scan and the first thing deleted.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace

import numpy as np

from ctprep.errors import StorageError, StoreError
from ctprep.params import Params
from ctprep.store import layout
from ctprep.store.catalog import Catalog, read_catalog, stored_keys
from ctprep.store.files import Files
from ctprep.store.records import Details, Entry, Root
from ctprep.support.atomic import PARTIAL
from ctprep.support.text import differences


def remove_scan(files: Files, key: str) -> None:
    files.delete(f"{layout.scan_folder(key)}/{layout.METADATA}")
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
    with suppress(FileNotFoundError):
        if layout.read_root(files).params == params:
            return
    raise StorageError(f"a worker cannot find this run's store at {files.root}; all must share it")


def existing_root(files: Files, wanted: Root, *, overwrite: bool) -> Root | None:
    """The store's settings, or None where a store can be created. Refuses anything else."""
    try:
        stored = layout.read_root(files)
    except FileNotFoundError:
        # A run that was killed at its very start leaves its lock and a partial root.
        names = [name for name in files.children() if not name.endswith(PARTIAL)]
        if layout.INDEX in names:
            names += [f"{layout.INDEX}/{name}" for name in files.children(layout.INDEX)]
        if set(names) - {layout.INDEX, layout.LOCK, ".DS_Store", "lost+found"}:
            raise StoreError(
                f"{files.root} is not empty and is not a ctprep store; choose another --store"
            ) from None
        return None
    difference = differences(stored.params, wanted.params)
    if not difference and stored.anonymous != wanted.anonymous:
        difference = f"it was made {'with' if stored.anonymous else 'without'} --anonymous-ids"
    if difference and not overwrite:
        raise StoreError(
            f"{files.root} has other parameters: {difference}. Give the same ones, choose "
            "another --store, or pass --overwrite to start it afresh"
        )
    return stored


class Writer:
    """The one run that may change a store. Nothing changes before `begin`."""

    def __init__(self, files: Files, wanted: Root, *, overwrite: bool) -> None:
        self.files, self.params = files, wanted.params
        self._stored_root = existing_root(files, wanted, overwrite=overwrite)
        self.afresh = overwrite or self._stored_root is None
        self._catalog = Catalog({}, [], {}, False) if self.afresh else read_catalog(files)
        self._pending: set[str] = set()
        self.entries = self._catalog.entries
        self.root = self._stored_root if self._stored_root and not overwrite else wanted

    @classmethod
    @contextmanager
    def locked(cls, files: Files, wanted: Root, *, overwrite: bool) -> Iterator["Writer"]:
        existing_root(files, wanted, overwrite=overwrite)  # leave no lock in a foreign folder
        with files.lock(layout.LOCK):
            yield cls(files, wanted, overwrite=overwrite)

    def incomplete(self) -> set[str]:
        """Ids of the scans whose files have been deleted or cut short since they were stored."""
        lengths: dict[str, tuple[str, int | None]] = {}  # file to its scan, and its right length
        for entry in self.entries.values():
            shards = layout.shards(entry, self.params.size)
            lengths |= {shard.name: (entry.id, shard.size) for shard in shards}
            lengths[f"{shards[0].array.rpartition('/')[0]}/{layout.METADATA}"] = (entry.id, None)
        found = zip(lengths.values(), self.files.sizes(list(lengths)), strict=True)
        cut = {name for (name, right), size in found if not size or right not in (None, size)}
        expected = layout.params_digest(self.params)
        return cut | {entry.id for entry in self.entries.values() if entry.params != expected}

    def begin(self, scan_ids: set[str], root: Root) -> None:
        """Announce the scans that this run may change."""
        files = self.files
        if self.afresh and self._stored_root is not None:
            old = stored_keys(files)
            layout.write_index(files, [], old)
            list(files.map(lambda key: remove_scan(files, key), old))
        if self._stored_root != root:
            layout.write_root(files, root)
        if self._catalog.current and not scan_ids:
            return
        layout.write_document(files, layout.SCANS, layout.group())
        for folder in ("", f"{layout.INDEX}/"):
            for name in files.children(folder):
                if name.endswith(PARTIAL) or (self.afresh and name.startswith(layout.CACHE_PREFIX)):
                    files.delete(folder + name)
        self._sweep([*self._catalog.unfinished, *self._catalog.damaged])
        self._pending = set(scan_ids)
        self._catalog.current = False
        self._write_index()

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
        if not self.files.sizes([f"{layout.scan_folder(key)}/{layout.METADATA}"])[0]:
            self.entries.pop(scan_id, None)
            remove_scan(self.files, key)
            self._pending.discard(scan_id)

    def finish(self) -> None:
        if not self._catalog.current:
            self._write_index()

    def _sweep(self, keys: list[str]) -> None:
        present = set(stored_keys(self.files)).intersection(keys) if keys else set()
        list(self.files.map(lambda key: remove_scan(self.files, key), present))

    def _write_index(self) -> None:
        settled = [entry for entry in self.entries.values() if entry.id not in self._pending]
        layout.write_index(self.files, settled, map(layout.scan_key, self._pending))
