"""Runs that would cost a store its scans, or hold one scan twice. They stop before any change."""

import os
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence

from ctprep.build.recognition import Known, replaced_scans
from ctprep.errors import CtprepError
from ctprep.metadata.recipe import NO_SOURCE, Recipe, SourceRecipe
from ctprep.metadata.update import Place
from ctprep.sources.scan import SourceScan
from ctprep.support.text import counted, some_of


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
