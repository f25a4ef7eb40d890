"""A model's predictions on labelled scans, summed up with intervals and by centre."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ctprep import Scan
from ctprep.support.tables import Table
from ctprep.support.text import natural_key
from train.data.classes import Classes
from train.scoring import metrics

RESAMPLES = 1000
WEIGHTS_AT_ONCE = 2**22
SCORE_TITLES = {
    "scan_f1": "Scan macro F1",
    "scan_auc": "Scan AUC",
    "sensitivity": "Sensitivity",
    "specificity": "Specificity",
    "slice_f1": "Slice macro F1",
    "slice_auc": "Slice AUC",
    "centre_mean_f1": "Mean F1 of the centres",
}


@dataclass(frozen=True)
class LabelledPredictions:
    scans: Sequence[Scan]
    classes: Classes
    rows: Sequence[np.ndarray]  # for each scan: (slices, classes) if `per_slice`, else one row
    per_slice: bool
    threshold: float = metrics.THRESHOLD

    @cached_property
    def probabilities(self) -> np.ndarray:  # (scans, classes)
        return np.stack([rows.mean(axis=0, dtype=float) for rows in self.rows])

    @property
    def truth(self) -> np.ndarray:
        return np.array([self.classes.names.index(scan.label or "") for scan in self.scans])

    def loss(self) -> float:
        rows = self.rows if self.per_slice else self.probabilities[:, None]
        right = np.concatenate([r[:, true] for r, true in zip(rows, self.truth, strict=True)])
        return float(-np.log(np.maximum(right, 1e-12)).mean())

    def confusion(self, weights: np.ndarray) -> np.ndarray:
        decided = metrics.decide(self.probabilities, self.threshold)
        return metrics.confusion(self.truth, decided, len(self.classes.names), weights)

    def centres(self) -> dict[str, np.ndarray]:
        """Which scans each centre has."""
        of_scan = np.array([scan.value("centre") or "" for scan in self.scans])
        return {
            name: of_scan == name for name in sorted(set(of_scan.tolist()) - {""}, key=natural_key)
        }

    def weighted_scores(self, weights: np.ndarray) -> dict[str, np.ndarray]:
        """Every score, for each weighting (weightings, scans)."""
        truth, counts = self.truth, self.confusion(weights)
        scores = {
            "scan_f1": metrics.macro_f1(counts),
            "scan_auc": metrics.auc(truth, self.probabilities, weights),
        }
        scores["sensitivity"], scores["specificity"] = metrics.sensitivity_specificity(
            counts, self.classes.positive_index
        )
        if self.per_slice:
            owner = np.repeat(np.arange(len(truth)), [len(rows) for rows in self.rows])
            rows = np.concatenate(self.rows)
            decided = metrics.decide(rows, self.threshold)
            counts = metrics.confusion(truth[owner], decided, rows.shape[1], weights[:, owner])
            scores["slice_f1"] = metrics.macro_f1(counts)
            scores["slice_auc"] = metrics.auc(truth[owner], rows, weights[:, owner])
        return scores

    def scores(self, among: np.ndarray | None = None) -> dict[str, Any]:
        weights = np.ones(len(self.scans)) if among is None else among.astype(float)
        return {name: _number(v[0]) for name, v in self.weighted_scores(weights[None]).items()}

    def centre_f1(self, weights: np.ndarray) -> np.ndarray:
        """(weightings, centres). A centre that lacks a class is scored on those that it has."""
        counts = [self.confusion(weights * members) for members in self.centres().values()]
        return np.stack([metrics.macro_f1(c, true_classes_only=True) for c in counts], axis=1)


def _number(value: float) -> float | None:
    return None if np.isnan(value) else min(1.0, float(value))


def summarise(predictions: LabelledPredictions, patients: Sequence[str]) -> dict[str, Any]:
    """What metrics.json holds. `patients` names each scan's."""
    _, patient_of = np.unique(patients, return_inverse=True)
    count = patient_of.max() + 1
    centres = predictions.centres()
    cases = sum(map(len, predictions.rows))
    rng = np.random.default_rng(0)
    samples = []
    for part in np.array_split(
        range(RESAMPLES), min(RESAMPLES, 1 + RESAMPLES * cases // WEIGHTS_AT_ONCE)
    ):
        weights = rng.multinomial(count, np.full(count, 1 / count), len(part))[:, patient_of]
        samples.append(predictions.weighted_scores(weights))
        if centres:
            samples[-1]["centre_mean_f1"] = metrics.mean_of_defined(predictions.centre_f1(weights))

    everyone = np.ones((1, len(patient_of)))
    summary = predictions.scores()
    if centres:
        f1 = predictions.centre_f1(everyone)[0]
        summary["centre_mean_f1"] = float(f1.mean())
        summary["centres"] = {
            name: {
                "scans": int(members.sum()),
                **predictions.scores(members),
                "scan_f1": float(score),
            }
            for (name, members), score in zip(centres.items(), f1, strict=True)
        }
    intervals = {}
    for name in samples[0]:
        values = np.concatenate([sample[name] for sample in samples])
        values = values[~np.isnan(values)]
        intervals[name] = (
            [*map(_number, np.percentile(values, [2.5, 97.5]))] if len(values) else None
        )
    return summary | {
        "intervals": intervals,
        "confusion": predictions.confusion(everyone)[0].astype(int).tolist(),
        "classes": list(predictions.classes.names),
        "positive": predictions.classes.positive,
        "threshold": predictions.threshold,
        "scans": len(patient_of),
        "patients": int(count),
    }


def describe(summary: dict[str, Any]) -> str:
    """`summary` for the terminal."""

    def figure(value: float | None) -> str:
        return "-" if value is None else f"{value:.3f}"

    rows = [
        [title, figure(summary[name]), " to ".join(map(figure, summary["intervals"][name] or []))]
        for name, title in SCORE_TITLES.items()
        if name in summary
    ]
    title = f"{summary['data']}: {summary['scans']:,} scans of {summary['patients']:,} patients"
    if summary["chose_checkpoint"]:
        note = "These scans chose the checkpoint, so the scores run high."
    elif summary["copies_checked"]:
        note = "These scans played no part in training or in choosing the checkpoint."
    else:
        note = "Whether these scans are re-encoded copies of training scans could not be checked."
    tables = [Table(title, ["", "Score", "95% interval"], rows, note=note)]
    if "centres" in summary:
        shown = ["scan_f1", "scan_auc", "sensitivity", "specificity"]
        rows = [
            [name, f"{scores['scans']:,}", *(figure(scores[score]) for score in shown)]
            for name, scores in summary["centres"].items()
        ]
        tables.append(
            Table("By centre", ["", "Scans", *(SCORE_TITLES[score] for score in shown)], rows)
        )
    return "\n\n".join(table.render("table") for table in tables)
