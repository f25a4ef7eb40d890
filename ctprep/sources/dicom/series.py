"""A source's DICOM scans: the part of their names and digests that depends on one another."""

import posixpath
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator

from ctprep.identity import patient_digest, uid_digest
from ctprep.sources.dicom.grouping import FoundSeries, FoundVolume, PlacedStack, sort_piles
from ctprep.sources.dicom.parsing import ParsedFiles
from ctprep.sources.dicom.reader import SeriesReader
from ctprep.sources.dicom.records import BLANK, grouped, names_nobody
from ctprep.sources.header_cache import HeaderCache
from ctprep.sources.scan import Skipped, SourceScan, Unreadable
from ctprep.support.workers import Workers


def find_series(
    source: str, parsed: ParsedFiles, cache: HeaderCache, workers: Workers
) -> Iterator[SourceScan | Skipped | Unreadable]:
    found = list(sort_piles(parsed.slices, cache, workers))
    yield from sorted(each for each in found if isinstance(each, Unreadable))
    all_series = [each for each in found if isinstance(each, FoundSeries)]
    with_ct = {series.study for series in all_series if not series.is_capture} - {BLANK}
    volumes: list[FoundVolume] = []
    for series in sorted(all_series, key=lambda series: series.first_file):
        if series.if_beside_ct and series.study in with_ct:
            yield series.if_beside_ct
        else:
            yield from series.skipped
            volumes += series.volumes
    stacks = []
    for volume, digests in zip(volumes, _digests(volumes), strict=True):
        yield from volume.skipped
        stacks += [each._replace(series=each.series._replace(**digests)) for each in volume.stacks]
    for together in grouped(stacks, lambda stack: stack.place):
        together.sort(key=lambda stack: (stack.number or 0, stack.series.series))
        for stack, suffix in zip(together, _suffixes(together), strict=True):
            yield _scan(source, stack, suffix if len(together) > 1 else "", parsed)


def _digests(volumes: list[FoundVolume]) -> Iterator[dict]:
    """Each volume's series, study and patient. A UID that is blank, or that several people or
    volumes have, is mixed with what tells them apart: the patient, the study or the pixels."""
    owners: dict[Hashable, set] = defaultdict(set)
    for volume in volumes:
        tags = volume.uids
        # One patient has two digests where a birth date was left out of some files.
        owners["study", tags.study, tags.has_birth_date].add(tags.patient)
        owners["series", tags.series, tags.has_birth_date].add((tags.study, tags.patient))
    for volume in volumes:
        tags = volume.uids
        series, study, patient = tags.series, tags.study, tags.patient
        if len(owners["series", series, tags.has_birth_date]) > 1 or series == BLANK:
            series = uid_digest(f"{series}/{study}/{tags.patient}")
        if len(owners["study", study, tags.has_birth_date]) > 1 and study != BLANK:
            study = uid_digest(f"{study}/{tags.patient}")
        if volume.pixels is not None:
            series = uid_digest(f"{series}/{volume.pixels}")
            if volume.shares_uids or study == BLANK:
                study = series
                if names_nobody(patient, tags.study):
                    patient = patient_digest("", "", study)
        yield {"series": series, "study": study, "patient": patient}


def _suffixes(stacks: list[PlacedStack]) -> Iterator[str]:
    """What tells the scans of one folder apart. None passes to another series as more are added."""
    keys = [(stack.number, stack.series.series) for stack in stacks]
    parts = Counter(keys)
    numbers = Counter(number for number, _ in parts)
    used: Counter[Hashable] = Counter()
    for key in keys:
        number, digest = key
        used[key] += 1
        series = f"-{digest[:8]}" if numbers[number] > 1 else ""
        yield f"#{number or 0}{series}" + (f".{used[key]}" if parts[key] > 1 else "")


def _scan(source: str, stack: PlacedStack, suffix: str, parsed: ParsedFiles) -> SourceScan:
    damaged = tuple(cause for folder in stack.folders for cause in parsed.damaged.get(folder, ()))
    return SourceScan(
        id=(stack.place or posixpath.basename(source.replace("\\", "/"))) + suffix,
        source=source,
        path=stack.place,
        format="dicom",
        slices=stack.length,
        fingerprint=stack.fingerprint,
        reader=SeriesReader(stack.slices, stack.first, damaged, stack.repeats),
        problem=stack.problem,
        series=stack.series,
    )
