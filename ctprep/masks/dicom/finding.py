"""Choosing, for each scan, the ROIs that --roi names."""

import shlex
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress

from ctprep.errors import CtprepError, ScanError
from ctprep.masks.annotations import MaskReader
from ctprep.masks.dicom.pairing import Pairing, ScanIndex
from ctprep.masks.dicom.reader import RoiInFile, RoiReader, opened
from ctprep.sources.contents import Contents
from ctprep.sources.dicom.records import StructureFile, Structures, name_digests
from ctprep.sources.scan import SourceScan
from ctprep.support.text import counted, natural_key, one_line, some_of

MOST_NAMES_LISTED, MOST_FILES_OPENED = 60, 200


def find_rois(
    contents: Contents, scans: Sequence[SourceScan], names: Sequence[str]
) -> tuple[dict[str, list[MaskReader]], dict[str, str], list[str]]:
    """Each scan's masks, and why some scans must fail, both by scan id; then notes for the user."""
    files = contents.structures
    readers: dict[str, list[MaskReader]] = defaultdict(list)
    problems: dict[str, str] = {}
    notes, index = [], ScanIndex(scans, files)
    pairings: dict[str, Pairing] = {}  # by path
    for name in dict.fromkeys(names):
        matches = [(file, *match) for file in files for match in _matches(file.header, name)]
        if not matches:
            raise CtprepError(_not_found(name, contents.source, files))
        ranked = defaultdict(list)
        for file, number, spelling in matches:
            pairing = pairings[file.path] = pairings.get(file.path) or index.pair(file)
            roi = RoiInFile(file.folder, file.file, number, pairing.is_direct)
            for scan in pairing.scans:
                ranked[scan.id].append(((not pairing.is_direct, spelling), roi))
        inferred = []
        for scan_id, candidates in ranked.items():
            best = min(rank for rank, _ in candidates)
            rois = tuple(roi for rank, roi in candidates if rank == best)
            if unsure := next((roi for roi in rois if pairings[roi.path].is_ambiguous), None):
                problems[scan_id] = _ambiguous(unsure.path, pairings[unsure.path])
                continue
            readers[scan_id].append(RoiReader(name, rois))
            if not rois[0].is_direct:
                inferred.append(scan_id)
        lacking = [scan.id for scan in scans if scan.reader and scan.id not in ranked]
        notes += _note(f"No ROI {name!r} was found for {{}}", "scan", lacking)
        notes += _note(
            f"The ROI {name!r} was paired with {{}} only by the frame of reference, since its file "
            "names no image in this SOURCE",
            "scan",
            inferred,
        )
    return dict(readers), problems, notes + _unused(files, pairings)


def _matches(header: Structures, name: str) -> Iterator[tuple[int, int]]:
    """The number of each ROI that has this name, and how loosely it is spelled: 0 is exactly."""
    wanted = name_digests(name, name) if name.strip() else []
    for number, spellings in header.rois or ():
        fits = [one == other for one, other in zip(wanted, spellings, strict=False)]
        if any(fits):
            yield number, fits.index(True)


def _note(text: str, noun: str, names: list[str]) -> list[str]:
    """`text` has `{}` where the count belongs."""
    before, _, after = text.rpartition("{}")
    listed = some_of(sorted(names, key=natural_key))
    return [f"{before}{counted(len(names), noun)}{after}: {listed}."] if names else []


def _unused(files: list[StructureFile], pairings: dict[str, Pairing]) -> list[str]:
    unpaired = {path: each.other_patient for path, each in pairings.items() if not each.scans}
    reasons = {
        "damaged, or without any ROI": [file.path for file in files if file.header.rois is None],
        "for no scan in the same SOURCE": [path for path, scan in unpaired.items() if not scan],
        "with another PatientID or birth date than the scan referred to": [
            f"{path} (refers to {scan})" for path, scan in unpaired.items() if scan
        ],
    }
    return [
        note
        for reason, paths in reasons.items()
        for note in _note(f"--roi left out {{}} ({reason})", "RTSTRUCT or SEG file", paths)
    ]


def _ambiguous(path: str, pairing: Pairing) -> str:
    return (
        f"{path} refers to UIDs that different scans share "
        f"({some_of([scan.id for scan in pairing.scans])}); move it into the folder of its own scan"
    )


def _not_found(name: str, source: str, files: list[StructureFile]) -> str:
    option = f"--roi {shlex.quote(name)}"
    if not files:
        return (
            f"{option}: {source} holds no RTSTRUCT or DICOM SEG file. These must lie in the same "
            "SOURCE as their scans. For masks in other formats, pass --masks."
        )
    if not (names := _names_in(files)):
        return f"{option}: no ROI can be read from {files[0].path}; export or fetch it again."
    listed = some_of([shlex.quote(one_line(each)) for each in names], MOST_NAMES_LISTED)
    return f"{option}: no RTSTRUCT or SEG file in {source} has that ROI. They have: {listed}."


def _names_in(files: list[StructureFile]) -> list[str]:
    """The cache holds only digests, so the files that bring a new name are read again."""
    from ctprep.sources.dicom.structures import list_rois

    bringing = {digests[0]: file for file in files for _, digests in file.header.rois or ()}
    names = set()
    for file in [*{each.path: each for each in bringing.values()}.values()][:MOST_FILES_OPENED]:
        with suppress(ScanError), opened(file.folder, file.file) as (dataset, _):
            names |= {roi.name for roi in list_rois(dataset)}
    return sorted(names - {""}, key=natural_key)
