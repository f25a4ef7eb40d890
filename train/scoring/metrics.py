"""F1, AUC, sensitivity and specificity, for many weightings of the same cases at once.

`weights` is (weightings, cases): a row of ones gives the plain score, and a bootstrap sample is a
row of counts. Each function returns one value a weighting, NaN where it is undefined.
"""

import numpy as np

THRESHOLD = 0.5


def decide(probabilities: np.ndarray, threshold: float = THRESHOLD) -> np.ndarray:
    """The predicted class of each row. Of two classes, the second is the positive one."""
    if probabilities.shape[-1] == 2:
        return (probabilities[..., 1] >= threshold).astype(int)
    return probabilities.argmax(axis=-1)


def confusion(
    truth: np.ndarray, decided: np.ndarray, classes: int, weights: np.ndarray
) -> np.ndarray:
    """(weightings, true class, predicted class)."""
    cells = truth * classes + decided
    counts = [np.bincount(cells, row, classes**2) for row in weights]
    return np.reshape(counts, (-1, classes, classes))


def _ratio(numerator: np.ndarray, denominator: np.ndarray) -> np.ndarray:
    return np.divide(
        numerator, denominator, out=np.full(denominator.shape, np.nan), where=denominator > 0
    )


def mean_of_defined(values: np.ndarray) -> np.ndarray:
    return _ratio(np.nansum(values, axis=-1), (~np.isnan(values)).sum(axis=-1))


def macro_f1(counts: np.ndarray, *, true_classes_only: bool = False) -> np.ndarray:
    """Over the classes that are true or predicted at least once, as in scikit-learn."""
    true, predicted = counts.sum(axis=2), counts.sum(axis=1)
    scores = _ratio(2 * counts.diagonal(axis1=1, axis2=2), true + predicted)
    return mean_of_defined(np.where(true > 0, scores, np.nan) if true_classes_only else scores)


def sensitivity_specificity(
    counts: np.ndarray, positive: int | None
) -> tuple[np.ndarray, np.ndarray]:
    """Of the positive class against the rest; with none, the mean over all classes."""
    hits, true = counts.diagonal(axis1=1, axis2=2), counts.sum(axis=2)
    others = true.sum(axis=1, keepdims=True) - true
    false_alarms = counts.sum(axis=1) - hits
    chosen = slice(None) if positive is None else [positive]
    return (
        mean_of_defined(_ratio(hits, true)[:, chosen]),
        mean_of_defined(1 - _ratio(false_alarms, others)[:, chosen]),
    )


def roc(
    is_true: np.ndarray, scores: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """False and true positive rates, (weightings, thresholds), from 0 to 1."""
    order = np.argsort(-scores, kind="stable")
    ends = np.flatnonzero(np.diff(scores[order], append=-np.inf))  # ties share one threshold

    def rate(members: np.ndarray) -> np.ndarray:
        passed = np.pad(np.cumsum((weights * members)[:, order], axis=1)[:, ends], ((0, 0), (1, 0)))
        return _ratio(passed, np.broadcast_to(passed[:, -1:], passed.shape))

    return rate(~is_true), rate(is_true)


def area_under_roc(is_true: np.ndarray, scores: np.ndarray, weights: np.ndarray) -> np.ndarray:
    false, true = roc(is_true, scores, weights)
    return np.trapezoid(true, false, axis=1)


def auc(truth: np.ndarray, probabilities: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """With more than two classes, the mean of each against the rest."""
    classes = probabilities.shape[1]
    chosen = range(classes == 2, classes)
    areas = [area_under_roc(truth == c, probabilities[:, c], weights) for c in chosen]
    return mean_of_defined(np.stack(areas, axis=1))
