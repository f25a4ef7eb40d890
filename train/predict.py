"""A probability for each scan, from a store or from raw files."""

import os
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Any

import click
import numpy as np

import ctprep
from ctprep import CtprepError, Failure
from ctprep.support import command as common
from ctprep.support.failures import failure_lines
from ctprep.support.progress import progress_bar
from ctprep.support.text import counted, some_of
from ctprep.support.vocabulary import UNFIT
from train import command

if __name__ == "__main__":
    command.exit_unless_installed()

from ctprep.support.tables import to_csv
from train.ensemble import Ensemble, Runs
from train.models.custom import Factory
from train.runs.files import PREDICTIONS
from train.runs.output_folder import OutputFolder
from train.runs.results import prediction_rows, predictions_csv

CHALLENGE_FILES = ("non-covid.csv", "covid.csv")  # in the order of the classes
FAILURES = "failures.csv"


@dataclass(frozen=True)
class Predictions:
    rows: list[dict[str, Any]]  # scan, probability, label, flags
    failures: list[Failure]
    skipped: dict[str, Any]
    warnings: list[str]


def predict(
    runs: Runs | Ensemble,
    *,
    store: str | os.PathLike[str] | None = None,
    source: str | os.PathLike[str] | Sequence[str | os.PathLike[str]] | None = None,
    split: str | None = None,
    threshold: float | None = None,
    device: str = "auto",
    model: str | Factory | None = None,
    progress: bool = False,
    **reading: Any,
) -> Predictions:
    """Predict the scans of `store` (or of its `split`), or the raw scans in `source`.

    Pass an `Ensemble` to load the models once for many calls. `reading` takes the keywords of
    `ctprep.RawScans`. The label is None for a scan that the trainer would have left out.
    """
    if (store is None) == (source is None) or (source is not None and split is not None):
        raise CtprepError("give either --store, with or without --split, or --source")
    given = [n for n, value in reading.items() if value is not False and value not in (None, ())]
    if given and source is None:
        raise CtprepError(
            f"--{given[0].replace('_', '-')} says how to read raw scans, and a store's scans are "
            "cropped already. Leave it out, or give the raw scans as --source"
        )
    ensemble = runs if isinstance(runs, Ensemble) else Ensemble(runs, device=device, model=model)
    threshold = ensemble.threshold(threshold)
    totals: dict[str, np.ndarray] = {}
    flags: dict[str, dict[str, str]] = defaultdict(dict)
    failures: dict[str, str] = {}
    skipped = {}
    for params in ensemble.members:
        scans: Any
        if source is not None:
            if params.crop_to:
                raise CtprepError(
                    f"the run's scans were cropped to the mask {params.crop_to!r}, so it cannot "
                    "predict from raw scans. Crop them with their masks and the same options, "
                    f"including --crop-to {params.crop_to}, and pass that store as --store"
                )
            scans = ctprep.RawScans(source, params, **reading)
        else:
            scans = ensemble.scans_in(ctprep.open(store or ""), split)
        with progress_bar("predict", len(scans), "scans", show=progress) as bar:
            for result in ensemble.probabilities(scans, params):
                if isinstance(result.rows, CtprepError):
                    failures[result.id] = str(result.rows)
                else:
                    totals[result.id] = totals.get(result.id, 0) + result.rows.mean(axis=0)
                    flags[result.id].update(result.flags)
                bar.update()
        if source is not None:
            failures |= dict(scans.failures)
            skipped = scans.skipped
    ids = [scan_id for scan_id in totals if scan_id not in failures]
    rows = prediction_rows(ids, np.array([totals[i] for i in ids]), ensemble.classes, threshold)
    unfit = () if all(run.settings.keep_flagged for run in ensemble.runs) else UNFIT
    for row in rows:
        row["flags"] = " ".join(flags[row["scan"]])
        if any(flag in unfit for flag in flags[row["scan"]]):
            row["label"] = None
    failed = [Failure(*item) for item in failures.items()]
    return Predictions(rows, failed, skipped, _flag_warnings(rows, unfit))


