"""The files that training, evaluation and prediction write about scans."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ctprep.support.tables import to_csv
from train.data.classes import Classes
from train.runs.files import CONFUSION, METRICS, PREDICTIONS, ROC
from train.scoring.metrics import decide
from train.scoring.plots import plot_confusion, plot_roc
from train.scoring.scores import LabelledPredictions, summarise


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


def predictions_csv(rows: list[dict[str, Any]]) -> bytes:
    header = rows[0] if rows else ["scan", "probability", "label", "flags"]
    return to_csv([header, *(row.values() for row in rows)]).encode(errors="backslashreplace")


def score_files(
    predictions: LabelledPredictions,
    patients: Mapping[str, str],
    fold_of: Mapping[str, int] | None = None,
    **notes: Any,
) -> dict[str, bytes]:
    """Contents by file name. Write them in this order: metrics.json marks a run as finished."""
    ids, classes = [scan.id for scan in predictions.scans], predictions.classes
    rows = prediction_rows(ids, predictions.probabilities, classes, predictions.threshold)
    for row, scan in zip(rows, predictions.scans, strict=True):
        row |= {"truth": scan.label} | ({"fold": fold_of[scan.id]} if fold_of else {})
    summary = summarise(predictions, [patients[scan_id] for scan_id in ids]) | notes
    return {
        PREDICTIONS: predictions_csv(rows),
        ROC: plot_roc(predictions),
        CONFUSION: plot_confusion(summary["confusion"], classes.names),
        METRICS: json.dumps(summary, indent=1).encode(),
    }
