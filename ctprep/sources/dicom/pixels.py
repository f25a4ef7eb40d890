"""Decoding a file's frames. pydicom splits them, and imagecodecs decompresses them."""

import struct
from collections.abc import Iterator
from io import BytesIO
from itertools import islice
from typing import IO

import numpy as np

from ctprep.errors import BadSliceError, ScanError
from ctprep.sources.dicom.records import Header, SharedTags

PREFIX = "1.2.840.10008.1.2"
IMPLICIT, EXPLICIT, DEFLATED, BIG_ENDIAN = (PREFIX + end for end in ("", ".1", ".1.99", ".2"))
RLE = f"{PREFIX}.5"
DECODERS = {
    **{f"{PREFIX}.4.{end}": "jpeg8_decode" for end in (50, 51, 53, 55, 57, 70)},
    **{f"{PREFIX}.4.{end}": "jpegls_decode" for end in (80, 81)},
    **{f"{PREFIX}.4.{end}": "jpeg2k_decode" for end in (90, 91, 201, 202, 203)},
    RLE: "dicomrle_decode",
}
PIXEL_DATA = (b"\xe0\x7f\x10\x00", b"\x7f\xe0\x00\x10")
END_OF_IMAGE = b"\xff\xd9"


def read_frames(file: IO[bytes], header: Header, name: str) -> Iterator[np.ndarray]:
    """The stored values of each frame in turn, (rows, columns)."""
    tags = header.tags
    if tags.bits_allocated not in (8, 16, 32):
        raise ScanError(f"{name} has {tags.bits_allocated}-bit pixels; export it again")
    if tags.syntax not in (IMPLICIT, EXPLICIT, DEFLATED, BIG_ENDIAN, *DECODERS):
        raise ScanError(f"{name} has an unknown transfer syntax; decompress it, as with gdcmconv")
    if tags.syntax == DEFLATED:
        import pydicom

        file = BytesIO(pydicom.dcmread(file, specific_tags=["PixelData"]).get("PixelData", b""))
    else:
        file.seek(header.offset)
        element = file.read(8)
        if element[:4] not in PIXEL_DATA:
            raise BadSliceError(f"{name} has no pixel data, or is cut short")
        if element[4:6] in (b"OB", b"OW", b"UN"):
            file.read(4)  # an explicit VR makes the element's head longer
    order = ">" if tags.syntax == BIG_ENDIAN else "<"
    dtype = np.dtype(f"{order}{'i' if tags.signed else 'u'}{tags.bits_allocated // 8}")
    length = tags.rows * tags.columns * dtype.itemsize
    count = 0
    if tags.syntax in DECODERS:
        for frame in _decompress(file, tags, dtype, name):
            count += 1
            yield frame
    else:
        while count < tags.frames and len(data := file.read(length)) == length:
            count += 1
            yield np.frombuffer(data, dtype).reshape(tags.rows, tags.columns)
    if count < tags.frames:
        raise BadSliceError(f"{name} is cut short")


def _decompress(
    file: IO[bytes], tags: SharedTags, dtype: np.dtype, name: str
) -> Iterator[np.ndarray]:
    import imagecodecs
    from pydicom.encaps import generate_frames

    decode = getattr(imagecodecs, DECODERS[tags.syntax])
    shape = (tags.rows, tags.columns)
    try:
        for data in islice(generate_frames(file, number_of_frames=tags.frames), tags.frames):
            out = bytearray(
                shape[0] * shape[1] * dtype.itemsize
            )  # so that no stream can ask for more
            if tags.syntax == RLE:
                values = np.frombuffer(decode(data, dtype, out=out), dtype)
            elif END_OF_IMAGE in data.rstrip(b"\0")[-16:]:
                values = decode(data, out=out)
            else:
                raise ValueError("it is cut short")  # decoders would fill the rest with grey
            yield values.reshape(shape).astype(dtype, copy=False)
    except (ValueError, RuntimeError, EOFError, struct.error) as error:
        raise BadSliceError(f"{name} cannot be decoded ({error})") from None
