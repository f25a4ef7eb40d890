"""Which of the scans found the recipe knows already, here or in another place."""

import os
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from itertools import islice
from operator import attrgetter
from typing import NamedTuple, TypeVar

from ctprep.identity import Marks, same_scan
from ctprep.metadata.matching import row_key
from ctprep.metadata.recipe import NO_SOURCE, KnownScan, Recipe, SourceRecipe
from ctprep.metadata.update import Place
from ctprep.sources.scan import SourceScan

SCANS_SAMPLED = 5
MOST_CANDIDATES = 32  # the known scans whose pixels a new one is compared with


class Known(NamedTuple):
    source: str
    id: str
    scan: KnownScan


Named = TypeVar("Named", SourceScan, Known)
Pair = tuple[SourceScan, Known]
# Whether each pair has the same pixels; None where either side has none to compare.
ComparePixels = Callable[[Sequence[Pair]], list[bool | None]]


def no_pixels(pairs: Sequence[Pair]) -> list[bool | None]:
    return [None] * len(pairs)


def _verdicts(pairs: Sequence[Pair], compare: ComparePixels) -> list[bool | None]:
    """Names, sizes and times are trusted where a scan lay. Anywhere else they may be chance."""
    quick = [same_scan(known.scan.marks, scan.marks) for scan, known in pairs]
    doubts = [
        n
        for n, (scan, known) in enumerate(pairs)
        if quick[n] is None
        or (quick[n] and (scan.source, scan.id) != known[:2] and not scan.series)
    ]
    for n, same_pixels in zip(doubts, compare([pairs[n] for n in doubts]), strict=True):
        quick[n] = same_scan(pairs[n][1].scan.marks, pairs[n][0].marks, same_pixels)
    return quick


