"""The files that training, evaluation and prediction write about scans."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ctprep import CtprepError
from train.classes import Classes
from train.files import write_csv, write_json
from train.metrics import decide
from train.plots import plot_confusion, plot_roc
from train.run import CONFUSION, METRICS, PREDICTIONS, ROC, SETTINGS
from train.scores import Answers, summarise


def output_folder(out: str | os.PathLike[str]) -> Path:
    folder = Path(out)
    if (folder / SETTINGS).exists():
        raise CtprepError(
            f"{out} is a run, and its results would be replaced; choose another --out"
        )
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def prediction_rows(
    ids: Sequence[str], probabilities: np.ndarray, classes: Classes, threshold: float
) -> list[dict[str, Any]]:
    """`probability` is the positive class's; where there is none, the predicted class's."""
    rows = []
    for scan_id, row in zip(ids, probabilities, strict=True):
        decided = int(decide(row, threshold))
        shown = decided if classes.positive_index is None else classes.positive_index
        rows.append(
            {"scan": scan_id, "probability": float(row[shown]), "label": classes.names[decided]}
        )
        if len(row) > 2:
            rows[-1] |= {f"p_{name}": float(p) for name, p in zip(classes.names, row, strict=True)}
    return rows


def write_predictions(folder: Path, rows: list[dict[str, Any]]) -> None:
    header = rows[0] if rows else ["scan", "probability", "label"]
    write_csv(folder / PREDICTIONS, [header, *(row.values() for row in rows)])


def write_scores(
    folder: Path,
    answers: Answers,
    patients: Mapping[str, str],
    columns: Mapping[str, Sequence[object]] | None = None,
    **notes: Any,
) -> dict[str, Any]:
    ids = [scan.id for scan in answers.scans]
    rows = prediction_rows(ids, answers.probabilities, answers.classes, answers.threshold)
    for name, values in {
        "truth": [scan.label for scan in answers.scans],
        **(columns or {}),
    }.items():
        for row, value in zip(rows, values, strict=True):
            row[name] = value
    write_predictions(folder, rows)
    summary = summarise(answers, [patients[scan_id] for scan_id in ids]) | notes
    plot_roc(answers, folder / ROC)
    plot_confusion(summary["confusion"], answers.classes.names, folder / CONFUSION)
    write_json(folder / METRICS, summary)  # last: it marks a run as finished
    return summary
