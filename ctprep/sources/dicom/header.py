"""Parsing any file's header with pydicom, without its pixels."""

import re
import warnings
from collections.abc import Iterator, Sequence
from typing import IO, BinaryIO, cast

import pydicom
from pydicom.filereader import read_partial

from ctprep.errors import BadSliceError
from ctprep.sources.dicom.fields import Fields
from ctprep.sources.dicom.kinds import ROI_CONTOURS, STRUCTURE_CLASSES
from ctprep.sources.dicom.pixels import BIG_ENDIAN, EXPLICIT, IMPLICIT
from ctprep.sources.dicom.records import Header, Structures
from ctprep.sources.dicom.slice_tags import slice_headers
from ctprep.sources.dicom.structures import read_structures

NOT_DICOM = "other files"

FRAME_GROUPS = (
    "PlanePositionSequence",
    "PlaneOrientationSequence",
    "PixelMeasuresSequence",
    "PixelValueTransformationSequence",
    "FrameContentSequence",
    "CTReconstructionSequence",
)

# Pixel Data, its two floating-point forms, and contours.
BULK_DATA = {0x7FE00010, 0x7FE00009, 0x7FE00008, ROI_CONTOURS}
SUFFIXES = (".dcm", ".dicom", ".ima")
# A number with no other suffix, such as IM12, 0000000A or IM12.img; or a UID.
LIKE_A_SLICE = re.compile(r"(?i)\d[0-9a-f]*(\.img)?$")


def parse_header(file: IO[bytes]) -> pydicom.FileDataset:
    """It leaves the file at the start of its pixels or contours."""
    return read_partial(
        cast(BinaryIO, file), lambda tag, _vr, _length: tag in BULK_DATA, force=True
    )


def read_slices(file: IO[bytes], name: str) -> list[Header] | Structures | str:
    """A header for each CT slice in the file, what an RTSTRUCT or SEG holds, or why to skip it."""
    start = file.read(132)
    is_marked = start[128:] == b"DICM"
    # Without a preamble, a file starts with an element of group 2 or 8.
    if not is_marked and start[:2] not in (b"\2\0", b"\10\0", b"\0\10"):
        if name.lower().endswith(SUFFIXES) or (not any(start) and LIKE_A_SLICE.search(name)):
            raise BadSliceError(f"{name} is empty or is not DICOM")
        return NOT_DICOM
    file.seek(0)
    # pydicom's warnings and errors quote header values.
    with warnings.catch_warnings(action="ignore"):
        try:
            return _headers(parse_header(file), file, name)
        except BadSliceError:
            raise
        except Exception as error:
            if not is_marked:
                return NOT_DICOM
            raise BadSliceError(f"{name} has a damaged header ({type(error).__name__})") from None


def read_patient_id(file: IO[bytes]) -> str:
    with warnings.catch_warnings(action="ignore"):
        return Fields(parse_header(file)).patient_id()


def _headers(
    dataset: pydicom.FileDataset, file: IO[bytes], name: str
) -> list[Header] | Structures | str:
    top, meta = Fields(dataset), Fields(dataset.file_meta)
    sop_class = top.text("SOPClassUID") or meta.text("MediaStorageSOPClassUID")
    if not sop_class and dataset.preamble is not None and not top.text("Modality"):
        raise BadSliceError(f"{name} is cut short in its header")
    if sop_class in STRUCTURE_CLASSES:
        return read_structures(dataset)
    syntax = meta.text("TransferSyntaxUID") or _guessed_syntax(dataset)
    return slice_headers(top, _frames(top), sop_class, syntax, file.tell(), name)


def _guessed_syntax(dataset: pydicom.FileDataset) -> str:
    implicit, little = dataset.original_encoding
    return IMPLICIT if implicit else EXPLICIT if little else BIG_ENDIAN


def _frames(top: Fields) -> Iterator[Fields]:
    def groups(items: Sequence[pydicom.Dataset]) -> list[pydicom.Dataset]:
        return [group for item in items for name in FRAME_GROUPS for group in item.get(name, ())]

    (dataset,) = top.datasets
    if "PerFrameFunctionalGroupsSequence" not in dataset:
        yield top
        return
    shared = groups(dataset.get("SharedFunctionalGroupsSequence", ()))
    for frame in dataset.PerFrameFunctionalGroupsSequence:
        yield Fields(*groups([frame]), *shared, dataset)
