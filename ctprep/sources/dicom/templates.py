"""Reading a series' headers twenty times as fast as parsing each.

pydicom parses one file. If the next has the same bytes in every element that was looked at, but for
the few that place a slice, then it has the same header in another place. Any other file is parsed.
"""

import re
import struct
from collections import deque
from contextlib import suppress
from typing import Any, NamedTuple

from pydicom.valuerep import EXPLICIT_VR_LENGTH_16, EXPLICIT_VR_LENGTH_32

from ctprep.sources.dicom.fields import Fields, tag_of
from ctprep.sources.dicom.header import read_slices, slice_header
from ctprep.sources.dicom.pixels import BIG_ENDIAN, DEFLATED, IMPLICIT
from ctprep.sources.dicom.records import Header, Structures
from ctprep.sources.folder import Folder

PIXEL_DATA, ITEM, ITEM_END, SEQUENCE_END = 0x7FE00010, 0xFFFEE000, 0xFFFEE00D, 0xFFFEE0DD
SERIES_UID, UNDEFINED_LENGTH = 0x0020000E, 0xFFFFFFFF
META_GROUP, ITEM_GROUP, PREAMBLE = 0x0002, 0xFFFE, 128
SHORT_VRS = {vr.encode() for vr in EXPLICIT_VR_LENGTH_16}
LONG_VRS = {vr.encode() for vr in EXPLICIT_VR_LENGTH_32}
SPARE_BYTES = 2048  # read past the template's length, for a header that is longer
TEMPLATES_KEPT = 4  # series that alternate in a folder

# The elements that place a slice, and the values that are too plain to need pydicom.
_NUMBER = rb" *[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d{1,2})? *"
_PLAIN = {
    b"DS": re.compile(rb"(%b(?:\\%b)*)\0?" % (_NUMBER, _NUMBER)),
    b"IS": re.compile(rb"( *[-+]?\d{1,12} *)\0?"),
    b"UI": re.compile(rb"([\w.-]+)[\0 ]?"),
}
PLACING = {
    int(tag_of(keyword)): (keyword, vr)
    for keyword, vr in [
        ("SOPInstanceUID", b"UI"),
        ("ImagePositionPatient", b"DS"),
        ("SliceLocation", b"DS"),
        ("InstanceNumber", b"IS"),
        ("AcquisitionNumber", b"IS"),
        ("TemporalPositionIdentifier", b"IS"),
    ]
}
_HEAD, _LENGTH = struct.Struct("<HH2sH"), struct.Struct("<I")


class _UnusualError(ValueError):
    """The file is left to pydicom."""


def _element(data: bytes, start: int, explicit: bool) -> tuple[int, int, int]:
    """The tag of the element at `start`, and where its value starts and ends."""
    group, number, vr, length = _HEAD.unpack_from(data, start)
    tag, value = group << 16 | number, start + 8
    if group == ITEM_GROUP or not (explicit or group == META_GROUP):
        (length,) = _LENGTH.unpack_from(data, start + 4)
    elif vr in LONG_VRS:
        (length,), value = _LENGTH.unpack_from(data, value), value + 4
        explicit = explicit and vr != b"UN"  # inside which no VR is given
    elif vr not in SHORT_VRS:
        raise _UnusualError
    if length != UNDEFINED_LENGTH:
        return tag, value, value + length
    inner, end, last = 0, value, ITEM_END if tag == ITEM else SEQUENCE_END
    while inner != last:
        inner, _, end = _element(data, end, explicit)
    return tag, value, end


def _elements(data: bytes, explicit: bool) -> dict[int, tuple[int, int]]:
    """Where each element starts and ends, up to the tag of Pixel Data."""
    found, last = {}, 0
    start = PREAMBLE + 4 if data.startswith(b"DICM", PREAMBLE) else 0
    while not data.startswith(b"\xe0\x7f\x10\x00", start):
        tag, _, end = _element(data, start, explicit)
        if not last < tag < PIXEL_DATA:
            raise _UnusualError
        found[tag], start, last = (start, end), end, tag
    return found | {PIXEL_DATA: (start, start + 4)}


class _PlainFields(Fields):
    def __init__(self, values: dict[str, Any], template: Fields) -> None:
        self._values, self._template = values, template

    def all(self, keyword: str) -> tuple[Any, ...]:
        values = self._values.get(keyword)
        return self._template.all(keyword) if values is None else values


