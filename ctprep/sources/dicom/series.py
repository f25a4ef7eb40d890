"""Sorting a source's DICOM slices into scans, by their headers and wherever the files lie."""

import posixpath
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator
from typing import NamedTuple

import numpy as np

from ctprep.identity import uid_digest
from ctprep.sources.dicom.order import NUMBER, depths, ordered_by, without_false_position
from ctprep.sources.dicom.reader import SeriesReader
from ctprep.sources.dicom.records import BLANK, CAPTURE, SharedTags, Slice, grouped
from ctprep.sources.dicom.separation import TrueSeries, separate
from ctprep.sources.dicom.stacks import Stack, find_stacks
from ctprep.sources.dicom.uids import by_uid
from ctprep.sources.folder import Folder
from ctprep.sources.scan import SeriesInfo, Skipped, SourceScan, fingerprint
from ctprep.support.vocabulary import named_folders


class PlacedStack(NamedTuple):
    stack: Stack
    tags: SharedTags  # of its first slice, with digests that no other volume has
    place: str


def find_series(
    source: str, slices: list[Slice], damaged: dict[Folder, list[str]]
) -> Iterator[SourceScan | Skipped]:
    """`damaged` lists, by folder, the files that may be slices and could not be parsed."""
    found = list(_volumes(by_uid(slices)))
    yield from (each for each in found if isinstance(each, Skipped))
    volumes = [each for each in found if isinstance(each, TrueSeries)]
    scans = []
    for volume, digests in zip(volumes, _digests(volumes), strict=True):
        stacks = [Stack(volume.slices, 0, volume.problem)] if volume.problem else None
        for stack in stacks or find_stacks(volume.slices):
            if isinstance(stack, Skipped):
                yield stack
            else:
                scans.append(
                    PlacedStack(stack, stack.slices[0].tags._replace(**digests), _place(stack))
                )
    for together in grouped(scans, lambda scan: scan.place):
        together.sort(key=lambda scan: (scan.tags.number or 0, scan.tags.series))
        for scan, suffix in zip(together, _suffixes([s.tags for s in together]), strict=True):
            yield _scan(source, scan, suffix if len(together) > 1 else "", damaged)


def _volumes(all_series: list[list[Slice]]) -> Iterator[TrueSeries | Skipped]:
    """Screen captures borrow one position from their study, while true slices each have one."""
    with_ct = {series[0].tags.study for series in all_series if not series[0].tags.is_capture}
    for series in all_series:
        tags = series[0].tags
        if tags.is_capture and len({each.header.position for each in series}) == 1:
            pages = len({each.header.instance for each in series})
            if pages > 1 or (tags.study != BLANK and tags.study in with_ct):
                yield Skipped(CAPTURE, series[0].path, len(series))
                continue
        yield from separate(without_false_position(series))


def _digests(volumes: list[TrueSeries]) -> Iterator[dict]:
    """Each volume's series, study and patient. A UID that is blank, or that several people or
    volumes have, is mixed with what tells them apart: the patient, the study or the pixels."""
    owners: dict[Hashable, set] = defaultdict(set)
    for volume in volumes:
        tags = volume.slices[0].tags
        # One patient has two digests where a birth date was left out of some files.
        owners["study", tags.study, tags.has_birth_date].add(tags.patient)
        owners["series", tags.series, tags.has_birth_date].add((tags.study, tags.patient))
    for volume in volumes:
        tags = volume.slices[0].tags
        series, study, patient = tags.series, tags.study, tags.patient
        if len(owners["series", series, tags.has_birth_date]) > 1 or series == BLANK:
            series = uid_digest(f"{series}/{study}/{tags.patient}")
        if len(owners["study", study, tags.has_birth_date]) > 1 and study != BLANK:
            study = uid_digest(f"{study}/{tags.patient}")
        if volume.shares_uids or tags.series == BLANK:
            pixels = sorted({each.header.pixel_crc or 0 for each in volume.slices})
            series = uid_digest(f"{series}/{pixels}")
            if volume.shares_uids or study == BLANK:
                study, patient = series, tags.in_study(series).patient
        yield {"series": series, "study": study, "patient": patient}


def _suffixes(all_tags: list[SharedTags]) -> Iterator[str]:
    """What tells the scans of one folder apart. None passes to another series as more are added."""
    parts = Counter((tags.number, tags.series) for tags in all_tags)
    numbers = Counter(number for number, _ in parts)
    used: Counter[Hashable] = Counter()
    for tags in all_tags:
        key = (tags.number, tags.series)
        used[key] += 1
        series = f"-{tags.series[:8]}" if numbers[tags.number] > 1 else ""
        yield f"#{tags.number or 0}{series}" + (f".{used[key]}" if parts[key] > 1 else "")


def _place(stack: Stack) -> str:
    """The folder that holds all its files. Of a download in parts, it is that of the first part,
    since the folder above the parts says nothing of the scan's name, class or split."""
    folders = sorted({each.folder for each in stack.slices}, key=lambda folder: folder.path)
    above = posixpath.commonpath([folder.path for folder in folders])
    if len(folders) == 1:
        return above
    in_zips = all(folder.inside for folder in folders)
    names = frozenset.intersection(*(named_folders(folder.path) for folder in folders))
    if in_zips and (inside := posixpath.commonpath([folder.inside or "" for folder in folders])):
        return folders[0].path.removesuffix(folders[0].inside or "") + inside
    return folders[0].path if names - named_folders(above) else above


def _scan(
    source: str, scan: PlacedStack, suffix: str, damaged: dict[Folder, list[str]]
) -> SourceScan:
    stack, tags, place = scan
    folders = dict.fromkeys(each.folder for each in stack.slices)
    causes = tuple(cause for folder in folders for cause in damaged.get(folder, ()))
    files = [(s.file.name, s.file.size, s.file.stamp, s.header.frame) for s in stack.slices]
    problem = stack.problem or next(
        (f"{each.path} {each.tags.not_hu}" for each in stack.slices if each.tags.not_hu), None
    )
    has_length = not problem and ordered_by(stack.slices) != NUMBER
    return SourceScan(
        id=(place or posixpath.basename(source.replace("\\", "/"))) + suffix,
        source=source,
        path=place,
        format="dicom",
        slices=len(stack.slices),
        fingerprint=fingerprint(files),
        reader=SeriesReader(tuple(stack.slices), causes, stack.repeats),
        problem=problem,
        series=SeriesInfo(
            tags.series,
            tags.study,
            tags.patient,
            tags.has_birth_date,
            tags.kernel,
            tags.thickness,
            tags.image_type,
            tags.body_part,
            float(np.ptp(depths(stack.slices))) if has_length else 0.0,
        ),
    )
