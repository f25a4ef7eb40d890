"""The files that training, evaluation and prediction write about scans."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ctprep.support.tables import to_csv
from ctprep.support.vocabulary import NEGATIVE
from train.data.classes import UNLABELLED, Classes
from train.runs.files import CONFUSION, METRICS, PREDICTIONS, ROC
from train.scoring.metrics import decide
from train.scoring.plots import plot_confusion, plot_roc
from train.scoring.scores import LabelledPredictions
from train.scoring.summary import summarise


def prediction_rows(
    ids: Sequence[str], probabilities: np.ndarray, classes: Classes, threshold: float
) -> list[dict[str, Any]]:
    """`probability` is the positive class's; where there is none, the predicted class's.

    With several targets, `label` lists those that reach the threshold.
    """
    rows = []
    for scan_id, row in zip(ids, probabilities, strict=True):
        each = {f"p_{name}": float(p) for name, p in zip(classes.outputs, row, strict=True)}
        if classes.multi_label:
            found = [name for name, p in zip(classes.targets, row, strict=True) if p >= threshold]
            rows.append({"scan": scan_id, "label": "|".join(found) or NEGATIVE, **each})
            continue
        decided = int(decide(row, threshold))
        shown = decided if classes.positive_index is None else classes.positive_index
        rows.append(
            {"scan": scan_id, "probability": float(row[shown]), "label": classes.names[decided]}
            | (each if len(row) > 2 else {})
        )
    return rows


def predictions_csv(rows: list[dict[str, Any]]) -> bytes:
    header = rows[0] if rows else ["scan", "probability", "label", "flags"]
    return to_csv([header, *(row.values() for row in rows)]).encode(errors="backslashreplace")


def score_files(
    predictions: LabelledPredictions,
    patients: Mapping[str, str],
    fold_of: Mapping[str, int] | None = None,
    by: Sequence[str] = (),
    **notes: Any,
) -> dict[str, bytes]:
    """Contents by file name. Write them in this order: metrics.json marks a run as finished."""
    ids, classes = [scan.id for scan in predictions.scans], predictions.classes
    rows = prediction_rows(ids, predictions.probabilities, classes, predictions.threshold)
    headers = [f"truth_{name}" for name in classes.targets] if classes.multi_label else ["truth"]
    for row, truth in zip(rows, predictions.truth.reshape(len(rows), -1), strict=True):
        names = [None if index == UNLABELLED else classes.names[index] for index in truth]
        row |= dict(zip(headers, names, strict=True))
        row |= {"fold": fold_of[row["scan"]]} if fold_of else {}
    summary = summarise(predictions, [patients[scan_id] for scan_id in ids], by) | notes
    return {
        PREDICTIONS: predictions_csv(rows),
        ROC: plot_roc(predictions),
        CONFUSION: plot_confusion(summary),
        METRICS: json.dumps(summary, indent=1).encode(),
    }
