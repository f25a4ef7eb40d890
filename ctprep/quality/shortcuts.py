"""Labels that something other than the lungs predicts."""

from collections.abc import Iterator, Sequence

import numpy as np

from ctprep.store.scan import Scan

# Of the way from guessing to perfect: a balanced accuracy of 70% for two classes.
LEAST_GAIN = 0.4
# The score must also beat all but this share of datasets where the feature means nothing.
CHANCE, TRIALS = 0.002, 2000


def find_shortcuts(scans: Sequence[Scan]) -> Iterator[str]:
    """A sentence for each. Pass one scan a patient, since more are no further evidence."""
    scans = [scan for scan in scans if scan.label is not None]
    labels = np.array([scan.label for scan in scans])
    lengths = np.array([scan.entry.slices for scan in scans])
    if len(set(labels)) < 2:
        return
    features = {
        "slice count": _binned(lengths),
        "image size": _by_size(scans),
        "centre": np.array([scan.value("centre") or "" for scan in scans]),
    }
    for name, values in features.items():
        accuracy = _predictability(labels, values)
        if accuracy is not None:
            yield f"{name} alone predicts the label, with a balanced accuracy of {accuracy:.0%}"


def _binned(values: np.ndarray) -> np.ndarray:
    count = int(np.clip(len(values) // 12 * 2, 2, 8))
    edges = np.quantile(values, np.arange(1, count) / count)
    # A value that is an edge itself gets a bin of its own, so that ties hide nothing.
    return np.searchsorted(edges, values, "left") + np.searchsorted(edges, values, "right")


def _by_size(scans: Sequence[Scan]) -> np.ndarray:
    sizes = np.array([scan.entry.shape for scan in scans])
    codes = np.unique(sizes, axis=0, return_inverse=True)[1].ravel()
    return codes if codes.max() < 8 else _binned(sizes.prod(axis=1))


def _predictability(labels: np.ndarray, values: np.ndarray) -> float | None:
    """The balanced accuracy of the best rule on `values`, if it is high and beyond chance."""
    classes, kinds = (np.unique(each, return_inverse=True)[1] for each in (labels, values))
    counts = np.zeros((classes.max() + 1, kinds.max() + 1), int)
    np.add.at(counts, (classes, kinds), 1)
    counts = counts[counts.sum(axis=1) >= 3]
    if len(counts) < 2:
        return None
    sizes = counts.sum(axis=1)

    def accuracy(tables: np.ndarray) -> np.ndarray:
        return (tables / sizes[:, None]).max(axis=-2).sum(axis=-1) / len(sizes)

    found, guessing = float(accuracy(counts)), 1 / len(sizes)
    if found < guessing + LEAST_GAIN * (1 - guessing):
        return None
    rng, shares = np.random.default_rng(0), counts.sum(axis=0) / sizes.sum()
    as_good = sum(accuracy(rng.multinomial(sizes, shares)) >= found for _ in range(TRIALS))
    return found if as_good <= CHANCE * TRIALS else None
