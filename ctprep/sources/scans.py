"""The scans of one source, in whatever formats it mixes."""

import os
import posixpath
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import replace

from ctprep.sources import images, nifti
from ctprep.sources.dicom.reader import Slice
from ctprep.sources.dicom.series import find_series
from ctprep.sources.folder import File, Folder
from ctprep.sources.found import Discovery, Found, fingerprint
from ctprep.sources.naming import FolderNames
from ctprep.sources.probe import Damaged, Probed
from ctprep.sources.walk import Listing
from ctprep.vocabulary import class_named

# Fewer pictures than this, beside other scans, are figures or previews.
FEWEST_SLICES_BESIDE_SCANS = 3
STRAY_PICTURES = "pictures that are not part of a stack"
# Any other name might be DICOM, which often has no suffix or a number for one.
NEVER_OPENED = {
    "other files": ".txt .md .csv .tsv .xlsx .xls .json .xml .html .htm .pdf .doc .docx .py .ipynb",
    "archives that must be unpacked first": ".rar .7z .tar .tgz .tar.gz",
    "volumes that must be converted to NIfTI first": ".mha .mhd .nrrd .npy .npz .h5 .hdr",
}
_SUFFIXES = {reason: tuple(suffixes.split()) for reason, suffixes in NEVER_OPENED.items()}

Probe = Callable[[list[tuple[Folder, File]]], list[Probed]]


def scans_in(
    source: str, listings: Iterable[Listing], found: Discovery, probe: Probe
) -> list[Found]:
    stacks, candidates = [], []
    for folder, files in listings:
        pictures = []
        for file in files:
            name = file.name.lower()
            if name.endswith(images.SUFFIXES):
                pictures.append(file)
            elif reason := next((r for r, ends in _SUFFIXES.items() if name.endswith(ends)), None):
                found.skip(reason, folder.below(file.name))
            else:
                candidates.append((folder, file))
        if pictures:
            stacks.append(_stack(source, folder, pictures, found))
    volumes = _volumes(source, candidates, probe(candidates), found) if candidates else []
    scans = _without_unpacked_zips([*_true_stacks(stacks, volumes, found), *volumes], found)
    names = FolderNames(source, [scan.path for scan in scans])
    return [replace(s, label=names.label(s.path), split=names.split(s.path)) for s in scans]


def _stack(source: str, folder: Folder, pictures: list[File], found: Discovery) -> Found:
    slices = images.slices_among(pictures)
    if len(slices) < len(pictures):
        example = folder.below(min(set(pictures) - set(slices)).name)
        found.skip(STRAY_PICTURES, example, len(pictures) - len(slices))
    problem = None
    if class_named(posixpath.basename(folder.path)):
        problem = (
            f"{len(slices)} images lie directly in this class folder, and may be of different "
            "patients; give each scan a folder of its own below it"
        )
    reader = images.StackReader.of(folder, slices)
    name = folder.path or os.path.basename(source)
    return Found(
        name, source, folder.path, "images", len(slices), fingerprint(slices), reader, problem
    )


def _true_stacks(stacks: list[Found], volumes: list[Found], found: Discovery) -> list[Found]:
    above_scans = {
        "/".join(parts[:depth])
        for parts in (scan.path.split("/") for scan in [*stacks, *volumes] if scan.path)
        for depth in range(len(parts))
    }
    dicom_folders = {scan.path for scan in volumes if scan.format == "dicom"}
    kept = []
    for scan in stacks:
        is_figure = scan.path in above_scans and scan.slices < FEWEST_SLICES_BESIDE_SCANS
        if is_figure or scan.path in dicom_folders:
            found.skip(STRAY_PICTURES, f"those in {scan.id}", scan.slices)
        else:
            kept.append(scan)
    return kept


def _volumes(
    source: str, files: list[tuple[Folder, File]], probed: list[Probed], found: Discovery
) -> list[Found]:
    scans, slices, damaged = [], [], defaultdict(list)
    for (folder, file), result in zip(files, probed, strict=True):
        if isinstance(result, list):
            slices += [Slice(folder, file, header) for header in result]
            continue
        path = folder.below(file.name)
        if isinstance(result, str):
            found.skip(result, path)
        elif isinstance(result, int):
            reader = nifti.NiftiReader(folder, file.name)
            scans.append(Found(path, source, path, "nifti", result, fingerprint([file]), reader))
        elif isinstance(result, Damaged) and file.name.lower().endswith(nifti.SUFFIXES):
            found.fail(path, result.cause)
        else:
            damaged[folder].append(result.cause)
    for folder in damaged.keys() - {each.folder for each in slices}:
        found.fail(folder.path, f"{damaged[folder][0]}; fetch it again")
    return scans + find_series(source, slices, damaged, found)


def _without_unpacked_zips(scans: list[Found], found: Discovery) -> list[Found]:
    """A download often stays beside what was unpacked from it. DICOM copies are known by UID."""

    def contents(scan: Found) -> tuple | None:
        if isinstance(scan.reader, images.StackReader):
            return scan.reader.names, scan.reader.sizes.tobytes()
        return (scan.slices,) if scan.format == "nifti" else None

    zipped = [scan for scan in scans if ".zip/" in f"{scan.path.lower()}/" and contents(scan)]
    on_disk = {scan.path: scan for scan in scans} if zipped else {}
    copies = set()
    for scan in zipped:
        cut = f"{scan.path.lower()}/".index(".zip/")
        stem, inside = scan.path[:cut], scan.path[cut + len(".zip/") :]
        for parent in (stem, posixpath.dirname(stem)):
            twin = on_disk.get(posixpath.join(parent, inside).rstrip("/"))
            if twin is not None and contents(twin) == contents(scan) and scan.id not in copies:
                copies.add(scan.id)
                found.skip("zipped scans that also lie unpacked", scan.path)
    return [scan for scan in scans if scan.id not in copies]
