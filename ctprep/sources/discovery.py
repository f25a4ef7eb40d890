"""Step 2, discovery: the scans among a source's contents, in whatever formats it mixes."""

import os
import posixpath
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from ctprep.params import ReadOptions
from ctprep.sources import images, nifti
from ctprep.sources.contents import Contents
from ctprep.sources.dicom.reader import Slice
from ctprep.sources.dicom.series import find_series
from ctprep.sources.scan import Skipped, SourceScan, Unreadable, fingerprint
from ctprep.support.vocabulary import class_named

# Fewer pictures than this, beside other scans, are figures or previews.
FEWEST_SLICES_BESIDE_SCANS = 3
STRAY_PICTURES = "pictures that are not part of a stack"


class Discovery(NamedTuple):
    scans: list[SourceScan]
    skipped: list[Skipped]


def find_scans(contents: Contents, options: ReadOptions) -> Discovery:
    found = [*contents.left_out, *_stacks(contents), *_volumes(contents)]
    skipped = [each for each in found if isinstance(each, Skipped)]
    scans = [each for each in found if isinstance(each, SourceScan)]
    for rule in (_figures, _zipped_copies):
        unwanted = dict(rule(scans))
        skipped += unwanted.values()
        scans = [scan for number, scan in enumerate(scans) if number not in unwanted]
    ids = {scan.id for scan in scans}
    scans += [each.as_scan(contents.source, ids) for each in found if isinstance(each, Unreadable)]
    return Discovery(scans, skipped)


def _stacks(contents: Contents) -> Iterator[SourceScan | Skipped]:
    for pictures in contents.pictures:
        folder, files = pictures.folder, pictures.files()
        slices = images.slices_among(files)
        if strays := set(files) - set(slices):
            yield Skipped(STRAY_PICTURES, folder.below(min(strays).name), len(strays))
            pictures = images.Pictures.of(folder, slices)
        problem = None
        if class_named(posixpath.basename(folder.path)):
            problem = (
                f"{len(slices)} images lie directly in this class folder, and may be of different "
                "patients; give each scan a folder of its own below it"
            )
        source, path = contents.source, folder.path
        name = path or os.path.basename(source)
        yield SourceScan(
            name, source, path, "images", len(slices), fingerprint(slices), pictures, problem
        )


def _volumes(contents: Contents) -> Iterator[SourceScan | Skipped | Unreadable]:
    source, slices, damaged = contents.source, [], defaultdict(list)
    for folder, file, header in contents.headers:
        if isinstance(header, list):
            slices += [Slice(folder, file, each) for each in header]
            continue
        path = folder.below(file.name)
        if isinstance(header, str):
            yield Skipped(header, path)
        elif isinstance(header, int):
            reader = nifti.NiftiReader(folder, file.name)
            yield SourceScan(path, source, path, "nifti", header, fingerprint([file]), reader)
        elif file.name.lower().endswith(nifti.SUFFIXES):
            yield Unreadable(path, header.cause)
        else:
            damaged[folder].append(header.cause)
    for folder in damaged.keys() - {each.folder for each in slices}:
        yield Unreadable(folder.path, f"{damaged[folder][0]}; fetch it again")
    yield from find_series(source, slices, damaged)


def _figures(scans: list[SourceScan]) -> Iterable[tuple[int, Skipped]]:
    """The stacks, by position, that are only figures or previews of other scans."""
    above_scans = {
        "/".join(parts[:depth])
        for parts in (scan.path.split("/") for scan in scans if scan.path)
        for depth in range(len(parts))
    }
    dicom_folders = {scan.path for scan in scans if scan.format == "dicom"}
    for number, scan in enumerate(scans):
        is_figure = scan.path in above_scans and scan.slices < FEWEST_SLICES_BESIDE_SCANS
        if scan.format == "images" and (is_figure or scan.path in dicom_folders):
            yield number, Skipped(STRAY_PICTURES, f"those in {scan.id}", scan.slices)


def _zipped_copies(scans: list[SourceScan]) -> Iterable[tuple[int, Skipped]]:
    """A download often stays beside what was unpacked from it. DICOM copies are known by UID."""

    def contents(scan: SourceScan) -> tuple | None:
        if isinstance(scan.reader, images.Pictures):
            return scan.reader.names, scan.reader.sizes.tobytes()
        return (scan.slices,) if scan.format == "nifti" else None

    on_disk = {scan.path: scan for scan in scans}
    for number, scan in enumerate(scans):
        cut = f"{scan.path.lower()}/".find(".zip/")
        if cut >= 0 and contents(scan):
            stem, inside = scan.path[:cut], scan.path[cut + len(".zip/") :]
            for parent in (stem, posixpath.dirname(stem)):
                twin = on_disk.get(posixpath.join(parent, inside).rstrip("/"))
                if twin is not None and contents(twin) == contents(scan):
                    yield number, Skipped("zipped scans that also lie unpacked", scan.path)
