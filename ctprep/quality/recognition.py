"""Recognising scans and patients from another store, after that store has changed or gone."""

import hashlib
import io
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from typing import Any, Self

import numpy as np

from ctprep.errors import CtprepError, DamagedScanError
from ctprep.identity import spelled_once
from ctprep.methods.similarity import (
    PROBES,
    evenly_spaced,
    fine_detail,
    probes_match,
    turned,
    unit_rows,
)
from ctprep.methods.thumbnails import SIGNATURE
from ctprep.params import THUMBNAIL
from ctprep.quality.patients import links_between
from ctprep.quality.shortlist import most_alike, signatures_of
from ctprep.store.scan import Scan
from ctprep.support.groups import Groups
from ctprep.support.prefetch import read_ahead

# A sketch is 2 KB: the fine detail of 16 slices, each projected onto 128 fixed directions. That
# keeps correlations to about 0.01, and the slices cannot be rebuilt from it.
SLICES, DIRECTIONS = 16, 128
CANDIDATES = 16  # the most alike sketches that a scan is compared with
REMOTE_THREADS = 16


@dataclass(frozen=True)
class Sketches:
    """Enough of some scans to recognise a re-encoded copy of each."""

    contents: np.ndarray  # (scans,): the digests of their stored pixels
    signatures: np.ndarray  # uint8 (scans, 256)
    slices: np.ndarray  # int8 (scans, SLICES, DIRECTIONS); rows of zeros pad a short scan

    @classmethod
    def of(cls, scans: Iterable[Scan]) -> Self:
        """A scan whose thumbnails are damaged gets no sketch."""
        distinct = list({scan.entry.content: scan for scan in scans}.values())
        remote = any(scan.is_remote for scan in distinct)
        made = read_ahead(_sketch, distinct, REMOTE_THREADS) if remote else map(_sketch, distinct)
        whole = {scan: rows for scan, rows in zip(distinct, made, strict=True) if rows is not None}
        return cls(
            np.array([scan.entry.content for scan in whole], str),
            signatures_of(list(whole)),
            np.array(list(whole.values()), np.int8).reshape(-1, SLICES, DIRECTIONS),
        )

    def to_bytes(self) -> bytes:
        data = io.BytesIO()
        np.savez_compressed(data, **vars(self))
        return data.getvalue()

    @classmethod
    def from_bytes(cls, data: bytes, name: str) -> Self:
        try:
            with np.load(io.BytesIO(data), allow_pickle=False) as arrays:
                return cls(
                    arrays["contents"],
                    arrays["signatures"].reshape(-1, SIGNATURE**2),
                    arrays["slices"].reshape(-1, SLICES, DIRECTIONS),
                )
        except (ValueError, KeyError, EOFError, OSError, zipfile.BadZipFile, zlib.error):
            raise CtprepError(f"{name} is damaged; restore it from a copy, or delete it") from None

    def originals(self, scans: Sequence[Scan]) -> Iterator[set[str]]:
        """For each scan, the content digests of the sketched scans that it is a copy of."""
        alike = most_alike(signatures_of(scans), self.signatures, CANDIDATES)
        for scan, candidates in zip(scans, alike, strict=True):
            try:
                thumbnails = scan.thumbnails() if candidates else np.empty(0)
            except DamagedScanError:
                if scan.entry.retired is None:
                    raise
                candidates = []
            views = {v: _projected(turned(thumbnails, v)) for v in {c.view for c in candidates}}
            yield {
                str(self.contents[other])
                for _, other, view in candidates
                if _is_copy(views[view], self.slices[other])
            }


def recognise(
    scans: Sequence[Scan],
    known: Sequence[Mapping[str, Any]],
    sketches: Sketches,
    stores: Sequence[str],
    *,
    by_name: bool,
) -> dict[str, set[int]]:
    """For each scan id, the positions in `known` of its patient's scans and of its originals.

    Each of `known` holds a scan's `content`, `patient` and `header_patient`, from its entry.
    `stores` are where the two sides come from; their sources may be read for patients' ids.
    `by_name` says that a patient's name in a label table means the same person on both sides.
    """
    by_content = defaultdict(set)
    for position, row in enumerate(known):
        by_content[row["content"]].add(position)
    found = {}
    patients = _same_patients(scans, known, stores, by_name)
    for scan, positions, originals in zip(scans, patients, sketches.originals(scans), strict=True):
        found[scan.id] = positions.union(*(by_content[c] for c in {scan.entry.content, *originals}))
    return found


def _same_patients(
    scans: Sequence[Scan], known: Sequence[Mapping[str, Any]], stores: Sequence[str], by_name: bool
) -> list[set[int]]:
    """For each scan, the positions in `known` that are of its patient."""

    def keys_of(row: Mapping[str, Any]) -> set[str]:
        named = [row["patient"], *row.get("patient_links", ())] if by_name else []
        return {spelled_once(name) for name in [row["header_patient"], *named] if name}

    ours, theirs = [keys_of(vars(scan.entry)) for scan in scans], [*map(keys_of, known)]
    groups = Groups()
    for first, *others in links_between(set().union(*ours), set().union(*theirs), stores):
        for other in others:
            groups.join(first, other)
    by_person = defaultdict(set)
    for position, keys in enumerate(theirs):
        for key in keys:
            by_person[groups.leader(key)].add(position)
    return [set().union(*(by_person[groups.leader(key)] for key in keys)) for keys in ours]


@cache
def _directions() -> np.ndarray:
    """Random signs from a hash, since NumPy's generators may change between its versions."""
    data = hashlib.shake_128(b"ctprep sketch").digest(THUMBNAIL**2 * DIRECTIONS // 8)
    bits = np.unpackbits(np.frombuffer(data, np.uint8)).reshape(-1, DIRECTIONS)
    return 2 * bits.astype(np.float32) - 1


def _projected(thumbnails: np.ndarray) -> np.ndarray:
    return unit_rows(fine_detail(thumbnails) @ _directions())


def _sketch(scan: Scan) -> np.ndarray | None:
    with suppress(DamagedScanError):
        rows = _projected(evenly_spaced(scan.thumbnails(), SLICES))
        return np.pad(np.round(127 * rows), ((0, SLICES - len(rows)), (0, 0))).astype(np.int8)
    return None


def _is_copy(slices: np.ndarray, sketch: np.ndarray) -> bool:
    """Either scan may be the shorter one, so each is looked for in the other."""
    kept = unit_rows(sketch[sketch.any(axis=1)].astype(np.float32))
    return probes_match(kept, slices) or probes_match(evenly_spaced(slices, PROBES), kept)
