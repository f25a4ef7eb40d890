"""Listing a source: its folders, those inside zips too, each after the folders below it."""

import os
import zipfile
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from ctprep.errors import ScanError
from ctprep.sources.folder import File, Folder
from ctprep.sources.scan import Skipped, Unreadable
from ctprep.sources.zips import IS_SPLIT, SPLIT_PART, open_zip

SYSTEM_NAMES = {"__macosx", "thumbs.db", "desktop.ini", "@eadir", "$recycle.bin", "lost+found"}
ZARR_MARKERS = {"zarr.json", ".zgroup", ".zarray"}
HIDDEN = "hidden or system files"
ZARR = "Zarr stores"


class FolderFiles(NamedTuple):
    folder: Folder
    files: list[File]


Listed = FolderFiles | Skipped | Unreadable


def list_source(source: str, store: str | None = None) -> Iterator[Listed]:
    """List `source`, a folder or a file, and stay out of the folder `store`."""
    if os.path.isdir(source):
        yield from _list_folder(Folder("", source), store, ())
    elif source.lower().endswith(".zip"):
        yield from _list_zip(Folder("", source))
    elif SPLIT_PART.search(source):
        yield Unreadable("", IS_SPLIT)
    else:
        status = os.stat(source)
        parent, name = os.path.split(source)
        yield FolderFiles(Folder("", parent), [File(name, status.st_size, status.st_mtime_ns)])


def _is_hidden(name: str) -> bool:
    return name.startswith((".", "~$")) or name.lower() in SYSTEM_NAMES


def _list_folder(folder: Folder, store: str | None, ancestors: tuple[str, ...]) -> Iterator[Listed]:
    shown = folder.path or folder.location
    real = os.path.realpath(folder.location)
    if real in ancestors:
        yield Skipped("links back to a folder above", shown)
        return
    try:
        entries = sorted(os.scandir(folder.location), key=lambda entry: entry.name)
    except OSError as error:
        yield Unreadable(folder.path, f"the folder cannot be read: {error.strerror}")
        return
    if real == store or not ZARR_MARKERS.isdisjoint(entry.name for entry in entries):
        yield Skipped(ZARR, shown)
        return
    if not entries:
        yield Skipped("empty folders", shown)
    files = []
    for entry in entries:
        name = entry.name
        if _is_hidden(name):
            if not name.startswith(".ctprep"):  # our own are not worth a word
                yield Skipped(HIDDEN, folder.below(name))
            continue
        try:
            if entry.is_dir():
                below = Folder(folder.below(name), entry.path)
                yield from _list_folder(below, store, (*ancestors, real))
                continue
            status = entry.stat()
        except OSError as error:
            if "." in name:  # it may be a slice, whose scan must then fail
                files.append(File(name, 0, 0))
            else:
                cause = f"the link cannot be followed: {error.strerror}"
                yield Unreadable(folder.below(name), cause)
            continue
        if not entry.is_file():
            yield Skipped(HIDDEN, folder.below(name))
        elif name.lower().endswith(".zip"):
            yield from _list_zip(Folder(folder.below(name), entry.path))
        elif name.lower().endswith(".zip.001"):
            yield Unreadable(folder.below(name), IS_SPLIT)
        elif SPLIT_PART.search(name):
            yield Skipped("parts of split zips", folder.below(name))
        else:
            files.append(File(name, status.st_size, status.st_mtime_ns))
    yield FolderFiles(folder, files)


def _list_zip(top: Folder) -> Iterator[Listed]:
    try:
        entries = open_zip(top.location)[1]
    except ScanError as error:
        yield Unreadable(top.path, str(error))
        return
    except (OSError, ValueError, NotImplementedError, zipfile.BadZipFile) as error:
        yield Unreadable(top.path, f"the zip cannot be read ({error}); fetch it again")
        return
    folders: dict[str, list[File]] = defaultdict(list)
    for path, info in entries.items():
        inside, _, name = path.rpartition("/")
        if any(map(_is_hidden, path.split("/"))):
            yield Skipped(HIDDEN, top.below(path))
        elif name.lower().endswith(".zip"):
            cause = "a zip inside a zip is not read; unpack the outer one"
            yield Unreadable(top.below(path), cause)
        else:
            folders[inside].append(File(name, info.file_size, info.CRC))
    for inside in sorted(folders, reverse=True):
        path = top.below(inside).rstrip("/")
        yield FolderFiles(Folder(path, top.location, inside), sorted(folders[inside]))