def _flag_warnings(rows: list[dict[str, Any]], unfit: Sequence[str]) -> list[str]:
    flagged = defaultdict(list)
    for row in rows:
        for flag in row["flags"].split():
            flagged[flag].append(row["scan"])
    return [
        f"{counted(len(ids), 'scan')} flagged {flag}: {some_of(ids)}. "
        + (
            "The model was not trained on such scans, so they get no label."
            if flag in unfit
            else "Their predictions may be less reliable."
        )
        for flag, ids in flagged.items()
    ]


def write_challenge(folder: OutputFolder, rows: list[dict[str, Any]], threshold: float) -> None:
    """One scan name a line, without its folders. The challenge needs an answer for every scan."""
    names = [PurePosixPath(row["scan"]).name for row in rows]
    if repeated := [name for name, times in Counter(names).items() if times > 1]:
        raise CtprepError(
            f"the challenge's files list bare names, and several scans are called {repeated[0]}; "
            "predict one folder, or pass --split test"
        )
    positive = [row["probability"] >= threshold for row in rows]
    for side, file in enumerate(CHALLENGE_FILES):
        folder.write(file, to_csv([n] for n, p in zip(names, positive, strict=True) if p == side))
    if unlabelled := [row["scan"] for row in rows if row["label"] is None]:
        common.tell(
            f"Warning: the challenge's files also list {counted(len(unlabelled), 'scan')} without "
            f"a label, by probability alone: {some_of(unlabelled)}."
        )


@click.command("predict", cls=command.Command)
@command.runs_argument
@click.option("--store", metavar="STORE", show_default="data.zarr", help="Cropped scans.")
@click.option(
    "--source", "sources", metavar="PATH", multiple=True, help="Raw scans, in any format."
)
@click.option("--split", metavar="NAME", help="Only this split of the store.")
@click.option("--out", metavar="DIR", default="predictions")
@click.option("--challenge", is_flag=True, help="Also write covid.csv and non-covid.csv.")
@command.threshold_option
@command.checkpoint_option
@command.model_option
@command.overwrite_option
@common.input_options
@command.device_option
def main(
    runs: Sequence[str],
    store: str | None,
    sources: Sequence[str],
    out: str,
    challenge: bool,
    overwrite: bool,
    checkpoints: Sequence[str],
    device: str,
    model: str | None,
    **options: Any,
) -> None:
    """Give each scan a probability: the mean over the RUNs."""
    ensemble = Ensemble(runs, checkpoints=checkpoints, device=device, model=model)
    if challenge and (len(ensemble.classes.names) != 2 or ensemble.classes.multi_label):
        raise CtprepError("--challenge needs a model of one target with two classes")
    files = [PREDICTIONS, *(CHALLENGE_FILES if challenge else ())]
    folder = OutputFolder(out, files, overwrite=overwrite)
    store = store or (None if sources else "data.zarr")
    result = predict(ensemble, store=store, source=sources or None, progress=True, **options)
    for stale in (*CHALLENGE_FILES, FAILURES):
        folder.remove(stale)
    folder.write(PREDICTIONS, predictions_csv(result.rows))
    for line in [
        *failure_lines(result.failures, FAILURES),
        *result.skipped.values(),
        *(f"Warning: {warning}" for warning in result.warnings),
    ]:
        common.tell(line)
    if challenge:
        write_challenge(folder, result.rows, ensemble.threshold(options["threshold"]))
        if result.failures:
            common.tell("Warning: the challenge's files lack the scans that failed.")
    common.tell(f"Wrote {counted(len(result.rows), 'prediction')} to {folder.path / PREDICTIONS}.")
    if result.failures:
        folder.write(FAILURES, to_csv([Failure._fields, *result.failures]))
        raise SystemExit(1)


if __name__ == "__main__":
    main()
