"""Reading the headers of DICOM and NIfTI files: in parallel, and each file only once."""

import gzip
import json
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ctprep.errors import ScanError
from ctprep.parallel import Workers
from ctprep.progress import progress_bar
from ctprep.sources import nifti
from ctprep.sources.dicom.records import Common, Header
from ctprep.sources.folder import File, Folder
from ctprep.sources.privacy import uid_digest

CACHE_VERSION = 1  # raise it when parsing changes
FILES_A_TASK = 32
FILES_WORTH_WORKERS = 400  # starting them costs as much as parsing this many


class Damaged(NamedTuple):
    cause: str


# DICOM slices, a NIfTI file's number of slices, a reason to skip the file, or damage.
Probed = list[Header] | int | str | Damaged


@dataclass
class HeaderCache:
    """What earlier runs parsed of one source. It holds no path, name or identifier."""

    files: dict[str, Probed] = field(default_factory=dict)  # by digest of path, size and time
    table: str = ""  # digest of the PatientID column that `rows` were matched against
    rows: dict[str, list[int]] = field(default_factory=dict)  # by patient: is dated, then rows
    changed: bool = False

    def to_bytes(self) -> bytes:
        commons: dict[Common, int] = {}
        files = {
            key: [[commons.setdefault(h.common, len(commons)), *h[1:]] for h in probed]
            if isinstance(probed, list)
            else probed
            for key, probed in sorted(self.files.items())
        }
        content = [CACHE_VERSION, list(commons), files, self.table, self.rows]
        return gzip.compress(json.dumps(content, sort_keys=True).encode(), 1, mtime=0)

    @classmethod
    def from_bytes(cls, data: bytes) -> "HeaderCache":
        """Empty, where `data` is damaged or of another version."""
        try:
            version, commons, files, table, rows = json.loads(gzip.decompress(data))
        except (OSError, EOFError, ValueError, zlib.error):
            return cls()
        if version != CACHE_VERSION:
            return cls()
        shared = [Common(*_tupled(fields)) for fields in commons]
        for key, probed in files.items():
            if isinstance(probed, list):
                files[key] = [Header(shared[h[0]], *_tupled(h[1:])) for h in probed]
        return cls(files, table, rows)


def _tupled(values: list[Any]) -> list[Any]:
    return [tuple(value) if isinstance(value, list) else value for value in values]


def probe_all(
    files: Sequence[tuple[Folder, File]], cache: HeaderCache, *, workers: Workers, progress: bool
) -> list[Probed]:
    """What each file holds. `cache` is left with exactly these files."""
    keys = [uid_digest(f"{d.location}/{d.inside}/{f.name}/{f.size}/{f.stamp}") for d, f in files]
    results = {key: cache.files[key] for key in keys if key in cache.files}
    new = [i for i, key in enumerate(keys) if key not in results]
    if new:
        tasks = [new[start : start + FILES_A_TASK] for start in range(0, len(new), FILES_A_TASK)]
        items = [[files[i] for i in task] for task in tasks]
        workers = workers if len(new) >= FILES_WORTH_WORKERS else Workers(1)
        with progress_bar("headers", len(new), "files", show=progress) as bar:
            for position, probed, error in workers.run(_probe_each, items, [*map(len, tasks)]):
                for order, i in enumerate(tasks[position]):
                    path = files[i][0].below(files[i][1].name)
                    results[keys[i]] = (
                        probed[order] if error is None else Damaged(f"{path}: {error}")
                    )
                bar.update(len(tasks[position]))
    # Damage names its file, and may be passing.
    sound: dict[str, Probed] = {
        key: probed for key, probed in results.items() if not isinstance(probed, Damaged)
    }
    cache.changed |= sound.keys() != cache.files.keys()
    cache.files = sound
    return [results[key] for key in keys]


def _probe_each(files: list[tuple[Folder, File]], _threads: int) -> list[Probed]:
    return [_probe(folder, file.name) for folder, file in files]


def _probe(folder: Folder, name: str) -> Probed:
    try:
        if name.lower().endswith(nifti.SUFFIXES):
            return nifti.count_slices(folder, name)
        from ctprep.sources.dicom.header import read_headers

        with folder.open(name) as file:
            return read_headers(file, folder.below(name))
    except ScanError as error:
        return Damaged(str(error))
    except (ValueError, KeyError, OverflowError) as error:
        return Damaged(f"{folder.below(name)} has a damaged header ({type(error).__name__})")
