"""Parsing one file's header, without its pixels."""

import math
import warnings
from collections.abc import Sequence
from functools import lru_cache
from typing import IO, Any

import pydicom
from pydicom.dataelem import RawDataElement, convert_raw_data_element
from pydicom.multival import MultiValue
from pydicom.tag import Tag

from ctprep.errors import BadSliceError
from ctprep.identity import is_placeholder, patient_digest, uid_digest
from ctprep.sources.dicom.pixels import BIG_ENDIAN, EXPLICIT, IMPLICIT
from ctprep.sources.dicom.records import LOCALIZER, Header, SharedTags

NOT_DICOM = "other files"
NOT_CT = "DICOM files that are not CT images"
NOT_HU = "maps computed from CT, which are not in HU"

CT_CLASSES = {f"1.2.840.10008.5.1.4.1.1.{end}" for end in ("2", "2.1", "2.2")}
FRAME_GROUPS = (
    "PlanePositionSequence",
    "PlaneOrientationSequence",
    "PixelMeasuresSequence",
    "PixelValueTransformationSequence",
    "FrameContentSequence",
    "CTReconstructionSequence",
)
_tag = lru_cache(maxsize=None)(Tag)


class Fields:
    """Values by keyword, from the first of some datasets that has them."""

    def __init__(self, *datasets: pydicom.Dataset) -> None:
        self.datasets = datasets

    def all(self, keyword: str) -> tuple[Any, ...]:
        for dataset in self.datasets:
            element = dataset.get_item(_tag(keyword), keep_deferred=True)
            if isinstance(element, RawDataElement):
                values = _converted(element._replace(value_tell=0))
            else:
                values = _as_tuple(element and element.value)
            if values:
                return values
        return ()

    def text(self, keyword: str) -> str:
        return "\\".join(str(value).strip(" \0") for value in self.all(keyword))

    def numbers(self, keyword: str, count: int) -> tuple[float, ...] | None:
        try:
            values = tuple(map(float, self.all(keyword)))
        except (TypeError, ValueError):
            return None
        return values if len(values) == count and all(map(math.isfinite, values)) else None

    def number(self, keyword: str) -> float | None:
        return (self.numbers(keyword, 1) or (None,))[0]

    def whole(self, keyword: str) -> int:
        return int(self.number(keyword) or 0)


@lru_cache(maxsize=1024)
def _converted(raw: RawDataElement) -> tuple[Any, ...]:
    """Converting costs more than parsing, and most elements are the same in every slice."""
    element = convert_raw_data_element(raw)
    if element.VR == "US or SS" and element.value:  # only its bits matter here
        return (int.from_bytes(element.value[:2], "little"),)
    return _as_tuple(element.value)


def _as_tuple(value: Any) -> tuple[Any, ...]:
    if isinstance(value, MultiValue | list):
        return tuple(value)
    return () if value is None or value == "" else (value,)


def _parse(file: IO[bytes]) -> pydicom.FileDataset:
    return pydicom.dcmread(file, stop_before_pixels=True, force=True)


def read_slices(file: IO[bytes], name: str) -> list[Header] | str:
    """A header for each CT slice in the file, or the reason to skip it."""
    start = file.read(132)
    is_marked = start[128:] == b"DICM"
    # Without a preamble, a file starts with an element of group 2 or 8.
    if not is_marked and start[:2] not in (b"\2\0", b"\10\0", b"\0\10"):
        if name.lower().endswith((".dcm", ".ima")) or (not any(start) and name[-1].isdigit()):
            raise BadSliceError(f"{name} is empty or is not DICOM")
        return NOT_DICOM
    file.seek(0)
    # pydicom's warnings and errors quote header values.
    with warnings.catch_warnings(action="ignore"):
        try:
            return _headers(_parse(file), file, name)
        except BadSliceError:
            raise
        except Exception as error:
            if not is_marked:
                return NOT_DICOM
            raise BadSliceError(f"{name} has a damaged header ({type(error).__name__})") from None


