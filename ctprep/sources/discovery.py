"""Step 2, discovery: the scans among a source's contents, in whatever formats it mixes."""

import shlex
from collections.abc import Iterable
from typing import NamedTuple

from ctprep.errors import CtprepError
from ctprep.params import ReadOptions
from ctprep.sources.contents import Contents
from ctprep.sources.layout import Layout, LayoutError
from ctprep.sources.layout_fit import MISFITS, keep_fitting
from ctprep.sources.layout_suggestions import working_example
from ctprep.sources.scan import Skipped, SourceScan, Unreadable, by_reason
from ctprep.sources.stacks import STRAY_PICTURES, find_stacks

# Fewer pictures than this, beside other scans, are figures or previews.
FEWEST_SLICES_BESIDE_SCANS = 3


class Discovery(NamedTuple):
    scans: list[SourceScan]
    skipped: list[Skipped]


def find_scans(contents: Contents, options: ReadOptions) -> Discovery:
    single_images = bool(options.single_images)
    if not options.layout:
        return _discover(contents, None, single_images)
    try:
        layout = Layout(options.layout)
    except LayoutError as error:
        layout, fault = None, str(error)
    if layout:
        found = _discover(contents, layout, single_images)
        if any(scan.reader for scan in found.scans) or MISFITS not in by_reason(found.skipped):
            return found
        fault = f"fits no scan in {contents.source}"
    scans = [scan for scan in _discover(contents, None, single_images).scans if scan.reader]
    raise CtprepError(f"--layout {shlex.quote(options.layout)} {fault}. {working_example(scans)}")


def _discover(contents: Contents, layout: Layout | None, single_images: bool) -> Discovery:
    stacks = find_stacks(contents.source, contents.pictures, layout, single_images)
    found = [*stacks, *contents.found]
    skipped = [each for each in found if isinstance(each, Skipped)]
    scans = [each for each in found if isinstance(each, SourceScan)]
    figures = dict(_figures(scans))
    skipped += figures.values()
    scans = [scan for number, scan in enumerate(scans) if number not in figures]
    if layout:
        scans, misfits = keep_fitting(layout, scans)
        skipped += misfits
    ids = {scan.id for scan in scans}
    scans += [each.as_scan(contents.source, ids) for each in found if isinstance(each, Unreadable)]
    return Discovery(scans, skipped)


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
