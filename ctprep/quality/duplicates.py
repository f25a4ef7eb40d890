"""The same acquisition twice: shortlisted from the index, and confirmed slice by slice."""

from base64 import b64decode
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import lru_cache

import numpy as np

from ctprep.errors import DamagedScanError
from ctprep.methods.similarity import fine_detail, same_slices, unit_rows
from ctprep.store.reader import Scan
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


def _shortlist(scans: list[Scan]) -> Iterator[tuple[Scan, Scan]]:
    count = len(scans)
    if count < 2:
        return
    data = b"".join(b64decode(scan.entry.signature) for scan in scans)
    plain = np.frombuffer(data, np.uint8).reshape(count, -1).astype(np.float32)
    plain = unit_rows(plain - plain.mean(axis=1, keepdims=True))
    # All chests look alike, so play down the ways in which they commonly differ.
    centred = plain - plain.mean(axis=0)
    variances, axes = np.linalg.eigh(centred.T @ centred)
    scales = np.maximum(variances[-COMPONENTS:], 1e-6) ** -0.25
    points = unit_rows(centred @ (axes[:, -COMPONENTS:] * scales))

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
