"""Parsing a source's DICOM headers in the workers, each file only once."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

from ctprep.errors import ScanError
from ctprep.sources.dicom.piles import Piece, Piles, pieces
from ctprep.sources.dicom.records import (
    STRUCTURES,
    Header,
    SharedTags,
    Slice,
    StructureFile,
    Structures,
    grouped,
)
from ctprep.sources.dicom.templates import HeaderReader
from ctprep.sources.dicom.uids import link_key
from ctprep.sources.folder import File, Folder
from ctprep.sources.header_cache import HeaderCache, entry_value, packed_entry
from ctprep.sources.inventory import Bundle
from ctprep.sources.scan import Skipped, Unreadable, by_reason
from ctprep.support.spool import Parcel
from ctprep.support.workers import Workers

# Starting them costs as much as parsing this many, or as taking that many from the cache.
NEW_FILES_WORTH_WORKERS, CACHED_FILES_WORTH_WORKERS = 400, 20_000

# A file's slices, its structures, or a reason to skip it. None is a damaged file, which is tried
# again on every run, since the fault may pass, and its message names the file.
Parsed = list[Header] | Structures | str | None


@dataclass
class ParsedFiles:
    slices: Piles = field(default_factory=Piles)  # by series
    structures: list[StructureFile] = field(default_factory=list)
    left_out: list[Skipped | Unreadable] = field(default_factory=list)
    # By folder, why some files that may be slices could not be parsed.
    damaged: dict[Folder, list[str]] = field(default_factory=lambda: defaultdict(list))


class _Rest(NamedTuple):
    """What a bundle holds beside slices."""

    structures: list[StructureFile]
    skipped: list[Skipped]
    damaged: list[str]


def parse_bundles(bundles: Sequence[Bundle], cache: HeaderCache, workers: Workers) -> ParsedFiles:
    jobs = [(bundle, cache.get(bundle.key)) for bundle in bundles]
    is_new = sum(bundle.length for bundle, cached in jobs if not cached) >= NEW_FILES_WORTH_WORKERS
    parsed, rests, with_slices = ParsedFiles(), {}, set()
    for position, result, error in workers.run(
        _parse,
        jobs,
        [bundle.length for bundle in bundles],
        "headers",
        "files",
        0 if is_new else CACHED_FILES_WORTH_WORKERS,
    ):
        folder = bundles[position].folder
        slices, rest, entry = result or ([], _Rest([], [], [f"{folder.below('')}: {error}"]), None)
        parsed.slices.add(slices)
        if slices:
            with_slices.add(folder)
        if any(rest):
            rests[position] = rest
        if entry:
            cache.put(bundles[position].key, entry)
    for position, rest in sorted(rests.items()):
        parsed.structures += rest.structures
        parsed.left_out += rest.skipped
        if rest.damaged:
            parsed.damaged[bundles[position].folder] += rest.damaged
    parsed.left_out += [
        Unreadable(folder.path, f"{causes[0]}; fetch it again")
        for folder, causes in parsed.damaged.items()
        if folder not in with_slices
    ]
    return parsed


def _parse(
    job: tuple[Bundle, Parcel | None], _threads: int
) -> tuple[list[Piece], _Rest, bytes | None]:
    """A bundle's slices, the rest of it, and its entry for the cache if that has changed."""
    bundle, cached = job
    folder, files = bundle.folder, bundle.files()
    known: list[Parsed] = _from_entry(*entry_value(cached)) if cached else [None] * len(files)
    headers, damaged = _completed(folder, files, known) if None in known else (known, [])
    slices, structures, skipped = [], [], []
    for file, header in zip(files, headers, strict=True):
        if isinstance(header, list):
            slices += [Slice(folder, file, each) for each in header]
        elif isinstance(header, Structures):
            structures.append(StructureFile(folder, file, header))
            skipped.append(Skipped(STRUCTURES, folder.below(file.name)))
        elif header is not None:
            skipped.append(Skipped(header, folder.below(file.name)))
    rest = _Rest(structures, [*by_reason(skipped).values()], damaged)
    entry = None if headers == known else packed_entry(_to_entry(headers))
    return pieces(grouped(slices, partial(link_key, "series")), "series"), rest, entry


def _completed(
    folder: Folder, files: list[File], known: list[Parsed]
) -> tuple[list[Parsed], list[str]]:
    """Parse the files that are not `known`. Also returns why some could not be."""
    reader, headers, damaged = HeaderReader(), list(known), []
    for index, file in enumerate(files):
        try:
            if known[index] is None:
                headers[index] = reader.read(folder, file.name)
        except ScanError as error:
            damaged.append(str(error))
        except (ValueError, KeyError, OverflowError) as error:  # or its whole bundle would fail
            name = folder.below(file.name)
            damaged.append(f"{name} has a damaged header ({type(error).__name__})")
    return headers, damaged


def _to_entry(headers: list[Parsed]) -> list[Any]:
    all_tags: dict[SharedTags, int] = {}
    files = [
        [[all_tags.setdefault(h.tags, len(all_tags)), *h[1:]] for h in header]
        if isinstance(header, list)
        else header._asdict()
        if isinstance(header, Structures)
        else header
        for header in headers
    ]
    return [list(all_tags), files]


def _from_entry(all_tags: list[Any], files: list[Any]) -> list[Parsed]:
    shared = [SharedTags(*_tupled(fields)) for fields in all_tags]
    return [
        [Header(shared[h[0]], *_tupled(h[1:])) for h in header]
        if isinstance(header, list)
        else Structures(**header)
        if isinstance(header, dict)
        else header
        for header in files
    ]


def _tupled(values: list[Any]) -> list[Any]:
    return [tuple(value) if type(value) is list else value for value in values]
