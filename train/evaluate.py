"""Scores on held-out or external scans, with the threshold fixed beforehand."""

import json
import os
from collections.abc import Sequence
from typing import Any

import click

import ctprep
from ctprep import CtprepError
from ctprep.support import command as common
from ctprep.support.progress import progress_bar
from ctprep.support.text import counted, some_of
from train import command

if __name__ == "__main__":
    command.exit_unless_installed()

from train.data.columns import classes_in, column_named, stored_columns
from train.data.targets import read_labels
from train.ensemble import Ensemble, Runs
from train.models.custom import Factory
from train.models.settings import LABEL
from train.runs.files import METRICS, SCORE_FILES
from train.runs.output_folder import OutputFolder
from train.runs.results import score_files
from train.runs.training_data import check_labels, find_overlap
from train.scoring.scores import LabelledPredictions
from train.scoring.tables import describe


def evaluate(
    runs: Runs,
    store: str | os.PathLike[str] = "data.zarr",
    split: str = "test",
    out: str | os.PathLike[str] = "evaluation",
    *,
    by: str | Sequence[str] = (),
    model: str | Factory | None = None,
    threshold: float | None = None,
    checkpoints: Sequence[str] = (),
    skip_seen: bool = False,
    other_patients: bool = False,
    same_outcome: bool = False,
    overwrite: bool = False,
    device: str = "auto",
    progress: bool = False,
) -> dict[str, Any]:
    """Score the mean of `runs` on a split ("all" takes every scan), and return metrics.json."""
    ensemble = Ensemble(runs, checkpoints=checkpoints, device=device, model=model)
    threshold = ensemble.threshold(threshold)
    opened = ctprep.open(store)
    in_split = ensemble.scans_in(opened, split)
    columns = [column_named(opened, name, "--by") for name in ([by] if isinstance(by, str) else by)]
    classes = ensemble.classes
    absent = [target for target in classes.targets if not any(classes_in(opened, target))]
    if len(absent) == len(classes.targets) and absent != [LABEL]:
        raise CtprepError(
            f"the run learned {some_of(absent)}, and {opened.path} has no such column. It has "
            f"{some_of(stored_columns(opened), 30) or 'none'}. Add a table with the run's column "
            "names, with `ctprep crop --labels FILE`"
        )
    labels = read_labels(opened, classes.targets, classes.names)
    scans = [scan for scan in in_split if scan.id in labels]
    if not scans:
        raise CtprepError(
            f"no scan of the split {split!r} has a label. Add labels with `ctprep crop --labels`, "
            "or get probabilities from `python -m train.predict`"
        )

    # A retired scan still links its patient's other scans to a copy that trained.
    everything = opened.with_retired()
    patients = ctprep.patient_groups(everything)
    wanted = {patients[scan.id] for scan in scans}
    related = [scan for scan in everything if patients[scan.id] in wanted]
    overlaps = [find_overlap(r, opened, related, by_name=not other_patients) for r in ensemble.runs]
    trained_on = {patients[scan_id] for overlap in overlaps for scan_id in overlap.trained}
    validated_on = {patients[scan_id] for overlap in overlaps for scan_id in overlap.validated}
    seen = [scan.id for scan in scans if patients[scan.id] in trained_on]
    if seen and (not skip_seen or len(seen) == len(scans)):
        raise CtprepError(
            f"{counted(len(seen), 'scan')} of these {len(scans):,} belong to patients seen in "
            f"training: {some_of(seen)}. Choose another --split, or pass --skip-seen to score "
            "the rest. If two label tables only give different people the same names, pass "
            "--other-patients"
        )
    left_out = {"unlabelled": len(in_split) - len(scans), "seen in training": len(seen)}
    scans = [scan for scan in scans if patients[scan.id] not in trained_on]

    warnings = []
    if absent:
        warnings.append(f"Not scored, as {opened.path} has no such column: {', '.join(absent)}.")
    for run, overlap in zip(ensemble.runs, overlaps, strict=True):
        warnings += check_labels(run, opened, scans, set(seen), same_outcome=same_outcome)
        if overlap.unchecked:
            warnings.append(
                f"{run.folder} keeps no sketch of {counted(overlap.unchecked, 'scan')} that it "
                f"used, and they cannot be read from {run.store}. Re-encoded copies of them "
                "would not be recognised."
            )
    if unknown := {name for scan in scans for name in labels[scan.id] if name} - set(classes.names):
        raise CtprepError(
            f"{opened.path} has the label {unknown.pop()!r}, but the model knows only "
            f"{', '.join(ensemble.classes.names)}"
        )

    folder = OutputFolder(out, SCORE_FILES, overwrite=overwrite)
    rows = []
    with progress_bar("evaluate", len(scans), "scans", show=progress) as bar:
        for result in ensemble.probabilities(scans, opened.params):
            if isinstance(result.rows, CtprepError):
                raise result.rows
            rows.append(result.rows)
            bar.update()
    truth = classes.indices(scans, labels)
    files = score_files(
        LabelledPredictions(scans, classes, truth, rows, ensemble.per_slice, threshold),
        patients,
        by=columns,
        data=f"Split {split}",
        chose_checkpoint=any(patients[scan.id] in validated_on for scan in scans),
        copies_checked=not any(overlap.unchecked for overlap in overlaps),
        runs=[str(run.folder) for run in ensemble.runs],
        left_out=left_out,
        warnings=warnings,
    )
    for name, data in files.items():
        folder.write(name, data)
    return dict(json.loads(files[METRICS]))


@click.command("evaluate", cls=command.Command)
@command.runs_argument
@common.store_option
@click.option("--split", metavar="NAME", default="test", help="A split of the store, or `all`.")
@click.option("--out", metavar="DIR", default="evaluation")
@click.option("--by", metavar="COLUMN", multiple=True, help="Also score each value of it.")
@command.model_option
@command.threshold_option
@command.checkpoint_option
@click.option("--skip-seen", is_flag=True, help="Leave out patients seen in training.")
@click.option(
    "--other-patients", is_flag=True, help="The same patient names mean other people in this store."
)
@click.option(
    "--same-outcome", is_flag=True, help="The labels have a new source, but the same meaning."
)
@command.overwrite_option
@command.device_option
def main(out: str, **options: Any) -> None:
    """Score the mean of the RUNs on labelled scans that did not train them."""
    summary = evaluate(out=out, progress=True, **options)
    click.echo(describe(summary))
    for warning in summary["warnings"]:
        common.tell(f"Warning: {warning}")
    for reason, count in summary["left_out"].items():
        if count:
            common.tell(f"Left out {counted(count, 'scan')}: {reason}.")
    common.tell(f"Wrote the scores and plots to {out}.")


if __name__ == "__main__":
    main()
