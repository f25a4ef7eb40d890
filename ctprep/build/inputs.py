"""From a user's SOURCEs and options to scans with their metadata: read, discover, describe."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import NamedTuple

from ctprep.build import recognition, refusals
from ctprep.build.annotating import annotate, masks_dropped
from ctprep.build.named_sources import given_sources, own_sources
from ctprep.build.search import History, header_ids, readable_ids, search_sources
from ctprep.errors import CtprepError
from ctprep.masks.annotations import Annotations
from ctprep.metadata.anonymity import anonymised
from ctprep.metadata.describe import Metadata, describe
from ctprep.metadata.folder_words import HELD_OUT
from ctprep.metadata.layout_advice import layout_advice, patient_advice
from ctprep.metadata.manifest import options_for
from ctprep.metadata.options import InputOptions
from ctprep.metadata.patient_links import joined, link_patients, patients_in
from ctprep.metadata.recipe import LABELS, MIGRATED, Recipe
from ctprep.metadata.update import FoundSource, Place, update_recipe
from ctprep.params import ReadOptions
from ctprep.sources.header_cache import HeaderCache
from ctprep.sources.scan import Skipped, SourceScan, by_reason
from ctprep.support.text import counted, natural_key, some_of
from ctprep.support.workers import Workers

Sources = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]


class Inputs(NamedTuple):
    recipe: Recipe
    metadata: dict[str, Metadata]  # of every scan in the recipe
    scans: list[SourceScan]  # those just found, in natural order
    read_options: dict[str, ReadOptions]  # of those
    recognised: dict[str, Place]
    replaced: list[str]  # ids that now name another scan
    skipped: dict[str, Skipped]
    new_caches: dict[str, HeaderCache]  # by source
    notes: list[str]
    annotations: Mapping[str, Annotations]  # by id, where there are any

    def problem(self, scan: SourceScan) -> str | None:
        """Why it must fail, where that is known before it is read."""
        return scan.problem or self.annotations.get(scan.id, Annotations()).problem

    def in_use(self) -> list[SourceScan]:
        return [scan for scan in self.scans if not self.metadata[scan.id].retired]


def find_inputs(
    sources: Sources | None,
    options: InputOptions,
    workers: Workers,
    history: History | None = None,
    *,
    overwrite: bool = False,
) -> Inputs:
    """Without `sources`, the recipe's own are read. `overwrite` drops all the others from it."""
    history = history or History()
    named = (
        own_sources(history.recipe, history.location) if sources is None else given_sources(sources)
    )
    search = search_sources(named, options, workers, history, overwrite)
    recipe, found = search.recipe, search.found
    scans = [scan for source in found.values() for scan in source.scans]
    scans.sort(key=lambda scan: natural_key(scan.id))

    refusals.refuse_repeats(scans, [])
    leaving = recipe.sources if overwrite else found
    places = recognition.recognise(recipe, scans, leaving, history.compare)
    if not overwrite:
        by_source = {path: source.scans for path, source in found.items()}
        refusals.refuse_losses(recipe, by_source, places, search.moved_from)
        refusals.refuse_repeats(scans, refusals.left_in_place(recipe, found, places))
    if not scans:
        raise _nothing_found(named, search.skipped)

    own_ids = cache(lambda: header_ids(scans))
    updated, notes = update_recipe(recipe, found, places, options, own_ids, history.anonymity)
    if overwrite:
        updated = replace(updated, sources={p: s for p, s in updated.sources.items() if p in found})
    if history.anonymity:
        updated = anonymised(updated, history.anonymity.salt)
    unread = {path: part for path, part in updated.sources.items() if path not in found}
    updated = _with_links(
        updated, recipe, lambda: readable_ids(unread, history, workers) | own_ids()
    )

    metadata = describe(updated)
    if sources is None and history.recipe.sources:
        notes.insert(0, f"No SOURCE was named, so the store's own were read: {some_of([*found])}.")
    if not options.labels:
        arrivals = [s for s in scans if s.id not in places and not metadata[s.id].retired]
        notes += _without_rows(arrivals, updated, recipe)
    for path, source in found.items():
        notes += _layout_advice(path, source, metadata, anonymous=history.anonymity is not None)
    read_options = {
        s.id: options_for(updated.sources[s.source].scans[s.id], found[s.source].reading)
        for s in scans
    }
    replaced = [scan.id for scan, _ in recognition.replaced_scans(recipe, scans, places)]
    skipped = by_reason(search.skipped)
    in_use = {i: each for i, each in read_options.items() if not metadata[i].retired}
    annotations, more = annotate(
        updated, scans, in_use, search.contents, options.masks, anonymous=bool(history.anonymity)
    )
    return Inputs(
        updated,
        metadata,
        scans,
        read_options,
        places,
        replaced,
        skipped,
        search.new_caches,
        notes + more + masks_dropped(recipe, updated),
        annotations,
    )


def _without_rows(arrivals: list[SourceScan], recipe: Recipe, before: Recipe) -> list[str]:
    """A new scan that misses its row has no split, and so may be trained on."""
    kinds = {LABELS, MIGRATED}
    tabled = {path for path, _, scan in before.scans() if not kinds.isdisjoint(scan.rows)}
    missed = [
        scan.id
        for scan in arrivals
        if scan.source in tabled and not recipe.sources[scan.source].scans[scan.id].rows
    ]
    if not missed:
        return []
    return [
        f"The tables of earlier runs give no row to {counted(len(missed), 'new scan')}: "
        f"{some_of(missed)}. If they should, pass --labels and --exclude again."
    ]


def _layout_advice(
    path: str, source: FoundSource, metadata: Mapping[str, Metadata], *, anonymous: bool
) -> list[str]:
    used = [scan for scan in source.scans if scan.reader and not metadata[scan.id].retired]
    no_label = [scan for scan in used if not metadata[scan.id].label]
    no_split = [scan for scan in used if not metadata[scan.id].split]
    no_patient = [scan for scan in used if not metadata[scan.id].patient]
    held = [scan for scan in used if metadata[scan.id].split == HELD_OUT]
    return layout_advice(
        path, source.scans, no_label, no_split, source.reading, anonymous=anonymous, held_out=held
    ) or patient_advice(no_patient, source.reading)


def _nothing_found(sources: Iterable[str], skipped: list[Skipped]) -> CtprepError:
    message = (
        f"found no scans in {', '.join(sources) or 'the manifest'}. A scan is a DICOM CT series, "
        "a NIfTI, MetaImage or NRRD file, or a folder of JPEG, PNG, TIFF or BMP slices."
    )
    return CtprepError("\n".join([message, *map(str, by_reason(skipped).values())]))


def _with_links(recipe: Recipe, before: Recipe, ids: Callable[[], Mapping[str, str]]) -> Recipe:
    patients, earlier = patients_in(recipe), patients_in(before)
    new = {key for now, then in zip(patients, earlier, strict=True) for key in now - then}
    links = recipe.same_patients + link_patients(patients, new, ids)
    return replace(recipe, same_patients=joined(links, patients.all()))
