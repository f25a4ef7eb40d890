"""Comparing DICOM files whose UIDs do not tell them apart. The results are kept with the headers,
so that a rerun reads no file again."""

from collections.abc import Callable, Iterable, Mapping

from isal.isal_zlib import crc32

from ctprep.params import check_size
from ctprep.sources.dicom.pixels import read_frames
from ctprep.sources.dicom.records import BLANK, Header, Slice
from ctprep.sources.dicom.uids import by_uid, rivals
from ctprep.sources.folder import File, Folder
from ctprep.support.workers import Workers

Job = tuple[Folder, File, list[Header]]

SLICES_WORTH_WORKERS = 1000


def with_checksums(
    files: Mapping[str, tuple[Folder, File]], parsed: Mapping[str, object], workers: Workers
) -> dict[str, list[Header]]:
    """The DICOM headers in `parsed`, by the keys of `files`, with the checksums that are needed.

    Most rivals are copies byte for byte, which is quick to see. Only the others are decoded.
    """
    headers = {key: each for key, each in parsed.items() if isinstance(each, list)}
    all_series = by_uid([Slice(*files[key], each) for key in headers for each in headers[key]])
    doubts = [(series, rivals(series)) for series in all_series]
    doubts = [(series, sets) for series, sets in doubts if sets or series[0].tags.series == BLANK]
    key_of = {files[key]: key for key in headers} if doubts else {}

    def check(chosen: Iterable[Slice], read: Callable[[Job, int], list[Header]]) -> None:
        """A file that cannot be read gains no checksum."""
        if keys := list(dict.fromkeys(key_of[each.folder, each.file] for each in chosen)):
            jobs = [(*files[key], headers[key]) for key in keys]
            weights = [len(headers[key]) for key in keys]
            outcomes = workers.run(read, jobs, weights, "compare", "slices", SLICES_WORTH_WORKERS)
            headers.update({keys[at]: checked for at, checked, error in outcomes if not error})

    def content(each: Slice) -> tuple:
        crc = headers[key_of[each.folder, each.file]][0].file_crc
        crc = crc if each.folder.inside is None else each.file.stamp
        return each.file.size, each.path if crc is None else crc

    def needs_pixels(series: list[Slice], sets: list[list[Slice]]) -> bool:
        if series[0].tags.series == BLANK or any(each.header.pixel_crc for each in series):
            return True
        return any(len(set(map(content, claims))) > 1 for claims in sets)

    rival = (
        each
        for _, sets in doubts
        for claims in sets
        for each in claims
        if each.tags.series != BLANK
    )
    check(
        (s for s in rival if s.folder.inside is None and s.header.file_crc is None), _with_file_crc
    )
    in_doubt = (each for series, sets in doubts if needs_pixels(series, sets) for each in series)
    check((each for each in in_doubt if each.header.pixel_crc is None), _with_pixel_crc)
    return headers


def _with_file_crc(job: Job, _threads: int) -> list[Header]:
    folder, file, headers = job
    crc = folder.crc(file.name)
    return [header._replace(file_crc=crc) for header in headers]


def _with_pixel_crc(job: Job, _threads: int) -> list[Header]:
    """It covers the stored values and their rescale, whatever the compression. It is never 0."""
    folder, file, headers = job
    tags = headers[0].tags
    check_size(file.name, tags.rows, tags.columns, tags.frames)
    checked = []
    with folder.open(file.name) as opened:
        for header, frame in zip(headers, read_frames(opened, headers[0], file.name), strict=False):
            rescale = repr((header.tags.slope, header.tags.intercept)).encode()
            crc = crc32(frame.values.astype("<i4").data, crc32(rescale))
            checked.append(header._replace(pixel_crc=crc or 1))
    return checked + headers[len(checked) :]
