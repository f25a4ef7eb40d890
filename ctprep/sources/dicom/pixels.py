"""Decoding a file's frames. pydicom splits them, and imagecodecs decompresses them."""

import math
import struct
from collections.abc import Iterator
from io import BytesIO
from typing import IO, Literal, NamedTuple, cast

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
ITEM, SEQUENCE_END = b"\xfe\xff\x00\xe0", b"\xfe\xff\xdd\xe0"
MOST_FRAGMENT_BYTES = 2**24
END_OF_IMAGE = b"\xff\xd9"


class Frame(NamedTuple):
    values: np.ndarray  # as stored, (rows, columns)
    bits: int  # how many of the low bits are in use


def read_frames(file: IO[bytes], header: Header, name: str) -> Iterator[Frame]:
    tags = header.tags
    if tags.bits_allocated not in (8, 16, 32):
        raise ScanError(f"{name} has {tags.bits_allocated}-bit pixels; export it again")
    if tags.syntax not in (IMPLICIT, EXPLICIT, DEFLATED, BIG_ENDIAN, *DECODERS):
        raise ScanError(f"{name} has an unknown transfer syntax; decompress it, as with gdcmconv")
    order = ">" if tags.syntax == BIG_ENDIAN else "<"
    dtype = np.dtype(f"{order}{'i' if tags.signed else 'u'}{tags.bits_allocated // 8}")
    if tags.syntax == DEFLATED:
        import pydicom

        data = pydicom.dcmread(file, specific_tags=["PixelData"]).get("PixelData", b"")
        file, length = BytesIO(data), len(data)
    else:
        file.seek(header.offset)
        length = pixel_data_length(file, "big" if order == ">" else "little")
        if length < 0:
            raise BadSliceError(f"{name} has no pixel data, or is cut short")
    if tags.syntax in DECODERS:
        frames = _decompressed(file, tags, dtype, name)
    else:
        frames = _uncompressed(file, length, tags, dtype, name)
    count = 0
    for frame in frames:
        count += 1
        _check_high_bit(frame, tags, name)
        yield frame
    if count < tags.frames:
        raise BadSliceError(f"{name} is cut short")


def pixel_data_length(file: IO[bytes], byte_order: Literal["big", "little"]) -> int:
    """Read up to the value of the Pixel Data element. It is -1 if the file is not at one."""
    element = file.read(8)
    if element[:4] not in PIXEL_DATA:
        return -1
    # An explicit VR comes before the length.
    field = file.read(4) if element[4:6] in (b"OB", b"OW", b"UN") else element[4:]
    return int.from_bytes(field, byte_order)


def _uncompressed(
    file: IO[bytes], length: int, tags: SharedTags, dtype: np.dtype, name: str
) -> Iterator[Frame]:
    frame_bytes = tags.rows * tags.columns * dtype.itemsize
    excess = length - tags.frames * frame_bytes
    if 0 <= excess < frame_bytes:
        for _ in range(tags.frames):
            if len(data := file.read(frame_bytes)) < frame_bytes:
                return
            values = np.frombuffer(data, dtype).reshape(tags.rows, tags.columns)
            yield Frame(values, tags.bits_stored)
        # Zeros, or less than one more row or column, are padding.
        if excess < min(tags.rows, tags.columns) * dtype.itemsize or not any(file.read(excess)):
            return
    raise BadSliceError(
        f"{name} has {length:,} bytes of pixels, but the size in its header ({tags.columns} × "
        f"{tags.rows}) needs {length - excess:,}"
    )


def _decompressed(file: IO[bytes], tags: SharedTags, dtype: np.dtype, name: str) -> Iterator[Frame]:
    import imagecodecs

    decoder, shape = DECODERS[tags.syntax], (tags.rows, tags.columns)
    decode = getattr(imagecodecs, decoder)
    try:
        for number, data in enumerate(_compressed_frames(file, tags.frames)):
            if number == tags.frames:
                raise ValueError("it holds more frames than its header says")
            # With this to write into, no stream can ask for more memory.
            out, bits = np.empty(math.prod(shape) * dtype.itemsize, np.uint8).data, tags.bits_stored
            if tags.syntax == RLE:
                values = np.frombuffer(decode(data, dtype, out=out), dtype).reshape(shape)
            elif END_OF_IMAGE in data[-16:] or END_OF_IMAGE in data.rstrip(b"\0")[-16:]:
                values = decode(data, out=out)
            else:
                raise ValueError("it is cut short")  # decoders would fill the rest with grey
            if values.shape != shape:
                raise ValueError(f"its picture is {values.shape}, but its header says {shape}")
            if decoder == "jpeg2k_decode":  # the stream overrules the header, as in pydicom
                from pydicom.pixels.utils import get_j2k_parameters

                bits = cast(int, get_j2k_parameters(data).get("precision", bits))
            is_as_wide = values.itemsize == dtype.itemsize
            yield Frame(values.view(dtype) if is_as_wide else values.astype(dtype), bits)
    except (ValueError, RuntimeError, EOFError, struct.error) as error:
        raise BadSliceError(f"{name} cannot be decoded ({error})") from None


def _compressed_frames(file: IO[bytes], count: int) -> Iterator[bytes]:
    """The usual file has one frame in one fragment, which needs no import of pydicom."""
    start = file.tell()
    items: list[bytes] = []
    while count == 1 and len(items) < 3:
        tag, length = struct.unpack("<4sI", file.read(8).ljust(8, b"\0"))
        if tag == SEQUENCE_END and len(items) == 2 and len(items[0]) in (0, 4):
            return iter(items[1:])  # after the table of offsets
        if tag != ITEM or length > MOST_FRAGMENT_BYTES:
            break
        items.append(file.read(length))
    from pydicom.encaps import generate_frames

    file.seek(start)
    return generate_frames(file, number_of_frames=count)


def _check_high_bit(frame: Frame, tags: SharedTags, name: str) -> None:
    """Like pydicom, we read the low bits, since an odd High Bit is nearly always a slip in the
    header. It is not one if the values reach above those bits."""
    if 0 < frame.bits <= tags.high_bit:
        above = frame.values >> frame.bits
        if above.max() > 0 or above.min() < -1:
            raise ScanError(
                f"{name} keeps its {frame.bits} bits below High Bit {tags.high_bit}, a layout "
                "that DICOM has retired; export the series again"
            )
