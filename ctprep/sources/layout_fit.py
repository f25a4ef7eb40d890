"""Holding the scans of every format to a layout."""

import posixpath
from collections import defaultdict
from collections.abc import Sequence

from ctprep.sources.dicom.reader import SeriesReader
from ctprep.sources.images import Pictures
from ctprep.sources.layout import Fit, Layout
from ctprep.sources.scan import Skipped, SourceScan
from ctprep.support.vocabulary import class_named, split_named

MISFITS = "files that do not fit --layout"


def is_one_file(scan: SourceScan) -> bool:
    """Whether the scan's path ends in a file: a volume or a single picture."""
    if isinstance(scan.reader, Pictures):
        return scan.path == scan.reader.path(scan.reader.names[0])
    return scan.reader is not None and scan.series is None


def first_file(scan: SourceScan) -> str:
    if isinstance(scan.reader, Pictures):
        return scan.reader.path(scan.reader.names[0])
    if isinstance(scan.reader, SeriesReader):
        folder, name = scan.reader.first
        return folder.below(name)
    return scan.path


def fit_stack_folder(layout: Layout, folder: str) -> Fit | None:
    """A folder that is called {scan} must hold the pictures itself."""
    return layout.fit(folder, deeper="scan" not in layout.fields)


def fit_scan(layout: Layout, scan: SourceScan) -> Fit | None:
    folder, name = posixpath.split(first_file(scan))
    if is_one_file(scan):
        return layout.fit(folder, name)
    if isinstance(scan.reader, Pictures):
        return fit_stack_folder(layout, scan.reader.folder.path) or layout.fit_file(folder, name)
    return layout.fit(scan.path) or layout.fit_file(folder, name)


def keep_fitting(
    layout: Layout, scans: Sequence[SourceScan]
) -> tuple[list[SourceScan], list[Skipped]]:
    misfits = set()
    below_scan_folder = defaultdict(set)
    for scan in scans:
        fit = fit_scan(layout, scan)
        if fit is None:
            misfits.add(scan.path)
        elif fit.levels_below and (name := fit.fields.get("scan")):
            # `{label}/{scan}` suits covid/a/ct.nii.gz, but is a level short for val/covid/a.nii.gz.
            if class_named(name) or split_named(name):
                misfits.add(scan.path)
            elif scan.format != "images":
                below_scan_folder[scan.path.rsplit("/", fit.levels_below)[0]].add(scan.path)
    misfits.update(*(paths for paths in below_scan_folder.values() if len(paths) > 1))
    skipped = [
        Skipped(MISFITS, first_file(scan), 1 if is_one_file(scan) else scan.slices)
        for scan in scans
        if scan.path in misfits
    ]
    return [scan for scan in scans if scan.path not in misfits], skipped
