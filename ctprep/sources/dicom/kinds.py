"""Telling CT slices from the other DICOM files that come with them."""

import re

from ctprep.sources.dicom.records import CAPTURE, LOCALIZER
from ctprep.sources.dicom.values import Values

NOT_CT = "DICOM files that are not CT images"
NOT_HU = "maps computed from CT, which are not in HU"

CT_CLASSES = {f"1.2.840.10008.5.1.4.1.1.{end}" for end in ("2", "2.1", "2.2")}
# RT Structure Set, Segmentation and Label Map Segmentation.
STRUCTURE_CLASSES = {f"1.2.840.10008.5.1.4.1.1.{end}" for end in ("481.3", "66.4", "66.7")}
ROI_CONTOURS = 0x30060039
CAPTURE_WORDS = re.compile(
    r"SCREEN.?(SAVE|SHOT|CAPTURE)|SUMMARY|DOSE.?(INFO|RE[PC]OR)|PATIENT.PROTOCOL"
)
# Rescale Types. US is "unspecified", which SimpleITK and other writers put on any image.
HU_UNITS = re.compile(r"|US|UNSPECIFIED|H\.?U\b.*|HU_MOD|HOUN.*")
OTHER_UNITS = re.compile(r"Z.?EFF|^EDW?$|MG/?ML|UG/CM|^PCT$|^OD$")
# Image Types of multi-energy and perfusion maps.
MAP_TYPES = re.compile(
    r"\b(Z.?EFF|EFF_ATOMIC_NUM|ELECTRON_DENSITY|MAT_(SPECIFIC|FRACTIONAL|VALUE_BASED)"
    r"|R?CB[FV]|MTT|TTP)\b"
)


def reason_to_skip(top: Values, sop_class: str, image_type: str) -> str | None:
    is_ct_class, modality = sop_class in CT_CLASSES, top.text("Modality").upper()
    if modality != "CT" and (modality or not is_ct_class):
        return NOT_CT
    # Converters save true slices as secondary captures too, but give them a position.
    if not is_ct_class and not (top.all("ImagePositionPatient") and top.all("Rows")):
        return NOT_CT
    if "LOCALIZER" in image_type:
        return LOCALIZER
    if top.whole("SamplesPerPixel") > 1 or top.text("PhotometricInterpretation") == "PALETTE COLOR":
        return NOT_CT
    if not is_ct_class or not image_type.startswith("ORIGINAL\\PRIMARY"):
        description = f"{image_type} {top.text('SeriesDescription').upper()}"
        has_no_hu = top.whole("BitsAllocated") <= 8 and not top.all("RescaleIntercept")
        if CAPTURE_WORDS.search(description) or (has_no_hu and not is_ct_class):
            return CAPTURE
    return None


def is_declared_map(image_type: str, units: str) -> bool:
    """Whether the header says plainly that this is a derived image, and not in HU."""
    if "DERIVED" not in image_type:
        return False
    return not HU_UNITS.fullmatch(units) or (units != "HU" and bool(MAP_TYPES.search(image_type)))


def map_named(image_type: str, units: str) -> str | None:
    """The word that shows an image to be a map, where the rest of its header denies it."""
    found = OTHER_UNITS.search(units) or MAP_TYPES.search(image_type)
    return found[0] if found else None
