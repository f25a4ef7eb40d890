"""Reading headers quickly, by what the files of a series have in common.

One file is read in full. If the next has the same bytes in every element that was looked at, but
for the few that place a slice, then it has the same header in another place.
"""

from collections import deque
from contextlib import suppress
from typing import Any, NamedTuple

from ctprep.sources.dicom.elements import (
    DICTIONARY,
    LONGEST_HEAD,
    PREAMBLE,
    Elements,
    UnusualError,
    element_at,
    plain_values,
)
from ctprep.sources.dicom.kinds import STRUCTURE_CLASSES
from ctprep.sources.dicom.records import Header, Structures
from ctprep.sources.dicom.slice_tags import slice_header, slice_headers
from ctprep.sources.dicom.values import Values
from ctprep.sources.folder import Folder

PLACING = (
    "SOPInstanceUID",
    "ImagePositionPatient",
    "SliceLocation",
    "InstanceNumber",
    "AcquisitionNumber",
    "TemporalPositionIdentifier",
)
_PLACING_TAGS = {DICTIONARY[keyword][0]: keyword for keyword in PLACING}
USUAL_BYTES, MOST_BYTES = 2**14, 2**18  # of a header
SPARE_BYTES = 2**10  # read past the template's length, for a header that is a little longer
TEMPLATES_KEPT = 4  # for series that alternate in a folder


class _Known(Values):
    def __init__(self, values: dict[str, tuple[Any, ...]]) -> None:
        self._values = values

    def all(self, keyword: str) -> tuple[Any, ...]:
        return self._values[keyword]


class _Step(NamedTuple):
    same: bytes  # up to an element that may differ, with its tag and VR
    length: int  # without those two
    keyword: str | None  # where it places the slice


class Template:
    def __init__(self, elements: Elements, header: Header) -> None:
        self._own, self._tags = elements, header.tags
        self._fixed = [DICTIONARY[key][0] for key in elements.asked if key not in PLACING]
        self._varying: set[int] = set()
        self._cut_up()

    def _cut_up(self) -> None:
        own, at, self._steps = self._own, PREAMBLE, []
        for tag in sorted(self._varying):
            start, _, end = own.spans[tag]
            same = own.data[at : start + (6 if own.has_vr(tag) else 4)]
            self._steps.append(_Step(same, start - at, _PLACING_TAGS.get(tag)))
            at = end
        self._rest = own.data[at : own.offset + 4]

    def match(self, data: bytes) -> Header | None:
        """The header of the file that starts with `data`, if it fits."""
        at, values, explicit = PREAMBLE, dict(self._own.asked), self._own.explicit
        for same, length, keyword in self._steps:
            if not data.startswith(same, at):
                return None
            _, value, at = element_at(data, at + length, explicit)
            if keyword:
                values[keyword] = plain_values(DICTIONARY[keyword][1], data[value:at])
        offset = at + len(self._rest) - 4
        if not data.startswith(self._rest, at) or offset + LONGEST_HEAD > len(data):
            return None
        # Without a position, a file of another class would have been skipped.
        if self._tags.is_capture and not values["ImagePositionPatient"]:
            return None
        known = _Known(values)
        return slice_header(self._tags, known, 0, offset, known)

    def learn(self, other: Elements) -> bool:
        """Let the elements in which `other` differs differ from now on, if that is safe."""

        def differs(tag: int) -> bool:
            (start, _, end), (first, _, last) = own.spans[tag], other.spans[tag]
            return own.data[start:end] != other.data[first:last]

        own = self._own
        if own.spans.keys() != other.spans.keys():
            return False
        if any(differs(tag) for tag in self._fixed if tag in own.spans):
            return False
        self._varying.update(filter(differs, own.spans))
        self._cut_up()
        return True


class HeaderReader:
    """It gives what `header.read_slices` does, which reads the unusual files."""

    def __init__(self) -> None:
        self._templates: deque[Template] = deque(maxlen=TEMPLATES_KEPT)
        self._length = USUAL_BYTES

    def read(self, folder: Folder, name: str) -> list[Header] | Structures | str:
        data = folder.read_start(name, self._length)
        for template in self._templates:
            try:
                if header := template.match(data):
                    return [header]
            except UnusualError:
                break
        with suppress(UnusualError):
            return self._read_elements(_elements(folder, name, data), folder.below(name))
        from ctprep.sources.dicom.header import read_slices

        with folder.open(name) as file:
            return read_slices(file, folder.below(name))

    def _read_elements(self, top: Elements, name: str) -> list[Header] | str:
        self._length = top.offset + SPARE_BYTES
        sop_class = top.text("SOPClassUID")
        if not sop_class or sop_class in STRUCTURE_CLASSES:
            raise UnusualError
        top.all("PerFrameFunctionalGroupsSequence")  # which is unusual
        parsed = slice_headers(top, [top], sop_class, top.syntax, top.offset, name)
        if isinstance(parsed, list) and not any(each.learn(top) for each in self._templates):
            self._templates.appendleft(Template(top, parsed[0]))
        return parsed


def _elements(folder: Folder, name: str, start: bytes) -> Elements:
    with suppress(UnusualError):
        return Elements(start)
    if not start.startswith(b"DICM", PREAMBLE):
        raise UnusualError
    return Elements(folder.read_start(name, MOST_BYTES))


def read_patient_id(folder: Folder, name: str) -> str:
    with suppress(UnusualError):
        return _elements(folder, name, folder.read_start(name, USUAL_BYTES)).patient_id()
    from ctprep.sources.dicom import header

    with folder.open(name) as file:
        return header.read_patient_id(file)
