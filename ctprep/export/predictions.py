"""Finding predictions in a folder, and reading them on the grid of their stored scan."""

import os
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from ctprep.errors import ScanError
from ctprep.export.files import NIFTI, NPY, REVERSED_AXES, farthest_apart
from ctprep.export.survey import exported_affine
from ctprep.sources.folder import File, Folder
from ctprep.sources.volumes.files import SLAB_VOXELS, VolumeFiles
from ctprep.store.scan import Scan

SUFFIXES = (NIFTI, ".nii", NPY)
NOT_PREDICTIONS = (".json", ".pkl", ".csv", ".txt", ".log")  # programs write these beside them
SAME_PLACE_VOXELS = 0.1
SAME_GRID = "Save it on the grid of the exported image, with that image's affine"


def listed(folder: Path, skipped: Path) -> Iterator[str]:
    """The paths below `folder`, but for hidden ones and those in the folder `skipped`."""
    for parent, folders, names in os.walk(folder):
        folders[:] = sorted(n for n in folders if n[0] != "." and Path(parent, n) != skipped)
        for name in sorted(names):
            if name[0] != "." and not name.lower().endswith(NOT_PREDICTIONS):
                yield Path(parent, name).relative_to(folder).as_posix()


def without_suffix(path: str) -> str | None:
    """None where the file is not of a kind that is read."""
    return next((path[: -len(end)] for end in SUFFIXES if path.lower().endswith(end)), None)


def read_prediction(path: Path, scan: Scan) -> np.ndarray:
    """(z, y, x) or (channels, z, y, x), with the axes of `scan.read()`."""
    array = _read_npy(path, scan) if path.name.lower().endswith(NPY) else _read_nifti(path, scan)
    return array[0] if array.ndim == 4 and len(array) == 1 else array


def _read_npy(path: Path, scan: Scan) -> np.ndarray:
    try:
        array = np.lib.format.open_memmap(path, "r")
    except (ValueError, EOFError, OSError) as error:
        raise ScanError(f"it is not a whole NumPy array of numbers ({error})") from None
    if array.dtype.kind not in "biuf":
        raise ScanError(f"it holds {array.dtype}, and must hold integers or floats")
    if array.ndim > 4 or array.shape[-3:] != tuple(scan.shape) or not array.size:
        raise ScanError(
            f"its shape is {array.shape}, but the stored scan's is {tuple(scan.shape)}. Save it as "
            "(slices, rows, columns), with any channels first"
        )
    return array


def _read_nifti(path: Path, scan: Scan) -> np.ndarray:
    files = VolumeFiles(Folder("", str(path.parent)), File(path.name, path.stat().st_size, 0))
    header = files.header()
    if header.affine is None:
        raise ScanError(f"its header does not say where it lies. {SAME_GRID}")
    shape = header.shape[::-1]
    axes, steps = _turn_onto(
        scan, np.vstack([header.affine[:, REVERSED_AXES], [0, 0, 0, 1]]), shape
    )
    array = np.empty((header.volumes, *shape), header.dtype.newbyteorder("="))
    for number, slab in enumerate(files.slabs(header)):
        array.reshape(-1)[number * SLAB_VOXELS :][: len(slab)] = slab
    if (header.scale.slope, header.scale.intercept) != (1, 0):
        array = array.astype(np.float32) * header.scale.slope + header.scale.intercept
    return array.transpose(0, *axes + 1)[:, :: steps[0], :: steps[1], :: steps[2]]


def _turn_onto(
    scan: Scan, affine: np.ndarray, shape: tuple[int, ...]
) -> tuple[np.ndarray, np.ndarray]:
    """The order of a file's axes, and then their steps of 1 or −1, that give the stored grid."""
    try:
        to_stored = np.linalg.solve(exported_affine(scan), affine)
    except ScanError:
        raise ScanError("this scan cannot be exported as NIfTI; save it as .npy") from None
    axes = np.abs(to_stored[:3, :3]).argmax(axis=1)
    steps = np.where(to_stored[range(3), axes] < 0, -1, 1)
    if len(set(axes)) < 3 or tuple(shape[axis] for axis in axes) != tuple(scan.shape):
        raise ScanError(
            f"its size or axes are not those of the exported image: it has {shape[::-1]} voxels, "
            f"and that image has {tuple(scan.shape[::-1])}. {SAME_GRID}"
        )
    turn = np.diag([0.0, 0, 0, 1])
    turn[range(3), axes] = steps
    turn[:3, 3] = (steps < 0) * (np.array(scan.shape) - 1)
    if not (distance := farthest_apart(to_stored, turn, shape)) <= SAME_PLACE_VOXELS:
        raise ScanError(
            f"its header places it up to {distance:.3g} voxels away from the stored scan. It has "
            f"lost its affine, or the scan was cropped again after the export. {SAME_GRID}"
        )
    return axes, steps
