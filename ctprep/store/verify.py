"""Every stored byte against its checksum."""

from collections import deque
from dataclasses import dataclass

from ctprep.errors import DamagedScanError
from ctprep.progress import progress_bar
from ctprep.store import layout
from ctprep.store.catalog import read_catalog
from ctprep.store.files import Files, Location, files_at
from ctprep.store.reader import Scan, require_root
from ctprep.store.shard import Shard


@dataclass(frozen=True)
class Verdict:
    scans: int
    problems: list[str]


def verify(store: Location = "data.zarr", *, progress: bool = False) -> Verdict:
    """Check every scan, retired ones too."""
    files = files_at(store)
    params = require_root(files).params
    catalog = read_catalog(files)
    problems = [f"scan {key} is damaged: {cause}" for key, cause in catalog.damaged.items()]
    try:
        layout.read_index(files)
    except FileNotFoundError:
        pass  # readers do without it
    except layout.DocumentError as error:
        problems.append(f"{error}; `ctprep crop` rebuilds it")

    def check(entry_id: str) -> tuple[int, str | None]:
        scan = Scan(files, params, catalog.entries[entry_id])
        try:
            with scan.reporting_damage():
                for shard in layout.shards(scan.entry, params.size):
                    _check_metadata(files, shard)
            scan.thumbnails()
            deque(scan.iter_slices(), maxlen=0)
        except DamagedScanError as error:
            return len(scan), str(error)
        return len(scan), None

    total = sum(entry.kept for entry in catalog.entries.values())
    with progress_bar("verify", total, "slices", show=progress) as bar:
        for slices, problem in files.map(check, sorted(catalog.entries)):
            bar.update(slices)
            if problem:
                problems.append(problem)
    return Verdict(len(catalog.entries) + len(catalog.damaged), problems)


def _check_metadata(files: Files, shard: Shard) -> None:
    name = f"{shard.array}/{layout.METADATA}"
    if files.read(name) != layout.encode(shard.metadata()):
        raise layout.DocumentError(f"{files.path(name)} has been altered")
