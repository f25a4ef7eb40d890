"""Step 1, reading: a source's files, and what their headers say."""

from collections import defaultdict
from typing import NamedTuple

from ctprep.sources import images, zipped_copies
from ctprep.sources.dicom.parsing import parse_bundles
from ctprep.sources.dicom.records import StructureFile
from ctprep.sources.dicom.series import find_series
from ctprep.sources.folder import File, Folder
from ctprep.sources.header_cache import HeaderCache
from ctprep.sources.inventory import Bundle, Inventory, bundled, take_inventory
from ctprep.sources.scan import Skipped, SourceScan, Unreadable
from ctprep.sources.volumes.files import VolumeFiles
from ctprep.sources.volumes.finding import find_volumes, volumes_among
from ctprep.support.workers import Workers


class Contents(NamedTuple):
    source: str
    pictures: list[images.Pictures]  # which options decide how to group
    found: list[SourceScan | Skipped | Unreadable]  # of all other files
    structures: list[StructureFile]


def read_contents(
    source: str, cache: HeaderCache, workers: Workers, store: str | None = None
) -> Contents:
    """What is newly parsed goes into `cache`."""
    files = _without_copies(take_inventory(source, store, workers), cache, workers)
    volumes = volumes_among(files.volumes, files.file_finder())
    found = [*files.left_out, *find_volumes(source, volumes, cache, workers)]
    parsed = parse_bundles(_may_be_dicom(files, volumes), cache, workers)
    found += [*parsed.left_out, *find_series(source, parsed, cache, workers)]
    return Contents(source, files.pictures, found, parsed.structures)


def _without_copies(files: Inventory, cache: HeaderCache, workers: Workers) -> Inventory:
    twins = zipped_copies.find_twins(files.pictures, files.volumes)
    copies = {twin.path: twin for twin in zipped_copies.copies_among(twins, cache, workers)}
    copied = {(twin.zipped, file.name) for twin in copies.values() for file in twin.files}
    return Inventory(
        [each for each in files.pictures if (each.folder, each.names[0]) not in copied],
        [(folder, file) for folder, file in files.volumes if (folder, file.name) not in copied],
        files.bundles,
        files.left_out + [Skipped("zipped scans that also lie unpacked", path) for path in copies],
    )


def _may_be_dicom(files: Inventory, volumes: list[VolumeFiles]) -> list[Bundle]:
    """Any file that is not part of a volume, whatever its name."""
    taken = {each.data for each in volumes if each.data} | {each[:2] for each in volumes}
    folders = {folder for folder, _ in taken}
    rest: dict[Folder, list[File]] = defaultdict(list)
    for bundle in files.bundles:
        if bundle.folder in folders:
            rest[bundle.folder] += bundle.files()
    for folder, file in files.volumes:
        rest[folder].append(file)
    bundles = [each for each in files.bundles if each.folder not in folders]
    for folder, others in rest.items():
        free = [file for file in others if (folder, file) not in taken]
        bundles += [each.spooled() for each in bundled(folder, free)]
    return bundles
