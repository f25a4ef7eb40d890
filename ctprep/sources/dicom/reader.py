"""One DICOM series as a volume."""

import os
import threading
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from ctprep.errors import ScanError
from ctprep.file_grid import FileGrid
from ctprep.geometry import Geometry
from ctprep.identity import is_placeholder
from ctprep.methods import hounsfield
from ctprep.params import ReadOptions
from ctprep.sources.dicom.order import POSITION, directions, ordered_by
from ctprep.sources.dicom.pixels import Frame, read_frames
from ctprep.sources.dicom.records import SharedTags, Slice, unpack_slices
from ctprep.sources.dicom.templates import read_patient_id
from ctprep.sources.folder import Folder
from ctprep.sources.orientation import Reorientation, geometry_flags
from ctprep.support.spool import Parcel
from ctprep.support.text import counted
from ctprep.support.vocabulary import NEGATIVE, POSITIVE, TEST, TRAIN, VAL, named_folders
from ctprep.volume import HuScale, SliceVolume, Window

AIR_HU = -1000
SPACING_TOLERANCE = 0.002  # one pixel in 512


@dataclass(frozen=True, slots=True)
class SeriesReader:
    parcel: Parcel
    first: tuple[Folder, str]  # the file of its first slice
    damaged: tuple[str, ...]  # why some files beside these could not be parsed
    repeats: int  # other images at the same positions, left out

    def slices(self) -> list[Slice]:
        """Head first. They are unpacked on every call, so that no run holds them all."""
        return unpack_slices(self.parcel)

    def open(self, window: Window, options: ReadOptions) -> "Series":
        return Series(self, window, options)

    def patient_id(self) -> str:
        """For matching and joining in memory; no cache may hold it. A placeholder is blank."""
        patient_id = read_patient_id(*self.first)
        return "" if is_placeholder(patient_id) else patient_id


class Series(SliceVolume):
    def __init__(self, reader: SeriesReader, window: Window, options: ReadOptions) -> None:
        self._slices = slices = reader.slices()
        self._window = window
        tags = slices[0].tags
        axes, order = directions(tags), ordered_by(slices)
        self._turn = Reorientation.of(*axes) if axes else Reorientation(False, False, False)
        shape = (tags.rows, tags.columns)
        turned = (shape[1], shape[0]) if self._turn.transpose else shape
        super().__init__([each.path for each in slices], turned, None, window)
        self.unreadable = list(reader.damaged)
        self.flags = _spacing_flags(slices) | _filing_flags(slices)
        if axes and order == POSITION:
            self.orientation = None
            if min(tags.spacing) > 0:
                positions = np.array([each.header.position for each in slices])
                steps = (axes[0] * tags.spacing[0], axes[1] * tags.spacing[1])
                geometry = self._turn.moved(Geometry(positions, *steps), shape)
                # A geometry has one spacing, so it would misplace the other slices.
                self.geometry = None if "mixed-spacing" in self.flags else geometry
                self.flags |= geometry_flags(geometry)
        else:
            lacking = "Image Orientation" if order == POSITION else POSITION
            self.flags["no-geometry"] = (
                f"its headers lack a usable {lacking}; it is ordered by {order}"
            )
        # Other programs stack a series along the normal of its slices.
        rises = bool(self.geometry and axes and np.cross(axes[1], axes[0])[2] > 0)
        flips = (rises, self._turn.flip_rows, self._turn.flip_columns)
        self.file_grid = FileGrid.of((0, 2, 1) if self._turn.transpose else (0, 1, 2), flips)
        if reader.repeats:
            self.flags["repeated-slices"] = (
                f"left out {counted(reader.repeats, 'image')} at the same position as another slice"
            )
        _check_rescale(slices, options)
        self._ready: dict[int, np.ndarray] = {}
        self._one_at_a_time = threading.Lock()

    def load(self, index: int) -> np.ndarray:
        if self._slices[index].header.tags.frames == 1:
            return self._decode({0: index})[index]
        # Frames can only be read in order, so the first that is needed brings its whole file.
        with self._one_at_a_time:
            if index not in self._ready:
                name = self.files[index]
                wanted = {s.header.frame: i for i, s in enumerate(self._slices) if s.path == name}
                self._ready |= self._decode(wanted)
            return self._ready.pop(index)

    def _decode(self, indices: dict[int, int]) -> dict[int, np.ndarray]:
        """`indices` gives the slice of each wanted frame of one file."""
        first = self._slices[next(iter(indices.values()))]
        loaded = {}
        with first.folder.open(first.file.name) as file:
            for number, frame in enumerate(read_frames(file, first.header, first.path)):
                if (index := indices.get(number)) is not None:
                    scale = _scale(self._slices[index], frame)
                    values = self._turn.apply(frame.values)
                    loaded[index] = self._hold_hu(index, values, self._window, scale)
            if first.folder.inside is not None:
                file.seek(0, os.SEEK_END)  # a zip checks an entry's CRC at its end
        return loaded


