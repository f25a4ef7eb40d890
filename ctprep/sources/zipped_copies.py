"""A download often stays beside what was unpacked from it. DICOM has its own check for copies;
pictures and volumes are compared here, by the checksums that the zip holds."""

import posixpath
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ctprep.errors import BadSliceError
from ctprep.identity import uid_digest
from ctprep.sources.folder import File, Folder
from ctprep.sources.header_cache import HeaderCache, entry_value, packed_entry
from ctprep.sources.images import Pictures
from ctprep.sources.scan import fingerprint
from ctprep.sources.volumes.files import VOLUME_PART, Located
from ctprep.support.vocabulary import without_zip
from ctprep.support.workers import Workers

BYTES_WORTH_WORKERS = 2**28


class Twin(NamedTuple):
    """Zipped files, and a folder on disk that has files of the same names and sizes."""

    path: str
    zipped: Folder
    files: list[File]
    unpacked: Folder
    key: str  # it changes when either side does


def find_twins(pictures: Sequence[Pictures], parts: Sequence[Located]) -> list[Twin]:
    folders = {each.folder for each in pictures} | {folder for folder, _ in parts}
    if len({folder.inside is None for folder in folders}) < 2:
        return []
    volumes = defaultdict(list)
    for folder, file in parts:
        volumes[folder, VOLUME_PART.sub("", file.name)].append(file)
    stacks = {each.folder.path: each for each in pictures if each.folder.inside is None}
    on_disk = {
        (f.path, stem): (f, files) for (f, stem), files in volumes.items() if f.inside is None
    }
    twins = [
        _twin(each.folder.path, each.folder, each.files(), other.folder, other.files())
        for each in pictures
        for other in filter(None, map(stacks.get, _unpacked_paths(each.folder)))
    ]
    twins += [
        _twin(folder.below(files[0].name), folder, files, *on_disk[path, stem])
        for (folder, stem), files in volumes.items()
        for path in _unpacked_paths(folder)
        if (path, stem) in on_disk
    ]
    return [twin for twin in twins if twin]


def _unpacked_paths(folder: Folder) -> Iterator[str]:
    """Where a zip's folder lands: in a folder named after the zip, or beside the zip."""
    if folder.inside is not None:
        archive = folder.path.removesuffix(folder.inside).rstrip("/")
        for parent in (without_zip(archive), posixpath.dirname(archive)):
            yield posixpath.join(parent, folder.inside).rstrip("/")


def _twin(
    path: str, zipped: Folder, files: list[File], unpacked: Folder, on_disk: list[File]
) -> Twin | None:
    if not {file[:2] for file in files} <= {file[:2] for file in on_disk}:
        return None
    key = uid_digest(f"{unpacked.location}/{fingerprint(on_disk)}/{fingerprint(files)}")
    return Twin(path, zipped, files, unpacked, key)


def copies_among(twins: Sequence[Twin], cache: HeaderCache, workers: Workers) -> list[Twin]:
    """The twins whose two sides are the same. Those in `cache` are not read again."""
    new = [twin for twin in twins if not cache.get(twin.key)]
    sizes = [sum(file.size for file in twin.files) for twin in new]
    for position, same, _ in workers.run(
        _is_same, new, sizes, "compare", "bytes", BYTES_WORTH_WORKERS
    ):
        if same is not None:
            cache.put(new[position].key, packed_entry(same))
    return [twin for twin in twins if entry_value(cache.get(twin.key))]


def _is_same(twin: Twin, _threads: int) -> bool | None:
    try:
        return all(twin.unpacked.crc(file.name) == file.stamp for file in twin.files)
    except BadSliceError:
        return None  # both stay, and the one that cannot be read fails
