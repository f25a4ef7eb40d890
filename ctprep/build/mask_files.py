"""The masks that --masks and a table's `mask` column give each scan."""

import os
import shlex
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from ctprep.errors import CtprepError
from ctprep.masks.listing import MaskFile, list_masks, location_of, on_disk
from ctprep.masks.names import path_key, says_mask
from ctprep.masks.pairing import pair_by_name
from ctprep.masks.segments import other_numberings
from ctprep.metadata.mask_column import mask_locations
from ctprep.metadata.mask_options import CLEAR, default_name
from ctprep.metadata.recipe import HIDDEN_PATH, MaskSet, Recipe
from ctprep.sources.scan import SourceScan
from ctprep.support.text import counted, natural_key, some_of

COLUMN_NAME = "mask"  # of a table's mask that lies in no --masks


@dataclass
class PairedFiles:
    masks: dict[str, dict[str, MaskFile]] = field(default_factory=lambda: defaultdict(dict))
    problems: dict[str, str] = field(default_factory=dict)  # both by scan id
    notes: list[str] = field(default_factory=list)


class MaskFinder:
    """`scans` are all those just found. `given` are the --masks of this very run."""

    def __init__(
        self,
        recipe: Recipe,
        scans: Sequence[SourceScan],
        in_use: Collection[str],
        given: Collection[MaskSet],
    ) -> None:
        self._recipe, self._scans, self._in_use, self._given = recipe, scans, in_use, given
        self._scans_of: dict[MaskSet, list[SourceScan]] = defaultdict(list)
        for scan in scans:
            for each in recipe.sources[scan.source].masks.masks or ():
                self._scans_of[each].append(scan)
        self._taken = {location_of(scan.source, scan.path) for scan in scans if scan.reader}
        self._files = {each: self._list(each) for each in self._scans_of}

    def _list(self, masks: MaskSet) -> dict[str, MaskFile]:
        """By location."""
        scans = self._scans_of[masks]
        single = any(self._recipe.sources[scan.source].reading.single_images for scan in scans)
        listed = list_masks(masks.location, single_images=single)
        if files := {f.location: f for f in listed if f.location not in self._taken}:
            return files
        if masks in self._given:
            raise CtprepError(
                f"found no masks in {masks.location}. A mask is a NIfTI, MetaImage or NRRD file, "
                "or a folder of PNG slices; among scans, such a folder needs `mask` in its name. "
                "For RTSTRUCT and DICOM SEG, pass --roi NAME"
            )
        raise CtprepError(
            f"the store's masks in {masks.location} have gone. Mount their disk, say where they "
            f"are now with --masks {shlex.quote(masks.name)}=PATH, or take them out of the store "
            f"with --masks {CLEAR}"
        )

    def pair(self, *, anonymous: bool) -> PairedFiles:
        paired = PairedFiles()
        stated = self._from_tables(paired)
        used = {file.location for own in stated.values() for file in own.values()}
        for scan_id, own in stated.items():
            paired.masks[scan_id] |= own
        for masks, scans in self._scans_of.items():
            if anonymous:
                _refuse_name_of_scan(masks, self._files[masks].values())
            files = [file for file in self._files[masks].values() if file.location not in used]
            found = self._by_name(masks, files)
            found = {i: own for i, own in found.items() if masks.name not in stated.get(i, ())}
            for scan_id, (first, *_) in found.items():
                paired.masks[scan_id][masks.name] = first
            named = {
                scan_id: own[masks.name]
                for scan_id, own in paired.masks.items()
                if masks.name in own and scan_id in self._in_use
            }
            paired.problems |= other_numberings(named)
            paired.problems |= _ambiguities(masks, found, self._in_use)
            paired_files = {file.location for own in found.values() for file in own}
            spare = [
                file.path or file.location for file in files if file.location not in paired_files
            ]
            ids = [scan.id for scan in scans if scan.id in self._in_use]
            lacking = [i for i in ids if masks.name not in paired.masks.get(i, ())]
            if ids and len(spare) == len(self._files[masks]) and not paired.problems:
                self._refuse_unpaired(masks, spare, ids)
            paired.notes += _note(lacking, "scan", f"with no mask {masks.name!r}")
            paired.notes += _note(spare, "mask", f"in {masks.location} paired with no scan")
        if any(COLUMN_NAME in own for own in stated.values()) and not self._scans_of:
            lacking = [i for i in self._in_use if i not in stated and i not in paired.problems]
            paired.notes += _note(lacking, "scan", f"with no mask {COLUMN_NAME!r}")
        return paired

    def _by_name(self, masks: MaskSet, files: list[MaskFile]) -> dict[str, list[MaskFile]]:
        scans = self._scans_of[masks]
        found = pair_by_name(masks.location, files, scans, self._in_use)
        ids = [scan.id for scan in scans if scan.id in self._in_use]
        likely = [f for f in files if says_mask(f.location.removeprefix(masks.location))] or files
        if found or not len(ids) == len(likely) == 1:
            return found
        # The only file in a folder may still be numbered as another scan's.
        key = path_key(likely[0].location.removeprefix(masks.location))
        return {} if any(word.isdigit() for part in key for word in part) else {ids[0]: likely}

    def _refuse_unpaired(self, masks: MaskSet, spare: list[str], ids: list[str]) -> None:
        """Unless these masks are those of sources that this run does not read."""
        holders = {
            p for p, part in self._recipe.sources.items() if masks in (part.masks.masks or ())
        }
        if masks in self._given or holders <= {scan.source for scan in self._scans}:
            raise CtprepError(
                f"no mask in {masks.location} is named after a scan: the masks are "
                f"{some_of(spare)}, and the scans are {some_of(ids)}. Name each as its scan, as "
                f"in {default_name(ids[0])}_mask.nii.gz, or list them in a `mask` column of a "
                "--labels table"
            )

    def _from_tables(self, paired: PairedFiles) -> dict[str, dict[str, MaskFile]]:
        """The masks that rows name. What cannot be found is added to the problems."""
        stated: dict[str, dict[str, MaskFile]] = defaultdict(dict)
        listings: dict[str, dict[str, MaskFile]] = {}
        for scan in self._scans:
            source = self._recipe.sources[scan.source]
            rows = source.scans[scan.id].mask_rows()
            for row, cell in [pair for pair in rows if pair[1] != HIDDEN_PATH] or rows:
                if cell == HIDDEN_PATH:
                    paired.problems[scan.id] = (
                        "an anonymous store cannot remember the masks of scans that are yet to "
                        "come; pass the table with the `mask` column again"
                    )
                    continue
                locations = mask_locations(cell, source.masks.masks)
                found = self._named(locations, source.masks.masks or (), listings)
                if found is None:
                    paired.problems[scan.id] = (
                        f"{row} names the mask {locations[0]}, where there is no volume file or "
                        "folder of pictures; put it there, or correct the row and pass it again"
                    )
                elif (first := stated[scan.id].setdefault(*found)).location != found[1].location:
                    paired.problems[scan.id] = (
                        f"its rows name two masks, {first.location} and {found[1].location}; "
                        "keep one, or give their folders as two --masks"
                    )
        return dict(stated)

    def _named(
        self,
        locations: list[str],
        sets: Sequence[MaskSet],
        listings: dict[str, dict[str, MaskFile]],
    ) -> tuple[str, MaskFile] | None:
        """The first of these places that holds a mask. `listings` saves listing a zip again."""
        for location in locations:
            for masks in sets:
                if location in self._files[masks]:
                    return masks.name, self._files[masks][location]
            if (root := on_disk(location)) and location not in self._taken:
                if root not in listings:
                    listings[root] = {file.location: file for file in list_masks(root)}
                if location in listings[root]:
                    return COLUMN_NAME, listings[root][location]
        return None


