"""Sorting piles of slices into volumes, in the workers. Each slice goes back into the spool."""

import posixpath
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ctprep.sources.dicom.checksums import Checksums, with_checksums
from ctprep.sources.dicom.order import NUMBER, depths, ordered_by, without_false_position
from ctprep.sources.dicom.piles import Piece, Piles, pieces
from ctprep.sources.dicom.records import (
    BLANK,
    CAPTURE,
    SharedTags,
    Slice,
    grouped,
    pack_slices,
    unpack_slices,
)
from ctprep.sources.dicom.separation import TrueSeries, separate
from ctprep.sources.dicom.stacks import Stack, find_stacks
from ctprep.sources.dicom.uids import NEXT_LINK, Link, by_uid
from ctprep.sources.folder import Folder
from ctprep.sources.header_cache import HeaderCache, entry_value, packed_entry
from ctprep.sources.listing import listing_order
from ctprep.sources.scan import SeriesInfo, Skipped, Unreadable, by_reason, fingerprint
from ctprep.support.spool import Parcel
from ctprep.support.vocabulary import named_folders
from ctprep.support.workers import Workers

SLICES_WORTH_WORKERS = 10_000


class PlacedStack(NamedTuple):
    """A scan, but for its id, which depends on the scans beside it."""

    place: str
    first: tuple[Folder, str]
    folders: tuple[Folder, ...]
    slices: Parcel
    length: int
    repeats: int
    problem: str | None
    fingerprint: str
    number: int | None
    series: SeriesInfo


class FoundVolume(NamedTuple):
    uids: SeriesInfo  # as its first slice gives them
    pixels: list[int] | None  # its checksums, where only they tell it from other volumes
    shares_uids: bool
    stacks: list[PlacedStack]
    skipped: list[Skipped]


class FoundSeries(NamedTuple):
    first_file: str
    study: str
    is_capture: bool
    # Set for a lone screen capture, which is skipped if its study has a true CT series.
    if_beside_ct: Skipped | None
    volumes: list[FoundVolume]
    skipped: list[Skipped]


def sort_piles(
    piles: Piles, cache: HeaderCache, workers: Workers
) -> Iterator[FoundSeries | Unreadable]:
    """In no order."""
    link: Link | None = "series"
    while link and piles.parcels:
        keys, left = list(piles.parcels), Piles()
        jobs = [(link, piles.parcels[key], cache.get(piles.cache_keys[key])) for key in keys]
        weights = [piles.lengths[key] for key in keys]
        for position, result, error in workers.run(
            _sort_pile, jobs, weights, "series", "slices", SLICES_WORTH_WORKERS
        ):
            if error is not None:
                # Named by a file, since its folder may be the id of another scan.
                yield Unreadable(min(s.path for s in unpack_slices(jobs[position][1])), error)
                continue
            found, singles, entry = result
            left.add(singles)
            if entry:
                cache.put(piles.cache_keys[keys[position]], entry)
            for series in found:
                for volume in series.volumes:
                    volume.stacks[:] = [
                        each._replace(slices=each.slices.spooled()) for each in volume.stacks
                    ]
                yield series
        piles, link = left, NEXT_LINK.get(link)


def _sort_pile(
    job: tuple[Link, Parcel, Parcel | None], threads: int
) -> tuple[list[FoundSeries], list[Piece], bytes | None]:
    """Its series, the single images that are left, and its entry for the cache if that changed."""
    link, pile, cached = job
    slices = _as_listed(unpack_slices(pile))
    known, found = entry_value(cached) or {}, []
    checksums: Checksums = {}
    all_series, singles = by_uid(slices, link)
    for series in all_series:
        checked, own = with_checksums(series, known, threads)
        checksums |= own
        found.append(_series(checked))
    left = pieces(singles, NEXT_LINK[link]) if singles else []
    return found, left, None if checksums == known else packed_entry(checksums)


def _as_listed(slices: list[Slice]) -> list[Slice]:
    """Of a single image that lies in several folders, the first copy decides what it may join."""
    folders = sorted(grouped(slices, lambda each: each.folder), key=_inside, reverse=True)
    folders.sort(key=lambda files: listing_order(files[0].folder.path.removesuffix(_inside(files))))
    return [each for files in folders for each in sorted(files, key=lambda each: each.file.name)]


def _inside(files: list[Slice]) -> str:
    return files[0].folder.inside or ""


def _series(slices: list[Slice]) -> FoundSeries:
    """Screen captures borrow one position from their study, while true slices each have one."""
    tags, capture = slices[0].tags, None
    head = (slices[0].path, tags.study, tags.is_capture)
    if tags.is_capture and len({each.header.position for each in slices}) == 1:
        capture = Skipped(CAPTURE, slices[0].path, len(slices))
        if len({each.header.instance for each in slices}) > 1:
            return FoundSeries(*head, None, [], [capture])
    found = list(separate(without_false_position(slices)))
    volumes = [_volume(each) for each in found if isinstance(each, TrueSeries)]
    return FoundSeries(*head, capture, volumes, _summed(found))


def _summed(found: list) -> list[Skipped]:
    return list(by_reason(each for each in found if isinstance(each, Skipped)).values())


def _volume(volume: TrueSeries) -> FoundVolume:
    slices, pixels = volume.slices, None
    if volume.shares_uids or slices[0].tags.series == BLANK:
        pixels = sorted({each.header.pixel_crc or 0 for each in slices})
    found = [Stack(slices, 0, volume.problem)] if volume.problem else list(find_stacks(slices))
    stacks = [_placed(each) for each in found if isinstance(each, Stack)]
    return FoundVolume(_info(slices[0].tags), pixels, volume.shares_uids, stacks, _summed(found))


def _info(tags: SharedTags, length_mm: float = 0.0) -> SeriesInfo:
    return SeriesInfo._make([*(getattr(tags, name) for name in SeriesInfo._fields[:-1]), length_mm])


def _placed(stack: Stack) -> PlacedStack:
    slices = stack.slices
    folders = tuple(dict.fromkeys(each.folder for each in slices))
    problem = stack.problem or next(
        (f"{each.path} {each.tags.not_hu}" for each in slices if each.header.tags.not_hu), None
    )
    has_length = not problem and ordered_by(slices) != NUMBER
    return PlacedStack(
        place=_place(sorted(folders, key=lambda folder: folder.path)),
        first=(slices[0].folder, slices[0].file.name),
        folders=folders,
        slices=Parcel(pack_slices(slices)),
        length=len(slices),
        repeats=stack.repeats,
        problem=problem,
        fingerprint=fingerprint((*each.file, each.header.frame) for each in slices),
        number=slices[0].tags.number,
        series=_info(slices[0].tags, float(np.ptp(depths(slices))) if has_length else 0.0),
    )


def _place(folders: list[Folder]) -> str:
    """The folder that holds all its files. Of a download in parts, it is that of the first part,
    since the folder above the parts says nothing of the scan's name, class or split."""
    above = posixpath.commonpath([folder.path for folder in folders])
    if len(folders) == 1:
        return above
    in_zips = all(folder.inside for folder in folders)
    names = frozenset.intersection(*(named_folders(folder.path) for folder in folders))
    if in_zips and (inside := posixpath.commonpath([folder.inside or "" for folder in folders])):
        return folders[0].path.removesuffix(folders[0].inside or "") + inside
    return folders[0].path if names - named_folders(above) else above
