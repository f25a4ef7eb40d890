"""The same acquisition twice: shortlisted from the index, and confirmed slice by slice."""

from base64 import b64decode
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import lru_cache

import numpy as np

from ctprep.errors import DamagedScanError
from ctprep.methods.similarity import fine_detail, same_slices, unit_rows
from ctprep.methods.thumbnails import SIGNATURE
from ctprep.store.scan import Scan
from ctprep.support.groups import Groups

COMPONENTS = 64
SIMILARITIES_AT_ONCE = 2**22
# Signatures of copies correlate above 0.92, even with half the scan trimmed off.
LEAST_CORRELATION = 0.88
# Pairs this alike are always compared. Of the rest, the most alike are, up to a budget.
SURE_SIMILARITY = 0.95
BUDGET, BUDGET_PER_SCAN = 1000, 0.02


def find_duplicates(scans: Sequence[Scan]) -> list[list[str]]:
    """Groups of ids, each of one acquisition."""
    groups = Groups()
    distinct: dict[str, Scan] = {}
    for scan in scans:
        groups.join(distinct.setdefault(scan.entry.content, scan).id, scan.id)
    details = lru_cache(maxsize=32)(lambda scan: fine_detail(scan.thumbnails()))
    for first, second in _shortlist(list(distinct.values())):
        if groups.leader(first.id) != groups.leader(second.id):
            with suppress(DamagedScanError):  # `verify` reports it, and so does any read
                if same_slices(details(first), details(second)):
                    groups.join(first.id, second.id)
    return groups.of(scan.id for scan in scans)


def signatures_of(scans: Sequence[Scan]) -> np.ndarray:
    data = b"".join(b64decode(scan.entry.signature) for scan in scans)
    return np.frombuffer(data, np.uint8).reshape(-1, SIGNATURE**2)


def most_alike(signatures: np.ndarray, among: np.ndarray, most: int) -> list[list[int]]:
    """For each signature, the positions in `among` that could be copies of it."""
    count = len(signatures)
    if not count or not len(among):
        return [[] for _ in signatures]
    plain, points = _comparable(np.concatenate([signatures, among]))
    nearest, _ = _nearest(points[:count], points[count:], min(most, len(among)))
    return [
        others[plain[count + others] @ own >= LEAST_CORRELATION].tolist()
        for own, others in zip(plain[:count], nearest, strict=True)
    ]


def _comparable(signatures: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Two kinds of unit vectors: for plain correlation, and for ranking by similarity."""
    plain = signatures.astype(np.float32)
    plain = unit_rows(plain - plain.mean(axis=1, keepdims=True))
    # All chests look alike, so give less weight to the ways in which they commonly differ.
    centred = plain - plain.mean(axis=0)
    variances, axes = np.linalg.eigh(centred.T @ centred)
    scales = np.maximum(variances[-COMPONENTS:], 1e-6) ** -0.25
    return plain, unit_rows(centred @ (axes[:, -COMPONENTS:] * scales))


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


def _shortlist(scans: list[Scan]) -> Iterator[tuple[Scan, Scan]]:
    count = len(scans)
    if count < 2:
        return
    plain, points = _comparable(signatures_of(scans))
    neighbours = min(count - 1, int(np.clip(4 * BUDGET // count, 2, 16)))
    others, similarities = _nearest(points, points, neighbours)

    budget, seen = BUDGET + BUDGET_PER_SCAN * count, set()
    for position in np.argsort(-similarities, axis=None, kind="stable").tolist():
        first, second = sorted((position // neighbours, int(others.flat[position])))
        if (first, second) not in seen and plain[first] @ plain[second] >= LEAST_CORRELATION:
            budget -= similarities.flat[position] < SURE_SIMILARITY
            if budget < 0:
                return
            seen.add((first, second))
            yield scans[first], scans[second]
