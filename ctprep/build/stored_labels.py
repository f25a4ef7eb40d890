"""What earlier runs decided stands until a run decides otherwise, so that forgetting --labels or
--exclude loses nothing. A DICOM scan is known by its series, since its id changes when another
series joins its folder."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from ctprep.metadata.labels import with_columns
from ctprep.sources.scan import SourceScan
from ctprep.store.records import Entry, Root


def _series(scan: SourceScan) -> str | None:
    return scan.series.series if scan.series else None


def with_earlier_labels(
    scans: Sequence[SourceScan], known: Mapping[str, Entry]
) -> list[SourceScan]:
    """`known` holds the stored scans by their true ids."""
    in_use_last = sorted(known.values(), key=lambda entry: entry.retired is None)
    by_series = {(entry.series, entry.path): entry for entry in in_use_last if entry.series}

    def labelled(scan: SourceScan) -> SourceScan:
        entry = known.get(scan.id)
        if entry is None or entry.series != _series(scan):
            entry = by_series.get((_series(scan) or "", scan.path))
        return with_columns(scan, entry.columns) if entry and not scan.columns else scan

    return list(map(labelled, scans))


def earlier_exclusions(scans: Sequence[SourceScan], root: Root) -> dict[str, str]:
    """The reason for each scan that was excluded under its id, its folder or its series."""
    ids = {scan.stored_id for scan in scans}
    renamed = {series: name for name, series in root.excluded_series.items() if name not in ids}
    excluded = {}
    for scan in scans:
        names = [scan.stored_id]
        if scan.series:
            names += [scan.id.rpartition("#")[0], renamed.get(scan.series.series, "")]
        if name := next((name for name in names if name in root.excluded), None):
            excluded[scan.id] = root.excluded[name]
    return excluded


def with_exclusions(
    root: Root, scans: Sequence[SourceScan], excluded: Mapping[str, str], *, replacing: bool
) -> Root:
    """`root` with these exclusions. A new list replaces the earlier ones on the scans found."""
    present = {scan.stored_id for scan in scans}
    if replacing:
        series = set(map(_series, scans))
        present |= {name for name, digest in root.excluded_series.items() if digest in series}
    reasons = {name: reason for name, reason in root.excluded.items() if name not in present}
    digests = {name: digest for name, digest in root.excluded_series.items() if name in reasons}
    for scan in scans:
        if scan.id in excluded:
            reasons[scan.stored_id] = excluded[scan.id]
            if scan.series:
                digests[scan.stored_id] = scan.series.series
    return replace(root, excluded=reasons, excluded_series=digests)
