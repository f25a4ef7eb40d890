"""From the source slices in the standard view to the grid of the source's own files."""

from dataclasses import dataclass

import numpy as np

from ctprep.export.files import NIFTI, NPY, is_sheared
from ctprep.file_grid import FileGrid
from ctprep.geometry import Geometry
from ctprep.grid import MOST_AFFINE_ERROR_GAPS, MOST_AFFINE_ERROR_MM
from ctprep.store.scan import Scan

# The series that SimpleITK reads from the usual DICOM files.
USUAL_SERIES = FileGrid("SPL")
MOST_FILLED_TIMES = 4  # so that one stray slice far from the rest cannot fill the memory


@dataclass(frozen=True)
class SourceGrid:
    """Slices are counted along the file's slowest axis."""

    file: FileGrid
    numbers: np.ndarray  # of the slices that were read, among all
    shape: tuple[int, ...] | None  # None where the slices differ in size
    affine: np.ndarray | None
    remarks: list[str]

    def paths(self, stem: str) -> list[str]:
        """One file, or else one for each source slice, head first."""
        if self.shape is None:
            numbers = self.numbers[:: 1 if self.file.axes[0] == "I" else -1]
            return [f"{stem}/{number:04}{NPY}" for number in numbers]
        return [stem + (NIFTI if self.file.is_one_file or self.affine is not None else NPY)]

    def place(self, source: np.ndarray) -> np.ndarray:
        """`source` is what `Scan.restore` gives. Slices that were not read are 0."""
        turned = self.file.from_standard(source)
        if self.shape is None or self.shape == turned.shape:
            return turned
        whole = np.zeros(self.shape, turned.dtype)
        whole[self.numbers] = turned
        return whole


def source_grid(scan: Scan) -> SourceGrid:
    details, geometry, remarks = scan.details(), scan.geometry, []
    if details.file_grid is None:
        file = USUAL_SERIES if geometry else FileGrid()
        remarks.append(
            "an earlier release cropped the scan, and did not record the order of the source's "
            "axes, so the usual one was taken. To record it, run `ctprep crop --overwrite`"
        )
    else:
        file = FileGrid(**details.file_grid)
    shape = file.from_standard(np.broadcast_to(0, (scan.entry.slices, *scan.entry.shape))).shape
    slices = shape[0] + len(file.skipped)
    numbers, affine = np.delete(np.arange(slices), file.skipped), None
    if any(each != scan.entry.shape for each in details.shapes):
        remarks.append("the source's slices differ in size, so each is a .npy file of its own")
        return SourceGrid(file, numbers, None, None, remarks)
    if file.affine:
        affine = np.vstack([file.affine, [0, 0, 0, 1]])
    elif geometry:
        places = _corners(geometry, file, scan.entry.shape)
        if (affine := _fitted(places, numbers)) is None:  # files may be missing from the series
            even = _even_numbers(geometry, file)
            affine = _fitted(places, even) if even[-1] < MOST_FILLED_TIMES * slices else None
            if affine is None:
                remarks.append(
                    "the series has uneven gaps, which NIfTI cannot describe, so the result is a "
                    f".npy file. Its slices, rows and columns run in the directions {file.axes}"
                )
            else:
                numbers, slices = even, int(even[-1]) + 1
    if slices > len(numbers):
        remarks.append("slices that the source lacks, or that were skipped, are filled with 0")
    shape = (slices, *shape[1:])
    if affine is not None and is_sheared(affine, shape):
        remarks.append("the source is tilted, so the affine is sheared; ITK cannot open the file")
    return SourceGrid(file, numbers, shape, affine, remarks)


def _corners(geometry: Geometry, file: FileGrid, shape: list[int]) -> np.ndarray:
    """(slices, 3, 3): where each file's first pixel lies, and the pixels below and beside it."""
    indices = np.broadcast_arrays(*np.ogrid[: len(geometry.positions), : shape[0], : shape[1]])
    slices, rows, columns = (
        file.from_standard(index)[:, [0, 1, 0], [0, 0, 1]] for index in indices
    )
    return (
        geometry.positions[slices]
        + rows[..., None] * geometry.down
        + columns[..., None] * geometry.right
    )


def _even_numbers(geometry: Geometry, file: FileGrid) -> np.ndarray:
    gaps = geometry.gaps[:: 1 if file.axes[0] == "I" else -1]
    return np.cumsum([0, *np.maximum(1, np.rint(gaps / geometry.spacing[0]))]).astype(int)


def _fitted(corners: np.ndarray, numbers: np.ndarray) -> np.ndarray | None:
    """The affine that puts the slices with these numbers where they lie, if there is one."""
    origins, (down, right) = corners[:, 0], corners[0, 1:] - corners[0, 0]
    if len(numbers) > 1:
        across = (origins[-1] - origins[0]) / (numbers[-1] - numbers[0])
    else:
        across = np.cross(right, down) / np.linalg.norm(np.cross(right, down))
    first = origins[0] - numbers[0] * across
    error = np.abs(first + numbers[:, None] * across - origins).max()
    if error > max(MOST_AFFINE_ERROR_MM, MOST_AFFINE_ERROR_GAPS * np.linalg.norm(across)):
        return None
    return np.vstack([np.column_stack([across, down, right, first]), [0, 0, 0, 1]])