def _spacing_flags(slices: list[Slice]) -> dict[str, str]:
    spacings = np.array([each.tags.spacing for each in slices])
    low, high = spacings.min(axis=0), spacings.max(axis=0)
    axis = (high - low).argmax()
    if high[axis] - low[axis] <= SPACING_TOLERANCE * high[axis]:
        return {}
    return {"mixed-spacing": f"its pixels are from {low[axis]:.3g} to {high[axis]:.3g} mm wide"}


def _filing_flags(slices: list[Slice]) -> dict[str, str]:
    filings = {named_folders(each.folder.path) for each in slices}
    names = frozenset.union(*filings) - frozenset.intersection(*filings)
    flags = {}
    if {POSITIVE, NEGATIVE} <= names:
        flags["label-conflict"] = "its slices lie in both positive and negative folders"
    if len(splits := sorted(names & {TRAIN, VAL, TEST})) > 1:
        flags["split-leak"] = f"its slices lie in {' and '.join(splits)} folders"
    return flags


def _check_rescale(slices: list[Slice], options: ReadOptions) -> None:
    """A slope or intercept is never guessed. With --hu-offset, the user vouches for the values."""
    for name in ("intercept", "slope"):
        lacking = [each for each in slices if getattr(each.tags, name) is None]
        if not lacking:
            continue
        fault = f"{lacking[0].path} has no Rescale {name.title()}"
        if len(lacking) < len(slices):
            raise ScanError(f"{fault}, unlike the other slices; export the series again")
        if options.hu_offset is None:
            raise ScanError(f"{fault}, and {_advice(slices[len(slices) // 2])}")


def _advice(source: Slice) -> str:
    """The end of a message that names the --hu-offset which suits this slice."""
    with source.folder.open(source.file.name) as file:
        frame = next(read_frames(file, source.header, source.path))
    try:
        hounsfield.correction(_scale(source, frame).to_hu(frame.values.ravel()), None)
    except ScanError as error:
        return str(error)
    return "ctprep does not guess it. To use the values as they stand, pass --hu-offset 0"


def _scale(source: Slice, frame: Frame) -> HuScale:
    plain, padded = _scales(source.tags, frame.values.dtype, frame.bits)
    # True padding fills the corners.
    is_padded = padded.padding and padded.padding[0] <= frame.values[0, 0] <= padded.padding[1]
    return padded if is_padded else plain


@lru_cache(maxsize=16)
def _scales(tags: SharedTags, dtype: np.dtype, bits: int) -> tuple[HuScale, HuScale]:
    """Without and with the padding that the header gives."""
    used = bits if 0 < bits < tags.bits_allocated else None
    plain = HuScale(tags.slope or 1.0, tags.intercept or 0.0, used)
    if tags.padding is None:
        return plain, plain
    # Files give this value as signed or unsigned at will.
    low, high = sorted(np.array(tags.padding).astype(dtype).tolist())
    needs_help = high * plain.slope + plain.intercept > AIR_HU  # or else it reads as air already
    return plain, replace(plain, padding=(low, high)) if needs_help else plain
