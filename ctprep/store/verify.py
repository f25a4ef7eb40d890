"""Every stored byte against its checksum."""

from collections import deque
from dataclasses import dataclass
from functools import partial

from ctprep.errors import DamagedScanError
from ctprep.parallel import Workers
from ctprep.params import Params
from ctprep.progress import progress_bar
from ctprep.store import layout
from ctprep.store.catalog import read_catalog
from ctprep.store.files import Files, Location, files_at
from ctprep.store.reader import Scan, require_root
from ctprep.store.records import Entry
from ctprep.store.shard import Shard

SLICES_WORTH_WORKERS = 4000


@dataclass(frozen=True)
class Verdict:
    scans: int
    problems: list[str]


def verify(
    store: Location = "data.zarr", *, jobs: int | None = None, progress: bool = False
) -> Verdict:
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

    entries = [catalog.entries[scan_id] for scan_id in sorted(catalog.entries)]
    weights = [entry.kept for entry in entries]
    workers = Workers(jobs if sum(weights) >= SLICES_WORTH_WORKERS else 1)
    damage = {}
    with progress_bar("verify", sum(weights), "slices", show=progress) as bar:
        for position, problem, cause in workers.run(
            partial(_check, files, params), entries, weights
        ):
            bar.update(weights[position])
            if problem or cause:
                damage[position] = problem or f"scan {entries[position].id} is damaged: {cause}"
    problems += [damage[position] for position in sorted(damage)]
    return Verdict(len(entries) + len(catalog.damaged), problems)


def _check(files: Files, params: Params, entry: Entry, _threads: int) -> str | None:
    scan = Scan(files, params, entry)
    try:
        with scan.reporting_damage():
            for shard in layout.shards(entry, params.size):
                _check_metadata(files, shard)
        scan.thumbnails()
        deque(scan.iter_slices(), maxlen=0)
    except DamagedScanError as error:
        return str(error)
    return None


def _check_metadata(files: Files, shard: Shard) -> None:
    name = f"{shard.array}/{layout.METADATA}"
    if files.read(name) != layout.encode(shard.metadata()):
        raise layout.DocumentError(f"{files.path(name)} has been altered")