def has_moved_here(
    path: str, source: SourceRecipe, scans: Sequence[SourceScan], compare: ComparePixels
) -> bool:
    """Whether `scans` are most of those that the recipe knows in the source `path`."""
    present = {i: Known(path, i, scan) for i, scan in source.scans.items() if not scan.is_gone}
    pairs = [(scan, present[scan.id]) for scan in scans if scan.id in present]
    if 2 * len(pairs) <= len(present):
        return False
    verdicts = _verdicts(pairs[:: -(-len(pairs) // SCANS_SAMPLED)], compare)
    return verdicts.count(True) > verdicts.count(False)


def recognise(
    recipe: Recipe, scans: Sequence[SourceScan], read: Collection[str], compare: ComparePixels
) -> dict[str, Place]:
    """For the id of each known scan, where it was before.

    A scan of a source that is not in `read` has moved only if its place is empty.
    """
    pairing = _Pairing(recipe, scans, read, compare)
    pairing.accept(
        (scan, known)
        for scan, known in pairing.same_ids()
        if (scan.source, scan.marks) == (known.source, known.scan.marks)
    )
    for mark in ("fingerprint", "series"):
        groups = pairing.alike(attrgetter(mark))
        pairs = [(new[0], old[0]) for new, old in groups if len(new) == len(old) == 1]
        pairing.confirm(pairs, in_doubt=lambda scan, known: known.source == NO_SOURCE)

    # What was never stored has no pixels to compare, and is taken for what stands in its place.
    same_ids = pairing.same_ids()
    pairing.confirm(same_ids, in_doubt=lambda scan, known: known.source in (scan.source, NO_SOURCE))

    # A copy has new times. It is looked for only where a table's rows depend on it.
    by_length = attrgetter("slices")
    pairs = [pair for group in pairing.alike(by_length) for pair in _possible_copies(*group)]
    pairing.confirm(pairs, in_doubt=lambda scan, known: False)

    # An excluded scan may never have been stored. In doubt its namesake stays out, and is named.
    pairs = [pair for group in pairing.alike(by_length) for pair in _namesakes_of_excluded(*group)]
    pairing.confirm(pairs, in_doubt=lambda scan, known: True)
    return pairing.places


class _Pairing:
    """The scans found and the scans known. Each is taken out once it has its partner."""

    def __init__(
        self,
        recipe: Recipe,
        scans: Sequence[SourceScan],
        read: Collection[str],
        compare: ComparePixels,
    ) -> None:
        self._known = {each[1]: Known(*each) for each in recipe.scans()}
        self._found = {scan.id: scan for scan in scans}
        self._read, self._compare = read, compare
        self.places: dict[str, Place] = {}

    def same_ids(self) -> list[Pair]:
        return [(scan, self._known[i]) for i, scan in self._found.items() if i in self._known]

    def alike(self, key: Callable[[Marks], Hashable]) -> list[tuple[list[SourceScan], list[Known]]]:
        """The scans found, and the known ones that have left their place, grouped by `key`."""
        groups: dict[Hashable, tuple[list, list]] = defaultdict(lambda: ([], []))
        for scan in self._found.values():
            groups[key(scan.marks)][0].append(scan)
        for known in self._known.values():
            group = groups.get(key(known.scan.marks))
            if group and (known.source in self._read or not _is_in_place(known)):
                group[1].append(known)
        return [group for value, group in groups.items() if value and group[1]]

    def confirm(self, pairs: list[Pair], in_doubt: Callable[[SourceScan, Known], bool]) -> None:
        """Accept the pairs that are one scan. `in_doubt` decides where nothing else can."""
        verdicts = zip(pairs, _verdicts(pairs, self._compare), strict=True)
        self.accept(pair for pair, same in verdicts if (in_doubt(*pair) if same is None else same))

    def accept(self, pairs: Iterable[Pair]) -> None:
        for scan, known in pairs:
            if scan.id in self._found and known.id in self._known:
                self.places[scan.id] = (known.source, known.id)
                del self._found[scan.id], self._known[known.id]


def _possible_copies(new: list[SourceScan], old: list[Known]) -> Iterator[Pair]:
    """Those whose ids end most alike come first. Without a namesake, any of its source may do."""
    old = [known for known in old if known.scan.rows]
    by_ending, by_source = _by_ending(old), defaultdict(list)
    for known in old:
        by_source[known.source].append(known)
    for scan in new:
        namesakes = (by_ending[end][:MOST_CANDIDATES] for end in row_key(scan.id).ends)
        candidates = {known.id: known for each in namesakes for known in each}
        for known in islice(candidates.values() or by_source[scan.source], MOST_CANDIDATES):
            yield scan, known


def _namesakes_of_excluded(new: list[SourceScan], old: list[Known]) -> Iterator[Pair]:
    """The scan whose id ends most like the excluded one's, unless several do so equally."""
    by_ending = _by_ending(new)
    for known in old:
        if known.scan.exclusion and not known.scan.is_gone:
            nearest = next(filter(None, map(by_ending.get, row_key(known.id).ends)), [])
            if len(nearest) == 1:
                yield nearest[0], known


def _by_ending(scans: Sequence[Named]) -> dict[str, list[Named]]:
    """`a/b.nii` is found under `a/b` and under `b`."""
    index = defaultdict(list)
    for scan in scans:
        for ending in row_key(scan.id).ends:
            index[ending].append(scan)
    return index


def _is_in_place(known: Known) -> bool:
    path = os.path.join(known.source, known.scan.path)
    end = path.lower().find(".zip/")
    return known.source != NO_SOURCE and os.path.exists(path[: end + 4] if end >= 0 else path)


def replaced_scans(
    recipe: Recipe, scans: Sequence[SourceScan], places: Mapping[str, Place]
) -> list[Pair]:
    """Scans that have the id of a known one, which is nowhere to be found."""
    known = {scan_id: Known(source, scan_id, scan) for source, scan_id, scan in recipe.scans()}
    elsewhere = {scan_id for _, scan_id in places.values()}
    return [(s, known[s.id]) for s in scans if s.id in known and s.id not in elsewhere]
