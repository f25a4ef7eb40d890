"""Listing a source's folders, those inside zips too."""

import os
import sys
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


class Unlisted(NamedTuple):
    """A folder, zip or file that has yet to be listed."""

    folder: Folder
    size: int = 0  # on disk, which for a folder grows with its files
    ancestors: tuple[str, ...] = ()  # the real paths of the folders above


Listed = FolderFiles | Skipped | Unreadable


def list_source(source: str) -> Iterator[Listed]:
    """All of `source`, a folder or a file. Each folder comes after those below it."""

    def walk(place: Unlisted) -> Iterator[Listed]:
        for each in list_place(place, None):
            yield from walk(each) if isinstance(each, Unlisted) else [each]

    return walk(Unlisted(Folder("", source)))


def listing_order(path: str) -> list[str]:
    """A key that puts each folder after those below it."""
    return [*filter(None, path.split("/")), chr(sys.maxunicode)]


def list_place(place: Unlisted, store: str | None) -> Iterator[Listed | Unlisted]:
    """One folder or zip, without what lies below it. The folder `store` is left alone."""
    location = place.folder.location
    if os.path.isdir(location):
        yield from _list_folder(place.folder, store, place.ancestors)
    elif location.lower().endswith(".zip"):
        yield from _list_zip(place.folder)
    elif SPLIT_PART.search(location):
        yield Unreadable("", IS_SPLIT)
    elif place.ancestors:
        yield Unreadable(place.folder.path, "the folder cannot be read: it has gone")
    else:
        status = os.stat(location)
        parent, name = os.path.split(location)
        yield FolderFiles(Folder("", parent), [File(name, status.st_size, status.st_mtime_ns)])


def _is_hidden(name: str) -> bool:
    return name.startswith((".", "~$")) or name.lower() in SYSTEM_NAMES


def _list_folder(
    folder: Folder, store: str | None, ancestors: tuple[str, ...]
) -> Iterator[Listed | Unlisted]:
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
            status = entry.stat()
        except OSError as error:
            # It may be a slice, whose scan must then fail.
            if "." in name and not entry.is_dir(follow_symlinks=False):
                files.append(File(name, 0, 0))
            else:
                cause = f"the link cannot be followed: {error.strerror}"
                yield Unreadable(folder.below(name), cause)
            continue
        if entry.is_dir() or (entry.is_file() and name.lower().endswith(".zip")):
            yield Unlisted(
                Folder(folder.below(name), entry.path), status.st_size, (*ancestors, real)
            )
        elif not entry.is_file():
            yield Skipped(HIDDEN, folder.below(name))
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
