"""Parsing one file's header, without its pixels."""

import warnings
from collections.abc import Sequence
from functools import lru_cache
from typing import IO, BinaryIO, cast

import pydicom
from pydicom.filereader import read_partial

from ctprep.errors import BadSliceError
from ctprep.identity import is_placeholder, patient_digest, uid_digest
from ctprep.sources.dicom import kinds
from ctprep.sources.dicom.fields import Fields
from ctprep.sources.dicom.pixels import BIG_ENDIAN, EXPLICIT, IMPLICIT
from ctprep.sources.dicom.records import Header, SharedTags, Structures
from ctprep.sources.dicom.structures import ROI_CONTOURS, STRUCTURE_CLASSES, read_structures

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


def parse_header(file: IO[bytes]) -> pydicom.FileDataset:
    """It leaves the file at the start of its pixels or contours."""
    return read_partial(
        cast(BinaryIO, file), lambda tag, _vr, _length: tag in BULK_DATA, force=True
    )


def read_slices(
    file: IO[bytes], name: str
) -> tuple[list[Header] | Structures | str, Fields | None]:
    """A header for each CT slice in the file, what an RTSTRUCT or SEG holds, or why to skip it;
    and the fields that this was read from."""
    start = file.read(132)
    is_marked = start[128:] == b"DICM"
    # Without a preamble, a file starts with an element of group 2 or 8.
    if not is_marked and start[:2] not in (b"\2\0", b"\10\0", b"\0\10"):
        if name.lower().endswith((".dcm", ".ima")) or (not any(start) and name[-1].isdigit()):
            raise BadSliceError(f"{name} is empty or is not DICOM")
        return NOT_DICOM, None
    file.seek(0)
    # pydicom's warnings and errors quote header values.
    with warnings.catch_warnings(action="ignore"):
        try:
            dataset = parse_header(file)
            top = Fields(dataset)
            return _headers(dataset, top, file, name), top
        except BadSliceError:
            raise
        except Exception as error:
            if not is_marked:
                return NOT_DICOM, None
            raise BadSliceError(f"{name} has a damaged header ({type(error).__name__})") from None


def read_patient_id(file: IO[bytes]) -> str:
    """For matching and joining in memory, and nothing else. A placeholder is left blank."""
    with warnings.catch_warnings(action="ignore"):
        patient_id = Fields(parse_header(file)).patient_id()
    return "" if is_placeholder(patient_id) else patient_id


def _headers(
    dataset: pydicom.FileDataset, top: Fields, file: IO[bytes], name: str
) -> list[Header] | Structures | str:
    meta = Fields(dataset.file_meta)
    meta.asked = top.asked
    sop_class = top.text("SOPClassUID") or meta.text("MediaStorageSOPClassUID")
    if not sop_class and dataset.preamble is not None and not top.text("Modality"):
        raise BadSliceError(f"{name} is cut short in its header")
    if sop_class in STRUCTURE_CLASSES:
        return read_structures(dataset)
    image_type = top.text("ImageType").upper()
    if reason := kinds.reason_to_skip(top, sop_class, image_type):
        return reason
    offset, syntax = file.tell(), meta.text("TransferSyntaxUID") or _guessed_syntax(dataset)

    headers = []
    for frame, fields in enumerate(_frames(top)):
        units = fields.text("RescaleType").upper()
        if kinds.is_declared_map(image_type, units):
            return kinds.NOT_HU
        tags = _shared_tags(fields, syntax, sop_class, kinds.map_named(image_type, units))
        if not tags.rows or not tags.columns:
            raise BadSliceError(f"{name} is cut short in its header")
        headers.append(slice_header(tags, top, frame, offset, fields))
    return headers


