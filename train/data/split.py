"""Which scans train and which validate. A patient is never on both sides."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

import ctprep
from ctprep import CtprepError, Scan, Store
from ctprep.support.text import counted, some_of
from ctprep.support.vocabulary import TEST, TRAIN, UNFIT, VAL
from train.data.classes import Classes
from train.models.settings import Settings


@dataclass(frozen=True)
class Fold:
    train: list[Scan]
    validation: list[Scan]


@dataclass(frozen=True)
class Split:
    classes: Classes
    folds: list[Fold]  # only one, without --folds
    patients: dict[str, str]  # by scan id, with duplicates counted as one patient
    description: str
    notes: list[str]


def make_split(store: Store, settings: Settings) -> Split:
    patients = ctprep.patient_groups(store)
    notes = []

    def without(scans: list[Scan], unwanted: list[Scan], what: str) -> list[Scan]:
        if ids := [scan.id for scan in unwanted]:
            notes.append(f"Left out {counted(len(ids), 'scan')} {what}: {some_of(ids)}.")
        left_out = set(ids)
        return [scan for scan in scans if scan.id not in left_out]

    def apart_from(scans: list[Scan], split: str, name: str) -> list[Scan]:
        taken = {patients[scan.id] for scan in store if scan.split == split}
        shared = [scan for scan in scans if patients[scan.id] in taken]
        return without(scans, shared, f"whose patient or duplicate is in the {name} split")

    usable = [scan for scan in store if scan.split != TEST]
    usable = without(usable, [scan for scan in usable if scan.label is None], "with no label")
    if not usable:
        raise CtprepError(
            f"{store.path} has no labelled scan outside the test split. Put scans in class "
            "folders (covid, non-covid), or give `ctprep crop --labels FILE`"
        )
    for name in sorted({scan.split or TRAIN for scan in store} - {TRAIN, VAL}):
        # A split of the user's own, such as "external", is held out as the test split is.
        usable = apart_from(
            without(usable, [s for s in usable if s.split == name], f"of the {name} split"),
            name,
            name,
        )
    validation = [scan for scan in usable if scan.split == VAL]
    pool = apart_from([scan for scan in usable if scan.split != VAL], VAL, "validation")
    for flag in UNFIT:
        flagged = [scan for scan in pool if flag in scan.flags and not settings.keep_flagged]
        pool = without(pool, flagged, f"flagged {flag} (see --keep-flagged)")
    try:
        if not pool:
            raise CtprepError("no scan is left to train on")
        classes = Classes.among((scan.label or "" for scan in pool), settings.positive)
        folds, description = _folds(pool, validation, patients, settings)
        for fold in folds:
            _check_classes(fold, classes)
    except CtprepError as error:
        raise CtprepError("\n".join([str(error), *notes])) from None
    return Split(classes, folds, patients, description, notes)


def _folds(
    pool: list[Scan], validation: list[Scan], patients: dict[str, str], settings: Settings
) -> tuple[list[Fold], str]:
    if validation and not settings.folds:
        return [Fold(pool, validation)], "Validation split"
    folds = settings.folds
    shares = [1 / folds] * folds if folds else [settings.val_share, 1 - settings.val_share]
    dealt = _deal(pool, patients, shares, settings.seed)
    parts = [
        Fold([s for s in pool if dealt[s.id] != held], [s for s in pool if dealt[s.id] == held])
        for held in range(folds or 1)
    ]
    return parts, f"Out of fold, {folds} folds" if folds else "Held-out patients"


def _deal(
    scans: list[Scan], patients: dict[str, str], shares: Sequence[float], seed: int
) -> dict[str, int]:
    """Give each patient to the part that is furthest below its share of their class."""
    by_patient = defaultdict(list)
    for scan in scans:
        by_patient[patients[scan.id]].append(scan)
    groups = list(by_patient.values())
    for label, count in Counter(name for g in groups for name in {s.label for s in g}).items():
        if count < len(shares):
            raise CtprepError(
                f"the class {label!r} has {counted(count, 'patient')}, and needs {len(shares)} "
                "so that no patient both trains and validates"
            )
    shuffled = [groups[i] for i in np.random.default_rng(seed).permutation(len(groups))]
    sizes = Counter(scan.label for scan in scans)
    held: list[Counter[str | None]] = [Counter() for _ in shares]
    dealt = {}
    for group in sorted(shuffled, key=len, reverse=True):
        labels = [scan.label for scan in group]
        rarest = min(labels, key=sizes.__getitem__)
        fill = [
            (h[rarest] / share, h.total() / share) for h, share in zip(held, shares, strict=True)
        ]
        part = fill.index(min(fill))
        held[part].update(labels)
        dealt.update({scan.id: part for scan in group})
    return dealt


def _check_classes(fold: Fold, classes: Classes) -> None:
    trained, validated = ({scan.label for scan in side} for side in (fold.train, fold.validation))
    if untrained := {*classes.names, *validated} - trained:
        raise CtprepError(f"no scan of the class {untrained.pop()!r} is left to train on")
    if len(validated) < 2:
        raise CtprepError(
            "the validation scans are all of one class, so they cannot choose a checkpoint; add "
            "scans of the other, or use --folds"
        )
