"""Who is one person, as far as a split must care."""

from collections.abc import Iterable, Sequence

from ctprep.build.history import history_of
from ctprep.build.search import readable_ids
from ctprep.identity import is_key, spelled_once
from ctprep.metadata.patient_links import Patients, link_patients, patients_in
from ctprep.quality.duplicates import find_duplicates
from ctprep.store.reader import Store
from ctprep.store.scan import Scan
from ctprep.support.groups import Groups


def patient_groups(
    scans: Iterable[Scan], duplicates: list[list[str]] | None = None
) -> dict[str, str]:
    """For each scan id, a name that it shares with its patient's other scans and its duplicates.

    A store's retired scans get no name, but still show that two patients are one.
    """
    asked = list(scans)
    scans, groups = scans.with_retired() if isinstance(scans, Store) else asked, Groups()
    patients = {scan.id: scan.patient for scan in scans}
    spellings: dict[str, str] = {}
    for entry in (scan.entry for scan in scans if scan.entry.patient):
        for name in [patients[entry.id], *entry.patient_links]:
            groups.join(
                spellings.setdefault(spelled_once(name), patients[entry.id]), patients[entry.id]
            )
    # Headers join the scans that a table left out. Where it names them all, it knows better.
    for scan in scans:
        if named := spellings.get(scan.entry.header_patient or ""):
            groups.join(named, scan.patient)
    for first, *copies in find_duplicates(scans) if duplicates is None else duplicates:
        for copy in copies:
            groups.join(patients[first], patients[copy])
    return {scan.id: groups.leader(patients[scan.id]) for scan in asked}


def links_between(ours: set[str], theirs: set[str], stores: Sequence[str]) -> list[list[str]]:
    """Patients of two stores whose keys differ, as where only one store has the birth date."""
    if not ours or not theirs:
        return []
    pasts = [past for location in dict.fromkeys(stores) if (past := history_of(location))]
    recorded = [patients_in(past.recipe) for past in pasts]
    if any(ours | theirs <= patients.all() for patients in recorded):
        return []  # `crop` has linked them
    keys = ours | theirs
    dated = keys & set().union(*(patients.dated for patients in recorded))
    named = {key for key in keys if not is_key(key) or any(key in p.named for p in recorded)}

    def header_ids() -> dict[str, str]:
        found = (readable_ids(past.recipe.sources, past) for past in pasts)
        return {key: text for ids in found for key, text in ids.items() if key in keys}

    return link_patients(Patients(dated, keys - dated - named, named), keys, header_ids)
