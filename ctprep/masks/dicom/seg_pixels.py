"""Decoding chosen frames of a DICOM SEG file."""

import zlib
from collections.abc import Collection, Iterator
from typing import IO

import numpy as np
from pydicom import Dataset
from pydicom.encaps import generate_frames

from ctprep.masks.dicom.planes import RoiError, check_extent
from ctprep.sources.dicom.pixels import (
    DECODERS,
    DEFLATED,
    EXPLICIT,
    IMPLICIT,
    PREFIX,
    RLE,
    pixel_data_length,
)

DEFLATED_FRAMES = f"{PREFIX}.8.1"


def read_frames(
    header: Dataset, rest: IO[bytes], wanted: Collection[int]
) -> Iterator[tuple[int, np.ndarray]]:
    """The number and the values of each wanted frame, in the file's order."""
    shape, bits = (header.Rows, header.Columns), header.BitsAllocated
    check_extent(*shape)
    count = len(header.PerFrameFunctionalGroupsSequence)
    syntax = getattr(header, "file_meta", {}).get("TransferSyntaxUID")
    is_known = syntax in (None, IMPLICIT, EXPLICIT, DEFLATED, DEFLATED_FRAMES, *DECODERS)
    if not is_known or not header.original_encoding[1] or bits not in (1, 8, 16):
        raise RoiError("has pixels in an encoding that ctprep cannot read; export it uncompressed")
    if (length := pixel_data_length(rest, "little")) < 0:
        raise EOFError
    if syntax == DEFLATED_FRAMES or syntax in DECODERS:
        missing = set(wanted)
        for number, data in enumerate(generate_frames(rest, number_of_frames=count)):
            if number in missing:
                missing.remove(number)
                yield number, _decompressed(data, syntax, shape, bits)
        if missing:
            raise EOFError
        return
    # Frames of one bit a pixel follow one another without padding, so they may start in mid-byte.
    frame_bits, start = shape[0] * shape[1] * bits, rest.tell()
    needed = -(-count * frame_bits // 8)
    if not needed <= length <= needed + 1:
        raise RoiError(
            f"has {length:,} bytes of pixels, but its {count:,} frames need {needed:,}; export it "
            "again"
        )
    for number in sorted(wanted):
        first_byte, skipped = divmod(number * frame_bits, 8)
        rest.seek(start + first_byte)
        yield number, _unpacked(rest.read(-(-(skipped + frame_bits) // 8)), shape, bits, skipped)


def _unpacked(data: bytes, shape: tuple[int, int], bits: int, skipped: int = 0) -> np.ndarray:
    if bits == 1:
        values = np.unpackbits(np.frombuffer(data, np.uint8), bitorder="little")[skipped:]
    else:
        values = np.frombuffer(data, f"<u{bits // 8}")
    return values[: shape[0] * shape[1]].reshape(shape)


def _decompressed(data: bytes, syntax: str, shape: tuple[int, int], bits: int) -> np.ndarray:
    import imagecodecs

    # With this size as the limit, no stream can ask for more memory.
    item_size = max(1, bits // 8)
    size = shape[0] * shape[1] * item_size
    if syntax == DEFLATED_FRAMES:
        return _unpacked(zlib.decompressobj(-zlib.MAX_WBITS).decompress(data, size), shape, bits)
    if syntax == RLE:
        plain = bytes(imagecodecs.dicomrle_decode(data, f"<u{item_size}", out=bytearray(size)))
        # Writers differ on whether they pack single bits first.
        return _unpacked(plain, shape, 8 if bits == 1 and len(plain) == size else bits)
    return getattr(imagecodecs, DECODERS[syntax])(data, out=bytearray(size)).reshape(shape)
