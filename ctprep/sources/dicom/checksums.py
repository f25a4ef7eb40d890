"""Comparing DICOM files whose UIDs do not tell them apart."""

from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

from isal.isal_zlib import crc32

from ctprep.errors import ScanError
from ctprep.identity import uid_digest
from ctprep.params import check_size
from ctprep.sources.dicom.pixels import read_frames
from ctprep.sources.dicom.records import BLANK, Slice, grouped
from ctprep.sources.dicom.uids import rivals

# By the digest of a file's path, size and time. They are cached, so that a rerun reads no file.
Checksums = dict[str, dict[str, Any]]


def with_checksums(
    series: list[Slice], known: Mapping[str, dict[str, Any]], threads: int
) -> tuple[list[Slice], Checksums]:
    """The slices with the checksums that are needed, and those checksums.

    Most rivals are copies byte for byte, which is quick to see. Only the others are decoded.
    """
    sets, is_unnamed = rivals(series), series[0].tags.series == BLANK
    if not sets and not is_unnamed:
        return series, {}
    files = {_key(frames[0]): frames for frames in grouped(series, _key)}
    found = {key: dict(known.get(key, {})) for key in files}

    def check(chosen: Iterable[Slice], kind: str, read: Callable[[list[Slice]], Any]) -> None:
        def note(key: str) -> None:
            # A file that cannot be read gains no checksum, and is reported when it is cropped.
            with suppress(ScanError, ValueError):
                found[key][kind] = read(files[key])

        with ThreadPoolExecutor(threads) as pool:
            list(pool.map(note, {key for key in map(_key, chosen) if kind not in found[key]}))

    def content(each: Slice) -> tuple:
        crc = found[_key(each)].get("file") if each.folder.inside is None else each.file.stamp
        return each.file.size, each.path if crc is None else crc

    if not is_unnamed:
        check((s for claims in sets for s in claims if s.folder.inside is None), "file", _file_crc)
    was_decoded = any("pixels" in each for each in found.values())
    if is_unnamed or was_decoded or any(len(set(map(content, claims))) > 1 for claims in sets):
        check(series, "pixels", _pixel_crcs)

    def checked(each: Slice) -> Slice:
        crc = found[_key(each)].get("pixels", {}).get(str(each.header.frame))
        return each._replace(header=each.header._replace(pixel_crc=crc))

    return list(map(checked, series)), {key: each for key, each in found.items() if each}


def _key(each: Slice) -> str:
    return uid_digest(f"{each.folder.location}/{each.folder.inside}/{tuple(each.file)}")


def _file_crc(frames: list[Slice]) -> int:
    return frames[0].folder.crc(frames[0].file.name)


def _pixel_crcs(frames: list[Slice]) -> dict[str, int]:
    """By frame. One covers the stored values and their rescale, whatever the compression, and is
    never 0."""
    folder, file, header = frames[0]
    check_size(file.name, header.tags.rows, header.tags.columns, header.tags.frames)
    rescales = {s.header.frame: repr((s.tags.slope, s.tags.intercept)).encode() for s in frames}
    with folder.open(file.name) as opened:
        return {
            str(number): crc32(frame.values.astype("<i4").data, crc32(rescales[number])) or 1
            for number, frame in enumerate(read_frames(opened, header, file.name))
            if number in rescales
        }
