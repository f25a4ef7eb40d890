"""What must be known of each stored scan before its files can be planned."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ctprep.errors import CtprepError, ScanError
from ctprep.export.files import is_sheared
from ctprep.export.folder import failing_alone
from ctprep.store.layout import digest
from ctprep.store.scan import Scan

BLOCK_VOXELS = 2**22
# One unit for each voxel, with slices that go to the feet, rows to the back, columns to the left.
NOMINAL = np.array([[0.0, 0, 1, 0], [0, 1, 0, 0], [-1, 0, 0, 0], [0, 0, 0, 1]])
MEND = "Crop with `--spacing 1` into a new store, or export with --format npy"


@dataclass(frozen=True)
class Facts:
    version: str  # it changes with the scan's voxels, grid or masks
    masks: list[str]
    values: dict[str, list[int]]  # of each mask that becomes labels, without 0
    points: list[dict[str, Any]]
    has_geometry: bool
    spacing: list[float] | None


@dataclass(frozen=True)
class Survey:
    masks: Sequence[str]  # the ones to export; empty for all
    needs_affine: bool
    needs_values: bool

    def __call__(self, scan: Scan, _threads: int) -> Facts:
        with failing_alone():
            if self.needs_affine:
                exported_affine(scan)
            masks = [mask for mask in scan.masks if not self.masks or mask in self.masks]
            values = {mask: _values(scan, mask) for mask in masks if self.needs_values}
            has_geometry = scan.geometry is not None
            return Facts(version_of(scan), masks, values, scan.points, has_geometry, _spacing(scan))


def version_of(scan: Scan) -> str:
    return digest(scan.entry.params, scan.entry.content, scan.window, vars(scan.details()))


def exported_affine(scan: Scan) -> np.ndarray:
    """The affine of the scan's NIfTI files. It is never a wrong one."""
    if scan.geometry is None:
        return NOMINAL
    try:
        affine = scan.affine
    except CtprepError:
        boxes = scan.boxes[slice(*scan.window)]
        cause = "each slice has its own box" if (boxes != boxes[0]).any() else "its gaps are uneven"
        raise ScanError(f"{cause}, so no NIfTI header can say where it lies. {MEND}") from None
    if is_sheared(affine, scan.shape):
        raise ScanError(f"its slices are tilted, and most programs would misplace them. {MEND}")
    return affine


def block_indices(scan: Scan) -> Iterator[np.ndarray]:
    """The scan's slices, in runs that fit in little memory."""
    length = max(1, BLOCK_VOXELS // (scan.shape[1] * scan.shape[2]))
    for start in range(0, len(scan), length):
        yield np.arange(start, min(start + length, len(scan)))


def _values(scan: Scan, mask: str) -> list[int]:
    blocks = (scan.read_mask(mask, indices) for indices in block_indices(scan))
    found = set()
    for voxels in map(np.ravel, blocks):
        # A mask has long runs of one value, so the last voxel of each run is enough.
        ends = voxels[:-1][voxels[:-1] != voxels[1:]]
        found |= {*np.unique(ends).tolist(), int(voxels[-1])}
    return sorted(found - {0})


def _spacing(scan: Scan) -> list[float] | None:
    try:
        return np.linalg.norm(scan.affine[:3, :3], axis=0).tolist()
    except CtprepError:
        return None
