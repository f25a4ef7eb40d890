"""Reading one named ROI of a scan, in the worker."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import IO, TYPE_CHECKING, NamedTuple, cast

import numpy as np

from ctprep.errors import ScanError
from ctprep.masks.annotations import SourceMask
from ctprep.sources.folder import File, Folder
from ctprep.sources.scan import fingerprint
from ctprep.volume import Volume

if TYPE_CHECKING:
    from pydicom import Dataset


class RoiInFile(NamedTuple):
    folder: Folder
    file: File
    number: int
    is_direct: bool  # whether the file refers to this scan's own images

    @property
    def path(self) -> str:
        return self.folder.below(self.file.name)


@dataclass(frozen=True)
class RoiReader:
    name: str
    rois: tuple[RoiInFile, ...]  # more than one only if they are copies, or else the scan fails

    @property
    def fingerprint(self) -> str:
        return fingerprint((*roi.file, roi.number, roi.is_direct) for roi in self.rois)

    def read(self, volume: Volume) -> SourceMask:
        first, *others = self.rois
        mask = self._read(first, volume)
        for other in others:
            copy = self._read(other, volume)
            if copy.corner != mask.corner or not np.array_equal(copy.block, mask.block):
                raise ScanError(self._ambiguity(first, other))
        return mask

    def _read(self, roi: RoiInFile, volume: Volume) -> SourceMask:
        from ctprep.masks.dicom.planes import RoiError
        from ctprep.masks.dicom.rtstruct import read_contours
        from ctprep.masks.dicom.seg import read_segment

        with opened(roi.folder, roi.file) as (dataset, rest):
            try:
                if volume.geometry is None:
                    raise RoiError(
                        "cannot be placed, as the scan has no usable position or spacing"
                    )
                read = read_segment if "SegmentSequence" in dataset else read_contours
                return read(dataset, rest, roi.number, volume.geometry, volume.shape, roi.is_direct)
            except RoiError as error:
                raise ScanError(f"the ROI {self.name!r} in {roi.path} {error}") from None

    def _ambiguity(self, first: RoiInFile, other: RoiInFile) -> str:
        if first.path == other.path:
            return (
                f"{first.path} has two different ROIs named {self.name!r} (numbers {first.number} "
                f"and {other.number}); rename one, or give a segment's description to --roi"
            )
        return (
            f"{first.path} and {other.path} give different ROIs named {self.name!r}; move the one "
            "that you do not want out of the SOURCE"
        )


@contextmanager
def opened(folder: Folder, file: File) -> Iterator[tuple["Dataset", IO[bytes]]]:
    """The header of an RTSTRUCT or SEG, and its bytes from the contours or pixels on."""
    from ctprep.sources.dicom.header import parse_header

    # pydicom's warnings and errors quote header values.
    with folder.open(file.name) as stream, warnings.catch_warnings(action="ignore"):
        try:
            dataset = parse_header(stream)
            is_deflated = dataset.buffer not in (None, stream)
            yield dataset, cast(IO[bytes], dataset.buffer) if is_deflated else stream
        except (ScanError, MemoryError):
            raise
        except Exception as error:
            raise ScanError(
                f"{folder.below(file.name)} is damaged or cut short ({type(error).__name__}); "
                "export or fetch it again"
            ) from None
