"""Large inputs, made by repeating real scans."""

import io
import shutil
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from copy import deepcopy
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import imagecodecs
import numpy as np
import pydicom
import SimpleITK
from pydicom.encaps import encapsulate
from pydicom.uid import JPEGLosslessSV1, generate_uid

from benchmarks.peers import read_series
from benchmarks.timing import SHARED

LIDC = SHARED / "dicom/lidc-0001.zip"
SCANNERS = (LIDC, SHARED / "dicom/petct-a0002-two-series.zip", SHARED / "annotated/ibsi.zip")

Series = list[pydicom.Dataset]


def kept(folder: Path, write: Callable[[Path], object]) -> Path:
    """Let `write` fill the folder, unless an earlier run has finished doing so."""
    if not folder.exists():
        unfinished = folder.with_name(f"{folder.name}.unfinished")
        shutil.rmtree(unfinished, ignore_errors=True)
        unfinished.mkdir(parents=True)
        write(unfinished)
        unfinished.rename(folder)
    return folder


def label(paths: Sequence[Path]) -> str:
    """A folder name that tells the inputs made from these paths from others."""
    return f"{paths[0].stem}-{zlib.crc32(repr([p.resolve() for p in paths]).encode()):08x}"


def _contents(source: Path) -> Iterator[bytes]:
    if source.is_dir():
        yield from (path.read_bytes() for path in sorted(source.rglob("*")) if path.is_file())
    else:
        with zipfile.ZipFile(source) as files:
            yield from map(files.read, files.namelist())


def read_patient(source: Path) -> list[Series]:
    """The series of pictures in a zip or folder."""
    found = defaultdict(list)
    for data in _contents(source):
        if data[128:132] == b"DICM" and "PixelData" in (image := pydicom.dcmread(io.BytesIO(data))):
            found[image.SeriesInstanceUID].append(image)
    if not found:
        raise SystemExit(f"{source} holds no DICOM series")
    return [*found.values()]


@dataclass(frozen=True)
class Dicom:
    """`folder` holds PATIENT/SERIES/FILE. Other forms of the same scans are put beside it."""

    folder: Path

    @classmethod
    def repeated(cls, work: Path, sources: Sequence[Path], slices: int, length: int = 0) -> "Dicom":
        """Each source is repeated equally often, until there are at least `slices`.

        With `length`, every series is stretched to that many slices.
        """
        folder = work / f"{label(sources)}-{slices}{f'-of-{length}' * bool(length)}" / "dicom"
        return cls(kept(folder, partial(_write_copies, sources, slices, length)))

    @property
    def series(self) -> list[Path]:
        return sorted(self.folder.glob("*/*"))

    @property
    def slices(self) -> int:
        return len([*self.folder.glob("*/*/*")])

    def jpeg_lossless(self) -> Path:
        def write(folder: Path) -> None:
            for path in self.folder.glob("*/*/*"):
                target = folder / path.relative_to(self.folder)
                target.parent.mkdir(parents=True, exist_ok=True)
                _compressed(pydicom.dcmread(path)).save_as(target)

        return kept(self.folder.with_name("jpeg-lossless"), write)

    def volumes(self, suffix: str, *, is_compressed: bool) -> Path:
        name = suffix[1:] + "-compressed" * is_compressed
        return self._files(name, suffix, is_compressed, lambda image: image)

    def masks(self) -> Path:
        return self._files("masks", ".nii.gz", True, _ragged_mask)

    def _files(self, name: str, suffix: str, is_compressed: bool, change: Callable) -> Path:
        """A file for each series, named by its UID."""

        def write(folder: Path) -> None:
            first: dict[str, Path] = {}  # by the name that the copies of a series share
            for series in self.series:
                uid = pydicom.dcmread(next(series.iterdir())).SeriesInstanceUID
                path = folder / f"{uid}{suffix}"
                if first.setdefault(series.name, path) == path:
                    SimpleITK.WriteImage(change(read_series(series)), path, is_compressed, 6)
                else:
                    shutil.copy(first[series.name], path)

        return kept(self.folder.with_name(name), write)


def _stretched(series: Series, length: int) -> Series:
    """Slices are repeated, and spread evenly between the series' two ends."""
    ordered = sorted(series, key=lambda image: float(image.ImagePositionPatient[2]))
    ends = (float(ordered[end].ImagePositionPatient[2]) for end in (0, -1))
    result = [deepcopy(ordered[number * len(series) // length]) for number in range(length)]
    for number, z in enumerate(np.linspace(*ends, length).round(4).tolist()):
        image = result[number]
        image.ImagePositionPatient[2] = image.SliceLocation = z
        image.InstanceNumber = number + 1
    return result


def _write_copies(sources: Sequence[Path], slices: int, length: int, folder: Path) -> None:
    """Each copy is another patient's, so that each costs a slow digest.

    pydicom writes back the bytes of the elements that are not touched, private ones included.
    """
    patients = [read_patient(source) for source in sources]
    if length:
        patients = [[_stretched(series, length) for series in patient] for patient in patients]
    copies = -(-slices // sum(len(series) for patient in patients for series in patient))
    for copy in range(copies):
        for source, patient in enumerate(patients):
            name, study, frame = f"P{copy * len(patients) + source}", generate_uid(), generate_uid()
            for number, series in enumerate(patient):
                target, uid = folder / name / f"series-{source}-{number}", generate_uid()
                target.mkdir(parents=True)
                for index, image in enumerate(series):
                    identify(image, name, study, frame, uid, generate_uid())
                    image.save_as(target / f"{index}.dcm")


def identify(
    image: pydicom.Dataset, patient: str, study: str, frame: str, series: str, instance: str
) -> None:
    image.PatientID, image.StudyInstanceUID = patient, study
    image.FrameOfReferenceUID, image.SeriesInstanceUID = frame, series
    image.SOPInstanceUID = image.file_meta.MediaStorageSOPInstanceUID = instance
    if image.get("PatientName"):
        image.PatientName = patient


def _compressed(image: pydicom.Dataset) -> pydicom.Dataset:
    stream = imagecodecs.jpeg8_encode(
        image.pixel_array.view("u2"), lossless=True, predictor=1, bitspersample=16
    )
    image.PixelData = encapsulate([stream])
    image["PixelData"].VR, image["PixelData"].is_undefined_length = "OB", True
    image.file_meta.TransferSyntaxUID = JPEGLosslessSV1
    return image


def _ragged_mask(image: SimpleITK.Image) -> SimpleITK.Image:
    """All that is darker than −500 HU in the middle of each slice."""
    mask = SimpleITK.GetArrayFromImage(image < -500)
    edge = mask.shape[1] // 5
    mask[:, :edge] = mask[:, -edge:] = mask[..., : edge // 2] = mask[..., -edge // 2 :] = 0
    result = SimpleITK.GetImageFromArray(mask)
    result.CopyInformation(image)
    return result
