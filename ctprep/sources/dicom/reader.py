"""One DICOM series as a volume."""

import threading
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ctprep.errors import ScanError
from ctprep.params import ReadOptions
from ctprep.sources.dicom.pixels import read_frames
from ctprep.sources.dicom.records import Header, SharedTags
from ctprep.sources.folder import File, Folder
from ctprep.sources.orientation import Reorientation, geometry_flags
from ctprep.volume import Geometry, HuScale, SliceVolume, Window

AIR_HU = -1000


class Slice(NamedTuple):
    folder: Folder
    file: File
    header: Header

    @property
    def path(self) -> str:
        return self.folder.below(self.file.name)


def directions(tags: SharedTags) -> tuple[np.ndarray, np.ndarray]:
    """Unit steps down a column and along a row."""
    right, down = np.reshape(tags.orientation or (), (2, 3))
    return down, right


@dataclass(frozen=True)
class SeriesReader:
    slices: tuple[Slice, ...]  # head first
    damaged: tuple[str, ...]  # why some files beside these could not be parsed
    repeats: int  # other images at the same positions, left out

    def open(self, window: Window, options: ReadOptions) -> "Series":
        return Series(self, window)

    def patient_id(self) -> str:
        """Read from a file, since no cache may hold it."""
        from ctprep.sources.dicom.header import read_patient_id

        with self.slices[0].folder.open(self.slices[0].file.name) as file:
            return read_patient_id(file)


class Series(SliceVolume):
    def __init__(self, reader: SeriesReader, window: Window) -> None:
        self._slices, self._window = reader.slices, window
        tags = reader.slices[0].header.tags
        down, right = directions(tags)
        self._turn = Reorientation.of(down, right)
        shape = (tags.rows, tags.columns)
        geometry = None
        if min(tags.spacing) > 0:
            positions = np.array([each.header.position for each in reader.slices])
            steps = (down * tags.spacing[0], right * tags.spacing[1])
            geometry = self._turn.moved(Geometry(positions, *steps), shape)
        turned = (shape[1], shape[0]) if self._turn.transpose else shape
        super().__init__([each.path for each in reader.slices], turned, geometry)
        self.unreadable = list(reader.damaged)
        self.flags = geometry_flags(geometry) if geometry else {}
        if reader.repeats:
            self.flags["repeated-slices"] = f"left out {reader.repeats} at positions already taken"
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
            for frame, values in enumerate(read_frames(file, first.header, first.path)):
                if (index := indices.get(frame)) is not None:
                    scale = _scale(self._slices[index], values)
                    loaded[index] = self._hold_hu(
                        index, self._turn.apply(values), self._window, scale
                    )
            if first.folder.inside is not None:
                file.read(2**20)  # a zip checks an entry's CRC at its end
        return loaded


def _scale(source: Slice, values: np.ndarray) -> HuScale:
    tags = source.header.tags
    if tags.intercept is None and not tags.signed:
        raise ScanError(f"{source.path} has no Rescale Intercept, so no HU; export it again")
    intercept, padding = tags.intercept or 0.0, None
    if tags.padding is not None:
        # Files give this value as signed or unsigned at will.
        low, high = sorted(np.array(tags.padding).astype(values.dtype).tolist())
        # Padding that reads as air needs no help, and true padding fills the corners.
        if high * tags.slope + intercept > AIR_HU and low <= values[0, 0] <= high:
            padding = (low, high)
    bits = tags.bits_stored if 0 < tags.bits_stored < tags.bits_allocated else None
    return HuScale(tags.slope, intercept, bits, padding)
