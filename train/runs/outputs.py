"""The files that training, evaluation and prediction write about scans."""

import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ctprep import CtprepError
from ctprep.support.atomic import write_text
from ctprep.support.tables import to_csv
from train.data.classes import Classes
from train.runs.files import CONFUSION, METRICS, PREDICTIONS, ROC, SETTINGS
from train.scoring.metrics import decide
from train.scoring.plots import plot_confusion, plot_roc
from train.scoring.scores import LabelledPredictions, summarise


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
    write_text(folder / PREDICTIONS, to_csv([header, *(row.values() for row in rows)]))


def write_scores(
    folder: Path,
    predictions: LabelledPredictions,
    patients: Mapping[str, str],
    fold_of: Mapping[str, int] | None = None,
    **notes: Any,
) -> dict[str, Any]:
    ids, classes = [scan.id for scan in predictions.scans], predictions.classes
    rows = prediction_rows(ids, predictions.probabilities, classes, predictions.threshold)
    for row, scan in zip(rows, predictions.scans, strict=True):
        row |= {"truth": scan.label} | ({"fold": fold_of[scan.id]} if fold_of else {})
    write_predictions(folder, rows)
    summary = summarise(predictions, [patients[scan_id] for scan_id in ids]) | notes
    plot_roc(predictions, folder / ROC)
    plot_confusion(summary["confusion"], classes.names, folder / CONFUSION)
    write_text(folder / METRICS, json.dumps(summary, indent=1))  # last: it marks a run as finished
    return summary