class _Step(NamedTuple):
    same: bytes  # up to an element that may differ, with its tag and VR
    overlap: int  # the length of those two
    placing: tuple[str, re.Pattern[bytes]] | None


class Template:
    def __init__(self, data: bytes, header: Header, fields: Fields) -> None:
        self._data, self._tags, self._fields = data, header.tags, fields
        self._explicit = header.tags.syntax != IMPLICIT
        self._elements = _elements(data, self._explicit)
        if self._elements[PIXEL_DATA][0] != header.offset:
            raise _UnusualError
        self._start = PREAMBLE if data.startswith(b"DICM", PREAMBLE) else 0
        self._fixed = fields.asked - {tag for tag in PLACING if self._has_usual_vr(tag)}
        self._varying: set[int] = set()
        self._steps: list[_Step] = []
        self._rest = data[self._start :]

    @property
    def length(self) -> int:
        return len(self._data)

    def _has_usual_vr(self, tag: int) -> bool:
        start = self._elements.get(tag, (0, 0))[0]
        return not self._explicit or self._data.startswith(PLACING[tag][1], start + 4)

    def match(self, data: bytes) -> Header | None:
        """The header of the file that starts with `data`, if it fits."""
        at, values = self._start, {}
        for same, overlap, placing in self._steps:
            if not data.startswith(same, at):
                return None
            _, value, at = _element(data, at + len(same) - overlap, self._explicit)
            if placing:
                if not (plain := placing[1].fullmatch(data, value, at)):
                    return None
                values[placing[0]] = tuple(plain[1].decode().split("\\"))
        if not data.startswith(self._rest, at):
            return None
        offset = at + len(self._rest) - 4
        return slice_header(self._tags, _PlainFields(values, self._fields), 0, offset)

    def learn(self, data: bytes) -> Header | None:
        """As `match`, once the elements in which `data` differs may differ."""
        own = self._data
        if own[slice(*self._elements.get(SERIES_UID, (0, 0)))] not in data:  # quick to see
            return None
        elements = _elements(data, self._explicit)
        if elements.keys() != self._elements.keys():
            return None
        spans = zip(self._elements.items(), elements.values(), strict=True)
        differing = {tag for (tag, (a, b)), (c, d) in spans if own[a:b] != data[c:d]}
        if not differing.isdisjoint(self._fixed):
            return None
        self._varying |= differing
        at, self._steps = self._start, []
        for tag in sorted(self._varying):
            start, end = self._elements[tag]
            overlap = 6 if self._explicit or tag >> 16 == META_GROUP else 4
            placing = (PLACING[tag][0], _PLAIN[PLACING[tag][1]]) if tag in PLACING else None
            self._steps.append(_Step(own[at : start + overlap], overlap, placing))
            at = end
        self._rest = own[at:]
        return self.match(data)


class HeaderReader:
    """It gives what `read_slices` does."""

    def __init__(self) -> None:
        self._templates: deque[Template] = deque(maxlen=TEMPLATES_KEPT)
        self._length = 0

    def read(self, folder: Folder, name: str) -> list[Header] | Structures | str:
        if self._templates:
            with folder.open(name, buffering=0) as file:
                data = file.read(self._length)
            if header := self._from_template(data):
                return [header]
        with folder.open(name) as file:
            parsed, fields = read_slices(file, folder.below(name))
            if fields and isinstance(parsed, list) and _can_be_template(parsed[0]):
                file.seek(0)
                self._keep(file.read(parsed[0].offset + 4), parsed[0], fields)
        return parsed

    def _from_template(self, data: bytes) -> Header | None:
        for attempt in (Template.match, Template.learn):
            for template in self._templates:
                try:
                    if header := attempt(template, data):
                        return header
                except (_UnusualError, struct.error, RecursionError):
                    continue
        return None

    def _keep(self, data: bytes, header: Header, fields: Fields) -> None:
        with suppress(_UnusualError, struct.error, RecursionError):
            self._templates.appendleft(Template(data, header, fields))
            self._length = max(each.length for each in self._templates) + SPARE_BYTES


def _can_be_template(header: Header) -> bool:
    return not header.tags.enhanced and header.tags.syntax not in (BIG_ENDIAN, DEFLATED)