def read_patient_id(file: IO[bytes]) -> str:
    """For matching and joining in memory, and nothing else. A placeholder is left blank."""
    with warnings.catch_warnings(action="ignore"):
        patient_id = Fields(_parse(file)).text("PatientID")
    return "" if is_placeholder(patient_id) else patient_id


def _headers(dataset: pydicom.FileDataset, file: IO[bytes], name: str) -> list[Header] | str:
    top, meta = Fields(dataset), Fields(dataset.file_meta)
    kind = top.text("SOPClassUID") or meta.text("MediaStorageSOPClassUID")
    if kind not in CT_CLASSES:
        if not kind and dataset.preamble is not None and not top.text("Modality"):
            raise BadSliceError(f"{name} is cut short in its header")
        # Converters save true slices as secondary captures; dose sheets have no position.
        if top.text("Modality") != "CT" or not (
            top.all("ImagePositionPatient") and top.all("Rows")
        ):
            return NOT_CT
    elif top.text("Modality") not in ("CT", ""):
        return NOT_CT
    image_type = top.text("ImageType").upper()
    if "LOCALIZER" in image_type:
        return LOCALIZER
    if top.whole("SamplesPerPixel") > 1 or top.text("PhotometricInterpretation") == "PALETTE COLOR":
        return NOT_CT
    offset = file.tell()
    if not top.whole("Rows") or not top.whole("Columns"):
        raise BadSliceError(f"{name} is cut short in its header")

    headers = []
    for frame, fields in enumerate(_frames(dataset)):
        if "DERIVED" in image_type and fields.text("RescaleType") not in ("", "HU", "HU_MOD"):
            return NOT_HU
        temporal = fields.whole("TemporalPositionIdentifier") or fields.whole(
            "TemporalPositionIndex"
        )
        headers.append(
            Header(
                tags=_shared_tags(
                    fields, meta.text("TransferSyntaxUID") or _guessed_syntax(dataset)
                ),
                position=fields.numbers("ImagePositionPatient", 3),
                frame=frame,
                offset=offset,
                instance=uid_digest(top.text("SOPInstanceUID")),
                instance_number=top.whole("InstanceNumber"),
                phase=(temporal, top.whole("AcquisitionNumber")),
            )
        )
    return headers


def _guessed_syntax(dataset: pydicom.FileDataset) -> str:
    implicit, little = dataset.original_encoding
    return IMPLICIT if implicit else EXPLICIT if little else BIG_ENDIAN


def _frames(dataset: pydicom.Dataset) -> list[Fields]:
    def groups(items: Sequence[pydicom.Dataset]) -> list[pydicom.Dataset]:
        return [group for item in items for name in FRAME_GROUPS for group in item.get(name, ())]

    if _tag("PerFrameFunctionalGroupsSequence") not in dataset:
        return [Fields(dataset)]
    shared = groups(dataset.get("SharedFunctionalGroupsSequence", ()))
    frames = dataset.PerFrameFunctionalGroupsSequence
    return [Fields(*groups([frame]), *shared, dataset) for frame in frames]


def _shared_tags(fields: Fields, syntax: str) -> SharedTags:
    series = fields.text("SeriesInstanceUID")
    study = uid_digest(fields.text("StudyInstanceUID") or series)
    number, padding = fields.number("SeriesNumber"), fields.number("PixelPaddingValue")
    limit = fields.number("PixelPaddingRangeLimit")
    return _interned(
        SharedTags(
            series=uid_digest(series),
            study=study,
            patient=patient_digest(
                fields.text("PatientID"), fields.text("PatientBirthDate"), study
            ),
            has_birth_date=bool(fields.all("PatientBirthDate")),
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
            bits_allocated=fields.whole("BitsAllocated"),
            bits_stored=fields.whole("BitsStored"),
            signed=fields.whole("PixelRepresentation") == 1,
            slope=fields.number("RescaleSlope") or 1.0,
            intercept=fields.number("RescaleIntercept"),
            padding=None
            if padding is None
            else (int(padding), int(padding if limit is None else limit)),
        )
    )


@lru_cache(maxsize=256)
def _interned(tags: SharedTags) -> SharedTags:
    return tags
