"""What metrics.json holds: scores with intervals, by target, class and group."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from ctprep import Scan
from ctprep.support.text import natural_key
from train.data.columns import classes_in
from train.scoring import metrics
from train.scoring.scores import LabelledPredictions, Scores, as_number, as_numbers

RESAMPLES = 1000
WEIGHTS_AT_ONCE = 2**22
BLANK = "(blank)"
MOST_NUMBERS = 10  # a column with more distinct numbers, such as age, is cut into quarters


def groups_by(scans: Sequence[Scan], column: str, *, quarters: bool) -> dict[str, np.ndarray]:
    """Which scans have each value of a column. `M` and `m` are one value, and `NA` is a blank."""
    meanings = classes_in(scans, column, yes_no=False)
    spelled = {
        value: (scan.value(column) or "") for scan, value in zip(scans, meanings, strict=True)
    }
    cells = np.array([BLANK if value is None else spelled[value] for value in meanings])
    names = sorted(set(cells.tolist()) - {BLANK}, key=natural_key)
    groups = {name: cells == name for name in names}
    if quarters and len(names) > MOST_NUMBERS:
        with suppress(ValueError):  # not all are numbers
            values = np.where(cells == BLANK, "nan", cells).astype(float)
            quarter = np.searchsorted(np.nanpercentile(values, [25, 50, 75]), values)
            parts = [(quarter == number) & ~np.isnan(values) for number in range(4)]
            groups = {f"{values[p].min():g} to {values[p].max():g}": p for p in parts if p.any()}
    rest = ~np.any([np.zeros(len(scans), bool), *groups.values()], axis=0)
    return groups | ({BLANK: rest} if rest.any() else {})


def summarise(
    predictions: LabelledPredictions, patients: Sequence[str], by: Sequence[str] = ()
) -> dict[str, Any]:
    """`patients` names each scan's patient, and `by` the columns that get scores for each value."""
    _, patient_of = np.unique(patients, return_inverse=True)
    count, classes = patient_of.max() + 1, predictions.classes
    centres = groups_by(predictions.scans, "centre", quarters=False)
    centres.pop(BLANK, None)

    def scored(weights: np.ndarray) -> tuple[Scores, dict[str, Scores]]:
        scores, each = predictions.weighted_scores(weights)
        if centres:
            f1 = [predictions.group_f1(weights * members) for members in centres.values()]
            scores["centre_mean_f1"] = metrics.mean_of_defined(np.stack(f1, axis=1))
        return scores, each

    rng, cases = np.random.default_rng(0), sum(map(len, predictions.rows))
    parts = min(RESAMPLES, 1 + RESAMPLES * cases // WEIGHTS_AT_ONCE)
    samples = [
        scored(rng.multinomial(count, np.full(count, 1 / count), len(part))[:, patient_of])
        for part in np.array_split(range(RESAMPLES), parts)
    ]
    everyone = np.ones((1, len(patient_of)))
    scores, each = scored(everyone)
    summary = _with_intervals(scores, [sample for sample, _ in samples])
    details = {name: _with_intervals(each[name], [s[name] for _, s in samples]) for name in each}
    if classes.multi_label:
        for name, one in predictions.by_target.items():
            counts = one.confusion(everyone)[0].astype(int)
            details[name] |= {"scans": int(counts.sum()), "positives": int(counts[1].sum())}
            details[name]["confusion"] = counts.tolist()
        summary["targets"] = details
    else:
        counts = predictions.confusion(everyone)[0].astype(int)
        summary |= {"target": classes.targets[0], "confusion": counts.tolist()}
        if details:
            sizes = zip(details, counts.sum(axis=1).tolist(), strict=True)
            summary["per_class"] = {name: {"scans": size, **details[name]} for name, size in sizes}
    if centres:
        summary["centres"] = _of_groups(predictions, centres)
    if by:
        summary["by"] = {
            column: _of_groups(predictions, groups_by(predictions.scans, column, quarters=True))
            for column in by
        }
    return summary | {
        "classes": list(classes.names),
        "positive": classes.positive,
        "threshold": predictions.threshold,
        "scans": len(patient_of),
        "patients": int(count),
    }


def _with_intervals(scores: Scores, samples: list[Scores]) -> dict[str, Any]:
    intervals = {}
    for name in scores:
        values = np.concatenate([sample[name] for sample in samples])
        values = values[~np.isnan(values)]
        ends = np.percentile(values, [2.5, 97.5]) if len(values) else ()
        intervals[name] = [*map(as_number, ends)] or None
    return as_numbers(scores) | {"intervals": intervals}


def _of_groups(predictions: LabelledPredictions, groups: dict[str, np.ndarray]) -> dict[str, Any]:
    found = {}
    for name, members in groups.items():
        weights = members[None].astype(float)
        scores, each = predictions.weighted_scores(weights)
        scores["scan_f1"] = predictions.group_f1(weights)
        found[name] = {"scans": int(members.sum()), **as_numbers(scores)}
        if each:
            key = "targets" if predictions.by_target else "per_class"
            found[name][key] = {part: as_numbers(values) for part, values in each.items()}
    return found