def _ambiguities(
    masks: MaskSet, found: Mapping[str, list[MaskFile]], in_use: Collection[str]
) -> dict[str, str]:
    scans_of, problems = defaultdict(list), {}
    for scan_id in sorted(found.keys() & in_use, key=natural_key):
        scans_of[found[scan_id][0].location].append(scan_id)
    for location, ids in scans_of.items():
        for scan_id in ids:
            if len(files := found[scan_id]) > 1:
                problems[scan_id] = (
                    f"several masks in {masks.location} fit it: "
                    f"{some_of(sorted(file.path for file in files))}. Give each kind of mask a "
                    "folder and a --masks of its own, or name the one in a table's `mask` column"
                )
            elif len(ids) > 1:
                problems[scan_id] = (
                    f"the mask {location} fits several scans: {some_of(ids)}. Give it the whole "
                    "path of its scan, or name it in a table's `mask` column"
                )
    return problems


def _refuse_name_of_scan(masks: MaskSet, files: Collection[MaskFile]) -> None:
    """The file of one mask is often named after its patient."""
    is_one_mask = any(masks.location == file.location for file in files)
    if is_one_mask and masks.name == default_name(masks.location) and path_key(masks.name):
        raise CtprepError(
            f"an anonymous store may not take a mask's name from {os.path.basename(masks.location)}"
            f"; give it one, as in --masks lung={shlex.quote(masks.location)}"
        )


def _note(names: list[str], noun: str, what: str) -> list[str]:
    listed = some_of(sorted(names, key=natural_key))
    return [f"{counted(len(names), noun)} {what}: {listed}."] if names else []
