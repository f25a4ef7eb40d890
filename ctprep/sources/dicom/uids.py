"""Which slices their UIDs put in one series, and which files claim the same place in it."""

from collections.abc import Hashable
from typing import Literal

from ctprep.sources.dicom.order import are_one_pass
from ctprep.sources.dicom.records import BLANK, Slice, grouped
from ctprep.sources.dicom.stacks import FEWEST_SLICES

# What slices must share to be one series. The later ones join the single images that the earlier
# ones left: SimpleITK gives each slice a new study unless it is told not to, and some anonymisers
# a new series.
Link = Literal["series", "study", "folder"]
NEXT_LINK: dict[Link, Link] = {"series": "study", "study": "folder"}


def link_key(link: Link, each: Slice) -> Hashable:
    """`by_uid` never joins slices that differ in this."""
    tags = each.header.tags
    if link == "series":
        return (tags.study, tags.patient) if tags.series == BLANK else tags.series
    return tags.study if link == "study" else each.folder


def by_uid(slices: list[Slice], link: Link) -> tuple[list[list[Slice]], list[list[Slice]]]:
    """The series that the headers give, each of which may yet hold several volumes; and the
    files of each single image that is left for the next link."""

    def series_of(each: Slice) -> Hashable:
        tags = each.header.tags
        unnamed = (tags.number, tags.kernel) if tags.series == BLANK else None
        return tags.series, tags.study, unnamed

    whole: list[list[Slice]] = []
    single: list[list[Slice]] = []
    for series in (own for alike in grouped(slices, series_of) for own in _by_patient(alike)):
        places = set(map(place, series))
        (single if len(places) == 1 and series[0].tags.series != BLANK else whole).append(series)
    left: list[list[Slice]] = []
    for group in grouped(single, _look):
        if _is_series(group, link):
            whole.append([_keeping(link, each) for files in group for each in files])
        elif link in NEXT_LINK:
            left += group
        else:
            whole += group
    return whole, left


def _by_patient(series: list[Slice]) -> list[list[Slice]]:
    """Slices that lack only the birth date stay with the others, if they fit in among them."""
    parts = grouped(series, lambda each: each.tags.patient)
    dated = [part[0].tags for part in parts if part[0].tags.has_birth_date]
    if (
        (len(parts), len(dated)) != (2, 1)
        or series[0].tags.series == BLANK
        or not are_one_pass(parts)
    ):
        return parts
    patient = dated[0].patient
    return [[s.with_tags(s.tags._replace(patient=patient, has_birth_date=True)) for s in series]]


def place(each: Slice) -> Hashable:
    return each.header.position or each.header.instance_number


def grid(each: Slice) -> tuple:
    """What the slices of one volume share, and those of two patients seldom do."""
    tags, position = each.tags, each.header.position
    return tags.rows, tags.columns, tags.spacing, position and round(position[0])


def _look(files: list[Slice]) -> Hashable:
    """What single images must share, beside their link, to be joined."""
    first = files[0]
    tags, patient = first.tags, None if first.tags.is_anonymous else first.tags.patient
    return patient, tags.number, tags.kernel, tags.image_type, grid(first)


def _is_series(images: list[list[Slice]], link: Link) -> bool:
    firsts = [files[:1] for files in images]
    if link == "folder":  # only the positions can tell them from unrelated slices
        return bool(images[0][0].header.position) and are_one_pass(firsts)
    return len({place(first) for (first,) in firsts}) >= FEWEST_SLICES


def _keeping(link: Link, each: Slice) -> Slice:
    """The slice as if it had only the UID that links it."""
    series = each.tags.series if link == "series" else BLANK
    study = each.tags.study if link == "study" else series
    return each.with_tags(each.tags._replace(series=series).in_study(study))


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
