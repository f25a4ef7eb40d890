"""The `crop` job: many scans, from their sources into one store."""

import os
import time
from collections import Counter
from dataclasses import replace

from ctprep.errors import CtprepError
from ctprep.natural import natural_key
from ctprep.parallel import count_workers, run_all
from ctprep.params import STANDARD_WINDOW, Params, ReadOptions
from ctprep.plan import Plan, make_plan
from ctprep.progress import progress_bar
from ctprep.sources.discover import Sources, discover, nothing_found, resolve_sources
from ctprep.sources.found import Discovery, Failure
from ctprep.store.files import Location, files_at
from ctprep.store.writer import Writer, existing_settings
from ctprep.summary import Summary


def crop(
    source: Sources = "data",
    store: Location = "data.zarr",
    *,
    k: int = Params.k,
    t: int = Params.t,
    alpha: float = Params.alpha,
    size: int = Params.size,
    method: str = Params.method,
    spatial: bool = True,
    hu_window: tuple[float, float] = STANDARD_WINDOW,
    hu_offset: int | None = None,
    skip_bad_slices: bool = False,
    overwrite: bool = False,
    jobs: int | None = None,
    progress: bool = False,
) -> Summary:
    """Crop the new and changed scans of `source` into `store`, as `ctprep crop` does.

    A scan that cannot be read is listed in the summary's `failures`. A wrong call raises
    `CtprepError`, with the store unchanged.
    """
    started = time.perf_counter()
    params = Params(k, t, alpha, size, method, spatial, hu_window)
    options = ReadOptions(hu_offset, skip_bad_slices)
    workers = count_workers(jobs)
    sources = resolve_sources(source)
    files = files_at(store)
    for folder in sources:
        if (os.path.realpath(folder) + os.sep).startswith(files.root + os.sep):
            raise CtprepError(f"the source {folder} lies in the store; choose another --store")
    is_new = existing_settings(files, params, overwrite=overwrite) is None

    found = discover(sources, avoid=files.root, progress=progress)
    if not found.scans and not found.failures and (is_new or overwrite):
        raise nothing_found(found)
    summary = Summary(os.fspath(store), failures=found.failures, skipped=found.skipped)
    with Writer.locked(files, params, overwrite=overwrite) as writer:
        if not found.scans and not found.failures and not _holds_any(writer, found):
            raise nothing_found(found)
        plan = make_plan(found, writer.entries, writer.incomplete(), options)
        writer.begin({scan.id for scan in plan.crop} | {entry.id for entry in plan.amend}, {})
        list(files.map(writer.amend, plan.amend))
        _crop_all(plan, writer, options, summary, workers, progress)
        writer.finish()
    summary.unchanged, summary.relabelled = plan.unchanged, plan.relabelled
    summary.gone = sorted(plan.gone, key=natural_key)
    summary.failures.sort(key=lambda failure: natural_key(failure.scan))
    summary.labels = Counter(e.label for e in writer.entries.values() if e.retired is None)
    summary.seconds = time.perf_counter() - started
    return summary


def _holds_any(writer: Writer, found: Discovery) -> bool:
    return any(entry.source in found.sources for entry in writer.entries.values())


def _crop_all(
    plan: Plan, writer: Writer, options: ReadOptions, summary: Summary, jobs: int, progress: bool
) -> None:
    if not plan.crop:
        return
    from ctprep.pipeline import StoreScan  # a run with nothing to do need not load OpenCV

    work = StoreScan(writer.files, writer.params, options)
    weights = [scan.slices for scan in plan.crop]
    with progress_bar("crop", sum(weights), "slices", show=progress) as bar:
        for position, entry, error in run_all(work, plan.crop, weights, jobs=jobs):
            scan = plan.crop[position]
            bar.update(scan.slices)
            if error is not None:
                summary.failures.append(Failure(scan.id, error))
                writer.forget_if_removed(scan.id)
                if older := writer.entries.get(scan.id):
                    writer.amend(replace(older, retired="its source changed and cannot be read"))
                continue
            writer.committed(entry)
            summary.cropped += 1
            summary.slices += entry.slices
            summary.kept += entry.kept
            if "skipped-slices" in entry.flags:
                summary.skipped_slices.append(entry.id)
