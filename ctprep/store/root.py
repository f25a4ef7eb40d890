"""A store's root document, which has a copy, since nothing can be read without it."""

import json
from collections.abc import Iterator
from dataclasses import asdict
from functools import lru_cache
from itertools import chain, product
from typing import Any, NamedTuple

from ctprep import __version__
from ctprep.errors import CtprepError, StoreError
from ctprep.params import METHODS, Params
from ctprep.store import layout
from ctprep.store.catalog import read_catalog
from ctprep.store.files import Files
from ctprep.store.migrations import FORMAT
from ctprep.store.records import Root
from ctprep.support.atomic import PARTIAL

COPIES = ("", layout.RECIPE)
# What a run that was killed at its very start leaves, and what a fresh disk holds.
LEFTOVERS = {layout.INDEX, layout.LOCK, ".DS_Store", "lost+found"}


class StoredRoot(NamedTuple):
    root: Root
    document: dict[str, Any]  # as on disk; empty where it had to be rebuilt
    is_current: bool  # whether it is intact, and of this format


def write_root(files: Files, root: Root) -> None:
    settings = {"format": FORMAT, "version": __version__, **asdict(root)}
    # The copy goes first, so that a new root means a new copy too.
    layout.write_document(files, layout.RECIPE, layout.closed_folder(ctprep=settings), sync=True)
    layout.write_document(files, "", layout.group(ctprep=settings), sync=True)


def read_root(files: Files, hint: Params | None = None) -> StoredRoot | None:
    """None where a store can be made. `hint` is a guess at parameters that were lost."""
    for folder in COPIES:
        try:
            document = _settings(data := files.read(layout.metadata_name(folder)))
            version = document["format"] + 0
            if version <= FORMAT:
                root = _root(data)
                return StoredRoot(root, document, version == FORMAT and not folder)
        except StoreError:
            raise
        except (FileNotFoundError, CtprepError, ValueError, KeyError, TypeError):
            continue
        raise StoreError(
            f"{files.root} has format version {version}, and ctprep {__version__} reads up to "
            f"{FORMAT}; upgrade ctprep"
        )
    names = [name for name in files.children() if not name.endswith(PARTIAL)]
    if layout.INDEX in names:
        names += [f"{layout.INDEX}/{name}" for name in files.children(layout.INDEX)]
    return StoredRoot(_rebuilt(files, hint), {}, False) if set(names) - LEFTOVERS else None


def _settings(data: bytes) -> dict[str, Any]:
    return json.loads(data)["attributes"]["ctprep"]


@lru_cache(maxsize=1)  # a worker reads it before each scan
def _root(data: bytes) -> Root:
    settings = _settings(data)
    return Root(Params(**settings["params"]), settings["anonymous"])


def _rebuilt(files: Files, hint: Params | None) -> Root:
    """From the scans, which record only a digest of their parameters."""
    entries = list(read_catalog(files).entries.values())
    if not entries:
        raise StoreError(
            f"{files.root} is not empty and is not a ctprep store; choose another --store"
        )
    for params in chain([hint] if hint else [], _usual_params(files, entries[0].id)):
        if layout.params_digest(params) == entries[0].params:
            return Root(params, anonymous=not any(entry.source for entry in entries))
    raise StoreError(
        f"{files.path(layout.METADATA)} is damaged. The scans are whole: run `ctprep crop` with "
        "the parameters that made this store, and it will be written again"
    )


def _usual_params(files: Files, scan_id: str) -> Iterator[Params]:
    try:
        array = files.read(
            layout.metadata_name(f"{layout.scan_folder(layout.scan_key(scan_id))}/0")
        )
        size = json.loads(array)["shape"][-1]
    except (FileNotFoundError, ValueError):
        return
    for k, alpha, method, spatial in product(range(1, 17), (0.5, 1), METHODS, (True, False)):
        yield Params(k, Params.t, alpha, size, method, spatial)
