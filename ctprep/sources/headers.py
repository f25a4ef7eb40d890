"""Reading the headers of DICOM and volume files: in parallel, and each file only once."""

import gzip
import json
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ctprep.errors import ScanError
from ctprep.identity import uid_digest
from ctprep.sources.dicom.checksums import with_checksums
from ctprep.sources.dicom.records import Header, SharedTags, Structures
from ctprep.sources.folder import File, Folder
from ctprep.sources.volumes.files import DETACHED_SUFFIXES, SUFFIXES, Located, VolumeFiles
from ctprep.sources.volumes.reader import VolumeReader, survey
from ctprep.support.workers import Workers

CACHE_VERSION = 5  # raise it when parsing changes
FILES_A_TASK = 32
FILES_WORTH_WORKERS = 400  # starting them costs as much as parsing this many


class Damaged(NamedTuple):
    cause: str


# DICOM slices or structures, a volume's number of slices, a reason to skip the file, or damage.
Parsed = list[Header] | Structures | int | str | Damaged
# A volume comes with its reader, and the data file of a detached header is None.
FileHeader = list[Header] | Structures | VolumeReader | str | Damaged | None


@dataclass(frozen=True)
class HeaderCache:
    """What earlier runs parsed of one source. It holds no path, name or identifier."""

    files: dict[str, Parsed] = field(default_factory=dict)  # by digest of path, size and time

    def to_bytes(self) -> bytes:
        all_tags: dict[SharedTags, int] = {}
        files = {
            key: [[all_tags.setdefault(h.tags, len(all_tags)), *h[1:]] for h in header]
            if isinstance(header, list)
            else header._asdict()
            if isinstance(header, Structures)
            else header
            for key, header in sorted(self.files.items())
        }
        content = [CACHE_VERSION, list(all_tags), files]
        return gzip.compress(json.dumps(content, sort_keys=True).encode(), 1, mtime=0)

    @classmethod
    def from_bytes(cls, data: bytes) -> "HeaderCache":
        """Empty, where `data` is damaged or of another version."""
        try:
            version, all_tags, files, *_ = json.loads(gzip.decompress(data))
        except (OSError, EOFError, ValueError, zlib.error):
            return cls()
        if version != CACHE_VERSION:
            return cls()
        shared = [SharedTags(*_tupled(fields)) for fields in all_tags]
        for key, header in files.items():
            if isinstance(header, list):
                files[key] = [Header(shared[h[0]], *_tupled(h[1:])) for h in header]
            elif isinstance(header, dict):
                files[key] = Structures(**header)
        return cls(files)


def _tupled(values: list[Any]) -> list[Any]:
    return [tuple(value) if isinstance(value, list) else value for value in values]


def read_headers(
    files: Sequence[tuple[Folder, File]], cache: HeaderCache, workers: Workers
) -> tuple[list[FileHeader], HeaderCache]:
    """What each file holds, and a cache of exactly these files."""
    volumes = _volumes_among(files)
    data_files = {each.data for each in volumes.values()} - {files[i] for i in volumes}
    keys = [_key(each, volumes.get(i)) for i, each in enumerate(files)]
    results = {key: cache.files[key] for key in keys if key in cache.files}
    new = [i for i, key in enumerate(keys) if key not in results and files[i] not in data_files]
    tasks = [new[start : start + FILES_A_TASK] for start in range(0, len(new), FILES_A_TASK)]
    items, weights = (
        [[volumes.get(i, files[i]) for i in task] for task in tasks],
        [*map(len, tasks)],
    )
    outcomes = workers.run(_read_each, items, weights, "headers", "files", FILES_WORTH_WORKERS)
    for position, headers, error in outcomes:
        for order, i in enumerate(tasks[position]):
            path = files[i][0].below(files[i][1].name)
            results[keys[i]] = headers[order] if error is None else Damaged(f"{path}: {error}")
    results |= with_checksums(dict(zip(keys, files, strict=True)), results, workers)
    # Damage is not cached, since its message names the file, and the fault may pass.
    sound = {key: each for key, each in results.items() if not isinstance(each, Damaged)}
    found: list[FileHeader] = []
    for i, key in enumerate(keys):
        parsed = None if files[i] in data_files else results[key]
        found.append(VolumeReader(volumes[i], parsed) if isinstance(parsed, int) else parsed)
    return found, HeaderCache(dict(sound))


def _volumes_among(files: Sequence[Located]) -> dict[int, VolumeFiles]:
    """By position. Detached headers are read on every run, since no cache may hold a name."""
    volumes = {
        i: VolumeFiles(folder, file)
        for i, (folder, file) in enumerate(files)
        if file.name.lower().endswith(SUFFIXES)
    }
    detached = [i for i in volumes if files[i][1].name.lower().endswith(DETACHED_SUFFIXES)]
    listed = {each[0].below(each[1].name): each for each in files} if detached else {}
    return volumes | {i: volumes[i].with_data_file(listed) for i in detached}


def _key(located: Located, volume: VolumeFiles | None) -> str:
    """It changes when the file does, or its data file."""
    folder, file = located
    data = f"/{volume.data[1]}" if volume and volume.data else ""
    return uid_digest(
        f"{folder.location}/{folder.inside}/{file.name}/{file.size}/{file.stamp}{data}"
    )


def _read_each(files: list[Located | VolumeFiles], _threads: int) -> list[Parsed]:
    return [_read_header(each) for each in files]


def _read_header(source: Located | VolumeFiles) -> Parsed:
    folder, name = source[0], source[1].name
    try:
        if isinstance(source, VolumeFiles):
            return survey(source)
        from ctprep.sources.dicom.header import read_slices

        with folder.open(name) as file:
            return read_slices(file, folder.below(name))
    except ScanError as error:
        return Damaged(str(error))
    except (ValueError, KeyError, OverflowError) as error:
        return Damaged(f"{folder.below(name)} has a damaged header ({type(error).__name__})")
