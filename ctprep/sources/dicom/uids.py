"""Which slices their UIDs put in one series, and which files claim the same place in it."""

from collections.abc import Hashable
from functools import partial

from ctprep.sources.dicom.order import are_one_pass
from ctprep.sources.dicom.records import BLANK, Slice, grouped
from ctprep.sources.dicom.stacks import FEWEST_SLICES


def by_uid(slices: list[Slice]) -> list[list[Slice]]:
    """The slices that their headers put in one series. It may yet hold several volumes."""

    def series_of(each: Slice) -> Hashable:
        tags = each.header.tags
        unnamed = (tags.number, tags.kernel) if tags.series == BLANK else None
        return tags.series, tags.study, tags.patient, unnamed

    whole: list[list[Slice]] = []
    single: list[list[Slice]] = []
    for series in grouped(slices, series_of):
        places = set(map(place, series))
        (single if len(places) == 1 and series[0].tags.series != BLANK else whole).append(series)
    return whole + _rejoined(single)


def place(each: Slice) -> Hashable:
    return each.header.position or each.header.instance_number


def grid(each: Slice) -> tuple:
    """What the slices of one volume share, and those of two patients seldom do."""
    tags, position = each.tags, each.header.position
    return tags.rows, tags.columns, tags.spacing, position and round(position[0])


def _rejoined(singles: list[list[Slice]]) -> list[list[Slice]]:
    """Series of one image each, joined where each slice was given new UIDs. SimpleITK gives each a
    new study unless it is told not to, and some anonymisers a new series."""
    joined = []
    for shared in ("series", "study", None):
        groups, singles = grouped(singles, partial(_look, shared)), []
        for group in groups:
            firsts = [files[:1] for files in group]
            if shared:
                is_series = len({place(first) for (first,) in firsts}) >= FEWEST_SLICES
            else:  # only the positions can tell them from unrelated slices
                is_series = bool(group[0][0].header.position) and are_one_pass(firsts)
            if is_series:
                joined.append([_keeping(shared, each) for files in group for each in files])
            else:
                singles += group
    return joined + singles


def _look(uid: str | None, files: list[Slice]) -> Hashable:
    """What single images must share to be joined: that UID, or with None their folder."""
    first = files[0]
    tags, patient = first.tags, None if first.tags.is_anonymous else first.tags.patient
    shared = getattr(tags, uid) if uid else first.folder
    return shared, patient, tags.number, tags.kernel, tags.image_type, grid(first)


def _keeping(uid: str | None, each: Slice) -> Slice:
    """The slice as if it had only that UID."""
    series = each.tags.series if uid == "series" else BLANK
    tags = each.tags._replace(series=series).in_study(each.tags.study if uid == "study" else series)
    return each._replace(header=each.header._replace(tags=tags))


def rivals(series: list[Slice]) -> list[list[Slice]]:
    """The sets of files that claim one place in the series: copies, or different volumes."""
    numbers = {(each.header.instance_number, each.header.frame) for each in series}
    if len(numbers) == len(series):
        return []
    is_numbered = len({number for number, _ in numbers}) > 1
    if not is_numbered and len({each.folder for each in series}) > 1:
        return [series]

    def claim(each: Slice) -> tuple:
        header = each.header
        return (header.instance_number, header.frame) if is_numbered else level(each)

    claims = grouped(series, lambda each: (claim(each), each.header.phase))
    named = [each for each in series if each.header.instance != BLANK]
    claims += grouped(named, lambda each: (claim(each), each.header.instance))
    return [files for files in claims if len(files) > 1]


def level(each: Slice) -> tuple:
    return each.header.position, each.header.location
