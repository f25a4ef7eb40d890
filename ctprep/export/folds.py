"""Which scans nnU-Net trains on, and their folds. A patient is never on both sides."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from ctprep.store.layout import digest
from ctprep.store.scan import Scan
from ctprep.support.vocabulary import TRAIN, VAL

FOLDS = 5  # as many as nnU-Net expects


def is_held_out(scan: Scan) -> bool:
    """A split of the user's own, such as "external", is held out as the test split is."""
    return scan.split not in (None, TRAIN, VAL)


def leaking(scans: Sequence[Scan], patients: Mapping[str, str]) -> list[str]:
    """The scans that would let training see a patient who is kept for validation or testing."""
    held_out = {patients[scan.id] for scan in scans if is_held_out(scan)}
    validating = {patients[scan.id] for scan in scans if scan.split == VAL}
    return [
        scan.id
        for scan in scans
        if not is_held_out(scan)
        and (
            patients[scan.id] in held_out or (patients[scan.id] in validating and scan.split != VAL)
        )
    ]


def validation_folds(scans: Sequence[Scan], patients: Mapping[str, str]) -> list[set[str]]:
    """The ids that validate in each fold. A fold trains on all the other `scans`."""
    if validation := {scan.id for scan in scans if scan.split == VAL}:
        return [validation] if len(validation) < len(scans) else []
    by_patient = defaultdict(list)
    for scan in scans:
        by_patient[patients[scan.id]].append(scan)
    if len(by_patient) < 2:
        return []
    folds: list[set[str]] = [set() for _ in range(min(FOLDS, len(by_patient)))]
    # Dealing one class after another spreads each over the folds. The digest shuffles.
    for group in sorted(
        by_patient.values(), key=lambda g: (-len(g), g[0].label or "", digest(g[0].id))
    ):
        min(folds, key=len).update(scan.id for scan in group)
    return folds
