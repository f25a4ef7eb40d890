"""The `crop` job: many scans, from their sources into one store."""

import os
import time
from collections import Counter
from dataclasses import replace

from ctprep.build.id_map import IdMap, with_patients_hidden
from ctprep.build.inputs import Inputs, Sources, find_inputs
from ctprep.build.plan import UNREADABLE, Plan, make_plan, refuse_clashes
from ctprep.build.stored_labels import earlier_exclusions, with_earlier_labels, with_exclusions
from ctprep.build.summary import Summary
from ctprep.errors import Failure
from ctprep.identity import slow_digest
from ctprep.metadata.selection import Selection
from ctprep.params import STANDARD_WINDOW, Params, ReadOptions
from ctprep.store.layout import read_cache, write_cache
from ctprep.store.location import Location, files_at
from ctprep.store.records import Root
from ctprep.store.writer import Writer, existing_root
from ctprep.support.memory import spare_block
from ctprep.support.text import counted, natural_key
from ctprep.support.workers import Workers


def crop(
    source: Sources = "data",
    store: Location = "data.zarr",
    *,
    k: int = Params.k,
    t: int = Params.t,
    alpha: float | None = None,
    size: int = Params.size,
    method: str = Params.method,
    spatial: bool = True,
    hu_window: tuple[float, float] = STANDARD_WINDOW,
    layout: str | None = None,
    single_images: bool | None = None,
    orientation: str | None = None,
    hu_offset: int | None = None,
    skip_bad_slices: bool = False,
    labels: Location | None = None,
    exclude: Location | None = None,
    series: str | None = None,
    anonymous_ids: bool = False,
    id_map: Location | None = None,
    overwrite: bool = False,
    jobs: int | None = None,
    scheduler: str | None = None,
    progress: bool = False,
) -> Summary:
    """Crop the new and changed scans of `source` into `store`, as `ctprep crop` does.

    A scan that cannot be read is listed in the summary's `failures`. A wrong call raises
    `CtprepError`, with the store unchanged.
    """
    started = time.perf_counter()
    params = Params.of(
        k=k, t=t, alpha=alpha, size=size, method=method, spatial=spatial, hu_window=hu_window
    )
    root = Root(params, anonymous=anonymous_ids or id_map is not None)
    options = ReadOptions(layout, single_images, hu_offset, orientation, skip_bad_slices)
    selection = Selection(labels, exclude, series)
    files = files_at(store)
    is_new = existing_root(files, root, overwrite=overwrite) is None

    with Workers(jobs, scheduler, progress=progress) as workers:
        found = find_inputs(
            source,
            options,
            workers,
            files.root,
            lambda source: b"" if overwrite else read_cache(files, slow_digest(source)),
        )
        if not found.scans and (is_new or overwrite):
            raise found.nothing_found()
        summary = Summary(os.fspath(store), skipped=found.skipped, notes=found.notes)
        with Writer.locked(files, root, overwrite=overwrite) as writer:
            ids = (
                IdMap(os.fspath(id_map or files.beside(".ids.csv")), files.root)
                if root.anonymous
                else None
            )
            plan = _begin(found, selection, writer, ids, options, summary)
            _crop_all(plan, writer, options, summary, workers)
            writer.finish()
    spare_block.give(None)
    in_use = [entry for entry in writer.entries.values() if entry.retired is None]
    summary.failures.sort(key=lambda failure: natural_key(failure.scan))
    summary.labels = Counter(entry.label for entry in in_use)
    summary.flagged = sum(bool(entry.flags) for entry in in_use)
    summary.seconds = time.perf_counter() - started
    return summary


def _begin(
    found: Inputs,
    selection: Selection,
    writer: Writer,
    ids: IdMap | None,
    options: ReadOptions,
    summary: Summary,
) -> Plan:
    """Decide what to do, and do all of it that needs no pixels."""
    known = ids.revealed(writer.entries.values()) if ids else dict(writer.entries)
    stored = dict(zip(known, writer.entries.values(), strict=True))
    if not found.scans and not any(entry.source in found.sources for entry in known.values()):
        raise found.nothing_found()
    refuse_clashes(found.scans, found.sources, known)
    scans = ids.with_aliases(found.scans) if ids else found.scans
    if selection.labels is None:
        labelled = with_earlier_labels(scans, known)
        if kept := sum(a.columns != b.columns for a, b in zip(labelled, scans, strict=True)):
            summary.notes.append(f"The labels of an earlier table stay on {counted(kept, 'scan')}.")
        scans = labelled
    selection.series = selection.series or writer.root.series
    selected = selection.apply(scans, earlier_exclusions(scans, writer.root))
    if ids:
        selected.scans = with_patients_hidden(selected.scans)
    plan = make_plan(selected, found.sources, stored, known, writer.incomplete(), options)

    root = replace(writer.root, series=selection.series)
    root = with_exclusions(root, scans, selected.excluded, replacing=bool(selection.exclude))
    if ids:
        ids.save()
        summary.notes.append(f"The anonymous ids are explained in {ids.path}; keep it private.")
    writer.begin({scan.stored_id for scan in plan.crop} | {entry.id for entry in plan.amend}, root)
    for source, cache in found.new_caches.items():
        write_cache(writer.files, slow_digest(source), cache.to_bytes())
    list(writer.files.map(writer.amend, plan.amend))

    summary.failures += [Failure(scan.id, scan.problem) for scan in selected.scans if scan.problem]
    summary.unchanged, summary.relabelled = plan.unchanged, plan.relabelled
    summary.gone = sorted(plan.gone, key=natural_key)
    summary.excluded, summary.passed_over = selected.excluded, selected.passed_over
    summary.notes += selected.notes
    return plan


def _crop_all(
    plan: Plan,
    writer: Writer,
    options: ReadOptions,
    summary: Summary,
    workers: Workers,
) -> None:
    if not plan.crop:
        return
    from ctprep.build.scan import StoreScan  # a run with nothing to do need not load OpenCV

    work = StoreScan(writer.files, writer.params, options)
    weights = [scan.slices for scan in plan.crop]
    for position, entry, error in workers.run(work, plan.crop, weights, "crop"):
        scan = plan.crop[position]
        if error is not None:
            summary.failures.append(Failure(scan.id, error))
            writer.forget_if_removed(scan.stored_id)
            if older := writer.entries.get(scan.stored_id):
                writer.amend(replace(older, retired=UNREADABLE))
            continue
        writer.committed(entry)
        summary.cropped += 1
        summary.slices += entry.slices
        summary.kept += entry.kept
        if "skipped-slices" in entry.flags:
            summary.skipped_slices.append(scan.id)
