"""An nnU-Net v2 raw dataset: where each scan goes, dataset.json and splits_final.json."""

import json
import os
import re
from collections.abc import Collection, Mapping, Sequence
from itertools import cycle, islice

from ctprep.errors import CtprepError
from ctprep.export.files import NIFTI
from ctprep.export.folder import OutputFolder
from ctprep.export.folds import FOLDS, is_held_out, leaking, validation_folds
from ctprep.export.labels import Labels
from ctprep.export.names import name_of
from ctprep.export.scan_files import ScanFiles
from ctprep.export.summary import Summary
from ctprep.export.survey import Facts
from ctprep.store.scan import Scan
from ctprep.support.text import some_of
from ctprep.volume import Window

DATASET, SPLITS = "dataset.json", "splits_final.json"
TRAINING = "imagesTr"
FOLDERS = (TRAINING, "labelsTr", "imagesTs", "labelsTs")
FOLDER_NAME = re.compile(r"Dataset\d{3}_.+")


class Dataset:
    """`scans` are all those of the store, and `facts` has those that can be exported."""

    def __init__(
        self,
        scans: Sequence[Scan],
        facts: Mapping[str, Facts],
        patients: Mapping[str, str],
        masks: Sequence[str],
        *,
        missing_as_empty: bool,
    ) -> None:
        self._patients = patients
        self._leaking = [i for i in leaking(scans, patients) if i in facts]
        kept = facts.keys() - set(self._leaking)
        self._scans = [scan for scan in scans if scan.id in kept]
        chosen = masks or sorted({mask for each in facts.values() for mask in each.masks})
        self._lacking = {s.id for s in self._scans if len(facts[s.id].masks) < max(1, len(chosen))}
        self._unlabelled = set() if missing_as_empty and chosen else self._lacking
        values = (each.values for each in facts.values())
        self._labels = Labels.of(chosen, values, is_ordered=bool(masks))

    def files(self, hu_window: Window | None) -> list[ScanFiles]:
        planned = []
        for scan in self._scans:
            name, is_labelled = name_of(scan), scan.id not in self._unlabelled
            part = "Tr" if is_labelled and not is_held_out(scan) else "Ts"
            label_map = (f"labels{part}/{name}{NIFTI}", self._labels) if is_labelled else None
            image = f"images{part}/{name}_0000{NIFTI}"
            planned.append(ScanFiles(scan, "nnunet", hu_window, image, label_map=label_map))
        return planned

    def folds(self, exported: Sequence[ScanFiles]) -> list[set[str]]:
        return validation_folds(_training(exported), self._patients)

    def documents(self, exported: Sequence[ScanFiles], *, is_hu: bool) -> dict[str, str]:
        """dataset.json comes last, since it makes the folder a dataset."""
        names = {scan.id: name_of(scan) for scan in _training(exported)}
        splits = [
            {
                "train": [name for i, name in names.items() if i not in fold],
                "val": [name for i, name in names.items() if i in fold],
            }
            # For a fold that is missing, nnU-Net would split at random, across patients.
            for fold in islice(cycle(self.folds(exported)), FOLDS)
        ]
        dataset = {
            "channel_names": {"0": "CT" if is_hu else "grey"},  # only "CT" is normalised as HU
            "labels": self._labels.names,
            "numTraining": len(names),
            "file_ending": NIFTI,
        }
        documents = ({SPLITS: splits} if splits else {}) | {DATASET: dataset}
        return {name: json.dumps(each, indent=2) + "\n" for name, each in documents.items()}

    def explain(self, exported: Sequence[ScanFiles], summary: Summary) -> None:
        summary.note(
            self._leaking,
            "left out, because the same patient or a copy is in the validation or a held-out split",
        )
        summary.note(
            [scan.id for scan in self._scans if scan.id in self._lacking],
            "a mask is missing, so the image is in imagesTs and does not train. Choose the masks "
            "with --mask, or pass --missing-as-empty if there was nothing to mark"
            if self._unlabelled
            else "a mask is missing, and was taken as empty",
        )
        labels = [f"{label} {name}" for name, label in self._labels.names.items()]
        summary.notes.append(f"Labels: {some_of(labels, 12)}.")
        folds = len(self.folds(exported))
        if not _training(exported):
            summary.notes.append("No scan can train, so this dataset serves only for prediction.")
        elif not folds:
            summary.notes.append(
                f"There is no {SPLITS}, because no patients can be kept apart for validation. "
                "Train only the fold `all`."
            )
        elif folds < FOLDS:
            summary.notes.append(
                f"Train only fold {' or '.join(map(str, range(folds)))}; the others are repeats."
            )
        if not FOLDER_NAME.fullmatch(os.path.basename(os.path.abspath(summary.folder))):
            summary.notes.append("nnU-Net needs the folder to have a name like Dataset001_Lung.")


def require_no_other_cases(folder: OutputFolder, planned: Collection[str]) -> None:
    """nnU-Net would use them, whoever their patients are."""
    present = (path for name in FOLDERS for path in (folder.path / name).glob(f"*{NIFTI}"))
    names = {path.relative_to(folder.path).as_posix() for path in present}
    if others := sorted(names.difference(folder.written(), planned)):
        raise CtprepError(
            f"{folder.path} holds cases that this export did not write: {some_of(others)}. nnU-Net "
            "would use them; move them away, or choose another --out"
        )


def _training(exported: Sequence[ScanFiles]) -> list[Scan]:
    return [each.scan for each in exported if each.image.startswith(TRAINING)]
