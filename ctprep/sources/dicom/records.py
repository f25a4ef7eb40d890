"""What is kept of a DICOM header. It holds digests, and never a name, an id or a UID."""

import unicodedata
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import NamedTuple, TypeVar

from ctprep.identity import patient_digest, uid_digest
from ctprep.sources.folder import File, Folder
from ctprep.support.spool import Parcel, pack

T = TypeVar("T")

BLANK = uid_digest("")  # a UID that is absent or empty
LOCALIZER = "localizers and odd-sized images"
CAPTURE = "screen captures, such as dose sheets and exam summaries"

STRUCTURES = "RTSTRUCT and SEG files, which give masks with --roi NAME"


def names_nobody(patient: str, study: str) -> bool:
    """Whether a PatientID was a placeholder, so that the study stands in for the patient."""
    return patient.endswith(study)


class SharedTags(NamedTuple):
    """What the slices of a series mostly share, so one object serves many."""

    series: str
    study: str
    patient: str
    has_birth_date: bool
    frame_of_reference: str
    number: int | None
    kernel: str
    thickness: float | None
    image_type: str
    body_part: str
    rows: int
    columns: int
    orientation: tuple[float, ...] | None  # the direction along a row, then down a column
    spacing: tuple[float, ...]  # between rows, between columns
    syntax: str
    frames: int
    enhanced: bool  # whether each frame has a position of its own
    is_capture: bool  # a secondary capture, and not a CT image by its class
    bits_allocated: int
    bits_stored: int
    high_bit: int
    signed: bool
    slope: float | None
    intercept: float | None
    not_hu: str | None  # why its values cannot become HU: the end of a sentence about the file
    padding: tuple[int, ...] | None

    @property
    def is_anonymous(self) -> bool:
        return names_nobody(self.patient, self.study)

    def in_study(self, study: str) -> "SharedTags":
        patient = patient_digest("", "", study) if self.is_anonymous else self.patient
        return self._replace(study=study, patient=patient)


class Header(NamedTuple):
    """One slice: a file, or a frame of one."""

    tags: SharedTags
    position: tuple[float, ...] | None
    location: float | None  # Slice Location
    frame: int
    offset: int  # of the pixel data element in the file
    instance: str
    instance_number: int
    phase: tuple[int, ...]  # temporal position and acquisition number
    pixel_crc: int | None = None  # only where the UIDs do not tell images apart


class Structures(NamedTuple):
    """An RTSTRUCT or SEG file: what it refers to, and what its ROIs are called."""

    study: str = BLANK
    series: Sequence[str] = ()
    instances: Sequence[str] = ()
    frames_of_reference: Sequence[str] = ()
    # Each ROI's number, then its `name_digests`. None where the file is damaged.
    rois: Sequence[tuple[int, Sequence[str]]] | None = None


class StructureFile(NamedTuple):
    folder: Folder
    file: File
    header: Structures

    @property
    def path(self) -> str:
        return self.folder.below(self.file.name)


def name_digests(name: str, description: str) -> list[str]:
    """The ways in which --roi may spell an ROI, best first."""
    spellings = (name, name.strip().casefold(), description.strip().casefold())
    return [uid_digest(unicodedata.normalize("NFC", text)) for text in spellings]


class Slice(NamedTuple):
    folder: Folder
    file: File
    header: Header

    @property
    def path(self) -> str:
        return self.folder.below(self.file.name)

    @property
    def tags(self) -> SharedTags:
        return self.header.tags

    def with_tags(self, tags: SharedTags) -> "Slice":
        return self._replace(header=self.header._replace(tags=tags))


def pack_slices(slices: Iterable[Slice]) -> bytes:
    """As plain tuples, which are pickled several times as fast."""
    return pack([(each.folder, tuple(each.file), tuple(each.header)) for each in slices])


def unpack_slices(parcel: Parcel) -> list[Slice]:
    return [
        Slice(folder, File._make(file), Header._make(header))
        for rows in parcel
        for folder, file, header in rows
    ]


def grouped(items: Iterable[T], key: Callable[[T], Hashable]) -> list[list[T]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return list(groups.values())
