"""Scores on held-out or external scans, with the threshold fixed beforehand."""

import os
from collections.abc import Sequence
from typing import Any

import click

import ctprep
from ctprep import CtprepError, Scan, Store
from ctprep.support import command as common
from ctprep.support.progress import progress_bar
from ctprep.support.text import counted, some_of
from train import command

if __name__ == "__main__":
    command.exit_unless_installed()

from train.ensemble import Ensemble, Runs
from train.runs.outputs import output_folder, write_scores
from train.runs.record import Run
from train.scoring.metrics import THRESHOLD
from train.scoring.scores import LabelledPredictions, describe


def evaluate(
    runs: Runs,
    store: str | os.PathLike[str] = "data.zarr",
    split: str = "test",
    out: str | os.PathLike[str] = "evaluation",
    *,
    threshold: float = THRESHOLD,
    checkpoints: Sequence[str] = (),
    skip_seen: bool = False,
    other_patients: bool = False,
    device: str = "auto",
    progress: bool = False,
) -> dict[str, Any]:
    """Score the mean of `runs` on a split ("all" takes every scan), and return metrics.json."""
    ensemble = Ensemble(runs, checkpoints=checkpoints, device=device)
    opened = ctprep.open(store)
    in_split = ensemble.scans_in(opened, split)
    scans = [scan for scan in in_split if scan.label is not None]
    if not scans:
        raise CtprepError(
            f"no scan of the split {split!r} has a label. Add labels with `ctprep crop --labels`, "
            "or get probabilities from `python -m train.predict`"
        )
    if unknown := {scan.label for scan in scans} - set(ensemble.classes.names):
        raise CtprepError(f"the label {unknown.pop()!r} is not among {ensemble.classes.names}")
    left_out = {"unlabelled": len(in_split) - len(scans), "seen in training": 0}

    patients = ctprep.patient_groups(opened)
    trained_on = _patients_seen(ensemble.runs, "train", opened, patients, not other_patients)
    if seen := [scan.id for scan in scans if patients[scan.id] in trained_on]:
        if not skip_seen or len(seen) == len(scans):
            raise CtprepError(
                f"{counted(len(seen), 'scan')} of these {len(scans):,} belong to patients seen in "
                f"training: {some_of(seen)}. Choose another --split, or pass --skip-seen to score "
                "the rest. If two label tables merely number their patients alike, pass "
                "--other-patients"
            )
        scans = [scan for scan in scans if patients[scan.id] not in trained_on]
        left_out["seen in training"] = len(seen)
    validated_on = _patients_seen(ensemble.runs, "validation", opened, patients, not other_patients)

    folder = output_folder(out)
    rows = []
    with progress_bar("evaluate", len(scans), "scans", show=progress) as bar:
        for _, result in ensemble.probabilities(scans, opened.params):
            if isinstance(result, CtprepError):
                raise result
            rows.append(result)
            bar.update()
    predictions = LabelledPredictions(scans, ensemble.classes, rows, ensemble.per_slice, threshold)
    return write_scores(
        folder,
        predictions,
        patients,
        data=f"Split {split}",
        chose_checkpoint=any(patients[scan.id] in validated_on for scan in scans),
        runs=[str(run.folder) for run in ensemble.runs],
        left_out=left_out,
    )


def _patients_seen(
    runs: list[Run], role: str, store: Store, patients: dict[str, str], by_name: bool
) -> set[str]:
    """The store's patients that had this role, known by pixels or patient, whatever their id."""
    marks = set()
    for run in runs:
        same_store = run.store == store.path
        for row in (row for row in run.split_rows if row["role"] == role):
            marks |= {("pixels", row["content"]), ("header", row["header_patient"])}
            if by_name or same_store:
                marks.add(("name", row["patient"]))
            if same_store:  # ids repeat from one dataset to the next
                marks.add(("id", row["scan"]))

    def is_seen(scan: Scan) -> bool:
        entry = scan.entry
        own = {"pixels": entry.content, "header": entry.header_patient, "name": entry.patient}
        return any(mark in marks for mark in [*own.items(), ("id", scan.id)] if mark[1] is not None)

    return {patients[scan.id] for scan in store if is_seen(scan)}


@click.command("evaluate", cls=command.Command)
@command.runs_argument
@common.store_option
@click.option("--split", metavar="NAME", default="test", help="A split of the store, or `all`.")
@click.option("--out", metavar="DIR", default="evaluation")
@command.threshold_option
@command.checkpoint_option
@click.option("--skip-seen", is_flag=True, help="Leave out patients seen in training.")
@click.option(
    "--other-patients", is_flag=True, help="This store's label table names other people, alike."
)
@command.device_option
def main(out: str, **options: Any) -> None:
    """Score the mean of the RUNs on labelled scans that did not train them."""
    summary = evaluate(out=out, progress=True, **options)
    click.echo(describe(summary))
    for reason, count in summary["left_out"].items():
        if count:
            common.tell(f"Left out {counted(count, 'scan')}: {reason}.")
    common.tell(f"Wrote the scores and plots to {out}.")


if __name__ == "__main__":
    main()
