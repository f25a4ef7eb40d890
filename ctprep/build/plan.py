"""What a run must do to bring a store's scans in line with its recipe."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from ctprep.build.inputs import Inputs
from ctprep.identity import Marks
from ctprep.masks.annotations import Annotations
from ctprep.metadata.describe import GONE
from ctprep.params import ReadOptions
from ctprep.sources.scan import SourceScan
from ctprep.store.records import Entry

STALE = "its source changed and cannot be read"
# An offset further than this from one that gave true HU is meant for the source's other scans.
NEAR_HU = 200


class ScanToCrop(NamedTuple):
    scan: SourceScan
    options: ReadOptions
    described: dict[str, Any]  # the fields of its `Entry` that follow from the recipe
    annotations: Annotations


@dataclass
class Plan:
    crop: list[ScanToCrop] = field(default_factory=list)
    amend: list[Entry] = field(default_factory=list)  # records that change, pixels that do not
    remove: list[str] = field(default_factory=list)  # stored ids that now name another scan
    unchanged: int = 0
    relabelled: int = 0
    gone: list[str] = field(default_factory=list)


def make_plan(
    inputs: Inputs,
    stored: Mapping[str, Entry],
    incomplete: Collection[str],
    aliases: Mapping[str, str] | None,
) -> Plan:
    """`stored` holds the store's scans by their true ids, and `aliases` any anonymous ids."""
    plan, found = Plan(), {scan.id: scan for scan in inputs.scans}
    stored, recognised = dict(stored), inputs.recognised
    for scan_id in found.keys() & stored.keys():
        old, marks = stored[scan_id], found[scan_id].marks
        was_here = recognised.get(scan_id, ("", ""))[1] == scan_id
        if not was_here and marks != Marks(
            old.fingerprint, marks.slices, old.series, old.header_patient
        ):
            plan.remove.append(stored.pop(scan_id).id)

    for source, scan_id, known in inputs.recipe.scans():
        place = {"id": scan_id, "source": source, "path": known.path}
        if aliases is not None:
            place = {"id": aliases[scan_id], "source": "", "path": ""}
        described = place | inputs.metadata[scan_id]._asdict()
        entry, scan = stored.pop(scan_id, None), found.get(scan_id)
        is_stale = entry is not None and entry.fingerprint != known.marks.fingerprint
        if scan and not described["retired"]:
            options = inputs.read_options[scan_id]
            annotations = inputs.annotations.get(scan_id, Annotations())
            if scan.problem or annotations.problem:
                is_stale = True
            elif (
                not entry
                or is_stale
                or entry.id in incomplete
                or _read_otherwise(entry, options, annotations)
            ):
                plan.crop.append(ScanToCrop(scan, options, described, annotations))
                continue
            else:
                plan.unchanged += 1
                plan.relabelled += any(described[n] != getattr(entry, n) for n in _LABELS)
        elif entry and entry.retired == STALE:
            is_stale = True
        if entry:
            # Stale pixels may be another scan's, so they get none of its metadata.
            retired = {"retired": described["retired"] or STALE}
            _amend(plan, scan_id, entry, retired if is_stale else described)
    for scan_id, entry in stored.items():
        _amend(plan, scan_id, entry, {"retired": GONE})
    return plan


_LABELS = ("label", "split", "patient", "columns")


def _amend(plan: Plan, scan_id: str, entry: Entry, changes: Mapping[str, Any]) -> None:
    if any(getattr(entry, name) != value for name, value in changes.items()):
        plan.amend.append(replace(entry, **changes))
        if changes["retired"] == GONE != entry.retired:
            plan.gone.append(scan_id)


def _read_otherwise(entry: Entry, options: ReadOptions, annotations: Annotations) -> bool:
    if entry.annotations != annotations.fingerprint:
        return True
    before, now = entry.hu_offset, options.hu_offset
    other_offset = (
        before is not None and now is not None and 0 < abs(abs(before) - abs(now)) <= NEAR_HU
    )
    return other_offset or entry.orientation not in (None, options.orientation or "")
