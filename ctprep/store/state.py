"""All that a store says of itself, before a run changes anything."""

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any

from ctprep.metadata.recipe import Recipe
from ctprep.params import Params
from ctprep.store import layout
from ctprep.store.catalog import Catalog, read_catalog
from ctprep.store.files import Files
from ctprep.store.recipe_file import recipe_if_intact
from ctprep.store.records import Entry, Root
from ctprep.store.root import read_root


@dataclass(frozen=True)
class StoreState:
    files: Files
    root: Root | None = None  # None where there is no store yet
    root_document: dict[str, Any] = field(default_factory=dict)
    is_current: bool = False  # whether the root is intact, and of this format
    catalog: Catalog = field(default_factory=Catalog)
    recipe: Recipe | None = None  # None in format 1, and where it was lost
    recipe_parts: frozenset[str] = frozenset()

    @classmethod
    def read(cls, files: Files, hint: Params | None = None) -> "StoreState":
        if (stored := read_root(files, hint)) is None:
            return cls(files)
        return cls(files, *stored, read_catalog(files), *recipe_if_intact(files))

    def incomplete(self, entries: Collection[Entry]) -> set[str]:
        """Ids of those whose files have been deleted or cut short since they were stored."""
        if self.root is None:
            return set()
        lengths: dict[str, tuple[str, int | None]] = {}  # file to its scan, and its right length
        for entry in entries:
            shards = layout.shards(entry, self.root.params)
            for shard in shards:
                right = entry.sizes.get(layout.below_scan(shard), shard.plain_size)
                lengths[shard.name] = (entry.id, right)
                lengths[layout.metadata_name(shard.array)] = (entry.id, None)
            lengths[layout.metadata_name(shards[0].array.rpartition("/")[0])] = (entry.id, None)
        found = zip(lengths.values(), self.files.sizes(list(lengths)), strict=True)
        cut = {name for (name, right), size in found if not size or right not in (None, size)}
        expected = layout.params_digest(self.root.params)
        return cut | {entry.id for entry in entries if entry.params != expected}
