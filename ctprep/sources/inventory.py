"""A source's files by kind, listed by the workers. Those that may be DICOM wait in a spool."""

import os
import posixpath
import sys
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from typing import NamedTuple

from ctprep.identity import uid_digest
from ctprep.sources import images
from ctprep.sources.folder import File, Folder
from ctprep.sources.listing import FolderFiles, Unlisted, list_place, listing_order
from ctprep.sources.scan import Skipped, Unreadable, by_reason
from ctprep.sources.volumes.files import VOLUME_PART, Located
from ctprep.support.progress import progress_bar
from ctprep.support.spool import Parcel, pack
from ctprep.support.workers import Workers

# Any other name might be DICOM, which often has no suffix or a number for one.
NEVER_OPENED = {
    "other files": ".txt .md .csv .tsv .xlsx .xls .json .xml .html .htm .pdf .doc .docx .py .ipynb",
    "archives that must be unpacked first": ".rar .7z .tar .tgz .tar.gz",
    "volumes that must be converted to NIfTI first": ".npy .npz .h5 .hdr",
}
_SUFFIXES = {reason: tuple(suffixes.split()) for reason, suffixes in NEVER_OPENED.items()}
_ALL_SUFFIXES = sum(_SUFFIXES.values(), ())

BUNDLE_FILES = 512  # at least; so most series are one bundle
# Listing is weighed by size on disk. A small folder weighs 8, and a zip of one series about 32.
FOLDER_BYTES_A_WEIGHT, ZIP_BYTES_A_WEIGHT = 2**9, 2**21
WEIGHT_WORTH_WORKERS = 8000


class Bundle(NamedTuple):
    """Files of one folder that may be DICOM, which are parsed and cached together."""

    folder: Folder
    key: str  # it changes when any of them does
    length: int
    parcel: Parcel

    def files(self) -> list[File]:
        return list(map(File._make, *self.parcel))

    def spooled(self) -> "Bundle":
        return self._replace(parcel=self.parcel.spooled())


def bundled(folder: Folder, files: Sequence[File]) -> Iterator[Bundle]:
    """Names decide where a bundle ends, so a new file in a huge folder changes few of them."""
    rows, weight = [], 0
    for file in files:
        rows.append(tuple(file))
        weight += 1 + file.size // 2**20  # a file of many frames takes longer
        is_full = weight >= BUNDLE_FILES and zlib.crc32(ascii(file.name).encode()) % 32 == 0
        if is_full or file is files[-1]:
            key = uid_digest(f"{folder.location}/{folder.inside}/{rows}")
            yield Bundle(folder, key, len(rows), Parcel(pack(rows)))
            rows, weight = [], 0


@dataclass
class Inventory:
    pictures: list[images.Pictures] = field(default_factory=list)
    volumes: list[Located] = field(default_factory=list)  # and what may be their data files
    bundles: list[Bundle] = field(default_factory=list)
    left_out: list[Skipped | Unreadable] = field(default_factory=list)

    def file_finder(self) -> Callable[[str], Located | None]:
        """It finds a file by its path below the SOURCE, unless it is a picture or never opened."""
        volumes, bundles = defaultdict(list), defaultdict(list)
        for folder, file in self.volumes:
            volumes[folder.path].append((folder, file))
        for bundle in self.bundles:
            bundles[bundle.folder.path].append(bundle)

        @lru_cache(maxsize=4)
        def in_folder(path: str) -> dict[str, Located]:
            others = [(each.folder, file) for each in bundles[path] for file in each.files()]
            return {folder.below(f.name): (folder, f) for folder, f in volumes[path] + others}

        return lambda path: in_folder(posixpath.dirname(path)).get(path)


def take_inventory(source: str, store: str | None, workers: Workers) -> Inventory:
    """One level of folders at a time. The result has each folder after those below it."""
    found: list[tuple[list[str], Inventory]] = []
    places = [Unlisted(Folder("", source), os.stat(source).st_size)]
    with progress_bar("list", None, "files", show=workers.progress) as bar:
        while places:
            level, places = places, []
            for position, result, error in workers.run(
                partial(_list, store),
                level,
                [*map(_weight, level)],
                worth_workers=WEIGHT_WORTH_WORKERS,
                spare_memory=True,
            ):
                path = level[position].folder.path
                part, below, files = result or (
                    Inventory(left_out=[Unreadable(path, f"{error}")]),
                    [],
                    0,
                )
                part.bundles = [each.spooled() for each in part.bundles]
                # A dataset repeats a few hundred names millions of times.
                part.pictures = [
                    replace(each, names=tuple(map(sys.intern, each.names)))
                    for each in part.pictures
                ]
                if part != Inventory():
                    found.append((listing_order(path), part))
                places += below
                bar.update(files)
    whole = Inventory()
    for _, part in sorted(found, key=lambda each: each[0]):
        for name, values in vars(part).items():
            getattr(whole, name).extend(values)
    return whole


def _weight(place: Unlisted) -> int:
    is_zip = place.folder.location.lower().endswith(".zip")
    return 1 + place.size // (ZIP_BYTES_A_WEIGHT if is_zip else FOLDER_BYTES_A_WEIGHT)


def _list(
    store: str | None, place: Unlisted, _threads: int
) -> tuple[Inventory, list[Unlisted], int]:
    """What lies in one place, the places below it, and its number of files."""
    part, below, skipped, count = Inventory(), [], [], 0
    for listed in list_place(place, store):
        if isinstance(listed, FolderFiles):
            skipped += _sort_into(part, *listed)
            count += len(listed.files)
        elif isinstance(listed, Unlisted):
            below.append(listed)
        elif isinstance(listed, Skipped):
            skipped.append(listed)
        else:
            part.left_out.append(listed)
    part.left_out += by_reason(skipped).values()
    return part, below, count


def _sort_into(part: Inventory, folder: Folder, files: list[File]) -> list[Skipped]:
    pictures, others, skipped = [], [], []
    for file in files:
        name = file.name.lower()
        if name.endswith(images.SUFFIXES):
            pictures.append(file)
        elif name.endswith(_ALL_SUFFIXES):
            reason = next(reason for reason, ends in _SUFFIXES.items() if name.endswith(ends))
            skipped.append(Skipped(reason, folder.below(file.name)))
        elif VOLUME_PART.search(name):
            part.volumes.append((folder, file))
        else:
            others.append(file)
    if pictures:
        part.pictures.append(images.Pictures.of(folder, pictures))
    part.bundles += bundled(folder, others)
    return skipped
