"""The same acquisition twice: shortlisted from the index, and confirmed slice by slice."""

from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache

from ctprep.errors import DamagedScanError
from ctprep.methods.similarity import fine_detail, same_slices, turned
from ctprep.quality.shortlist import alike_pairs, signatures_of, turned_pairs
from ctprep.store.scan import Scan
from ctprep.support.groups import Groups


def find_duplicates(scans: Sequence[Scan]) -> list[list[str]]:
    """Groups of ids, each of one acquisition."""
    groups = Groups()
    by_content: dict[str, Scan] = {}
    for scan in scans:
        groups.join(by_content.setdefault(scan.entry.content, scan).id, scan.id)
    details = lru_cache(32)(lambda scan, view: fine_detail(turned(scan.thumbnails(), view)))
    for shortlist in (alike_pairs, turned_pairs):
        distinct = _longest_of_each(scans, groups)
        for pair in shortlist(signatures_of(distinct)):
            first, second = distinct[pair.first], distinct[pair.second]
            if groups.leader(first.id) != groups.leader(second.id):
                with suppress(DamagedScanError):  # `verify` reports it, and so does any read
                    if same_slices(details(first, pair.view), details(second, 0)):
                        groups.join(first.id, second.id)
    return groups.of(scan.id for scan in scans)


def _longest_of_each(scans: Sequence[Scan], groups: Groups) -> list[Scan]:
    """Otherwise a scan's nearest neighbours may all be copies that are known already."""
    longest: dict[str, Scan] = {}
    for scan in scans:
        leader = groups.leader(scan.id)
        if scan.entry.slices > longest.setdefault(leader, scan).entry.slices:
            longest[leader] = scan
    return list(longest.values())
