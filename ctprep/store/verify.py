"""Every stored byte against its checksum."""

from collections import deque
from dataclasses import dataclass
from functools import partial

from ctprep.errors import DamagedScanError
from ctprep.params import Params
from ctprep.store import layout
from ctprep.store.catalog import read_catalog
from ctprep.store.files import Files
from ctprep.store.index import read_index
from ctprep.store.location import Location, files_at
from ctprep.store.migrations import FORMAT
from ctprep.store.reader import require_root
from ctprep.store.recipe_file import read_recipe
from ctprep.store.records import Entry
from ctprep.store.scan import Scan
from ctprep.support.workers import Workers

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
    stored = require_root(files)
    params = stored.root.params
    catalog = read_catalog(files)
    problems = [f"scan {key} is damaged: {cause}" for key, cause in catalog.damaged.items()]
    for read in (read_index, read_recipe):
        try:
            read(files)
        except FileNotFoundError:
            pass  # readers do without it
        except layout.DocumentError as error:
            problems.append(f"{error}; `ctprep crop` rebuilds it")
    if not stored.is_current and stored.document.get("format", FORMAT) == FORMAT:
        problems.append(f"{files.path(layout.METADATA)} is damaged; `ctprep crop` rebuilds it")

    entries = [catalog.entries[scan_id] for scan_id in sorted(catalog.entries)]
    weights = [entry.kept for entry in entries]
    outcomes = Workers(jobs, progress=progress).run(
        partial(_check, files, params), entries, weights, "verify", "slices", SLICES_WORTH_WORKERS
    )
    for position, problem, cause in sorted(outcomes):
        if problem or cause:
            problems.append(problem or f"scan {entries[position].id} is damaged: {cause}")
    return Verdict(len(entries) + len(catalog.damaged), problems)


def _check(files: Files, params: Params, entry: Entry, _threads: int) -> str | None:
    scan = Scan(files, params, entry)
    try:
        details = scan.details()
        with scan.reporting_damage():
            shards = layout.shards(entry, params, details.lengths)
            for shard, expected in zip(shards, details.all_checksums(), strict=True):
                name = f"{shard.array}/{layout.METADATA}"
                if files.read(name) != layout.encode(shard.metadata()):
                    raise layout.DocumentError(f"{files.path(name)} has been altered")
                deque(shard.read(files, range(len(expected)), expected), maxlen=0)
    except DamagedScanError as error:
        return str(error)
    return None
