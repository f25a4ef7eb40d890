"""Reading the headers of DICOM and NIfTI files: in parallel, and each file only once."""

import gzip
import json
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ctprep.errors import ScanError
from ctprep.identity import uid_digest
from ctprep.sources import nifti
from ctprep.sources.dicom.checksums import with_checksums
from ctprep.sources.dicom.records import Header, SharedTags
from ctprep.sources.folder import File, Folder
from ctprep.support.workers import Workers

CACHE_VERSION = 3  # raise it when parsing changes
FILES_A_TASK = 32
FILES_WORTH_WORKERS = 400  # starting them costs as much as parsing this many


class Damaged(NamedTuple):
    cause: str


# DICOM slices, a NIfTI file's number of slices, a reason to skip the file, or damage.
FileHeader = list[Header] | int | str | Damaged


@dataclass(frozen=True)
class HeaderCache:
    """What earlier runs parsed of one source. It holds no path, name or identifier."""

    files: dict[str, FileHeader] = field(default_factory=dict)  # by digest of path, size and time

    def to_bytes(self) -> bytes:
        all_tags: dict[SharedTags, int] = {}
        files = {
            key: [[all_tags.setdefault(h.tags, len(all_tags)), *h[1:]] for h in header]
            if isinstance(header, list)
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
        return cls(files)


def _tupled(values: list[Any]) -> list[Any]:
    return [tuple(value) if isinstance(value, list) else value for value in values]


def read_headers(
    files: Sequence[tuple[Folder, File]], cache: HeaderCache, workers: Workers
) -> tuple[list[FileHeader], HeaderCache]:
    """What each file holds, and a cache of exactly these files."""
    keys = [uid_digest(f"{d.location}/{d.inside}/{f.name}/{f.size}/{f.stamp}") for d, f in files]
    results = {key: cache.files[key] for key in keys if key in cache.files}
    new = [i for i, key in enumerate(keys) if key not in results]
    tasks = [new[start : start + FILES_A_TASK] for start in range(0, len(new), FILES_A_TASK)]
    items, weights = [[files[i] for i in task] for task in tasks], [*map(len, tasks)]
    outcomes = workers.run(_read_each, items, weights, "headers", "files", FILES_WORTH_WORKERS)
    for position, headers, error in outcomes:
        for order, i in enumerate(tasks[position]):
            path = files[i][0].below(files[i][1].name)
            results[keys[i]] = headers[order] if error is None else Damaged(f"{path}: {error}")
    results |= with_checksums(dict(zip(keys, files, strict=True)), results, workers)
    # Damage is not cached, since its message names the file, and the fault may pass.
    sound = {key: each for key, each in results.items() if not isinstance(each, Damaged)}
    return [results[key] for key in keys], HeaderCache(dict(sound))


def _read_each(files: list[tuple[Folder, File]], _threads: int) -> list[FileHeader]:
    return [_read_header(folder, file.name) for folder, file in files]


def _read_header(folder: Folder, name: str) -> FileHeader:
    try:
        if name.lower().endswith(nifti.SUFFIXES):
            return nifti.count_slices(folder, name)
        from ctprep.sources.dicom.header import read_slices

        with folder.open(name) as file:
            return read_slices(file, folder.below(name))
    except ScanError as error:
        return Damaged(str(error))
    except (ValueError, KeyError, OverflowError) as error:
        return Damaged(f"{folder.below(name)} has a damaged header ({type(error).__name__})")
