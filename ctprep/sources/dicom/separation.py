"""Separating the volumes that share one set of UIDs, or that have none."""

from collections.abc import Hashable, Iterator
from itertools import zip_longest
from typing import NamedTuple

from ctprep.sources.dicom.order import are_one_pass
from ctprep.sources.dicom.records import BLANK, Slice, grouped
from ctprep.sources.dicom.stacks import COPIES, FEWEST_SLICES, best_first, by_image
from ctprep.sources.dicom.uids import grid, level, place, rivals
from ctprep.sources.scan import Skipped
from ctprep.support.text import DIGITS
from ctprep.support.vocabulary import named_folders


class TrueSeries(NamedTuple):
    """The files that belong together, whatever their UIDs say."""

    slices: list[Slice]
    shares_uids: bool = False  # with another volume, which may be another person's
    problem: str | None = None


def separate(series: list[Slice]) -> Iterator[TrueSeries | Skipped]:
    """The volumes that are filed under one UID."""
    clashes, tags = _clashes(series), series[0].tags
    if not clashes and tags.series != BLANK:
        yield from map(TrueSeries, _by_filing(series))
        return
    volumes = []
    for filed in _by_filing(series):
        folders, copies = _without_copied_folders(filed)
        yield from (Skipped(COPIES, folder[0].path, len(folder)) for folder in copies)
        volumes += _by_folder(folders)
    volumes = [part for volume in volumes for part in _by_file_name(volume)]
    for volume in volumes:
        problem = None
        if _is_mixed(volume):
            problem = (
                f"{volume[0].path} lies among different volumes with the same or blank UIDs, "
                "which may be of different patients; give each volume a folder of its own"
            )
        yield TrueSeries(volume, bool(clashes) and len(volumes) > 1, problem)


def _clashes(series: list[Slice]) -> list[list[Slice]]:
    """The rivals that are different images. A file that cannot be decoded passes for a damaged
    copy, unless nothing in its folder can."""
    decoded = {each.folder for each in series if each.header.pixel_crc}
    if not decoded:
        return []

    def image(each: Slice) -> Hashable:
        return each.header.pixel_crc if each.folder in decoded else each.folder

    return [files for files in rivals(series) if len(set(map(image, files)) - {None}) > 1]


def _by_filing(series: list[Slice]) -> list[list[Slice]]:
    """A series filed under two classes or splits stays twice, so that `check` can say so."""
    filings = grouped(series, lambda each: named_folders(each.folder.path))
    if len(filings) > 1:
        levels = [set(map(place, filed)) for filed in filings]
        if sum(map(len, levels)) == len(set().union(*levels)):
            return [series]  # no slice is there twice, so it is merely spread over them
    return filings


def _without_copied_folders(series: list[Slice]) -> tuple[list[list[Slice]], list[list[Slice]]]:
    """The files of each folder that holds a new image, and of each that holds only copies."""
    kept: list[list[Slice]] = []
    copies: list[list[Slice]] = []
    seen: set[tuple] = set()
    folders = grouped(best_first(series), lambda each: each.folder)
    for files in sorted(folders, key=lambda files: -len({s.header.pixel_crc for s in files})):
        images = {(level(s), s.header.pixel_crc) for s in files if s.header.pixel_crc}
        (copies if images and images <= seen else kept).append(files)
        seen |= images
    return kept, copies


def _by_folder(folders: list[list[Slice]]) -> list[list[Slice]]:
    """Join the folders if they make one pass. If not, try each branch of their tree."""
    if len(folders) == 1 or _fit_together(folders):
        return [[each for files in folders for each in files]]
    levels = zip_longest(*(_branch(files[0]) for files in folders))
    depth = next(depth for depth, names in enumerate(levels) if len(set(names)) > 1)
    branches = grouped(folders, lambda files: _branch(files[0])[: depth + 1])
    return [volume for branch in branches for volume in _by_folder(branch)]


def _branch(each: Slice) -> tuple[str, ...]:
    """A folder's path with its zip's name last, so that the parts of a download lie together."""
    path, inside = each.folder.path, each.folder.inside
    if inside is None:
        return tuple(path.split("/"))
    *above, _ = path.removesuffix(inside).rstrip("/").split("/")
    return *above, *inside.split("/"), each.folder.location


def _fit_together(folders: list[list[Slice]]) -> bool:
    grids = {grid(each) for files in folders for each in files}
    return len(grids) == 1 and are_one_pass([_distinct(files) for files in folders])


def _distinct(slices: list[Slice]) -> list[Slice]:
    return [best for best, *_ in by_image(slices)]


def _is_mixed(volume: list[Slice]) -> bool:
    """Whether more than a few of a folder's images clash, or look like unrelated slices."""
    if len({each.folder for each in volume}) > 1:
        return False  # its folders were found to make one pass
    tags = volume[0].tags
    says_nothing = tags.is_anonymous and tags.series == tags.study == BLANK
    if says_nothing and len(set(map(grid, volume))) > max(2, len(volume) / 4):
        return True
    clashes = _clashes(volume)
    if tags.series != BLANK and not tags.is_anonymous:
        # Two passes over a known patient may repeat their numbers, but never a SOP Instance UID.
        clashes = [c for c in clashes if len({s.header.instance for s in c}) < len(_distinct(c))]
    clashing = {(s.file.name, s.header.frame) for files in clashes for s in files}
    return len(clashing) > len(volume) / 4


def _by_file_name(volume: list[Slice]) -> list[list[Slice]]:
    """Volumes that share a folder, where names such as `a_12.dcm` and `b_12.dcm` show them."""
    if not _is_mixed(volume):
        return [volume]

    def before_last_number(each: Slice) -> str:
        return each.file.name if each.tags.enhanced else "".join(DIGITS.split(each.file.name)[:-2])

    parts = grouped(volume, before_last_number)
    lowest = min(each.header.instance_number for each in volume)
    is_clear = all(
        len(part) >= FEWEST_SLICES
        and not _is_mixed(part)
        and any(each.header.instance_number == lowest for each in part)
        for part in parts
    )
    return parts if is_clear else [volume]