def slice_header(
    tags: SharedTags, top: Fields, frame: int, offset: int, own: Fields | None = None
) -> Header:
    """`own` has the fields of a frame, where they are not the file's."""
    own = own or top
    # A template compares only the fields that were asked for, so ask for both.
    identifier, index = own.whole("TemporalPositionIdentifier"), own.whole("TemporalPositionIndex")
    return Header(
        tags=tags,
        position=own.numbers("ImagePositionPatient", 3),
        location=own.number("SliceLocation"),
        frame=frame,
        offset=offset,
        instance=uid_digest(top.text("SOPInstanceUID")),
        instance_number=top.whole("InstanceNumber"),
        phase=(identifier or index, top.whole("AcquisitionNumber")),
    )


def _guessed_syntax(dataset: pydicom.FileDataset) -> str:
    implicit, little = dataset.original_encoding
    return IMPLICIT if implicit else EXPLICIT if little else BIG_ENDIAN


def _frames(top: Fields) -> list[Fields]:
    def groups(items: Sequence[pydicom.Dataset]) -> list[pydicom.Dataset]:
        return [group for item in items for name in FRAME_GROUPS for group in item.get(name, ())]

    if not top.has("PerFrameFunctionalGroupsSequence"):
        return [top]
    (dataset,) = top.datasets
    shared = groups(dataset.get("SharedFunctionalGroupsSequence", ()))
    frames = dataset.PerFrameFunctionalGroupsSequence
    return [Fields(*groups([frame]), *shared, dataset) for frame in frames]


def _shared_tags(fields: Fields, syntax: str, sop_class: str, map_name: str | None) -> SharedTags:
    series = fields.text("SeriesInstanceUID")
    study = uid_digest(fields.text("StudyInstanceUID") or series)
    number, padding = fields.number("SeriesNumber"), fields.number("PixelPaddingValue")
    limit = fields.number("PixelPaddingRangeLimit")
    birth_date = fields.text("PatientBirthDate")
    slope, intercept = fields.number("RescaleSlope") or None, fields.number("RescaleIntercept")
    return _interned(
        SharedTags(
            series=uid_digest(series),
            study=study,
            patient=patient_digest(fields.patient_id(), birth_date, study),
            has_birth_date=bool(birth_date),
            frame_of_reference=uid_digest(fields.text("FrameOfReferenceUID")),
            number=None if number is None else int(number),
            kernel=fields.text("ConvolutionKernel"),
            thickness=fields.number("SliceThickness"),
            image_type=fields.text("ImageType"),
            body_part=fields.text("BodyPartExamined"),
            rows=fields.whole("Rows"),
            columns=fields.whole("Columns"),
            orientation=fields.numbers("ImageOrientationPatient", 6),
            spacing=fields.numbers("PixelSpacing", 2) or (0.0, 0.0),
            syntax=syntax,
            frames=fields.whole("NumberOfFrames") or 1,
            enhanced=len(fields.datasets) > 1,
            is_capture=sop_class not in kinds.CT_CLASSES,
            bits_allocated=fields.whole("BitsAllocated"),
            bits_stored=fields.whole("BitsStored"),
            high_bit=fields.whole("HighBit"),
            signed=fields.whole("PixelRepresentation") == 1,
            slope=slope,
            intercept=intercept,
            not_hu=_why_not_hu(fields, slope, intercept, map_name),
            padding=None
            if padding is None
            else (int(padding), int(padding if limit is None else limit)),
        )
    )


def _why_not_hu(
    fields: Fields, slope: float | None, intercept: float | None, map_name: str | None
) -> str | None:
    if map_name:
        return (
            f"is marked {map_name}, so it is a map computed from CT and not in HU; leave it out "
            "with --series best or --exclude"
        )
    if fields.has("ModalityLUTSequence") and fields.datasets[-1].ModalityLUTSequence:
        return (
            "has a Modality LUT, which ctprep does not apply; export the series again with a "
            "Rescale Slope and Intercept"
        )
    for name, value in (("Slope", slope), ("Intercept", intercept)):
        if value is None and (text := fields.text(f"Rescale{name}")):
            return (
                f"has the Rescale {name} '{text[:40]}', which is not one usable number; correct "
                "the header, or export the series again"
            )
    return None


@lru_cache(maxsize=256)
def _interned(tags: SharedTags) -> SharedTags:
    return tags
