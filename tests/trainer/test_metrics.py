from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, strategies as st
from sklearn import metrics as sk

from train.data.classes import Classes
from train.scoring.scores import LabelledPredictions
from train.scoring.summary import summarise
from train.scoring.tables import describe


def predictions(truth, rows, centres=None):
    names = tuple("abcd"[: rows[0].shape[1]])
    scans = [SimpleNamespace(value={"centre": c}.get) for c in centres or [""] * len(truth)]
    classes = Classes(names, "b" if len(names) == 2 else None)
    return LabelledPredictions(scans, classes, np.array(truth), rows, True)


def by_scikit_learn(truth, rows, weights):
    two = rows.shape[1] == 2
    decided = rows[:, 1] >= 0.5 if two else rows.argmax(axis=1)
    auc = sk.roc_auc_score(
        truth, rows[:, 1] if two else rows, multi_class="ovr", sample_weight=weights
    )
    f1 = sk.f1_score(truth, decided, average="macro", sample_weight=weights)
    return f1, auc, sk.recall_score(truth, decided, average=None, sample_weight=weights)


@given(st.integers(0, 2**32), st.integers(2, 4))
def test_scores_equal_scikit_learns(seed, classes):
    rng = np.random.default_rng(seed)
    truth = rng.permutation(np.arange(20) % classes)
    counts = [rng.integers(1, 4, (rng.integers(1, 5), classes)) for _ in truth]  # many ties
    rows = [part / part.sum(axis=1, keepdims=True) for part in counts]
    weights, lengths = rng.integers(1, 4, 20), [len(part) for part in rows]
    given_ = predictions(truth, rows)
    scores, each = given_.weighted_scores(weights[None])
    found = {name: values[0] for name, values in scores.items()}

    f1, auc, recalls = by_scikit_learn(truth, given_.probabilities, weights)
    assert [found["scan_f1"], found["scan_auc"]] == pytest.approx([f1, auc])
    assert found["sensitivity"] == pytest.approx(recalls[1] if classes == 2 else recalls.mean())
    if classes == 2:
        assert found["specificity"] == pytest.approx(recalls[0])
    assert len(each) == (classes if classes > 2 else 0)
    for index, one in enumerate(each.values()):
        is_other = truth != index, given_.probabilities.argmax(axis=1) != index
        assert one["sensitivity"] == pytest.approx(recalls[index])
        assert one["specificity"] == pytest.approx(
            sk.recall_score(*is_other, sample_weight=weights)
        )
    f1, auc, _ = by_scikit_learn(
        truth.repeat(lengths), np.concatenate(rows), weights.repeat(lengths)
    )
    assert [found["slice_f1"], found["slice_auc"]] == pytest.approx([f1, auc])


def binary(probabilities):
    return [np.array([[1 - p, p]]) for p in probabilities]


def test_intervals_resample_patients_and_not_scans():
    rng = np.random.default_rng(0)
    truth = np.arange(40) % 2
    rows = binary(np.clip(0.4 + 0.2 * truth + rng.normal(0, 0.2, 40), 0, 1))
    once = summarise(predictions(truth, rows), list(range(40)))
    tenfold = predictions(np.tile(truth, 10), rows * 10)
    low, high = once["intervals"]["scan_auc"]
    assert low < once["scan_auc"] < high
    assert summarise(tenfold, list(range(40)) * 10)["intervals"]["scan_auc"] == pytest.approx(
        [low, high]
    )
    assert np.ptp(summarise(tenfold, list(range(400)))["intervals"]["scan_auc"]) < (high - low) / 2


def test_a_centre_that_lacks_a_class_is_scored_on_the_other():
    given_ = predictions([0, 1, 0, 0, 0], binary([0.1, 0.9, 0.2, 0.3, 0.8]), centres="xxyyy")
    summary = summarise(given_, list(range(5)))
    assert [centre["scan_f1"] for centre in summary["centres"].values()] == [1, 0.8]
    assert summary["centres"]["y"]["scan_auc"] is None and summary["centre_mean_f1"] == 0.9
    assert "By centre" in describe(summary | {"data": "Test", "chose_checkpoint": True})
