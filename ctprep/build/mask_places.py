"""Masks may lie inside a SOURCE. They are then neither scans nor files that were skipped."""

from collections.abc import Collection, Mapping
from pathlib import PurePath

from ctprep.masks.listing import location_of
from ctprep.masks.names import says_mask
from ctprep.metadata.mask_column import mask_cell, mask_column, mask_locations
from ctprep.metadata.options import InputOptions
from ctprep.metadata.recipe import HIDDEN_PATH, MASK, Recipe
from ctprep.sources.dicom.records import STRUCTURES
from ctprep.sources.discovery import Discovery
from ctprep.sources.scan import Skipped, SourceScan
from ctprep.sources.volumes.masks import SKIP_REASON


class MaskPlaces:
    """Every place where the recipe or the options of a run over `sources` say that masks lie."""

    def __init__(self, recipe: Recipe, options: InputOptions, sources: Collection[str]) -> None:
        in_force = [options.masks] + [
            options.masks.over(part.masks) if path in sources else part.masks
            for path, part in recipe.sources.items()
        ]
        sets = {each for stated in in_force for each in stated.masks or ()}
        cells = {cell for _, _, scan in recipe.scans() for _, cell in scan.mask_rows()}
        kept: list[Mapping[str, str]] = [r.cells for t in recipe.tables() for _, r in t.waiting]
        for table in options.labels:
            if column := mask_column(table, sets):
                kept += [mask_cell(table, row, column) for row in table.rows]
        cells |= {each[MASK] for each in kept if MASK in each}
        self._places = {each.location for each in sets}
        self._places |= {p for cell in cells - {HIDDEN_PATH} for p in mask_locations(cell, sets)}
        self._has_roi = any(stated.roi for stated in in_force)

    def left_out_of(self, found: Discovery, source: str) -> Discovery:
        if not self._places and not self._has_roi:
            return found
        around = self._holding(source)  # in these, only names and values tell masks from scans

        def is_in_masks(path: str) -> bool:
            return bool(self._holding(location_of(source, path)) - around)

        def is_mask(scan: SourceScan) -> bool:
            by_name = bool(around) and scan.format == "images" and says_mask(scan.path)
            return by_name or (scan.format != "dicom" and is_in_masks(scan.path))

        def is_used(file: Skipped) -> bool:
            if file.reason == SKIP_REASON:
                return bool(around) or is_in_masks(file.example)
            return file.reason == STRUCTURES and self._has_roi

        return Discovery(
            [scan for scan in found.scans if not is_mask(scan)],
            [file for file in found.skipped if not is_used(file)],
        )

    def _holding(self, location: str) -> set[str]:
        return self._places.intersection([location, *map(str, PurePath(location).parents)])
