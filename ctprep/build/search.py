"""Reading the sources of a run, and finding their scans."""

import os
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache, partial

from ctprep.build import recognition
from ctprep.build.mask_places import MaskPlaces
from ctprep.build.named_sources import NamedSource, missing_source
from ctprep.errors import CtprepError
from ctprep.metadata.anonymity import Anonymity
from ctprep.metadata.options import InputOptions, stated_over
from ctprep.metadata.recipe import Recipe, SourceRecipe
from ctprep.metadata.update import FoundSource
from ctprep.params import ReadOptions
from ctprep.sources.contents import Contents, read_contents
from ctprep.sources.dicom.reader import SeriesReader
from ctprep.sources.discovery import Discovery, find_scans
from ctprep.sources.header_cache import HeaderCache
from ctprep.sources.scan import Skipped, SourceScan
from ctprep.support.workers import Workers


@dataclass(frozen=True)
class History:
    """What a store knows of its sources. Without a store, it is empty."""

    recipe: Recipe = field(default_factory=Recipe)
    location: str | None = None  # a folder that is never searched for scans
    read_cache: Callable[[str], HeaderCache] = lambda source: HeaderCache()
    compare: recognition.ComparePixels = recognition.no_pixels
    anonymity: Anonymity | None = None


@dataclass
class Search:
    """What the sources hold."""

    recipe: Recipe  # in which a source that has moved has its new path
    found: dict[str, FoundSource] = field(default_factory=dict)
    moved_from: dict[str, str] = field(default_factory=dict)  # by new path
    contents: dict[str, Contents] = field(default_factory=dict)
    skipped: list[Skipped] = field(default_factory=list)
    new_caches: dict[str, HeaderCache] = field(default_factory=dict)


def search_sources(
    named: Mapping[str, NamedSource],
    options: InputOptions,
    workers: Workers,
    history: History,
    overwrite: bool,
) -> Search:
    search, reading = Search(history.recipe), options.reading
    masks = MaskPlaces(history.recipe, options, named)
    for path, (listed, stands_for) in named.items():
        _refuse_inside(path, history.location)
        headers = HeaderCache() if overwrite else history.read_cache(path)
        contents = read_contents(path, headers, workers, history.location)
        if headers.has_changed:
            search.new_caches[path] = headers
        discover = cache(partial(find_scans, contents))
        stated = stated_over(listed[0].reading, reading) if listed else reading

        known = search.recipe.sources
        if path not in known:
            others = {p: part for p, part in known.items() if p and p not in named}
            if former := _former_source(others, stated, discover, history.compare):
                search.moved_from[path] = former
                known = {path if p == former else p: part for p, part in known.items()}
                search.recipe = replace(search.recipe, sources=known)
        if stands_for and search.moved_from.get(path) != stands_for:
            raise missing_source(stands_for)

        in_force = stated_over(known.get(path, SourceRecipe()).reading, stated)
        scans, skipped = masks.left_out_of(discover(in_force), path)
        manifests = None if listed is None else [each.table for each in listed]
        search.found[path] = FoundSource(scans, in_force, manifests)
        search.skipped += skipped
        search.contents[path] = contents
    return search


def _refuse_inside(source: str, store: str | None) -> None:
    if store and (os.path.realpath(source) + os.sep).startswith(store + os.sep):
        raise CtprepError(f"the source {source} lies in the store; choose another --store")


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


def header_ids(scans: Iterable[SourceScan]) -> dict[str, str]:
    """The PatientID behind each header key, from one file of each patient."""
    ids = {}
    for scan in scans:
        if scan.series and scan.series.patient not in ids and isinstance(scan.reader, SeriesReader):
            with suppress(CtprepError):  # cropping that scan reports it
                ids[scan.series.patient] = scan.reader.patient_id()
    return ids


def readable_ids(
    sources: Mapping[str, SourceRecipe], history: History, workers: Workers | None = None
) -> dict[str, str]:
    """`header_ids`, of those of a recipe's sources that can still be read."""
    ids: dict[str, str] = {}
    for path, source in sources.items():
        if os.path.exists(path) and any(scan.marks.patient for scan in source.scans.values()):
            contents = read_contents(
                path, history.read_cache(path), workers or Workers(1), history.location
            )
            with suppress(CtprepError):
                ids |= header_ids(find_scans(contents, source.reading).scans)
    return ids
