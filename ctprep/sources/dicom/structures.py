"""The header of an RTSTRUCT or SEG file: what it refers to, and which ROIs it has."""

from collections.abc import Iterator
from typing import NamedTuple

from pydicom import Dataset

from ctprep.identity import uid_digest
from ctprep.sources.dicom.fields import Fields
from ctprep.sources.dicom.records import BLANK, Structures, name_digests

FRAMES = "ReferencedFrameOfReferenceSequence"
RT_SERIES = (FRAMES, "RTReferencedStudySequence", "RTReferencedSeriesSequence")
SEG_SERIES = ("ReferencedSeriesSequence",)
SEG_SERIES_ELSEWHERE = ("StudiesContainingOtherReferencedInstancesSequence", *SEG_SERIES)
SEG_SOURCES = ("PerFrameFunctionalGroupsSequence", "DerivationImageSequence", "SourceImageSequence")


class Roi(NamedTuple):
    number: int
    name: str
    description: str = ""  # of a segment, whose label is often only its kind of tissue


def items(dataset: Dataset, *sequences: str) -> Iterator[Dataset]:
    """The items of the innermost of some nested sequences."""
    for item in dataset.get(sequences[0]) or ():
        yield from items(item, *sequences[1:]) if sequences[1:] else [item]


def list_rois(dataset: Dataset) -> list[Roi]:
    def text(item: Dataset, keyword: str) -> str:
        return str(item.get(keyword) or "")  # pydicom applies the character set

    return [
        Roi(int(item.ROINumber), text(item, "ROIName"))
        for item in items(dataset, "StructureSetROISequence")
    ] + [
        Roi(int(item.SegmentNumber), text(item, "SegmentLabel"), text(item, "SegmentDescription"))
        for item in items(dataset, "SegmentSequence")
    ]


def read_structures(dataset: Dataset) -> Structures:
    try:
        return _structures(dataset)
    except Exception:  # damage here must not fail the scan that lies beside the file
        return Structures()


def _structures(dataset: Dataset) -> Structures:
    paths = (RT_SERIES, SEG_SERIES, SEG_SERIES_ELSEWHERE)
    series = [item for path in paths for item in items(dataset, *path)]
    images = [
        image
        for item in series
        for sequence in ("ContourImageSequence", "ReferencedInstanceSequence")
        for image in items(item, sequence)
    ] or [*items(dataset, "SourceImageSequence"), *items(dataset, *SEG_SOURCES)]
    # A structure set may list further frames of reference, in which it has no ROI.
    frames = _digests([*items(dataset, "StructureSetROISequence")], "ReferencedFrameOfReferenceUID")
    rois = [(roi.number, name_digests(roi.name, roi.description)) for roi in list_rois(dataset)]
    return Structures(
        study=uid_digest(Fields(dataset).text("StudyInstanceUID")),
        series=_digests(series, "SeriesInstanceUID"),
        instances=_digests(images, "ReferencedSOPInstanceUID"),
        frames_of_reference=frames
        or _digests([dataset, *items(dataset, FRAMES)], "FrameOfReferenceUID"),
        rois=rois or None,
    )


def _digests(datasets: list[Dataset], keyword: str) -> list[str]:
    return sorted({uid_digest(Fields(each).text(keyword)) for each in datasets} - {BLANK})
