"""From a user's SOURCEs and options to scans with their metadata: read, discover, describe."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache
from typing import NamedTuple

from ctprep.build import recognition
from ctprep.errors import CtprepError
from ctprep.metadata.anonymity import anonymised
from ctprep.metadata.describe import Metadata, describe
from ctprep.metadata.folder_names import layout_advice
from ctprep.metadata.manifest import Listed, is_manifest, options_for, read_manifest
from ctprep.metadata.options import InputOptions, as_tuple, stated_over
from ctprep.metadata.patient_links import joined, link_patients, patients_in
from ctprep.metadata.recipe import NO_SOURCE, Recipe, SourceRecipe
from ctprep.metadata.update import Anonymity, FoundSource, Place, update_recipe
from ctprep.params import ReadOptions
from ctprep.sources.contents import Contents, read_contents
from ctprep.sources.dicom.reader import SeriesReader
from ctprep.sources.discovery import Discovery, find_scans
from ctprep.sources.headers import HeaderCache
from ctprep.sources.scan import Skipped, SourceScan, by_reason
from ctprep.support.text import natural_key
from ctprep.support.workers import Workers

Sources = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]


@dataclass(frozen=True)
class History:
    """What a store knows of its sources. Without a store, it is empty."""

    recipe: Recipe = field(default_factory=Recipe)
    location: str | None = None  # a folder that is never searched for scans
    read_cache: Callable[[str], HeaderCache] = lambda source: HeaderCache()
    compare: recognition.ComparePixels = recognition.no_pixels
    anonymity: Anonymity | None = None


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
    recipe = history.recipe
    named, must_be = _named(sources) if sources is not None else _own(recipe, history.location)
    found, skipped, caches, moved_from = {}, [], {}, {}
    for path, listed in named.items():
        if history.location and (os.path.realpath(path) + os.sep).startswith(
            history.location + os.sep
        ):
            raise CtprepError(f"the source {path} lies in the store; choose another --store")
        cached = HeaderCache() if overwrite else history.read_cache(path)
        contents = read_contents(path, cached, workers, history.location)
        if contents.cache.files.keys() != cached.files.keys():
            caches[path] = contents.cache
        stated = stated_over(listed[0].reading, options.reading) if listed else options.reading
        discover = cache(lambda reading, contents=contents: find_scans(contents, reading))
        if path not in recipe.sources:
            others = {p: part for p, part in recipe.sources.items() if p and p not in named}
            if former := _former_source(others, stated, discover, history.compare):
                moved_from[path] = former
                renamed = {path if p == former else p: part for p, part in recipe.sources.items()}
                recipe = replace(recipe, sources=renamed)
        if path in must_be and moved_from.get(path) != must_be[path]:
            raise _missing(must_be[path])
        reading = stated_over(recipe.sources.get(path, SourceRecipe()).reading, stated)
        manifests = None if listed is None else [each.table for each in listed]
        found[path] = FoundSource(discover(reading).scans, reading, manifests)
        skipped += discover(reading).skipped

    scans = sorted(
        (s for each in found.values() for s in each.scans), key=lambda s: natural_key(s.id)
    )
    recognition.refuse_repeats(scans, [])
    places = recognition.recognise(recipe, scans, found, history.compare)
    if not overwrite:
        recognition.refuse_losses(
            recipe, {p: f.scans for p, f in found.items()}, places, moved_from
        )
        untouched = [recognition.Known(*each) for each in recipe.scans() if each[0] not in found]
        moved = set(places.values())
        others_in_place = [
            k for k in untouched if k[:2] not in moved and k.source and not k.scan.is_gone
        ]
        recognition.refuse_repeats(scans, others_in_place)
    if not scans:
        raise _nothing_found(named, skipped)

    own_ids = cache(lambda: header_ids(scans))
    updated, notes = update_recipe(recipe, found, places, options, own_ids, history.anonymity)
    if overwrite:
        updated = replace(updated, sources={p: s for p, s in updated.sources.items() if p in found})
    if history.anonymity:
        updated = anonymised(updated, history.anonymity.salt)
    unread = {path: part for path, part in updated.sources.items() if path not in found}
    updated = _with_links(updated, recipe, lambda: readable_ids(unread, history) | own_ids())

    metadata = describe(updated)
    for path, source in found.items():
        used = [scan for scan in source.scans if scan.reader and not metadata[scan.id].retired]
        no_label = [scan for scan in used if not metadata[scan.id].label]
        no_split = [scan for scan in used if not metadata[scan.id].split]
        notes += layout_advice(
            path,
            source.scans,
            no_label,
            no_split,
            source.reading,
            anonymous=bool(history.anonymity),
        )
    read_options = {
        s.id: options_for(updated.sources[s.source].scans[s.id], found[s.source].reading)
        for s in scans
    }
    replaced = [scan.id for scan, _ in recognition.replaced_scans(recipe, scans, places)]
    return Inputs(
        updated, metadata, scans, read_options, places, replaced, by_reason(skipped), caches, notes
    )


def _resolved(source: str | os.PathLike[str]) -> str:
    """An absolute path. A link keeps its own name, which may become an id."""
    parent, name = os.path.split(os.path.abspath(os.path.expanduser(source)))
    path = os.path.join(os.path.realpath(parent), name)
    if not os.path.exists(path):
        raise CtprepError(
            f"{source} does not exist. Name the folder that holds your scans, as in "
            "`ctprep crop FOLDER`, or write example scans with `ctprep demo`"
        )
    return path


Named = tuple[dict[str, list[Listed] | None], dict[str, str]]


def _named(sources: Sources) -> Named:
    """Each source, with the manifests that list scans of it."""
    named: dict[str, list[Listed] | None] = {}
    for source in map(_resolved, as_tuple(sources)):
        listed = read_manifest(source) if is_manifest(source) else {source: None}
        for root, manifest in listed.items():
            path = _resolved(root)
            named[path] = [*(named.get(path) or ()), *([manifest] if manifest else ())]
    return named, {}


def _own(recipe: Recipe, store: str | None) -> Named:
    """The recipe's sources. One that is missing may have moved with the store, which is checked."""
    paths, must_be = [], {}
    for path in recipe.sources.keys() - {NO_SOURCE}:
        beside = os.path.join(os.path.dirname(store or ""), os.path.basename(path))
        if not os.path.exists(path):
            if not os.path.exists(beside) or beside in recipe.sources:
                raise _missing(path)
            must_be[beside], path = path, beside
        paths.append(path)
    return (dict.fromkeys(sorted(paths)), must_be) if paths else _named("data")


