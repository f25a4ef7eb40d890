"""The elements of an ordinary header, found and read without pydicom.

Importing pydicom takes as long as cropping 200 slices. Anything that leaves room for doubt raises
`UnusualError`, and is left to it.
"""

import re
import struct
from typing import Any

from ctprep.sources.dicom.kinds import ROI_CONTOURS
from ctprep.sources.dicom.pixels import BIG_ENDIAN, DEFLATED, IMPLICIT, PIXEL_DATA
from ctprep.sources.dicom.values import Values

DICTIONARY = {
    "TransferSyntaxUID": (0x00020010, b"UI"),
    "ImageType": (0x00080008, b"CS"),
    "SOPClassUID": (0x00080016, b"UI"),
    "SOPInstanceUID": (0x00080018, b"UI"),
    "Modality": (0x00080060, b"CS"),
    "SeriesDescription": (0x0008103E, b"LO"),
    "PatientID": (0x00100020, b"LO"),
    "PatientBirthDate": (0x00100030, b"DA"),
    "BodyPartExamined": (0x00180015, b"CS"),
    "SliceThickness": (0x00180050, b"DS"),
    "ConvolutionKernel": (0x00181210, b"SH"),
    "StudyInstanceUID": (0x0020000D, b"UI"),
    "SeriesInstanceUID": (0x0020000E, b"UI"),
    "SeriesNumber": (0x00200011, b"IS"),
    "AcquisitionNumber": (0x00200012, b"IS"),
    "InstanceNumber": (0x00200013, b"IS"),
    "ImagePositionPatient": (0x00200032, b"DS"),
    "ImageOrientationPatient": (0x00200037, b"DS"),
    "FrameOfReferenceUID": (0x00200052, b"UI"),
    "TemporalPositionIdentifier": (0x00200100, b"IS"),
    "SliceLocation": (0x00201041, b"DS"),
    "TemporalPositionIndex": (0x00209128, b"UL"),
    "SamplesPerPixel": (0x00280002, b"US"),
    "PhotometricInterpretation": (0x00280004, b"CS"),
    "NumberOfFrames": (0x00280008, b"IS"),
    "Rows": (0x00280010, b"US"),
    "Columns": (0x00280011, b"US"),
    "PixelSpacing": (0x00280030, b"DS"),
    "BitsAllocated": (0x00280100, b"US"),
    "BitsStored": (0x00280101, b"US"),
    "HighBit": (0x00280102, b"US"),
    "PixelRepresentation": (0x00280103, b"US"),
    "PixelPaddingValue": (0x00280120, b"US"),
    "PixelPaddingRangeLimit": (0x00280121, b"US"),
    "RescaleIntercept": (0x00281052, b"DS"),
    "RescaleSlope": (0x00281053, b"DS"),
    "RescaleType": (0x00281054, b"LO"),
    "ModalityLUTSequence": (0x00283000, b"SQ"),
    "PerFrameFunctionalGroupsSequence": (0x52009230, b"SQ"),
}
PREAMBLE, META_GROUP, ITEM_GROUP, PIXEL_GROUP = 128, 0x0002, 0xFFFE, 0x7FE0
ITEM, ITEM_END, SEQUENCE_END = 0xFFFEE000, 0xFFFEE00D, 0xFFFEE0DD
UNDEFINED_LENGTH, DEEPEST = 0xFFFFFFFF, 32
LONGEST_HEAD = 12  # the bytes of a tag, a VR and a length
SHORT_VRS = set(b"AE AS AT CS DA DS DT FL FD IS LO LT PN SH SL SS ST TM UI UL US".split())
LONG_VRS = set(b"OB OD OF OL OV OW SQ SV UC UN UR UT UV".split())
WHOLE_NUMBER_BYTES = {b"US": 2, b"SS": 2, b"UL": 4}

