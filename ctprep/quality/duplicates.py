"""The same acquisition twice: shortlisted from the index, and confirmed slice by slice."""

from base64 import b64decode
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache, lru_cache

import numpy as np

from ctprep.errors import DamagedScanError
from ctprep.store.reader import Scan
from ctprep.support.groups import Groups

COMPONENTS = 64
SIMILARITIES_AT_ONCE = 2**22
# Signatures of copies correlate above 0.92, even with half the scan trimmed off.
LEAST_CORRELATION = 0.88
# Pairs this alike are always compared. Of the rest, the most alike are, up to a budget.
SURE_SIMILARITY = 0.95
BUDGET, BUDGET_PER_SCAN = 1000, 0.02

PROBES = 8
# Correlation of fine detail. Copies reach 0.96; the closest two of 2,000 phantoms 0.90, and 0.96
# on a single slice.
MOST_PROBES, SOME_PROBES = 0.945, 0.98


def find_duplicates(scans: Sequence[Scan]) -> list[list[str]]:
    """Groups of ids, each of one acquisition."""
    groups = Groups()
    distinct: dict[str, Scan] = {}
    for scan in scans:
        groups.join(distinct.setdefault(scan.entry.content, scan).id, scan.id)
    details = lru_cache(maxsize=32)(_fine_detail)
    for first, second in _shortlist(list(distinct.values())):
        if groups.leader(first.id) != groups.leader(second.id):
            with suppress(DamagedScanError):  # `verify` reports it, and so does any read
                if _same_slices(details(first), details(second)):
                    groups.join(first.id, second.id)
    return groups.of(scan.id for scan in scans)


def _unit(rows: np.ndarray) -> np.ndarray:
    return rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-6)


def _shortlist(scans: list[Scan]) -> Iterator[tuple[Scan, Scan]]:
    count = len(scans)
    if count < 2:
        return
    data = b"".join(b64decode(scan.entry.signature) for scan in scans)
    plain = np.frombuffer(data, np.uint8).reshape(count, -1).astype(np.float32)
    plain = _unit(plain - plain.mean(axis=1, keepdims=True))
    # All chests look alike, so play down the ways in which they commonly differ.
    centred = plain - plain.mean(axis=0)
    variances, axes = np.linalg.eigh(centred.T @ centred)
    scales = np.maximum(variances[-COMPONENTS:], 1e-6) ** -0.25
    points = _unit(centred @ (axes[:, -COMPONENTS:] * scales))

    neighbours = min(count - 1, int(np.clip(4 * BUDGET // count, 2, 16)))
    others = np.empty((count, neighbours), int)
    similarities = np.empty((count, neighbours), np.float32)
    step = max(1, SIMILARITIES_AT_ONCE // count)
    for start in range(0, count, step):
        block = points[start : start + step] @ points.T
        rows = np.arange(len(block))
        block[rows, start + rows] = -2
        for rank in range(neighbours):
            best = others[start : start + step, rank] = block.argmax(axis=1)
            similarities[start : start + step, rank] = block[rows, best]
            block[rows, best] = -2

    budget, seen = BUDGET + BUDGET_PER_SCAN * count, set()
    for position in np.argsort(-similarities, axis=None, kind="stable").tolist():
        first, second = sorted((position // neighbours, int(others.flat[position])))
        if (first, second) not in seen and plain[first] @ plain[second] >= LEAST_CORRELATION:
            budget -= similarities.flat[position] < SURE_SIMILARITY
            if budget < 0:
                return
            seen.add((first, second))
            yield scans[first], scans[second]


@cache
def _blur(side: int) -> np.ndarray:
    weights = np.exp(-0.5 * (np.arange(side)[:, None] - np.arange(side)) ** 2)
    return (weights / weights.sum(axis=1, keepdims=True)).astype(np.float32)


def _fine_detail(scan: Scan) -> np.ndarray:
    """Each slice that shows anything, less its blurred self, as a unit vector."""
    slices = scan.thumbnails().astype(np.float32)
    blur = _blur(slices.shape[1])
    detail = (slices - blur @ slices @ blur.T).reshape(len(slices), -1)
    return _unit(detail[np.abs(detail).mean(axis=1) > 0.5])


def _same_slices(first: np.ndarray, second: np.ndarray) -> bool:
    """Align slices from all along the shorter scan with their best match in the longer."""
    shorter, longer = sorted((first, second), key=len)
    if not len(shorter):
        return False
    probes = shorter[
        np.linspace(0, len(shorter) - 1, min(PROBES, len(shorter))).round().astype(int)
    ]
    matches = np.sort((probes @ longer.T).max(axis=1))
    if len(matches) < 3:
        return bool(matches[0] >= SOME_PROBES)
    return bool(matches[(len(matches) - 1) // 2] >= MOST_PROBES or matches[-3] >= SOME_PROBES)
