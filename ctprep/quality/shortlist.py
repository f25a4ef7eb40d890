"""Which scans could be copies of each other, judged by their signatures alone."""

from base64 import b64decode
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ctprep.methods.similarity import VIEWS, turned, unit_rows
from ctprep.methods.thumbnails import SIGNATURE
from ctprep.store.scan import Scan

COMPONENTS = 64
SIMILARITIES_AT_ONCE = 2**22
# Signatures of copies correlate above 0.92, even with half the scan trimmed off.
LEAST_CORRELATION = 0.88
# Pairs this alike are always compared. Of the rest, the most alike are, up to a budget.
SURE_SIMILARITY = 0.95
BUDGET, BUDGET_PER_SCAN = 1000, 0.02
# Any chest is much like its mirror image, so a turned copy must be closer.
LEAST_TURNED_CORRELATION, SURE_TURNED_CORRELATION, TURNED_BUDGET = 0.95, 0.995, 100


class Candidate(NamedTuple):
    """Two positions, and the view of the first scan that is like the second."""

    first: int
    second: int
    view: int = 0


def signatures_of(scans: Sequence[Scan]) -> np.ndarray:
    data = b"".join(b64decode(scan.entry.signature) for scan in scans)
    return np.frombuffer(data, np.uint8).reshape(-1, SIGNATURE**2)


def alike_pairs(signatures: np.ndarray) -> Iterator[Candidate]:
    """Those that lie the same way, the most alike first."""
    count = len(signatures)
    if count < 2:
        return
    plain, neighbours = _standardised(signatures), _neighbours_among(count)
    points = _for_ranking(plain)
    others, similarities = _nearest(points, points, neighbours)

    budget, seen = BUDGET + BUDGET_PER_SCAN * count, set()
    for position in np.argsort(-similarities, axis=None, kind="stable").tolist():
        first, second = sorted((position // neighbours, int(others.flat[position])))
        if (first, second) not in seen and plain[first] @ plain[second] >= LEAST_CORRELATION:
            budget -= similarities.flat[position] < SURE_SIMILARITY
            if budget < 0:
                return
            seen.add((first, second))
            yield Candidate(first, second)


def turned_pairs(signatures: np.ndarray) -> list[Candidate]:
    """Those of which one is turned or mirrored, the most alike first."""
    count = len(signatures)
    if count < 2:
        return []
    plain = _standardised(signatures)
    points = _for_ranking(_in_any_view(plain))
    others, _ = _nearest(points, points, _neighbours_among(count))
    distinct: dict[frozenset[int], tuple[float, Candidate]] = {}
    for correlation, pair in sorted(_turned_onto(plain, plain, others), reverse=True):
        distinct.setdefault(frozenset(pair[:2]), (correlation, pair))
    sure = sum(correlation >= SURE_TURNED_CORRELATION for correlation, _ in distinct.values())
    most = sure + TURNED_BUDGET + int(BUDGET_PER_SCAN * count)
    return [pair for _, pair in distinct.values()][:most]


def most_alike(signatures: np.ndarray, among: np.ndarray, most: int) -> list[list[Candidate]]:
    """For each signature, those in `among` that could be copies of it, in any view."""
    count = len(signatures)
    if not count or not len(among):
        return [[] for _ in signatures]
    plain = _standardised(np.concatenate([signatures, among]))
    own, theirs = plain[:count], plain[count:]
    as_they_lie, in_any_view = (
        _nearest(points[:count], points[count:], min(most, len(among)))[0]
        for points in map(_for_ranking, (plain, _in_any_view(plain)))
    )
    found = [
        [Candidate(first, n) for n in others[theirs[others] @ row >= LEAST_CORRELATION].tolist()]
        for first, (row, others) in enumerate(zip(own, as_they_lie, strict=True))
    ]
    for _, pair in _turned_onto(own, theirs, in_any_view):
        found[pair.first].append(pair)
    return found


def _neighbours_among(count: int) -> int:
    return min(count - 1, int(np.clip(4 * BUDGET // count, 2, 16)))


def _standardised(signatures: np.ndarray) -> np.ndarray:
    """Unit vectors whose products are correlations."""
    plain = signatures.astype(np.float32)
    return unit_rows(plain - plain.mean(axis=1, keepdims=True))


def _for_ranking(rows: np.ndarray) -> np.ndarray:
    """All chests look alike, so give less weight to the ways in which they commonly differ."""
    centred = rows - rows.mean(axis=0)
    variances, axes = np.linalg.eigh(centred.T @ centred)
    scales = np.maximum(variances[-COMPONENTS:], 1e-6) ** -0.25
    return unit_rows(centred @ (axes[:, -COMPONENTS:] * scales))


def _in_any_view(plain: np.ndarray) -> np.ndarray:
    """A flip changes only the signs of a cosine transform, and a turn also transposes it."""
    steps = np.arange(SIGNATURE, dtype=np.float32)
    cosines = unit_rows(np.cos(np.pi * np.outer(steps, steps + 0.5) / SIGNATURE))
    sizes = np.abs(cosines @ plain.reshape(-1, SIGNATURE, SIGNATURE) @ cosines.T)
    rows, columns = np.triu_indices(SIGNATURE)
    return sizes[:, rows, columns] + sizes[:, columns, rows]


def _turned_onto(
    own: np.ndarray, among: np.ndarray, nearest: np.ndarray
) -> Iterator[tuple[float, Candidate]]:
    """With its correlation, each pair that is most alike in a view other than its own."""
    pictures = own.reshape(-1, SIGNATURE, SIGNATURE)
    for others in nearest.T:
        theirs = among[others].reshape(pictures.shape)
        by_view = np.stack([np.einsum("nyx,nyx->n", turned(pictures, v), theirs) for v in VIEWS])
        views, best = by_view.argmax(axis=0), by_view.max(axis=0)
        for n in np.flatnonzero((views > 0) & (best >= LEAST_TURNED_CORRELATION)).tolist():
            yield float(best[n]), Candidate(n, int(others[n]), int(views[n]))


def _nearest(
    points: np.ndarray, among: np.ndarray, neighbours: int
) -> tuple[np.ndarray, np.ndarray]:
    """Positions in `among` and similarities, each (points, neighbours)."""
    others = np.empty((len(points), neighbours), int)
    similarities = np.empty((len(points), neighbours), np.float32)
    step = max(1, SIMILARITIES_AT_ONCE // len(among))
    for start in range(0, len(points), step):
        block = points[start : start + step] @ among.T
        rows = np.arange(len(block))
        if among is points:
            block[rows, start + rows] = -2
        for rank in range(neighbours):
            best = others[start : start + step, rank] = block.argmax(axis=1)
            similarities[start : start + step, rank] = block[rows, best]
            block[rows, best] = -2
    return others, similarities
