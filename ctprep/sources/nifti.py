"""NIfTI files, read slab by slab so that only 8-bit voxels are ever held whole."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import IO, Any

import numpy as np

from ctprep.errors import ScanError
from ctprep.params import STANDARD_WINDOW, ReadOptions, check_size
from ctprep.sources.folder import Folder
from ctprep.sources.orientation import Reorientation, geometry_flags
from ctprep.volume import ArrayVolume, Geometry, HuScale, Window

SUFFIXES = (".nii", ".nii.gz")
HEADER_BYTES = {1: 348, 2: 540}
MILLIMETRES = {1: 1000.0, 3: 0.001}  # by the header's code; the rest mean millimetres
SLAB_VOXELS = 2**18
# Any CT holds air or lung; masks, MR and normalised volumes hold nothing this low.
AIR_BELOW_HU = -300
FORMS_AGREE_MM = 0.1


@contextmanager
def _opened(folder: Folder, name: str) -> Iterator[tuple[Any, IO[bytes]]]:
    """The header, and the stream at the start of the voxels."""
    import nibabel
    from isal import igzip
    from isal.igzip_lib import IsalError
    from nibabel.spatialimages import HeaderDataError

    try:
        with folder.open(name) as raw:
            zipped = raw.read(2) == b"\x1f\x8b"
            raw.seek(0)
            file: Any = igzip.IGzipFile(fileobj=raw) if zipped else raw
            block = file.read(HEADER_BYTES[2])
            kinds = {1: nibabel.Nifti1Header, 2: nibabel.Nifti2Header}
            version = next((v for v, kind in kinds.items() if kind.may_contain_header(block)), None)
            if version is None:
                raise ScanError("it has no NIfTI header")
            header = kinds[version](block[: HEADER_BYTES[version]], check=False)
            with nibabel.imageglobals.LoggingOutputSuppressor():
                header.check_fix()
            file.seek(max(header.get_data_offset(), HEADER_BYTES[version] + 4))
            yield header, file
    except (ScanError, HeaderDataError, IsalError) as error:  # type: ignore[misc]
        path = folder.below(name)
        raise ScanError(str(error) if path in str(error) else f"{path}: {error}") from None


def _layout(header: Any) -> tuple[tuple[int, ...], np.ndarray, list[int]]:
    """The shape in file order, the affine to LPS in mm, and the axes as slice, row, column."""
    from nibabel.orientations import io_orientation

    shape = (*header.get_data_shape(), 1, 1)
    if math.prod(shape[3:]) != 1:
        raise ScanError(f"it holds {math.prod(shape[3:])} time points; save each as a file")
    if header.get_data_dtype().kind not in "iuf" or min(shape) < 1:
        raise ScanError("its voxels are not plain numbers, so it is no CT volume; leave it out")
    if not header["sform_code"] and not header["qform_code"]:
        raise ScanError("it has neither a qform nor an sform, so up is unknown; convert it again")
    scale = MILLIMETRES.get(int(header["xyzt_units"]) % 8, 1.0)
    affine = np.diag([-scale, -scale, scale]) @ header.get_best_affine()[:3]
    if not np.isfinite(affine).all() or np.linalg.matrix_rank(affine[:, :3]) < 3:
        raise ScanError("its affine is degenerate; convert it again")
    patient_axes = io_orientation(header.get_best_affine())[:, 0].tolist()
    return shape[:3], affine, [patient_axes.index(axis) for axis in (2, 1, 0)]


def count_slices(folder: Folder, name: str) -> int:
    with _opened(folder, name) as (header, _):
        shape, _, axes = _layout(header)
        return int(shape[axes[0]])


@dataclass(frozen=True)
class NiftiReader:
    folder: Folder
    name: str

    def open(self, window: Window, options: ReadOptions) -> ArrayVolume:
        path = self.folder.below(self.name)
        with _opened(self.folder, self.name) as (header, file):
            shape, affine, axes = _layout(header)
            slices, rows, columns = (int(shape[axis]) for axis in axes)
            check_size(path, rows, columns, slices)
            greys = _read_grey(file, header, math.prod(shape), {STANDARD_WINDOW, window})

        if np.allclose(header.get_best_affine(), np.eye(4)):
            standard, stored = (greys[w].reshape(shape[::-1]) for w in (STANDARD_WINDOW, window))
            volume = ArrayVolume(standard, stored, path)
            volume.orientation = "SAR"
            return volume
        across, down, right = affine[:, axes].T
        head_first = slice(None, None, -1 if across[2] > 0 else 1)
        positions = affine[:, 3] + np.arange(slices)[head_first, None] * across
        turn = Reorientation(False, bool(down[1] < 0), bool(right[0] < 0))
        geometry = turn.moved(Geometry(positions, down, right), (rows, columns))
        standard, stored = (
            turn.apply(greys[each].reshape(shape, order="F").transpose(axes)[head_first])
            for each in (STANDARD_WINDOW, window)
        )
        volume = ArrayVolume(standard, stored, path, geometry)
        volume.flags = geometry_flags(geometry)
        both = header["sform_code"] and header["qform_code"]
        if both and not np.allclose(header.get_sform(), header.get_qform(), atol=FORMS_AGREE_MM):
            volume.flags["orientation-conflict"] = "qform and sform disagree; the sform was used"
        return volume


def _read_grey(
    file: IO[bytes], header: Any, voxels: int, windows: set[Window]
) -> dict[Window, np.ndarray]:
    dtype = header.get_data_dtype()
    slope, intercept = header.get_slope_inter()
    scale = HuScale(slope or 1.0, intercept or 0.0)
    greys = {window: np.empty(voxels, np.uint8) for window in windows}
    extremes = []
    for start in range(0, voxels, SLAB_VOXELS):
        length = min(SLAB_VOXELS, voxels - start)
        data = file.read(length * dtype.itemsize)
        if len(data) < length * dtype.itemsize:
            raise ScanError("it is cut short; fetch it again")
        values = np.frombuffer(data, dtype)
        extremes += [np.fmin.reduce(values), np.fmax.reduce(values)]
        for window, grey in greys.items():
            scale.to_grey(values, window, out=grey[start : start + length])
    file.read(1)  # gzip checks its CRC at the end
    hu = np.array(extremes, float) * scale.slope + scale.intercept
    low, high = np.fmin.reduce(hu), np.fmax.reduce(hu)
    if not low < AIR_BELOW_HU:
        raise ScanError(
            f"its values run from {low:g} to {high:g}, so they are not HU. It may be a mask or "
            "normalised already; leave it out with --exclude"
        )
    return greys
