"""Which scans an RTSTRUCT or SEG file belongs to."""

import posixpath
import warnings
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import PurePosixPath
from typing import BinaryIO, NamedTuple, cast

from ctprep.errors import ScanError
from ctprep.identity import is_placeholder, normalised
from ctprep.sources.dicom.reader import SeriesReader
from ctprep.sources.dicom.records import Slice, StructureFile
from ctprep.sources.folder import File, Folder
from ctprep.sources.scan import SeriesInfo, SourceScan

PATIENT_GROUP = 0x0010


class DicomScan(NamedTuple):
    id: str
    path: str
    series: SeriesInfo
    first: Slice


class Pairing(NamedTuple):
    scans: list[DicomScan]
    is_direct: bool = False  # the file names their images, and not just their frame of reference
    is_ambiguous: bool = False  # it belongs to only some of them, and nothing tells which
    other_patient: str | None = None  # a scan that it refers to, but that is another patient's


class ScanIndex:
    """A source's DICOM scans, by the UIDs with which `files` refer to them."""

    def __init__(self, scans: Sequence[SourceScan], files: Sequence[StructureFile]) -> None:
        referred = {instance for file in files for instance in file.header.instances}
        self._by_series: dict[str, list[DicomScan]] = defaultdict(list)
        self._by_instance: dict[str, list[DicomScan]] = defaultdict(list)
        self._by_frame: dict[str, list[DicomScan]] = defaultdict(list)
        self._patient = cache(_read_patient)
        for source in scans:
            if not isinstance(source.reader, SeriesReader) or source.series is None:
                continue
            slices = source.reader.slices()
            scan = DicomScan(source.id, source.path, source.series, slices[0])
            self._by_series[scan.first.tags.series].append(scan)
            self._by_frame[scan.first.tags.frame_of_reference].append(scan)
            for instance in referred.intersection(each.header.instance for each in slices):
                self._by_instance[instance].append(scan)

    def pair(self, structures: StructureFile) -> Pairing:
        header = structures.header
        by_series = _look_up(self._by_series, header.series)
        by_instance = _look_up(self._by_instance, header.instances)
        # One series may hold several scans, such as the phases of a breath.
        by_both = [scan for name, scan in by_series.items() if name in by_instance]
        direct = by_both or [*(by_series or by_instance).values()]
        referred = direct or [*_look_up(self._by_frame, header.frames_of_reference).values()]
        scans = [scan for scan in referred if not self._are_different_patients(structures, scan)]
        if not scans:
            return Pairing([], other_patient=referred[0].id if referred else None)

        def owner(scan: DicomScan) -> tuple[str, ...]:
            """Scans that differ in this share a UID by mistake, as some anonymisers leave them."""
            if direct:
                return scan.series.study, scan.series.series
            return (scan.series.patient,)

        def in_its_study(scan: DicomScan) -> int:
            return scan.first.tags.study == header.study

        def shared_folders(scan: DicomScan) -> int:
            return len(PurePosixPath(posixpath.commonpath([scan.path, structures.path])).parts)

        for closeness in (in_its_study, shared_folders):
            if len(set(map(owner, scans))) > 1:
                scans = _best(scans, closeness)
        return Pairing(scans, bool(direct), is_ambiguous=len(set(map(owner, scans))) > 1)

    def _are_different_patients(self, structures: StructureFile, scan: DicomScan) -> bool:
        patients = (self._patient(each.folder, each.file) for each in (structures, scan.first))
        return any(one and other and one != other for one, other in zip(*patients, strict=True))


def _look_up(index: dict[str, list[DicomScan]], digests: Sequence[str]) -> dict[str, DicomScan]:
    return {scan.id: scan for digest in digests for scan in index.get(digest, ())}


def _best(scans: list[DicomScan], score: Callable[[DicomScan], int]) -> list[DicomScan]:
    highest = max(map(score, scans))
    return [scan for scan in scans if score(scan) == highest]


def _read_patient(folder: Folder, file: File) -> tuple[str, str]:
    """The id and the birth date, each blank if unknown. No cache may hold them, so they are read
    from the first bytes of the file."""
    from pydicom.filereader import read_partial

    from ctprep.sources.dicom.fields import Fields

    try:
        with folder.open(file.name) as opened, warnings.catch_warnings(action="ignore"):
            start = read_partial(
                cast(BinaryIO, opened), lambda tag, *_: tag.group > PATIENT_GROUP, force=True
            )
            patient_id, birth_date = (
                Fields(start).patient_id(),
                Fields(start).text("PatientBirthDate"),
            )
    except ScanError:  # reading the scan or its mask will report this
        return "", ""
    return "" if is_placeholder(patient_id) else normalised(patient_id), birth_date
