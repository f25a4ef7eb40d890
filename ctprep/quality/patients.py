"""Who is one person, as far as a split must care."""

from collections.abc import Iterable

from ctprep.identity import is_key, normalised
from ctprep.quality.duplicates import find_duplicates
from ctprep.store.reader import Scan
from ctprep.support.groups import Groups


def patient_groups(
    scans: Iterable[Scan], duplicates: list[list[str]] | None = None
) -> dict[str, str]:
    """For each scan id, a name that it shares with its patient's other scans and its duplicates."""
    scans, groups = list(scans), Groups()
    patients = {scan.id: scan.patient for scan in scans}
    spellings: dict[str, str] = {}
    for entry in (scan.entry for scan in scans if scan.entry.patient):
        for name in [patients[entry.id], *entry.patient_links]:
            spelling = name if is_key(name) else normalised(name)
            groups.join(spellings.setdefault(spelling, patients[entry.id]), patients[entry.id])
    # Headers join the scans that a table left out. Where it names them all, it knows better.
    for scan in scans:
        if named := spellings.get(scan.entry.header_patient or ""):
            groups.join(named, scan.patient)
    for first, *copies in find_duplicates(scans) if duplicates is None else duplicates:
        for copy in copies:
            groups.join(patients[first], patients[copy])
    return {scan_id: groups.leader(patient) for scan_id, patient in patients.items()}
