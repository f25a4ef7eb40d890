"""A model's predictions on labelled scans, and their scores."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from ctprep import Scan
from train.data.classes import UNLABELLED, Classes
from train.scoring import metrics

SCORE_TITLES = {
    "scan_f1": "Scan macro F1",
    "scan_auc": "Scan AUC",
    "sensitivity": "Sensitivity",
    "specificity": "Specificity",
    "slice_f1": "Slice macro F1",
    "slice_auc": "Slice AUC",
    "centre_mean_f1": "Mean F1 of the centres",
}

Scores = dict[str, np.ndarray]  # each with a value for each weighting of the scans


@dataclass(frozen=True)
class LabelledPredictions:
    scans: Sequence[Scan]
    classes: Classes
    truth: np.ndarray  # as `Classes.indices` gives it
    rows: Sequence[np.ndarray]  # for each scan: (slices, outputs) if `per_slice`, else one row
    per_slice: bool
    threshold: float = metrics.THRESHOLD

    @cached_property
    def probabilities(self) -> np.ndarray:  # (scans, outputs)
        return np.stack([rows.mean(axis=0, dtype=float) for rows in self.rows])

    @cached_property
    def by_target(self) -> dict[str, "LabelledPredictions"]:
        """Each of several targets alone, as two classes. Empty for a single target."""
        if not self.classes.multi_label:
            return {}
        pairs = [np.stack([1 - rows, rows], axis=-1) for rows in self.rows]
        return {
            target: replace(
                self,
                classes=replace(self.classes, targets=(target,)),
                truth=self.truth[:, index],
                rows=[rows[:, index] for rows in pairs],
            )
            for index, target in enumerate(self.classes.targets)
        }

    def loss(self) -> float:
        right = [
            rows[:, true]
            for target in self.by_target.values() or [self]
            for rows, true in zip(target.rows, target.truth, strict=True)
            if true != UNLABELLED
        ]
        return float(-np.log(np.maximum(np.concatenate(right, dtype=float), 1e-12)).mean())

    def known(self, weights: np.ndarray) -> np.ndarray:
        """`weights`, with 0 for the scans whose cell is blank."""
        return weights * (self.truth != UNLABELLED)

    def confusion(self, weights: np.ndarray) -> np.ndarray:
        decided = metrics.decide(self.probabilities, self.threshold)
        classes = len(self.classes.names)
        return metrics.confusion(self.truth.clip(0), decided, classes, self.known(weights))

    def weighted_scores(self, weights: np.ndarray) -> tuple[Scores, dict[str, Scores]]:
        """For `weights` (weightings, scans): the scores, and those of each target or class.

        The scores of several targets are the means of those that are defined.
        """
        if self.by_target:
            each = {name: one._as_one_of_several(weights) for name, one in self.by_target.items()}
            return {
                score: metrics.mean_of_defined(np.stack([s[score] for s in each.values()], axis=1))
                for score in next(iter(each.values()))
            }, each
        truth, counts, weights = self.truth.clip(0), self.confusion(weights), self.known(weights)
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
            by_slice = metrics.confusion(truth[owner], decided, rows.shape[1], weights[:, owner])
            scores["slice_f1"] = metrics.macro_f1(by_slice)
            scores["slice_auc"] = metrics.auc(truth[owner], rows, weights[:, owner])
        each = {}
        for index, name in enumerate(self.classes.names if len(self.classes.names) > 2 else ()):
            area = metrics.area_under_roc(truth == index, self.probabilities[:, index], weights)
            sensitivity, specificity = metrics.sensitivity_specificity(counts, index)
            each[name] = {"scan_auc": area, "sensitivity": sensitivity, "specificity": specificity}
        return scores, each

    def _as_one_of_several(self, weights: np.ndarray) -> Scores:
        """Always saying no to a finding that is absent would add an F1 of 1 to the mean."""
        scores, _ = self.weighted_scores(weights)
        lacks_a_class = np.isnan(scores["scan_auc"])
        return {
            name: np.where(lacks_a_class, np.nan, values) if name.endswith("_f1") else values
            for name, values in scores.items()
        }

    def group_f1(self, weights: np.ndarray) -> np.ndarray:
        """The F1 of some of the scans. If they lack a class, it is over those that they have."""
        if self.by_target:
            counts = [one.confusion(weights) for one in self.by_target.values()]
            each = [
                np.where(c.sum(axis=2).all(axis=1), metrics.macro_f1(c), np.nan) for c in counts
            ]
            return metrics.mean_of_defined(np.stack(each, axis=1))
        return metrics.macro_f1(self.confusion(weights), true_classes_only=True)

    def scores(self) -> dict[str, Any]:
        """A row of history.csv."""
        scores, each = self.weighted_scores(np.ones((1, len(self.scans))))
        areas = {f"auc_{target}": each[target]["scan_auc"] for target in self.by_target}
        return as_numbers(scores | areas)


def as_number(value: float) -> float | None:
    return None if np.isnan(value) else min(1.0, float(value))


def as_numbers(scores: Scores) -> dict[str, Any]:
    """The scores of a single weighting, with None where they are undefined."""
    return {name: as_number(values[0]) for name, values in scores.items()}
