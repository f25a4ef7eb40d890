"""Which volume files are scans. Each is opened once, in parallel, and the answer is cached."""

from collections.abc import Callable, Iterator, Sequence

from ctprep.errors import ScanError
from ctprep.identity import uid_digest
from ctprep.sources.header_cache import HeaderCache, entry_value, packed_entry
from ctprep.sources.scan import Skipped, SourceScan, Unreadable, fingerprint
from ctprep.sources.volumes.files import DETACHED_SUFFIXES, SUFFIXES, Located, VolumeFiles
from ctprep.sources.volumes.reader import VolumeReader, survey
from ctprep.support.workers import Workers

FILES_WORTH_WORKERS = 400  # starting them costs as much as opening this many


def volumes_among(
    files: Sequence[Located], find: Callable[[str], Located | None]
) -> list[VolumeFiles]:
    """Detached headers are read on every run, since no cache may hold a name."""
    volumes = [VolumeFiles(*each) for each in files if each[1].name.lower().endswith(SUFFIXES)]
    return [
        each.with_data_file(find) if each.file.name.lower().endswith(DETACHED_SUFFIXES) else each
        for each in volumes
    ]


def find_volumes(
    source: str, volumes: Sequence[VolumeFiles], cache: HeaderCache, workers: Workers
) -> Iterator[SourceScan | Skipped | Unreadable]:
    keys = {volume: _key(volume) for volume in volumes}
    new = [volume for volume in volumes if not cache.get(keys[volume])]
    damaged = {}  # it is not cached, since its message names the file, and the fault may pass
    for position, surveyed, error in workers.run(
        _survey, new, [1] * len(new), "headers", "files", FILES_WORTH_WORKERS
    ):
        path = new[position].path
        if error is None:
            cache.put(keys[new[position]], packed_entry(surveyed))
        else:
            damaged[path] = error if path in error else f"{path}: {error}"
    for volume in volumes:
        path, surveyed = volume.path, entry_value(cache.get(keys[volume]))
        if path in damaged:
            yield Unreadable(path, damaged[path])
        elif isinstance(surveyed, str):
            yield Skipped(surveyed, path)
        else:
            digest, reader = fingerprint(volume.files), VolumeReader(volume, surveyed)
            yield SourceScan(path, source, path, volume.format, surveyed, digest, reader)


def _key(volume: VolumeFiles) -> str:
    """It changes when the file does, or its data file."""
    return uid_digest(f"{volume.folder.location}/{volume.folder.inside}/{volume.files}")


def _survey(volume: VolumeFiles, _threads: int) -> int | str:
    try:
        return survey(volume)
    except ScanError:
        raise
    except (ValueError, KeyError, OverflowError) as error:
        raise ScanError(f"{volume.path} has a damaged header ({type(error).__name__})") from None
