"""A store's past, under the true ids of its scans, and the way back to the ids that it stores."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

from ctprep.build.recognition import Pair
from ctprep.build.search import History
from ctprep.errors import CtprepError, DamagedScanError
from ctprep.metadata.anonymity import Anonymity
from ctprep.metadata.manifest import options_for
from ctprep.metadata.recipe import Recipe, SourceRecipe
from ctprep.params import STANDARD_WINDOW, Params, ReadOptions
from ctprep.sources.header_cache import HeaderCache
from ctprep.sources.scan import SourceScan
from ctprep.store import migrations
from ctprep.store.caches import Caches
from ctprep.store.id_map import IdMap
from ctprep.store.location import files_at
from ctprep.store.records import Entry
from ctprep.store.scan import Scan
from ctprep.store.state import StoreState
from ctprep.support.workers import Workers

SLICES_WORTH_WORKERS = 1000


@dataclass(frozen=True)
class StoreHistory:
    state: StoreState
    id_map: IdMap | None  # of an anonymous store, or of one that is to become so
    workers: Workers

    @cached_property
    def entries(self) -> dict[str, Entry]:
        """By true id."""
        entries = self.state.catalog.entries
        if self.id_map is None or not (self.state.root and self.state.root.anonymous):
            return dict(entries)
        return {self.id_map.row(alias).original: entry for alias, entry in entries.items()}

    @cached_property
    def recipe(self) -> Recipe:
        recipe, ids = self.state.recipe, self.id_map
        if recipe is not None:
            return ids.revealed(recipe) if ids and recipe.map_id else recipe
        entries, root = list(self.entries.values()), self.state.root_document
        if ids and self.state.root and self.state.root.anonymous:
            rows = [ids.row(entry.id) for entry in entries]
            entries = [
                replace(entry, id=row.original, source=row.source, path=row.path)
                for entry, row in zip(entries, rows, strict=True)
            ]
            by_id = {name: root.get(name, {}) for name in ("excluded", "excluded_series")}
            root = root | {
                name: {ids.row(alias).original: value for alias, value in values.items()}
                for name, values in by_id.items()
            }
        return migrations.recipe_from(entries, root)

    def history(self) -> History:
        files, ids = self.state.files, self.id_map

        caches = Caches(files, anonymous=bool(ids))

        def read_cache(source: str) -> HeaderCache:
            return HeaderCache(caches.read(source))

        recipe, root = self.state.recipe, self.state.root
        was_anonymous = bool(recipe.map_id if recipe else root and root.anonymous)
        anonymity = Anonymity(ids.aliases(), ids.salted, was_anonymous) if ids else None
        return History(self.recipe, files.root, read_cache, self._compare, anonymity)

    def _compare(self, pairs: Sequence[Pair]) -> list[bool | None]:
        """Each scan found is decoded once, and set beside the thumbnails of the stored ones."""
        verdicts: list[bool | None] = [None] * len(pairs)
        positions = defaultdict(list)
        for position, (scan, known) in enumerate(pairs):
            if scan.reader and known.id in self.entries:
                positions[scan.id].append(position)
        if not positions or self.state.root is None:
            return verdicts
        params, groups, items = self.state.root.params, list(positions.values()), []
        for group in groups:
            scan, known = pairs[group[0]]
            sources = self.recipe.sources
            reading = (
                sources.get(known.source) or sources.get(scan.source, SourceRecipe())
            ).reading
            entries = [self.entries[pairs[position][1].id] for position in group]
            stored = [Scan(self.state.files, params, entry) for entry in entries]
            items.append((scan, options_for(known.scan, reading), stored))
        weights = [scan.slices for scan, _, _ in items]
        work = partial(_same_pixels, params)
        for number, answers, _ in self.workers.run(
            work, items, weights, "compare", "slices", SLICES_WORTH_WORKERS
        ):
            for position, answer in zip(groups[number], answers or (), strict=False):
                verdicts[position] = answer
        return verdicts


def history_of(location: str) -> History | None:
    """None where the store has gone. An anonymous one needs its id map in the usual place."""
    try:
        state = StoreState.read(files_at(location))
        if state.root is None:
            return None
        ids = IdMap.of(state, None) if state.root.anonymous else None
        return StoreHistory(state, ids, Workers(1)).history()
    except CtprepError:
        return None


def _same_pixels(
    params: Params, item: tuple[SourceScan, ReadOptions, list[Scan]], threads: int
) -> list[bool | None]:
    from ctprep.build.reading import read_and_measure
    from ctprep.methods.similarity import VIEWS, same_acquisition, turned
    from ctprep.methods.thumbnails import shrink

    scan, options, stored = item
    params = replace(params, hu=False, hu_window=STANDARD_WINDOW)
    options = replace(options, skip_bad_slices=True)
    thumbnails = shrink(read_and_measure(scan, params, options, threads=threads)[1].small)
    # A scan that lay the wrong way may have been turned and saved again. That is too slow to
    # try against many.
    views = [turned(thumbnails, view) for view in VIEWS] if len(stored) == 1 else [thumbnails]

    def compare(other: Scan) -> bool | None:
        try:
            known = other.thumbnails()
        except DamagedScanError:
            return None
        return any(same_acquisition(view, known) for view in views)

    return list(map(compare, stored))
