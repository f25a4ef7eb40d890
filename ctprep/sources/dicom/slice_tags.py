"""From the values in a header to what is kept of each slice."""

from collections.abc import Iterable
from functools import lru_cache

from ctprep.errors import BadSliceError
from ctprep.identity import patient_digest, uid_digest
from ctprep.sources.dicom import kinds
from ctprep.sources.dicom.records import Header, SharedTags
from ctprep.sources.dicom.values import Values


def slice_headers(
    top: Values, frames: Iterable[Values], sop_class: str, syntax: str, offset: int, name: str
) -> list[Header] | str:
    """A header for each frame, or why to skip the file. An ordinary file's one frame is `top`."""
    image_type = top.text("ImageType").upper()
    if reason := kinds.reason_to_skip(top, sop_class, image_type):
        return reason
    headers = []
    for frame, fields in enumerate(frames):
        units = fields.text("RescaleType").upper()
        if kinds.is_declared_map(image_type, units):
            return kinds.NOT_HU
        map_name = kinds.map_named(image_type, units)
        tags = _shared_tags(fields, syntax, sop_class, map_name, enhanced=fields is not top)
        if not tags.rows or not tags.columns:
            raise BadSliceError(f"{name} is cut short in its header")
        headers.append(slice_header(tags, top, frame, offset, fields))
    return headers


def slice_header(tags: SharedTags, top: Values, frame: int, offset: int, own: Values) -> Header:
    """`top` has the file's values, and `own` the frame's."""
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


def _shared_tags(
    fields: Values, syntax: str, sop_class: str, map_name: str | None, enhanced: bool
) -> SharedTags:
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
            enhanced=enhanced,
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
    fields: Values, slope: float | None, intercept: float | None, map_name: str | None
) -> str | None:
    if map_name:
        return (
            f"is marked {map_name}, so it is a map computed from CT and not in HU; leave it out "
            "with --series best or --exclude"
        )
    if fields.has_items("ModalityLUTSequence"):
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
