"""The id map of an anonymous store: a private file that holds all its paths."""

import csv
import hashlib
import os
import secrets
from collections import Counter
from dataclasses import dataclass, field, replace
from itertools import count
from typing import NamedTuple

from ctprep.errors import CtprepError
from ctprep.identity import uid_digest
from ctprep.metadata.recipe import NO_SOURCE, KnownScan, Recipe, SourceRecipe
from ctprep.store import mask_paths
from ctprep.store.location import Location
from ctprep.store.state import StoreState
from ctprep.support.atomic import write_atomically
from ctprep.support.tables import from_csv_cell, to_csv
from ctprep.support.text import natural_key

SUFFIX = ".ids.csv"
SEE_MAP = "the id map gives the cause"


class MapRow(NamedTuple):
    scan: str
    original: str
    source: str
    path: str
    layout: str = ""  # these are absent from the map of a format 1 store
    failure: str = ""
    store: str = ""  # these two stand in the first row
    secret: str = ""
    masks: str = ""  # where the masks of its source lie, and those that its rows name


@dataclass(frozen=True)
class IdMap:
    path: str
    store: str = ""  # where its store was when it was last written
    secret: str = ""  # keeps the names in a table's keys from being guessed
    rows: dict[str, MapRow] = field(default_factory=dict)  # by anonymous id

    @classmethod
    def read(cls, path: str) -> "IdMap":
        if not os.path.exists(path):
            return cls(path)
        with open(path, newline="", encoding="utf-8-sig", errors="surrogateescape") as file:
            header, *lines = [line for line in csv.reader(file) if line] or [[]]
        is_ours = len(header) >= 4 and tuple(header) == MapRow._fields[: len(header)]
        if not is_ours or any(len(line) != len(header) for line in lines):
            raise CtprepError(f"{path} is not a map of anonymous ids as ctprep wrote it")
        rows = [MapRow(*map(from_csv_cell, line)) for line in lines]
        owner = next((row for row in rows if row.secret), MapRow("", "", "", ""))
        bare = {row.scan: row._replace(store="", secret="") for row in rows}
        return cls(path, owner.store, owner.secret, bare)

    @classmethod
    def of(cls, state: StoreState, named: Location | None) -> "IdMap":
        """The store's own map, or a new one."""
        files, map_id = state.files, state.recipe and state.recipe.map_id
        is_new = not (state.root and state.root.anonymous)
        usual = files.beside(SUFFIX)
        own_name = f"{usual.removesuffix(SUFFIX)}-{uid_digest(files.root)[:8]}{SUFFIX}"
        paths = [own_name] if os.path.exists(own_name) else [usual, own_name]
        for path in [os.fspath(named)] if named else paths:
            found = cls.read(os.path.realpath(os.path.expanduser(path)))
            if (found.path + os.sep).startswith(files.root + os.sep):
                raise CtprepError(f"{path} would give the paths away; keep it outside the store")
            # A map of format 1 names no store, and every store in S3 would look for it here.
            is_free = not found.secret and not (found.rows and is_new and files.is_remote)
            if found.id == map_id if map_id else is_free or found.store == files.root:
                secret = found.secret or f"key-{secrets.token_hex(16)}"
                return replace(found, store=files.root, secret=secret)
        raise CtprepError(
            f"{named or usual} is missing, or is the id map of another store. Name "
            + ("a new file" if is_new else f"the map of {files.root}")
            + " with --id-map"
            + ("" if is_new else ". If it is lost, crop into a new --store")
        )

    @property
    def id(self) -> str:
        return uid_digest(self.secret)

    def aliases(self) -> dict[str, str]:
        """The anonymous id of each true one."""
        return {row.original: row.scan for row in self.rows.values()}

    def salted(self, digest: str) -> str:
        return hashlib.blake2b(digest.encode(), key=self.secret.encode(), digest_size=8).hexdigest()

    def row(self, alias: str) -> MapRow:
        if alias not in self.rows:
            raise CtprepError(
                f"the store's {alias} is not in {self.path}; name the store's map with --id-map, "
                "or crop into a new --store"
            )
        return self.rows[alias]

    def including(self, recipe: Recipe) -> "IdMap":
        """With a row for each of the recipe's scans. A scan keeps the number that it once got."""
        aliases, rows = self.aliases(), dict(self.rows)
        numbers = count(1 + max((int(alias.rpartition("-")[2]) for alias in rows), default=0))
        for source, scan_id, scan in sorted(recipe.scans(), key=lambda each: natural_key(each[1])):
            layout = recipe.sources[source].reading.layout or ""
            for name in [*scan.former_ids, scan_id]:
                if name not in aliases:
                    aliases[name] = f"scan-{next(numbers):06}"
                row = MapRow(aliases[name], name, source, scan.path, layout, scan.failure or "")
                row = row._replace(masks=mask_paths.paths_of(recipe.sources[source], scan))
                if name == scan_id or row.scan not in rows:
                    rows[row.scan] = row
        return replace(self, rows=rows)

    def save(self) -> None:
        first, *rest = self.rows.values()
        text = to_csv([MapRow._fields, first._replace(store=self.store, secret=self.secret), *rest])
        write_atomically(self.path, [text.encode(errors="surrogateescape")], sync=True, mode=0o600)

    def hidden(self, recipe: Recipe) -> Recipe:
        """As the store holds it: with no path, and no message that may name one."""
        aliases, sources = self.aliases(), {}
        for number, (path, source) in enumerate(sorted(recipe.sources.items()), 1):
            scans = {
                aliases[scan_id]: _renamed(scan, aliases, "", scan.failure and SEE_MAP)
                for scan_id, scan in source.scans.items()
            }
            name = path if path == NO_SOURCE else f"source-{number}"
            sources[name] = replace(
                source, scans=scans, reading=replace(source.reading, layout=None)
            )
        return mask_paths.hidden(replace(recipe, sources=sources, map_id=self.id))

    def revealed(self, recipe: Recipe) -> Recipe:
        originals = {alias: row.original for alias, row in self.rows.items()}
        sources: dict[str, SourceRecipe] = {}
        for name, stored in recipe.sources.items():
            rows = [self.row(alias) for alias in stored.scans]
            source = mask_paths.revealed(stored, [row.masks for row in rows])
            scans = {
                row.original: _renamed(scan, originals, row.path, row.failure or None)
                for row, scan in zip(rows, source.scans.values(), strict=True)
            }
            # After a kill, the map may already show where some scans have moved to.
            path, layout = Counter((row.source, row.layout) for row in rows).most_common(1)[0][0]
            path = name if name == NO_SOURCE else path
            scans |= sources[path].scans if path in sources else {}
            reading = replace(source.reading, layout=layout or None)
            sources[path] = replace(source, scans=scans, reading=reading)
        return replace(recipe, sources=sources)


def _renamed(scan: KnownScan, names: dict[str, str], path: str, failure: str | None) -> KnownScan:
    former = [names[name] for name in scan.former_ids]
    best = scan.best and names.get(scan.best, "")
    return replace(scan, path=path, former_ids=former, best=best, failure=failure)
