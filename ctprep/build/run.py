"""The `crop` run: many scans, from their sources into one store."""

import os
import time
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from ctprep.build.history import StoreHistory
from ctprep.build.inputs import Inputs, Sources, find_inputs
from ctprep.build.plan import STALE, Plan, make_plan
from ctprep.build.summary import Summary, summary_of
from ctprep.errors import CtprepError, Failure, StoreError
from ctprep.metadata.options import InputOptions
from ctprep.metadata.recipe import Recipe
from ctprep.params import Params
from ctprep.store.caches import Caches, drop_caches
from ctprep.store.id_map import IdMap
from ctprep.store.location import Location, files_at
from ctprep.store.records import Root
from ctprep.store.state import StoreState
from ctprep.store.writer import Writer
from ctprep.support.memory import spare_block
from ctprep.support.text import differences
from ctprep.support.workers import Workers


def crop(
    source: Sources | None = None,
    store: Location = "data.zarr",
    *,
    k: int | None = None,
    t: int | None = None,
    alpha: float | None = None,
    size: int | None = None,
    method: str | None = None,
    spatial: bool | None = None,
    hu_window: tuple[float, float] | None = None,
    hu: bool | None = None,
    spacing: str | float | Sequence[float] | None = None,
    shape: str | Sequence[int] | None = None,
    crop_to: str | None = None,
    anonymous_ids: bool = False,
    id_map: Location | None = None,
    overwrite: bool = False,
    jobs: int | None = None,
    scheduler: str | None = None,
    progress: bool = False,
    **inputs: Any,
) -> Summary:
    """Crop the new and changed scans of `source` into `store`, as `ctprep crop` does.

    Parameters that are left out take the defaults of `Params`. `inputs` are the options that
    describe the source, such as `labels` and `layout`. Without a source, an existing store's own
    sources are read, and `data` for a new one.

    A scan that cannot be read is listed in the summary's `failures`. A wrong call raises
    `CtprepError`, with the store unchanged.
    """
    started = time.perf_counter()
    stated: dict[str, Any] = {"k": k, "t": t, "alpha": alpha, "size": size, "method": method}
    stated |= {"spatial": spatial, "hu_window": hu_window, "hu": hu or None}
    stated |= {"spacing": spacing, "shape": shape, "crop_to": crop_to}
    stated = {name: value for name, value in stated.items() if value is not None}
    has_annotations = any(inputs.get(name) for name in ("masks", "roi", "points"))
    params = _params(stated, "lungs" if has_annotations else None)
    options = InputOptions.of(**inputs)

    with (
        Workers(jobs, scheduler, progress=progress) as workers,
        Writer(files_at(store), params) as writer,
    ):
        state = writer.state
        if state.root and source is None and not stated:
            params = state.root.params
        elif state.root and (has_annotations or _has_annotations(state)):
            # Adding masks to a store moves none of its crops.
            params = _params(stated, "lungs" if overwrite else state.root.params.method)
        root = _root_for(state, Root(params, anonymous_ids or id_map is not None), overwrite)
        # A killed run may have been making the store anonymous.
        afresh = overwrite or (state.root is not None and state.root != root)
        ids = IdMap.of(state, id_map) if root.anonymous else None
        past = StoreHistory(state, ids, workers)
        found = find_inputs(source, options, workers, past.history(), overwrite=afresh)

        _require_mask(params.crop_to, found)
        ids = ids and ids.including(found.recipe)
        stored = {} if afresh else past.entries
        incomplete = state.incomplete([stored[s.id] for s in found.scans if s.id in stored])
        plan = make_plan(found, stored, incomplete, ids.aliases() if ids else None)
        summary = summary_of(os.fspath(store), found, plan, past, root, afresh=afresh)
        changing = {each.described["id"] for each in plan.crop} | {entry.id for entry in plan.amend}
        writer.claim(root)
        _save(found.recipe, writer, ids)
        if afresh or not state.is_current:
            drop_caches(writer.files)  # first, since the root may be about to turn anonymous
        writer.begin(root, changing, list(state.catalog.entries) if afresh else plan.remove)
        caches = Caches(writer.files, anonymous=root.anonymous)
        for path, cache in found.new_caches.items():
            caches.write(path, cache.parts())
        list(writer.files.map(writer.amend, plan.amend))
        _crop_all(plan, writer, root, summary, workers)
        _save(_with_failures(found, summary.failures), writer, ids)
        writer.finish()
    spare_block.give(None)
    summary.close([*writer.entries.values()], time.perf_counter() - started)
    return summary


def _params(stated: dict[str, Any], method: str | None) -> Params:
    defaults: dict[str, Any] = {"method": method}
    return Params(**defaults | stated)


def _has_annotations(state: StoreState) -> bool:
    return any(entry.annotations for entry in state.catalog.entries.values())


def _root_for(state: StoreState, wanted: Root, overwrite: bool) -> Root:
    """A store that is anonymous stays so."""
    if state.root is None:
        return wanted
    was_anonymous = state.root.anonymous or bool(state.recipe and state.recipe.map_id)
    difference = differences(state.root.params, wanted.params)
    if wanted.anonymous and not was_anonymous:
        difference = difference or "it was made without --anonymous-ids"
    if difference and not overwrite:
        raise StoreError(
            f"{state.files.root} has other parameters: {difference}. Give the same ones, choose "
            "another --store, or pass --overwrite to crop its scans again"
        )
    return replace(wanted, anonymous=wanted.anonymous or was_anonymous)


def _require_mask(name: str | None, found: Inputs) -> None:
    names = {mask.name for annotations in found.annotations.values() for mask in annotations.masks}
    if name and name not in names:
        raise CtprepError(
            f"--crop-to {name}: no scan has that mask. The masks are "
            f"{', '.join(sorted(names)) or 'none'}; give them with --masks or --roi"
        )


def _save(recipe: Recipe, writer: Writer, ids: IdMap | None) -> None:
    """The map goes first, so that it knows every id that the store holds."""
    if ids is not None:
        ids = ids.including(recipe)
        if ids != IdMap.read(ids.path):
            ids.save()
        recipe = ids.hidden(recipe)
    writer.save_recipe(recipe)


def _with_failures(found: Inputs, failures: list[Failure]) -> Recipe:
    causes, read = dict(failures), {scan.source for scan in found.scans}
    sources = dict(found.recipe.sources)
    for path in read:
        scans = {
            i: scan if scan.failure == causes.get(i) else replace(scan, failure=causes.get(i))
            for i, scan in sources[path].scans.items()
        }
        sources[path] = replace(sources[path], scans=scans)
    return replace(found.recipe, sources=sources)


def _crop_all(plan: Plan, writer: Writer, root: Root, summary: Summary, workers: Workers) -> None:
    if not plan.crop:
        return
    from ctprep.build.scan import StoreScan  # a run with nothing to do need not load OpenCV

    weights = [each.scan.slices for each in plan.crop]
    for position, entry, error in workers.run(
        StoreScan(writer.files, root), plan.crop, weights, "crop"
    ):
        scan, _, described, _ = plan.crop[position]
        if error is not None:
            summary.failures.append(Failure(scan.id, error))
            writer.forget_if_removed(described["id"])
            if older := writer.entries.get(described["id"]):
                writer.amend(replace(older, retired=STALE))
            continue
        writer.committed(entry)
        summary.cropped += 1
        summary.slices += entry.slices
        summary.kept += entry.kept
        if "skipped-slices" in entry.flags:
            summary.skipped_slices.append(scan.id)
