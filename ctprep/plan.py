"""What a run must do to bring a store in line with its sources."""

import os
from dataclasses import dataclass, field, replace

from ctprep.params import ReadOptions
from ctprep.sources.discover import refuse_repeats
from ctprep.sources.found import Discovery, Found
from ctprep.store.records import Entry

GONE = "gone from its source"


@dataclass
class Plan:
    crop: list[Found] = field(default_factory=list)
    amend: list[Entry] = field(default_factory=list)  # records that change, pixels that do not
    unchanged: int = 0
    relabelled: int = 0
    gone: list[str] = field(default_factory=list)


def make_plan(
    found: Discovery, stored: dict[str, Entry], incomplete: set[str], options: ReadOptions
) -> Plan:
    plan = Plan()
    _refuse_clashes(found, stored)
    for scan in found.scans:
        entry = stored.get(scan.id)
        if entry is None or scan.id in incomplete or _changed(scan, entry, options):
            plan.crop.append(scan)
            continue
        plan.unchanged += 1
        labels = (scan.label, scan.split, scan.patient, scan.columns)
        relabelled = labels != (entry.label, entry.split, entry.patient, entry.columns)
        plan.relabelled += relabelled
        if relabelled or entry.retired or (entry.source, entry.path) != (scan.source, scan.path):
            plan.amend.append(
                replace(
                    entry,
                    source=scan.source,
                    path=scan.path,
                    label=scan.label,
                    split=scan.split,
                    patient=scan.patient,
                    columns=scan.columns,
                    retired=None,
                )
            )
    present = {scan.id for scan in found.scans}
    for entry in stored.values():
        if entry.id not in present and entry.source in found.sources and entry.retired != GONE:
            plan.gone.append(entry.id)
            plan.amend.append(replace(entry, retired=GONE))
    return plan


def _changed(scan: Found, entry: Entry, options: ReadOptions) -> bool:
    offsets = {entry.hu_offset, options.hu_offset}
    return scan.fingerprint != entry.fingerprint or (None not in offsets and len(offsets) > 1)


def _refuse_clashes(found: Discovery, stored: dict[str, Entry]) -> None:
    by_id = {scan.id: scan for scan in found.scans}

    def has_moved(entry: Entry) -> bool:
        scan = by_id.get(entry.id)
        if scan is None:
            return False
        # An unmounted disk looks like a move, so the two must also look alike.
        alike = scan.slices == entry.slices and not os.path.exists(entry.source)
        return scan.fingerprint == entry.fingerprint or alike

    others = [
        entry
        for entry in stored.values()
        if entry.source not in found.sources and entry.retired != GONE and not has_moved(entry)
    ]
    refuse_repeats([*others, *found.scans])
