"""One ROI's contours from the bytes of an RTSTRUCT file.

pydicom would build objects for every contour of every ROI, and for each of their numbers. That
takes several times as long as all the rest.
"""

import struct
from collections.abc import Iterator
from typing import IO

import numpy as np

from ctprep.sources.dicom.elements import ITEM, LONG_VRS, SEQUENCE_END, UNDEFINED_LENGTH
from ctprep.sources.dicom.kinds import ROI_CONTOURS

CONTOURS, GEOMETRIC_TYPE, CONTOUR_DATA, ROI_NUMBER = 0x30060040, 0x30060042, 0x30060050, 0x30060084


def contours_of(file: IO[bytes], number: int, is_little_endian: bool) -> list[tuple[str, bytes]]:
    """Each contour's geometric type and data. `file` stands at the ROI Contour Sequence."""
    found: list[tuple[str, bytes]] = []
    unclaimed, kind = [], ""
    for tag, value in _values(file, "<" if is_little_endian else ">"):
        if tag == GEOMETRIC_TYPE:
            kind = value.decode().strip(" \0")
        elif tag == CONTOUR_DATA:
            unclaimed.append((kind, value))
            kind = ""
        elif tag == ROI_NUMBER:  # it follows the contours of its ROI
            found += unclaimed if float(value.strip(b" \0")) == number else []
            unclaimed = []
    if unclaimed:
        raise ValueError("some contours belong to no ROI")
    return found


def points(data: bytes) -> np.ndarray:
    """(3, points), in patient coordinates. Some locales write a decimal comma."""
    data = data.rstrip(b" \0\\").replace(b",", b".")
    numbers = np.fromstring(data, sep="\\")
    # Before version 2.3, NumPy stops at a bad number without an error.
    if len(numbers) != data.count(b"\\") + 1 or not np.isfinite(numbers).all():
        raise ValueError("a coordinate is not a number")
    return numbers.reshape(-1, 3).T


def _values(file: IO[bytes], order: str) -> Iterator[tuple[int, bytes]]:
    """The elements of the ROI Contour Sequence in the file's order, without their nesting."""
    element, short, long = (struct.Struct(order + fields).unpack for fields in ("HHL", "H", "L"))
    is_explicit, position, end, open_sequences = None, 0, 1, 0
    while position < end or open_sequences:
        start = file.read(8)
        group, number, length = element(start)
        tag, vr, position = group << 16 | number, start[4:6], position + 8
        if is_explicit is None:
            is_explicit = vr in (b"SQ", b"UN")
        if tag >= ITEM:
            open_sequences -= tag == SEQUENCE_END
            continue
        # Within a sequence of the VR UN, even an explicit file is implicit.
        if is_explicit and vr in LONG_VRS:
            (length,), position = long(file.read(4)), position + 4
        elif is_explicit and vr.isalpha() and vr.isupper():
            (length,) = short(start[6:])
        if length == UNDEFINED_LENGTH:
            open_sequences += 1
        elif tag == ROI_CONTOURS:
            end = position + length
        elif tag != CONTOURS:
            if len(value := file.read(length)) < length:
                raise EOFError
            position += length
            yield tag, value
