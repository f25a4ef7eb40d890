"""Who is one person, as far as a split must care."""

from collections import defaultdict
from collections.abc import Iterable

from ctprep.quality.duplicates import find_duplicates
from ctprep.store.reader import Scan
from ctprep.support.groups import Groups


def patient_groups(
    scans: Iterable[Scan], duplicates: list[list[str]] | None = None
) -> dict[str, str]:
    """For each scan id, a name that it shares with its patient's other scans and its duplicates."""
    scans = list(scans)
    patients = {scan.id: scan.patient for scan in scans}
    groups = Groups()
    # Headers join the scans that a table left out. Where it names several people, it knows better.
    by_header = defaultdict(list)
    for scan in scans:
        if scan.entry.header_patient:
            by_header[scan.entry.header_patient].append(scan.patient)
    for header, names in by_header.items():
        if header in names:
            for name in names:
                groups.join(name, header)
    for first, *copies in find_duplicates(scans) if duplicates is None else duplicates:
        for copy in copies:
            groups.join(patients[first], patients[copy])
    return {scan_id: groups.leader(patient) for scan_id, patient in patients.items()}