def _missing(path: str) -> CtprepError:
    return CtprepError(
        f"the store's source {path} does not exist. Mount its disk, or name the SOURCEs to read, "
        "as in `ctprep crop FOLDER`; a source that has moved is recognised"
    )


def _former_source(
    others: Mapping[str, SourceRecipe],
    stated: ReadOptions,
    discover: Callable[[ReadOptions], Discovery],
    compare: recognition.ComparePixels,
) -> str | None:
    for path, source in others.items():
        with suppress(CtprepError):  # its layout does not fit these files
            scans = discover(stated_over(source.reading, stated)).scans
            if recognition.has_moved_here(path, source, scans, compare):
                return path
    return None


def _nothing_found(sources: Iterable[str], skipped: list[Skipped]) -> CtprepError:
    message = (
        f"found no scans in {', '.join(sources) or 'the manifest'}. A scan is a DICOM CT series, "
        "a NIfTI, MetaImage or NRRD file, or a folder of JPEG, PNG, TIFF or BMP slices."
    )
    return CtprepError("\n".join([message, *map(str, by_reason(skipped).values())]))


def header_ids(scans: Iterable[SourceScan]) -> dict[str, str]:
    """The PatientID behind each header key, from one file of each patient."""
    ids = {}
    for scan in scans:
        if scan.series and scan.series.patient not in ids and isinstance(scan.reader, SeriesReader):
            with suppress(CtprepError):  # cropping that scan reports it
                ids[scan.series.patient] = scan.reader.patient_id()
    return ids


def readable_ids(sources: Mapping[str, SourceRecipe], history: History) -> dict[str, str]:
    """`header_ids`, of those of a recipe's sources that can still be read."""
    ids: dict[str, str] = {}
    for path, source in sources.items():
        if os.path.exists(path) and any(scan.marks.patient for scan in source.scans.values()):
            contents: Contents = read_contents(
                path, history.read_cache(path), Workers(1), history.location
            )
            with suppress(CtprepError):
                ids |= header_ids(find_scans(contents, source.reading).scans)
    return ids


def _with_links(recipe: Recipe, before: Recipe, ids: Callable[[], Mapping[str, str]]) -> Recipe:
    patients, earlier = patients_in(recipe), patients_in(before)
    new = {key for now, then in zip(patients, earlier, strict=True) for key in now - then}
    links = recipe.same_patients + link_patients(patients, new, ids)
    return replace(recipe, same_patients=joined(links, patients.all()))
