"""A probability for each scan, from a store or from raw files."""

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

import click
import numpy as np

import ctprep
from ctprep import CtprepError, Failure
from ctprep.support import command as common
from ctprep.support.progress import progress_bar
from ctprep.support.text import counted
from train import command

if __name__ == "__main__":
    command.exit_unless_installed()

from ctprep.support.atomic import write_text
from ctprep.support.tables import to_csv
from train.data.classes import Classes
from train.ensemble import Ensemble, Runs
from train.runs.files import PREDICTIONS
from train.runs.outputs import output_folder, prediction_rows, write_predictions
from train.scoring.metrics import THRESHOLD

CHALLENGE_FILES = ("non-covid.csv", "covid.csv")  # in the order of the classes
FAILURES = "failures.csv"


@dataclass(frozen=True)
class Predictions:
    rows: list[dict[str, Any]]  # scan, probability, label
    failures: list[Failure]
    skipped: dict[str, Any]


def predict(
    runs: Runs | Ensemble,
    *,
    store: str | os.PathLike[str] | None = None,
    source: str | os.PathLike[str] | Sequence[str | os.PathLike[str]] | None = None,
    split: str | None = None,
    threshold: float = THRESHOLD,
    device: str = "auto",
    progress: bool = False,
    **reading: Any,
) -> Predictions:
    """Predict the scans of `store` (or of its `split`), or the raw scans in `source`.

    Pass an `Ensemble` to load the models once for many calls. `reading` takes the keywords of
    `ctprep.RawScans`.
    """
    if (store is None) == (source is None) or (source is not None and split is not None):
        raise CtprepError("give either --store, with or without --split, or --source")
    ensemble = runs if isinstance(runs, Ensemble) else Ensemble(runs, device=device)
    totals: dict[str, np.ndarray] = {}
    failures: dict[str, str] = {}
    skipped = {}
    for params in ensemble.members:
        scans: Any
        if source is not None:
            scans = ctprep.RawScans(source, params, **reading)
        else:
            scans = ensemble.scans_in(ctprep.open(store or ""), split)
        with progress_bar("predict", len(scans), "scans", show=progress) as bar:
            for scan_id, rows in ensemble.probabilities(scans, params):
                if isinstance(rows, CtprepError):
                    failures[scan_id] = str(rows)
                else:
                    totals[scan_id] = totals.get(scan_id, 0) + rows.mean(axis=0)
                bar.update()
        if source is not None:
            failures |= dict(scans.failures)
            skipped = scans.skipped
    ids = [scan_id for scan_id in totals if scan_id not in failures]
    rows_out = prediction_rows(ids, np.array([totals[i] for i in ids]), ensemble.classes, threshold)
    return Predictions(rows_out, [Failure(*item) for item in failures.items()], skipped)


def write_challenge(folder: Path, rows: list[dict[str, Any]], classes: Classes) -> None:
    """One scan name a line, without its folders."""
    names = [PurePosixPath(row["scan"]).name for row in rows]
    if repeated := [name for name, times in Counter(names).items() if times > 1]:
        raise CtprepError(
            f"the challenge's files list bare names, and several scans are called {repeated[0]}; "
            "predict one folder, or pass --split test"
        )
    for file, label in zip(CHALLENGE_FILES, classes.names, strict=True):
        chosen = [[name] for name, row in zip(names, rows, strict=True) if row["label"] == label]
        write_text(folder / file, to_csv(chosen))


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
@common.hu_offset_option
@common.skip_bad_slices_option
@command.device_option
def main(
    runs: Sequence[str],
    store: str | None,
    sources: Sequence[str],
    out: str,
    challenge: bool,
    checkpoints: Sequence[str],
    device: str,
    **options: Any,
) -> None:
    """Give each scan a probability: the mean over the RUNs."""
    ensemble = Ensemble(runs, checkpoints=checkpoints, device=device)
    if challenge and len(ensemble.classes.names) != 2:
        raise CtprepError("--challenge needs a model of two classes")
    folder = output_folder(out)
    store = store or (None if sources else "data.zarr")
    result = predict(ensemble, store=store, source=sources or None, progress=True, **options)
    for stale in (*CHALLENGE_FILES, FAILURES):
        (folder / stale).unlink(missing_ok=True)
    write_predictions(folder, result.rows)
    if result.failures:
        write_text(folder / FAILURES, to_csv([Failure._fields, *result.failures]))
    for line in [
        *(f"Failed: {s}: {cause}" for s, cause in result.failures),
        *result.skipped.values(),
    ]:
        common.tell(line)
    if challenge:
        write_challenge(folder, result.rows, ensemble.classes)
    common.tell(f"Wrote {counted(len(result.rows), 'prediction')} to {folder / PREDICTIONS}.")
    if result.failures:
        raise SystemExit(1)


if __name__ == "__main__":
    main()
