"""Which of the scans found the recipe knows already, here or in another place."""

import os
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from typing import NamedTuple

from ctprep.errors import CtprepError
from ctprep.identity import Marks, same_scan
from ctprep.metadata.matching import loose
from ctprep.metadata.recipe import NO_SOURCE, KnownScan, Recipe, SourceRecipe
from ctprep.metadata.update import Place
from ctprep.sources.scan import SourceScan
from ctprep.support.text import counted, some_of

SCANS_SAMPLED = 5
MOST_CANDIDATES = 8


class Known(NamedTuple):
    source: str
    id: str
    scan: KnownScan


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
    known = {scan_id: Known(source, scan_id, scan) for source, scan_id, scan in recipe.scans()}
    found = {scan.id: scan for scan in scans}
    places: dict[str, Place] = {}

    def accept(pairs: list[Pair]) -> None:
        for scan, before in pairs:
            places[scan.id] = (before.source, before.id)
            del found[scan.id], known[before.id]

    def alike(key: Callable[[str, Marks], Hashable]) -> list[tuple[list, list]]:
        """The scans left, and the known ones that have left their place, grouped by `key`."""
        groups: dict[Hashable, tuple[list, list]] = defaultdict(lambda: ([], []))
        for scan in found.values():
            groups[key(scan.id, scan.marks)][0].append(scan)
        for each in known.values() if found else ():
            group = groups.get(key(each.id, each.scan.marks))
            if group and (each.source in read or not _is_in_place(each)):
                group[1].append(each)
        return [group for value, group in groups.items() if value and group[1]]

    same_id = [(scan, known[scan.id]) for scan in scans if scan.id in known]
    accept([(s, k) for s, k in same_id if s.source == k.source and s.marks == k.scan.marks])
    for mark in ("fingerprint", "series"):
        groups = alike(lambda _, marks, mark=mark: getattr(marks, mark))  # type: ignore[misc]
        pairs = [(new[0], old[0]) for new, old in groups if len(new) == len(old) == 1]
        accept(_confirmed(pairs, compare, lambda scan, before: before.source == NO_SOURCE))

    # What was never stored has no pixels to compare, and is taken for what stands in its place.
    pairs = [(scan, known[scan.id]) for scan in found.values() if scan.id in known]
    accept(_confirmed(pairs, compare, lambda s, before: before.source in (s.source, NO_SOURCE)))

    # A copy has new times. It is looked for only where a table's rows depend on it.
    pairs = []
    for new, old in alike(lambda _, marks: marks.slices):
        old = [before for before in old if before.scan.rows]
        by_name = defaultdict(list)
        for before in old:
            by_name[os.path.basename(before.id)].append(before)
        for scan in new:
            near = [k for k in old[:MOST_CANDIDATES] if k.source == scan.source]
            pairs += [(scan, before) for before in by_name[os.path.basename(scan.id)] or near]
    for scan, before in _confirmed(pairs, compare, lambda scan, before: False):
        if scan.id in found and before.id in known:
            accept([(scan, before)])

    # An excluded scan may never have been stored. In doubt its namesake stays out, and is named.
    pairs = []
    for new, old in alike(lambda scan_id, marks: (_path_from_end(scan_id)[0], marks.slices)):
        excluded = [k for k in old if k.scan.exclusion and not k.scan.is_gone]
        pairs += [(scan, before) for before in excluded for scan in _nearest(new, before)]
    for scan, before in _confirmed(pairs, compare, lambda scan, before: True):
        if scan.id in found and before.id in known:
            accept([(scan, before)])
    return places


def _path_from_end(scan_id: str) -> list[str]:
    return loose(scan_id).split("/")[::-1]


def _nearest(scans: Sequence[SourceScan], known: Known) -> list[SourceScan]:
    """The scan whose id ends most like the known one's, unless several do so equally."""
    for length, end in enumerate(_path_from_end(known.id)):
        if len(scans) > 1:
            scans = [scan for scan in scans if _path_from_end(scan.id)[length:][:1] == [end]]
    return list(scans) if len(scans) == 1 else []


def _confirmed(
    pairs: list[Pair], compare: ComparePixels, if_unknown: Callable[[SourceScan, Known], bool]
) -> list[Pair]:
    verdicts = zip(pairs, _verdicts(pairs, compare), strict=True)
    return [pair for pair, same in verdicts if same or (same is None and if_unknown(*pair))]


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


def left_in_place(
    recipe: Recipe, read: Collection[str], places: Mapping[str, Place]
) -> list[Known]:
    """The scans of the sources that were not read, but for those that have moved or gone."""
    moved = set(places.values())
    return [
        Known(source, scan_id, scan)
        for source, scan_id, scan in recipe.scans()
        if source != NO_SOURCE and source not in read
        if (source, scan_id) not in moved and not scan.is_gone
    ]


def refuse_losses(
    recipe: Recipe,
    found: Mapping[str, Sequence[SourceScan]],
    places: Mapping[str, Place],
    moved_from: Mapping[str, str],
) -> None:
    """Refuse a run that looks like a wrong or unmounted disk, before it costs the store's scans."""
    scans = [scan for each in found.values() for scan in each]
    lost = defaultdict(list)
    for scan, before in replaced_scans(recipe, scans, places):
        if not before.scan.is_gone:
            if before.source not in found or before.source in moved_from:
                raise clash(scan.id, moved_from.get(before.source, before.source), scan.source)
            lost[before.source].append(scan.id)
    kept = Counter(source for source, _ in places.values())
    for path, now in found.items():
        before_run = recipe.sources.get(path, SourceRecipe()).scans.values()
        had = sum(not scan.is_gone for scan in before_run)
        if had and path not in kept and not any(scan.reader for scan in now):
            raise CtprepError(
                f"found no scans in {path}, where the store has {had:,}. Is its disk mounted? To "
                "take scans out of the store, list them for --exclude"
            )
        if len(lost[path]) > max(1, kept[path]):
            raise CtprepError(
                f"{path} holds {counted(len(lost[path]), 'other scan')} under the ids of the "
                f"store's: {some_of(lost[path])}. Is it another disk? Crop it into another "
                "--store, or pass --overwrite to replace the store's scans"
            )


def clash(scan_id: str, first: str, second: str) -> CtprepError:
    return CtprepError(
        f"the id {scan_id} names a scan in {first} and another in {second}. Give a SOURCE that "
        "holds both, so that their ids differ (with --overwrite, if the store has either), or "
        "use two stores"
    )


def refuse_repeats(scans: Sequence[SourceScan], others: Sequence[Known]) -> None:
    """Refuse one id for two scans, and one scan under two ids, as overlapping sources give."""
    by_id: dict[str, str] = {}
    by_place = {os.path.join(k.source, k.scan.path).rstrip("/"): k[:2] for k in others}
    for scan in scans:
        if scan.id in by_id:
            raise clash(scan.id, by_id[scan.id], scan.source)
        by_id[scan.id] = scan.source
        place = os.path.join(scan.source, scan.path).rstrip("/")
        source, scan_id = by_place.setdefault(place, (scan.source, scan.id))
        if source != scan.source:
            raise CtprepError(
                f"{scan_id} in {source} and {scan.id} in {scan.source} are the same files. Give "
                "only one of the two SOURCEs; to change from one to the other, add --overwrite"
            )
