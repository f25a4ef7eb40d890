"""What a run must do to bring a store in line with its sources."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from ctprep.build.inputs import refuse_repeats
from ctprep.metadata.selection import Selected
from ctprep.params import ReadOptions
from ctprep.sources.scan import SourceScan
from ctprep.store.records import Entry

GONE = "gone from its source"
UNREADABLE = "its source changed and cannot be read"


@dataclass
class Plan:
    crop: list[SourceScan] = field(default_factory=list)
    amend: list[Entry] = field(default_factory=list)  # records that change, pixels that do not
    unchanged: int = 0
    relabelled: int = 0
    gone: list[str] = field(default_factory=list)


def make_plan(
    selected: Selected,
    sources: Sequence[str],
    stored: Mapping[str, Entry],
    known: Mapping[str, Entry],
    incomplete: set[str],
    options: ReadOptions,
) -> Plan:
    """`stored` and `known` hold the store's scans by their true ids: as recorded, and with their
    true sources. The two differ where ids are anonymous."""
    plan = Plan()
    for scan in selected.scans:
        entry = stored.get(scan.id)
        if scan.problem:
            continue
        if entry is None or entry.id in incomplete or _changed(scan, entry, options):
            plan.crop.append(scan)
            continue
        plan.unchanged += 1
        if (wanted := described(entry, scan)) != entry:
            plan.amend.append(wanted)
            plan.relabelled += wanted != replace(
                entry, source=wanted.source, path=wanted.path, retired=None
            )

    reasons = {scan.id: scan.problem and UNREADABLE for scan in selected.scans}
    reasons |= {name: f"excluded: {reason}" for name, reason in selected.excluded.items()}
    reasons |= dict.fromkeys(selected.passed_over, "not its study's best series")
    for name, entry in stored.items():
        reason = reasons.get(name, GONE if known[name].source in sources else None)
        if reason and reason != entry.retired:
            plan.amend.append(replace(entry, retired=reason))
            if reason == GONE:
                plan.gone.append(name)
    return plan


def described(entry: Entry, scan: SourceScan) -> Entry:
    """`entry` with all that is known of `scan` without reading it."""
    source, path = ("", "") if scan.alias else (scan.source, scan.path)
    known = {name: getattr(scan, name) for name in ("label", "split", "patient", "columns")}
    if scan.series:
        known |= {"series": scan.series.series, "header_patient": scan.series.patient}
    return replace(entry, id=scan.stored_id, source=source, path=path, retired=None, **known)


def _changed(scan: SourceScan, entry: Entry, options: ReadOptions) -> bool:
    offsets = {entry.hu_offset, options.hu_offset}
    return scan.fingerprint != entry.fingerprint or (None not in offsets and len(offsets) > 1)


def refuse_clashes(
    scans: Sequence[SourceScan], sources: Sequence[str], known: Mapping[str, Entry]
) -> None:
    """Refuse scans that would take the place of another source's."""
    by_id = {scan.id: scan for scan in scans}

    def has_moved(entry: Entry) -> bool:
        scan = by_id.get(entry.id)
        if scan is None:
            return False
        # An unmounted disk looks like a move, so the two must also look alike.
        alike = scan.slices == entry.slices and not os.path.exists(entry.source)
        return scan.fingerprint == entry.fingerprint or alike

    others = [
        entry
        for entry in known.values()
        if entry.source not in sources and entry.retired != GONE and not has_moved(entry)
    ]
    refuse_repeats([*others, *scans])
