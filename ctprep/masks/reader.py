"""One mask from a volume file or a stack of pictures, on the slices of its scan."""

from dataclasses import dataclass

import numpy as np

from ctprep.errors import ScanError
from ctprep.file_grid import STANDARD
from ctprep.masks.annotations import SourceMask
from ctprep.masks.blocks import Block, gather
from ctprep.masks.decoding import picture_planes, volume_planes
from ctprep.masks.listing import MaskFile
from ctprep.masks.names import path_key
from ctprep.masks.placing import place
from ctprep.sources.dicom.order import directions
from ctprep.sources.dicom.reader import SeriesReader
from ctprep.sources.dicom.records import Slice
from ctprep.sources.images import Pictures
from ctprep.sources.orientation import Reorientation
from ctprep.sources.scan import Reader, fingerprint
from ctprep.sources.slice_names import gaps_in_numbering, stem
from ctprep.sources.stated_orientation import standard_axes
from ctprep.sources.volumes.files import VolumeFiles
from ctprep.sources.volumes.reader import VolumeReader
from ctprep.support.text import natural_key
from ctprep.volume import Volume

STATE_IT = (
    "pass --orientation with the directions in which its slices, rows and columns grow, such as "
    "IPL for head first with the front at the top"
)


@dataclass(frozen=True)
class FileMask:
    name: str
    file: MaskFile
    scan: Reader | None  # a mask with no geometry follows the scan's files
    orientation: str | None  # as the user stated it

    @property
    def fingerprint(self) -> str:
        return fingerprint([(self.file.fingerprint, self.orientation)])

    def read(self, volume: Volume) -> SourceMask:
        try:
            if isinstance(self.file.content, Pictures):
                return self._from_pictures(self.file.content, volume)
            return self._from_volume(self.file.content, volume)
        except ScanError as error:
            cause = str(error).removeprefix(f"{self.file.path}: ")
            raise ScanError(f"the mask {self.file.location}: {cause}") from None

    def _from_volume(self, files: VolumeFiles, volume: Volume) -> SourceMask:
        header = files.header()
        block, affine = gather(volume_planes(files, header)), header.affine
        has_geometry = affine is not None and not header.identity
        if isinstance(self.scan, VolumeReader) and not (has_geometry and volume.geometry):
            own = self.scan.files.header()
            if not has_geometry or (own.affine is not None and np.allclose(own.affine, affine)):  # type: ignore[arg-type]
                _require_shape(header.shape, own.shape)
                if volume.orientation:
                    return _by_code(block, volume.orientation, volume)
                affine, has_geometry = own.affine, True
        if affine is not None and has_geometry:
            affine = affine[:, [2, 1, 0, 3]]
            if volume.geometry:
                return place(block, affine, volume.geometry, volume.shape)
            if not (self.orientation and volume.orientation):
                raise ScanError(
                    "it has a geometry, but the scan has none to check it by. Crop the DICOM or "
                    f"volume that it was drawn on, or, for a scan of pictures, {STATE_IT}"
                )
            return _by_code(block, _code_of(affine), volume)
        # Square slices fit both ways, and programs differ on which axis is the row.
        is_plain = isinstance(self.scan, Pictures) and len(set(header.shape)) == 3
        if not (code := self.orientation or (is_plain and volume.orientation)):
            raise ScanError(
                f"it has no geometry. Save it with the scan's, or {STATE_IT}. Its columns are "
                "the fastest axis in the file"
            )
        return _by_code(block, code, volume)

    def _from_pictures(self, pictures: Pictures, volume: Volume) -> SourceMask:
        order = list(range(len(pictures.names)))
        if isinstance(self.scan, SeriesReader):
            slices = self.scan.slices()
            block = gather(picture_planes(pictures, _series_order(pictures, slices)))
            if axes := directions(slices[0].tags):
                turn = Reorientation.of(*axes)
                flips = (False, turn.flip_rows, turn.flip_columns)
                block = block.turned((0, 2, 1) if turn.transpose else (0, 1, 2), flips)
            return _by_code(block, volume.orientation or STANDARD, volume)
        if isinstance(self.scan, Pictures):
            _require_count(pictures, len(self.scan.names))
            if gaps_in_numbering(pictures.names) != gaps_in_numbering(self.scan.names):
                raise ScanError(
                    "its pictures and the scan's skip different numbers; name each as its slice"
                )
        elif not self.orientation:
            raise ScanError(f"its pictures do not say how they lie in the scan's file; {STATE_IT}")
        code = volume.orientation or self.orientation or STANDARD
        return _by_code(gather(picture_planes(pictures, order)), code, volume)


def _series_order(pictures: Pictures, slices: list[Slice]) -> list[int]:
    """For each slice, its picture: the one of the same name, or else the one in the same place."""
    _require_count(pictures, len(slices))
    names = [each.file.name for each in slices]
    numbers = {path_key(stem(name)): index for index, name in enumerate(pictures.names)}
    keys = [path_key(name.lower().removesuffix(".dcm").removesuffix(".ima")) for name in names]
    if len(numbers) == len(names) and numbers.keys() == set(keys):
        return [numbers[key] for key in keys]
    order = list(range(len(names)))
    places = [(natural_key(each.path), each.header.frame) for each in slices]
    if (by_name := sorted(order, key=places.__getitem__)) not in (order, order[::-1]):
        raise ScanError(
            "the names of the scan's files are not in the order of its slices, so the order of "
            "the pictures would be a guess. Name each picture as its DICOM file"
        )
    return by_name


def _require_count(pictures: Pictures, slices: int) -> None:
    if len(pictures.names) != slices:
        raise ScanError(
            f"it has {len(pictures.names):,} pictures, and the scan has {slices:,} slices. Give "
            "every slice a picture, even where it is empty"
        )


def _require_shape(mask: tuple[int, ...], scan: tuple[int, ...]) -> None:
    if mask != scan:
        raise ScanError(
            f"its size is {' × '.join(map(str, mask))}, and the scan's is "
            f"{' × '.join(map(str, scan))}. They must be equal unless both have a geometry; save "
            "the mask on the scan's grid"
        )


def _by_code(block: Block, code: str, volume: Volume) -> SourceMask:
    """`code` gives the directions in which the block's axes grow."""
    axes = standard_axes(code)
    turned = block.turned(axes, [code[axis] not in STANDARD for axis in axes])
    _require_shape(turned.shape, (len(volume.files), *volume.shape))
    return turned.as_mask()


def _code_of(affine: np.ndarray) -> str:
    from nibabel.orientations import aff2axcodes

    letters = aff2axcodes(np.vstack([np.nan_to_num(affine), [0, 0, 0, 1]]), ("RL", "AP", "IS"))
    if None in letters:
        raise ScanError("it has a spacing of zero or invalid directions; save it again")
    return "".join(letters)