_HEAD, _LENGTH = struct.Struct("<HH2sH"), struct.Struct("<I")
_DECIMAL, _INTEGER = (
    rb" *[-+]?(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d{1,2})? *",
    rb" *[-+]?\d{1,12} *",
)
_TEXT = re.compile(rb"[ -~\xa1-\xff]*")
_NUMBERS = {
    vr: re.compile(rb"(?:%b(?:\\%b)*)?" % (one, one))
    for vr, one in {b"DS": _DECIMAL, b"IS": _INTEGER}.items()
}


class UnusualError(Exception):
    pass


def element_at(data: bytes, start: int, explicit: bool, depth: int = 0) -> tuple[int, int, int]:
    """The tag of the element at `start`, and where its value starts and ends."""
    if start + LONGEST_HEAD > len(data) or depth > DEEPEST:
        raise UnusualError
    group, number, vr, length = _HEAD.unpack_from(data, start)
    tag, value = group << 16 | number, start + 8
    if group == ITEM_GROUP or not (explicit or group == META_GROUP):
        (length,) = _LENGTH.unpack_from(data, start + 4)
    elif vr in LONG_VRS:
        (length,), value = _LENGTH.unpack_from(data, value), value + 4
        explicit = explicit and vr != b"UN"  # inside which no VR is given
    elif vr not in SHORT_VRS:
        raise UnusualError
    if length != UNDEFINED_LENGTH:
        return tag, value, value + length
    inner, end, last = 0, value, ITEM_END if tag == ITEM else SEQUENCE_END
    while inner != last:
        inner, _, end = element_at(data, end, explicit, depth + 1)
    return tag, value, end


def plain_values(vr: bytes, value: bytes) -> tuple[Any, ...]:
    if vr in WHOLE_NUMBER_BYTES:
        if len(value) not in (0, WHOLE_NUMBER_BYTES[vr]):
            raise UnusualError
        return (int.from_bytes(value, "little", signed=vr == b"SS"),) if value else ()
    value = value.removesuffix(b"\0").rstrip(b" ")
    if vr == b"SQ" or not _NUMBERS.get(vr, _TEXT).fullmatch(value):
        raise UnusualError
    return tuple(value.decode("latin-1").split("\\")) if value else ()


class Elements(Values):
    """The header at the start of `data`, up to its Pixel Data."""

    def __init__(self, data: bytes) -> None:
        if not data.startswith(b"DICM", PREAMBLE):
            raise UnusualError
        self.data, self.explicit = data, True
        self.spans: dict[int, tuple[int, int, int]] = {}  # the start, the value's start, the end
        self.asked: dict[str, tuple[Any, ...]] = {}
        at, last = PREAMBLE + 4, 0
        while not data.startswith(PIXEL_DATA[0], at):
            if last >> 16 == META_GROUP and not data.startswith(b"\2\0", at):
                self.syntax = self.text("TransferSyntaxUID")
                self.explicit = self.syntax != IMPLICIT
            tag, value, end = element_at(data, at, self.explicit)
            if not last < tag <= PIXEL_GROUP << 16 or tag == ROI_CONTOURS:
                raise UnusualError
            self.spans[tag], at, last = (at, value, end), end, tag
        self.offset = at
        if min(self.spans, default=0) >> 16 != META_GROUP or last >> 16 == META_GROUP:
            raise UnusualError
        if self.syntax in ("", BIG_ENDIAN, DEFLATED) or at + LONGEST_HEAD > len(data):
            raise UnusualError

    def all(self, keyword: str) -> tuple[Any, ...]:
        if keyword not in self.asked:
            tag, vr = DICTIONARY[keyword]
            self.asked[keyword] = self._read(tag, vr) if tag in self.spans else ()
        return self.asked[keyword]

    def _read(self, tag: int, vr: bytes) -> tuple[Any, ...]:
        start, value, end = self.spans[tag]
        given = self.data[start + 4 : start + 6] if self.has_vr(tag) else vr
        if given != vr and (given, vr) != (b"SS", b"US"):
            raise UnusualError
        return plain_values(given, self.data[value:end])

    def has_vr(self, tag: int) -> bool:
        return self.explicit or tag >> 16 == META_GROUP

    def patient_id(self) -> str:
        if not (text := self.text("PatientID")).isascii():
            raise UnusualError
        return text
