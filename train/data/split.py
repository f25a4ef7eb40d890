"""Which scans train and which validate. A patient is never on both sides."""

from dataclasses import dataclass

import ctprep
from ctprep import CtprepError, Scan, Store
from ctprep.support.text import counted, some_of
from ctprep.support.vocabulary import TEST, TRAIN, UNFIT, VAL, class_order
from train.data.classes import Classes
from train.data.stratify import deal_patients
from train.data.targets import (
    EVERY_YES_NO_COLUMN,
    Labels,
    find_targets,
    mixed_columns,
    read_labels,
    target_advice,
)
from train.models.settings import Settings


@dataclass(frozen=True)
class Fold:
    train: list[Scan]
    validation: list[Scan]
    labels: Labels


@dataclass(frozen=True)
class Split:
    classes: Classes
    folds: list[Fold]  # only one, without --folds
    patients: dict[str, str]  # by scan id, with duplicates counted as one patient
    description: str
    notes: list[str]


def make_split(store: Store, settings: Settings) -> Split:
    patients = ctprep.patient_groups(store)
    targets = find_targets(store, settings.target)
    labels = read_labels(store, targets)
    notes = []
    if EVERY_YES_NO_COLUMN in settings.target and (mixed := mixed_columns(store)):
        notes.append(f"Left out columns that hold more than yes and no: {some_of(mixed, 20)}.")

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
    usable = without(usable, [scan for scan in usable if scan.id not in labels], "with no label")
    if not usable:
        raise CtprepError(
            f"{store.path} has no labelled scan outside the test split. {target_advice(store)}"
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
    if len(targets) == 1 and len(names := class_order(_found(pool, labels, 0))) > 2:
        notes.append(
            f"Each of the {len(names):,} values of {targets[0]!r} is a class of its own, with no "
            f"order or size: {some_of(names, 10)}."
        )
    try:
        if not pool:
            raise CtprepError("no scan is left to train on")
        classes = Classes.among([labels[scan.id] for scan in pool], targets, settings.positive)
        folds, description = _folds(pool, validation, patients, labels, settings)
        for fold in folds:
            _check_classes(fold, classes)
    except CtprepError as error:
        raise CtprepError("\n".join([str(error), *notes])) from None
    if classes.multi_label:
        notes.append(f"Learning {len(targets)} targets: {', '.join(targets)}.")
        if constant := [t for i, t in enumerate(targets) if len(_found(pool, labels, i)) < 2]:
            notes.append(
                f"These cannot be learned, as the scans to train on lack a yes or a no: "
                f"{', '.join(constant)}."
            )
    return Split(classes, folds, patients, description, notes)


def _folds(
    pool: list[Scan],
    validation: list[Scan],
    patients: dict[str, str],
    labels: Labels,
    settings: Settings,
) -> tuple[list[Fold], str]:
    if validation and not settings.folds:
        return [Fold(pool, validation, labels)], "Validation split"
    folds = settings.folds
    shares = [1 / folds] * folds if folds else [settings.val_share, 1 - settings.val_share]
    dealt = deal_patients(pool, patients, labels, shares, settings.seed)
    parts = [
        Fold(
            [s for s in pool if dealt[s.id] != held],
            [s for s in pool if dealt[s.id] == held],
            labels,
        )
        for held in range(folds or 1)
    ]
    return parts, f"Out of fold, {folds} folds" if folds else "Held-out patients"


def _found(scans: list[Scan], labels: Labels, target: int) -> set[str]:
    return {name for scan in scans if (name := labels[scan.id][target])}


def _check_classes(fold: Fold, classes: Classes) -> None:
    validated = [_found(fold.validation, fold.labels, i) for i in range(len(classes.targets))]
    untrained = {*classes.names, *validated[0]} - _found(fold.train, fold.labels, 0)
    if untrained and not classes.multi_label:
        raise CtprepError(f"no scan of the class {untrained.pop()!r} is left to train on")
    if all(len(names) < 2 for names in validated):
        raise CtprepError(
            "the validation scans are all of one class, so they cannot choose a checkpoint; add "
            "scans of the other, or use --folds"
        )
