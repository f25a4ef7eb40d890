"""Everything that `check` reports, and what to do about it."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from ctprep.params import Params
from ctprep.quality.duplicates import find_duplicates
from ctprep.quality.patients import patient_groups
from ctprep.quality.shortcuts import find_shortcuts
from ctprep.store.reader import Store
from ctprep.store.scan import Scan
from ctprep.support.vocabulary import TEST, TRAIN, UNFIT, VAL

# Every kind of finding, the gravest first.
ADVICE = {
    "split-leak": "Move these to one split, or exclude all but one side. The trainer leaves the "
    "training side out.",
    "label-conflict": "Find the true label, or exclude them all.",
    "duplicate": "Keep one and exclude the rest. The trainer counts them as one patient.",
    "shortcut": "A model can score well without looking at the lungs. Balance the classes in this "
    "respect, and test on data where it does not hold.",
    "non-axial": "Export the axial series, or exclude it. The trainer does not train on it.",
    "no-lung": "Look at it in `ctprep report`, and exclude it if it is no chest CT. The trainer "
    "does not train on it.",
    "solid-lung": "Look at it in `ctprep report`, and exclude it if it is no chest CT. The trainer "
    "uses it. SSFL++ chooses its slices by their air, so crop it with --method lungs or --alpha 1.",
    "inverted": "Export the slices again, with air dark and bone bright.",
    "orientation": "Look at it in `ctprep report`: the front should be at the top, and the first "
    "slice nearest the head. --orientation turns all scans of a SOURCE; to turn only some, add "
    "an `orientation` column to the file that `ctprep manifest` writes, and crop that.",
    "unrelated-slices": "If each picture is a scan, crop with --single-images. If the file names "
    "tell the scans apart, describe them with --layout.",
    "box-cuts-lung": "Crop with --method lungs, or with a smaller --k.",
    "shape-cuts-lung": "Crop with a larger --shape, or a coarser --spacing.",
    "mask-cut": "Check that the mask is this scan's. To keep all of it, crop with --no-spatial "
    "--alpha 1 --method ssfl, or with --crop-to; for a tiny one, use a finer --spacing.",
    "point-cut": "Check that the points are this scan's, in LPS millimetres; for RAS, change the "
    "signs of x and y. To keep them all, crop with --no-spatial --alpha 1 --method ssfl.",
    "pre-cropped": "Crop with --no-spatial, or use the uncropped slices.",
    "masked": "Use the unmasked slices, or make sure that every class is masked alike.",
    "other-window": "Export it from HU at −1150..350, or choose --t for its window.",
    "orientation-conflict": "Look at it in `ctprep report`; if it is flipped, convert it again.",
    "out-of-order": "Number its files in order from the head, or use the DICOM files. If they are "
    "not one scan, crop with --single-images or --layout.",
    "missing-slices": "Fetch the scan again, or accept that its spacing is uneven.",
    "skipped-slices": "Fetch the damaged files again.",
    "repeated-slices": "Delete the extra files, or export the scan again.",
    "no-geometry": "Check in `ctprep report` that it is upright and head first; if not, change "
    "--orientation. It cannot be measured in millimetres.",
    "mixed-spacing": "Export it again with one field of view. Its slices are not to one scale, so "
    "it cannot be measured in millimetres.",
    "mixed-sizes": "Remove any picture that is not one of its slices. If they are not one scan, "
    "crop with --single-images or --layout.",
    "few-slices": "Fetch the whole scan, or exclude it; training will repeat its slices. "
    "If its pictures are unrelated, crop with --single-images.",
    "tilt": "Its slices form a sheared volume. To measure in 3D, crop with --spacing MM.",
}


@dataclass(frozen=True)
class Finding:
    kind: str
    scans: list[str]
    detail: str
    advice: str = ""  # what to do about it in this store; `check` fills it in


def advice_for(store: Store) -> dict[str, str]:
    """ADVICE, but with no option that the store was cropped with already."""
    advice = dict(ADVICE)
    if store.params.method == "lungs":
        advice["box-cuts-lung"] = "Look at it in `ctprep report`. --no-spatial keeps whole slices."
    if store.params.t != Params.t:
        advice["other-window"] = (
            "Export it from HU at −1150..350, or look at its box in the report."
        )
    if not store.params.spatial:
        advice["pre-cropped"] = (
            "They were not cropped again. Make sure that every class was cropped alike."
        )
    return advice


def check(store: Store) -> list[Finding]:
    """What is wrong with a store's scans, the gravest first. No source is read."""
    scans = list(store)
    copies = find_duplicates(store.with_retired())
    in_use = ([scan_id for scan_id in ids if scan_id in store] for ids in copies)
    duplicates = [ids for ids in in_use if len(ids) > 1]
    patients = defaultdict(list)
    for scan_id, patient in patient_groups(store, copies).items():
        patients[patient].append(store[scan_id])
    findings = [finding for members in patients.values() for finding in _leaks(members)]
    for ids in duplicates:
        findings.append(Finding("duplicate", ids, f"one acquisition, {len(ids)} times"))
        if len(labels := sorted({store[i].label or "" for i in ids} - {""})) > 1:
            detail = f"one acquisition is labelled {' and '.join(labels)}"
            findings.append(Finding("label-conflict", ids, detail))
    one_each = [members[0] for members in patients.values()]
    findings += [Finding("shortcut", [], detail) for detail in find_shortcuts(one_each)]
    findings += [Finding(kind, [s.id], detail) for s in scans for kind, detail in s.flags.items()]
    if all(scan.entry.slices == 1 for scan in scans) and len(scans) > 1:  # then none lacks slices
        findings = [finding for finding in findings if finding.kind != "few-slices"]
    advice = advice_for(store)
    order = {kind: place for place, kind in enumerate(advice)}
    findings.sort(key=lambda finding: order[finding.kind])
    return [replace(finding, advice=advice[finding.kind]) for finding in findings]


def _side(scan: Scan) -> str:
    return scan.split or TRAIN  # the trainer trains on scans that have no split


def _leaks(scans: Sequence[Scan]) -> Iterator[Finding]:
    if len(scans) > 1 and len(sides := sorted(set(map(_side, scans)))) > 1:
        who = "patient" if len({scan.patient for scan in scans}) == 1 else "acquisition"
        yield Finding("split-leak", [s.id for s in scans], f"one {who} is in {' and '.join(sides)}")


def exclusions(store: Store, findings: Sequence[Finding]) -> dict[str, str]:
    """Ids to leave out, with reasons: the unfit, the disputed, and all but one copy or side."""

    def worth(scan_id: str) -> tuple[int, bool, bool, int]:
        scan = store[scan_id]
        rank = {TRAIN: 0, VAL: 1, TEST: 3}.get(_side(scan), 2)
        return rank, bool(scan.entry.annotations), scan.label is not None, scan.entry.slices

    excluded = {f.scans[0]: f"{f.kind}: {f.detail}" for f in findings if f.kind in UNFIT}
    for kind in ("label-conflict", "split-leak", "duplicate"):
        for finding in (f for f in findings if f.kind == kind):
            left = [scan_id for scan_id in finding.scans if scan_id not in excluded]
            keep = max(left, key=worth, default="")
            for scan_id in left:
                if kind == "label-conflict":
                    excluded[scan_id] = f"{kind}: {finding.detail}"
                elif scan_id != keep and (
                    kind == "duplicate" or _side(store[scan_id]) != _side(store[keep])
                ):
                    excluded[scan_id] = f"{kind} with {keep}"
    return excluded
